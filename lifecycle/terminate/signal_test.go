package terminate

import (
	"errors"
	"strings"
	"testing"
)

func TestParseSignalTakesEverySpelling(t *testing.T) {
	for text, want := range map[string]Signal{
		"": 15, "SIGTERM": 15, "TERM": 15, "term": 15, "SigTerm": 15, "15": 15, "015": 15,
		"HUP": 1, "SIGQUIT": 3, "KILL": 9, "USR1": 10, "SIGWINCH": 28, "SIGPWR": 30, "SYS": 31,
		"IOT": 6, "SIGCLD": 17, "POLL": 29, "32": 32, "64": 64,
		"RTMIN": 34, "SIGRTMIN+3": 37, "rtmin+30": 64, "SIGRTMAX": 64, "SIGRTMAX-1": 63, "RTMAX-30": 34,
	} {
		if got, err := ParseSignal(text); got != want || err != nil {
			t.Errorf("ParseSignal(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestParseSignalRefusesAnythingElse(t *testing.T) {
	for _, text := range []string{
		"0", "-9", "+9", "65", "271", "0x9", "SIG", "SIG15", "SIGSIGTERM", " TERM", "TERM\n", "HUP INT", "SIGFOO",
		"RTMIN+", "RTMIN+31", "RTMIN-1", "RTMIN+-25", "RTMAX+1", "RTMAX-55", strings.Repeat("9", 1<<20),
	} {
		got, err := ParseSignal(text)
		if got != 0 || !errors.Is(err, ErrInvalid) || len(err.Error()) > 100 {
			t.Errorf("ParseSignal(%.40q) = %d, %.200v; want a short ErrInvalid", text, got, err)
		}
	}
}

func TestEverySignalIsParsedFromItsName(t *testing.T) {
	for sig := Signal(1); sig <= 64; sig++ {
		if got, err := ParseSignal(sig.String()); got != sig || err != nil {
			t.Errorf("ParseSignal(%q) = %d, %v; want %d", sig, got, err, sig)
		}
	}
}

func TestValuesOutOfRangeHaveAName(t *testing.T) {
	got := strings.Join([]string{Signal(-1).String(), Outcome(0).String(), EventKind(99).String(), Disposition(-1).String()}, " ")
	if want := "-1 unknown unknown unknown"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
