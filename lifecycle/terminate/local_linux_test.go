package terminate

import (
	"context"
	"errors"
	"os/exec"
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

func start(t testing.TB, program pid1.Program) (*pid1.Child, *LocalProcess) {
	t.Helper()
	child := pid1test.Start(t, program)
	p, err := FindProcess(child.PID(), 0)
	if err != nil {
		t.Fatal(err)
	}
	return child, p
}

func mustStop(t *testing.T, opts Options, p Process, grace time.Duration, want Outcome) {
	t.Helper()
	terminator := New(opts)
	defer terminator.Close()
	if got, err := terminator.Stop(t.Context(), "c0", p, SIGTERM, grace); got != want || err != nil {
		t.Errorf("Stop = %v, %v; want %v", got, err, want)
	}
}

func TestRealPID1SeesADiscardedSignalOnce(t *testing.T) {
	child, p := start(t, pid1.Program{Late: true, ExitOn: 1})
	mustStop(t, Options{OnEvent: func(context.Context, Event) { child.Install(0) }}, p, 20*time.Second, Exited)
	if seen, state := child.End(); seen != 1 || !state.Success() {
		t.Errorf("the child saw %d signals and ended with %v", seen, state)
	}
}

// SIGWINCH is the stop signal of Apache's image.
func TestRealProcessGetsASignalThatItIgnoredByDefault(t *testing.T) {
	cmd := exec.Command("sh", "-c", `echo ready; read go; trap 'exit 0' WINCH; while :; do sleep 0.05; done`)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	defer cmd.Wait() //nolint:errcheck // The outcome is checked.
	_, readErr := out.Read(make([]byte, 16))
	p, err := FindProcess(cmd.Process.Pid, 0)
	if err := errors.Join(readErr, err); err != nil {
		t.Fatal(err)
	}
	terminator := New(Options{OnEvent: func(context.Context, Event) { in.Close() }})
	defer terminator.Close()
	if got, err := terminator.Stop(t.Context(), "c0", p, Signal(unix.SIGWINCH), 20*time.Second); got != Exited || err != nil {
		t.Errorf("Stop = %v, %v; want an exit", got, err)
	}
}

func TestRealProcessIsKilledWhenTheGraceEnds(t *testing.T) {
	child, p := start(t, pid1.Program{})
	mustStop(t, Options{}, p, 10*time.Millisecond, Killed)
	// It is a zombie now, and then it is reaped.
	mustStop(t, Options{}, p, time.Hour, AlreadyGone)
	if _, state := child.End(); state.String() != "signal: killed" {
		t.Errorf("the child ended with %v", state)
	}
	mustStop(t, Options{}, p, time.Hour, AlreadyGone)
}
