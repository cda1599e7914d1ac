package proc

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crikit/crikit/internal/testing/pid1"
	"github.com/crikit/crikit/internal/testing/pid1/pid1test"
)

func TestMain(m *testing.M) {
	pid1.Main()
	m.Run()
}

func start(t testing.TB, program pid1.Program) (*pid1.Child, Process) {
	t.Helper()
	child := pid1test.Start(t, program)
	p, err := Find(child.PID(), 0)
	if err != nil {
		t.Fatal(err)
	}
	return child, p
}

// files are a process's in /proc or, with a leading slash, any others.
type files map[string]string

func statFile(state string, threads int) string {
	return fmt.Sprintf("7 (a) Z 1 (b\n) %s%s %d 0 100%s 17 0\n", state, strings.Repeat(" 0", 16), threads, strings.Repeat(" 0", 15))
}

// statusFile has SIGTERM in the masks named.
func statusFile(state, nspid string, masks ...string) string {
	text := "Name:\tSigCgt:\\tffff\nState:\t" + state + " (some)\nNSpid:\t" + nspid + "\n"
	for _, key := range []string{"SigPnd", "ShdPnd", "SigBlk", "SigIgn", "SigCgt"} {
		mask := "000000000000a000" // its neighbours
		if strings.Contains(strings.Join(masks, " "), key) {
			mask = "0000000000004000"
		}
		text += key + ":\t" + mask + "\n"
	}
	return text
}

// withProc returns a live child whose /proc shows a sleeping PID 1, but for the
// changes. An empty file is left out.
func withProc(t *testing.T, pid int, changes files) Process {
	t.Helper()
	root := t.TempDir()
	all := files{"stat": statFile("S", 1), "status": statusFile("S", "7\t1"), "wchan": "hrtimer_nanosleep"}
	maps.Copy(all, changes)
	for name, text := range all {
		if name[0] != '/' {
			name = fmt.Sprintf("/proc/%d/%s", pid, name)
		}
		err := os.MkdirAll(filepath.Dir(root+name), 0o755)
		if err == nil && text != "" {
			err = os.WriteFile(root+name, []byte(text), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return Process{PID: pid, Start: 100, Root: root}
}

func TestInspectReadsProc(t *testing.T) {
	child, _ := start(t, pid1.Program{})
	const v2, v1 = "/sys/fs/cgroup/a:b/cgroup.events", "/sys/fs/cgroup/freezer/a/freezer.state"
	for _, tc := range []struct {
		files files
		want  string
	}{
		{nil, "discarded"},
		{files{"status": statusFile("S", "1")}, "default action"},
		{files{"status": statusFile("S", "7\t11")}, "default action"},
		{files{"status": statusFile("S", "7\t1\t5")}, "default action"},
		{files{"status": statusFile("S", "7\t1", "SigCgt", "SigBlk")}, "caught"},
		{files{"status": statusFile("S", "7\t1", "SigIgn")}, "ignored"},
		{files{"status": statusFile("S", "7\t1", "SigIgn", "SigBlk", "ShdPnd")}, "blocked, pending"},
		{files{"wchan": "do_sigtimedwait.isra.0"}, "awaited"},
		{files{"wchan": "0"}, "no handler"},
		{files{"wchan": ""}, "no handler"},
		{files{"wchan": "0", "status": statusFile("S", "7", "SigIgn")}, "no handler"},
		{files{"wchan": "0", "status": statusFile("R", "7", "SigIgn")}, "ignored"},
		{files{"status": statusFile("R", "7\t1")}, "no handler"},
		{files{"status": statusFile("T", "7\t1")}, "discarded, stopped"},
		{files{"status": statusFile("t", "7\t1")}, "discarded, stopped"},
		{files{"status": statusFile("D", "7\t1")}, "discarded, uninterruptible"},
		{files{"stat": statFile("Z", 2)}, "discarded"},
		{files{"cgroup": "0::/a:b\n", v2: "populated 1\nfrozen 1\n"}, "discarded, frozen"},
		{files{"cgroup": "0::/a:b\n", v2: "populated 1\nfrozen 0\n"}, "discarded"},
		{files{"cgroup": "0::/../cgroup/a:b\n", v2: "frozen 1\n"}, "discarded"},
		{files{"cgroup": "3:cpu:/a\n2:freezer:/a\n0::/a\n", v1: "FROZEN\n", "status": statusFile("D", "7\t1")}, "discarded, frozen"},
		{files{"cgroup": "2:freezer:/a\n", v1: "THAWED\n"}, "discarded"},
	} {
		got, err := withProc(t, child.PID(), tc.files).Inspect(t.Context(), SIGTERM)
		if got.String() != tc.want || err != nil {
			t.Errorf("%q:\nInspect = %v, %v; want %s", tc.files, got, err, tc.want)
		}
	}
	if got, err := withProc(t, child.PID(), nil).Inspect(t.Context(), SIGKILL); got.Disposition != Default || err != nil {
		t.Errorf("Inspect of SIGKILL = %v, %v; want the default action", got, err)
	}
}

func TestSignalThatIsIgnoredByDefaultIsDiscardedByAnyProcess(t *testing.T) {
	child, _ := start(t, pid1.Program{})
	p := withProc(t, child.PID(), files{"status": statusFile("S", "7")})
	for name, want := range map[string]Disposition{"CHLD": Discarded, "CONT": Discarded, "URG": Discarded, "WINCH": Discarded, "QUIT": Default} {
		if got, err := p.Inspect(t.Context(), signalNamed(name)); got.Disposition != want || err != nil {
			t.Errorf("Inspect of %s = %v, %v; want %v", name, got, err, want)
		}
	}
}

func TestUnreadableProcIsNoExit(t *testing.T) {
	child, _ := start(t, pid1.Program{})
	for _, stat := range []string{"", "7 (a) S 1", strings.Replace(statFile("S", 1), "100", "x", 1)} {
		p := withProc(t, child.PID(), files{"stat": stat})
		_, inspectErr := p.Inspect(t.Context(), SIGTERM)
		for _, err := range []error{inspectErr, p.Check()} {
			if err == nil || errors.Is(err, os.ErrProcessDone) || !strings.Contains(err.Error(), "/stat") {
				t.Errorf("stat %q: got %v, want an error that names the file", stat, err)
			}
		}
	}
	for _, status := range []string{"", "Name:\ta\n"} {
		_, err := withProc(t, child.PID(), files{"status": status}).Inspect(t.Context(), SIGTERM)
		if err == nil || !strings.Contains(err.Error(), "/status") {
			t.Errorf("status %q: got %v, want an error that names the file", status, err)
		}
	}
}

func TestProcOfAnotherNamespaceIsRefused(t *testing.T) {
	child, _ := start(t, pid1.Program{})
	p := withProc(t, child.PID(), nil)
	if err := p.find(); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("with no /proc/self: %v", err)
	}
	if err := os.Symlink(strconv.Itoa(os.Getpid()+1), p.Root+"/proc/self"); err != nil {
		t.Fatal(err)
	}
	if err := p.find(); err == nil || !strings.Contains(err.Error(), "another PID namespace") {
		t.Errorf("with another /proc/self: %v", err)
	}
}

func TestAgeIsTheTimeSinceTheStart(t *testing.T) {
	began := time.Now()
	_, p := start(t, pid1.Program{})
	status, err := p.Inspect(t.Context(), SIGTERM)
	if most := time.Since(began) + tick; err != nil || status.Disposition != Caught || status.Age <= 0 || status.Age > most {
		t.Errorf("Inspect = %v aged %v, %v; want caught, aged %v at most", status, status.Age, err, most)
	}
}

func TestSignalNumbersAreTheKernels(t *testing.T) {
	for sig := Signal(1); sig <= 31; sig++ {
		if got := unix.SignalNum(sig.String()); int(got) != int(sig) {
			t.Errorf("%v is %d here, and %d to the kernel", sig, sig, got)
		}
	}
}

// BenchmarkPoll is the cost of one poll of a PID 1 that sleeps with no
// handler.
func BenchmarkPoll(b *testing.B) {
	_, p := start(b, pid1.Program{Late: true})
	for b.Loop() {
		if _, err := p.Inspect(b.Context(), SIGTERM); err != nil {
			b.Fatal(err)
		}
	}
}
