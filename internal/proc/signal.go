package proc

import (
	"fmt"
	"strconv"
	"strings"
)

// Signal is a Linux signal number, from 1 to 64, whatever system the host runs
// on. The numbers are those of every architecture that Go supports but MIPS.
// They are not those of CRI's Signal enumeration.
type Signal int

// The signals of every stop. [ParseSignal] gives the others.
const (
	SIGKILL Signal = 9
	SIGTERM Signal = 15
)

// The C library keeps the kernel's first two real-time signals for itself.
const sigRTMin, sigRTMax Signal = 34, 64

// signalNames is in numerical order, from 1.
const signalNames = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT " +
	"CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"

// ParseSignal reads a stop signal as images spell it ("SIGTERM", "term", "15",
// "SIGRTMIN+3", "RTMAX-1") or as the CRI's enumeration names it ("SIGRTMINPLUS3",
// "SIGNAL_SIGTERM"). The empty string and "RUNTIME_DEFAULT", which name no
// signal, are SIGTERM. Anything else is [ErrInvalid].
func ParseSignal(s string) (Signal, error) {
	const longest = len("SIGNAL_SIGRTMAXMINUS14")
	if len(s) <= longest {
		if n, err := strconv.ParseUint(s, 10, 8); err == nil && Signal(n).valid() {
			return Signal(n), nil
		}
		name := strings.TrimPrefix(strings.ToUpper(s), "SIGNAL_")
		if s == "" || name == "RUNTIME_DEFAULT" {
			return SIGTERM, nil
		}
		name = strings.NewReplacer("PLUS", "+", "MINUS", "-").Replace(name)
		if sig := signalNamed(strings.TrimPrefix(name, "SIG")); sig.valid() {
			return sig, nil
		}
	}
	return 0, fmt.Errorf("%w: unknown signal %.32q", ErrInvalid, s)
}

// signalNamed returns 0 for an unknown name.
func signalNamed(name string) Signal {
	switch name {
	case "IOT":
		name = "ABRT"
	case "CLD":
		name = "CHLD"
	case "POLL":
		name = "IO"
	case "RTMIN":
		return sigRTMin
	case "RTMAX":
		return sigRTMax
	}
	for i, known := range strings.Fields(signalNames) {
		if name == known {
			return Signal(i + 1)
		}
	}
	for n := range sigRTMax - sigRTMin + 1 {
		switch name {
		case "RTMIN+" + strconv.Itoa(int(n)):
			return sigRTMin + n
		case "RTMAX-" + strconv.Itoa(int(n)):
			return sigRTMax - n
		}
	}
	return 0
}

// String returns a name such as "SIGTERM" or "SIGRTMIN+3", or the number of a
// signal that has none.
func (s Signal) String() string {
	switch names := strings.Fields(signalNames); {
	case s >= 1 && int(s) <= len(names):
		return "SIG" + names[s-1]
	case s == sigRTMin:
		return "SIGRTMIN"
	case s > sigRTMin && s <= sigRTMax:
		return "SIGRTMIN+" + strconv.Itoa(int(s-sigRTMin))
	}
	return strconv.Itoa(int(s))
}

// ignoredByDefault reports whether any process without a handler drops it.
func (s Signal) ignoredByDefault() bool {
	const sigCHLD, sigCONT, sigURG, sigWINCH = 17, 18, 23, 28
	return s == sigCHLD || s == sigCONT || s == sigURG || s == sigWINCH
}

// MaxSignal is the highest signal number.
const MaxSignal = sigRTMax

func (s Signal) valid() bool { return s >= 1 && s <= MaxSignal }
