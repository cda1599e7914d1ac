package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/crikit/crikit/internal/testing/pid1"
	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/terminate"
	"github.com/crikit/crikit/reservation"
)

func TestMain(m *testing.M) {
	pid1.Main()
	m.Run()
}

// output runs scenarios, and checks that what they print fits a screen.
func output(t *testing.T, all ...scenario) (text string, status int) {
	t.Helper()
	var out strings.Builder
	status = run(t.Context(), &out, all)
	lines := strings.Split(out.String(), "\n")
	for _, line := range lines {
		if len(line) > 100 || len(lines) > 38 {
			t.Errorf("a line of %d columns, among %d:\n%s", len(line), len(lines), out.String())
			break
		}
	}
	return out.String(), status
}

func skipIfNotRun(t *testing.T, text string) {
	t.Helper()
	if _, why, found := strings.Cut(text, "Not run on this system: "); found {
		why, _, _ = strings.Cut(why, "\n")
		if os.Getenv("CI") != "" && runtime.GOOS == "linux" {
			t.Fatal(why)
		}
		t.Skip(why)
	}
}

// side returns one column of the scenarios' lines, as a single line.
func side(text string, fixed bool) string {
	from := 3 + whatWidth + 2
	if fixed {
		from += cellWidth + 2
	}
	var words []string
	for _, line := range strings.Split(text, "\n")[1:] {
		if strings.HasPrefix(line, " ") && len(line) > from {
			words = append(words, strings.Fields(line[from:min(len(line), from+cellWidth)])...)
		}
	}
	return strings.Join(words, " ")
}

func TestEveryFaultOccursAndIsFixed(t *testing.T) {
	t.Parallel()
	text, status := output(t, scenarios(working())...)
	if status != 0 {
		t.Fatalf("exit status %d:\n%s", status, text)
	}
	skipIfNotRun(t, text)
	for _, want := range [][2]string{
		{"FAULT 5 conflicts in 5 syncs kubelet sees attempt 1", "ok 0 conflicts in 5 syncs kubelet sees attempt 2"},
		{"FAULT 0 running within 3 syncs", "ok 1 running within 3 syncs"},
		{"FAULT refused: name conflict 0 containers removed", "ok created 1 container removed"},
		{"FAULT 2 copies running 0 stops", "ok 1 copy running 1 stop"},
		{"FAULT 1 start after deletion 1 running", "ok 0 starts after deletion 0 running"},
		{"program saw 0 signals FAULT killed", "program saw 1 signal ok exit 0"},
		{"program saw 1 signal FAULT stopped", "program saw 2 signals ok stopped"},
		{"exit code 137", "exit code 0"},
		{"FAULT failed: UnitExists memory.max is max", "ok updated memory.max is 268435456"},
		{"FAULT failed: connection closed memory.max is missing", "ok created memory.max is 268435456"},
		{"FAULT 2 series, 1 duplicate", "ok 1 series, 0 duplicates from UID new"},
	} {
		if !strings.Contains(side(text, false), want[0]) || !strings.Contains(side(text, true), want[1]) {
			t.Errorf("want %q beside %q in:\n%s", want[0], want[1], text)
		}
	}
}

// A breakage spoils the fix of the scenario with a word in its description.
type breakage struct {
	word  string
	spoil func(*fixes)
	want  string // in the fixed column
}

func breakages() []breakage {
	blind := func(p *terminate.LocalProcess) terminate.Process { return struct{ terminate.Process }{p} }
	return append(sliceBreakages(),
		breakage{"clock", func(f *fixes) { f.interceptor.DisableTimeCorrection = true }, "FAULT 5 conflicts"},
		breakage{"timeout", func(f *fixes) { f.interceptor.DisableJoin = true }, "FAULT 0 running"},
		breakage{"stale", func(f *fixes) { f.names.Policy = reservation.HoldUntilRemoved }, "FAULT refused: name conflict"},
		breakage{"unknown", func(f *fixes) { f.interceptor.DisableUnknownStop = true }, "FAULT 2 copies running"},
		breakage{"deleted", func(f *fixes) { f.onDelete = (*lifecycle.Gate).Forget }, "FAULT 1 start after deletion"},
		breakage{"handler", func(f *fixes) { f.process = blind }, "FAULT killed"},
		breakage{"hangs", func(f *fixes) { f.terminate.RepeatAfter = 0 }, "FAULT killed"},
		breakage{"MinAge", func(f *fixes) { f.minAgeAtStop = 0 }, "exit code 137"},
		breakage{"UID", func(f *fixes) { f.stats.KeepLiveUIDs = true }, "FAULT 2 series, 1 duplicate"},
	)
}

func TestBreakingAFixChangesItsLineAndTheExitStatus(t *testing.T) {
	t.Parallel()
	if n, want := len(breakages()), len(scenarios(working())); n != want && runtime.GOOS == "linux" {
		t.Errorf("%d breakages for %d scenarios", n, want)
	}
	// Not t.Parallel, which would have the graces pass two at a time.
	var subtests sync.WaitGroup
	defer subtests.Wait()
	for _, b := range breakages() {
		subtests.Add(1)
		go func() {
			defer subtests.Done()
			t.Run(b.word, func(t *testing.T) {
				f := working()
				b.spoil(&f)
				var chosen []scenario
				for _, s := range scenarios(f) {
					if strings.Contains(s.what, b.word) {
						chosen = append(chosen, s)
					}
				}
				text, status := output(t, chosen...)
				skipIfNotRun(t, text)
				if len(chosen) != 1 || status != 1 || !strings.Contains(side(text, true), b.want) || !strings.Contains(text, "FAILED") {
					t.Errorf("exit status %d, want 1 and %q on the right of:\n%s", status, b.want, text)
				}
			})
		}()
	}
}

func TestExitStatus(t *testing.T) {
	for _, tc := range []struct {
		name    string
		healthy bool
		err     error
		status  int
		want    string
	}{
		{"a fault that does not occur proves nothing", true, nil, 1, "0 went wrong without"},
		{"an error is no fault", false, errors.New(strings.Repeat("long", 20)), 1, "ERROR longlong"},
		{"a scenario that cannot run says so", false, fmt.Errorf("needs Linux (%w)", errors.ErrUnsupported), 0, "Not run on this system: needs Linux"},
	} {
		replay := func(context.Context, bool) (observation, error) { return observation{healthy: tc.healthy}, tc.err }
		if text, status := output(t, scenario{"0. Fault", "What", replay}); status != tc.status || !strings.Contains(text, tc.want) {
			t.Errorf("%s: exit status %d, want %d and %q in:\n%s", tc.name, status, tc.status, tc.want, text)
		}
	}
}
