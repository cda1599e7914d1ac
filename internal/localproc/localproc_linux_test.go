package localproc

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crikit/crikit/internal/proc"
	"github.com/crikit/crikit/internal/testing/pid1"
	"github.com/crikit/crikit/internal/testing/pid1/pid1test"
)

func TestMain(m *testing.M) {
	pid1.Main()
	m.Run()
}

func find(pid int, start uint64) (*LocalProcess, error) {
	p, err := proc.Find(pid, start)
	if err != nil {
		return nil, err
	}
	return New(p), nil
}

func start(t testing.TB, program pid1.Program) (*pid1.Child, *LocalProcess) {
	t.Helper()
	child := pid1test.Start(t, program)
	p, err := find(child.PID(), 0)
	if err != nil {
		t.Fatal(err)
	}
	return child, p
}

func withAndWithoutPidfd(t *testing.T, test func(t *testing.T, noPidfd bool)) {
	t.Run("pidfd", func(t *testing.T) { test(t, false) })
	t.Run("fallback", func(t *testing.T) { test(t, true) })
}

// mustBeGone checks that each method takes the process for one that has exited.
func mustBeGone(t *testing.T, p *LocalProcess) {
	t.Helper()
	_, inspectErr := p.Inspect(t.Context(), proc.SIGTERM)
	for _, err := range []error{inspectErr, p.Signal(t.Context(), proc.SIGTERM), p.Signal(t.Context(), proc.SIGKILL)} {
		if !errors.Is(err, os.ErrProcessDone) {
			t.Fatalf("got %v, want ErrProcessDone", err)
		}
	}
	if err := p.Wait(t.Context()); err != nil {
		t.Errorf("Wait = %v", err)
	}
}

func TestWaitSeesTheExitOfAKilledProcess(t *testing.T) {
	withAndWithoutPidfd(t, func(t *testing.T, noPidfd bool) {
		child, p := start(t, pid1.Program{})
		p.noPidfd = noPidfd
		exited := make(chan error)
		go func() { exited <- p.Wait(t.Context()) }()
		if err := errors.Join(p.Signal(t.Context(), proc.SIGKILL), <-exited); err != nil {
			t.Fatal(err)
		}
		// It is a zombie now, and then it is reaped.
		mustBeGone(t, p)
		if _, state := child.End(); state.String() != "signal: killed" {
			t.Errorf("the child ended with %v", state)
		}
		mustBeGone(t, p)
	})
}

// containers/crun#1200
func TestReusedPIDIsNotSignalled(t *testing.T) {
	withAndWithoutPidfd(t, func(t *testing.T, noPidfd bool) {
		unrelated, p := start(t, pid1.Program{})
		stored, err := find(unrelated.PID(), p.StartTime()-1)
		if err != nil {
			t.Fatal(err)
		}
		// Here the PID was given away after the process had been found.
		held := New(proc.Process{PID: unrelated.PID(), Start: p.StartTime() - 1})
		for _, stale := range []*LocalProcess{stored, held} {
			stale.noPidfd = noPidfd
			mustBeGone(t, stale)
		}
		if seen, state := unrelated.End(); seen != 0 || !state.Exited() {
			t.Errorf("the unrelated process saw %d signals and ended with %v", seen, state)
		}
	})
}

func TestProcessThatWasNotFoundStaysGone(t *testing.T) {
	child, _ := start(t, pid1.Program{})
	child.End()
	p, err := find(child.PID(), 0)
	if err != nil {
		t.Fatal(err)
	}
	successor, _ := start(t, pid1.Program{})
	p.process.PID = successor.PID() // as if it had been given the same
	mustBeGone(t, p)
	if p, err = find(p.process.PID, p.StartTime()); err != nil {
		t.Fatal(err)
	}
	mustBeGone(t, p)
}

func TestThreadIsNotTakenForAProcess(t *testing.T) {
	child, _ := start(t, pid1.Program{})
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", child.PID()))
	if err != nil || len(threads) < 2 {
		t.Fatalf("threads: %v, %v", threads, err)
	}
	for _, thread := range threads {
		if id, _ := strconv.Atoi(thread.Name()); id != child.PID() {
			p, err := find(id, 0)
			if err != nil {
				t.Fatal(err)
			}
			mustBeGone(t, p)
		}
	}
}

func TestWaitEndsWithItsContextAndLeavesNoFileOpen(t *testing.T) {
	withAndWithoutPidfd(t, func(t *testing.T, noPidfd bool) {
		_, p := start(t, pid1.Program{})
		p.noPidfd = noPidfd
		before, _ := os.ReadDir("/proc/self/fd")
		ctx, cancel := context.WithTimeout(t.Context(), 40*time.Millisecond)
		defer cancel()
		if err := p.Wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Wait = %v, want DeadlineExceeded", err)
		}
		if err := p.Signal(ctx, proc.SIGKILL); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Signal = %v, want DeadlineExceeded", err)
		}
		if err := p.Signal(t.Context(), proc.SIGTERM); err != nil {
			t.Error(err)
		}
		if after, _ := os.ReadDir("/proc/self/fd"); len(after) > len(before) {
			t.Errorf("open files went from %d to %d", len(before), len(after))
		}
	})
}

func TestPidfdIsUsedWhereTheKernelHasIt(t *testing.T) {
	withAndWithoutPidfd(t, func(t *testing.T, noPidfd bool) {
		_, p := start(t, pid1.Program{})
		p.noPidfd = noPidfd
		fd, kernelErr := unix.PidfdOpen(p.process.PID, 0)
		if kernelErr == nil {
			unix.Close(fd)
		}
		pidfd, err := p.open()
		if err != nil {
			t.Fatal(err)
		}
		defer pidfd.Close()
		// A deadline can be set only on a file that Go's poller watches.
		polled := pidfd.SetReadDeadline(time.Time{}) == nil
		if want := kernelErr == nil && !noPidfd; polled != want {
			t.Errorf("open gave a pollable pidfd: %t, want %t", polled, want)
		}
	})
}

func TestBadPIDOrSignalIsRefused(t *testing.T) {
	for _, pid := range []int{math.MinInt, -1000, -1, 0, 1, 1<<22 + 1, math.MaxInt} {
		if p, err := find(pid, 0); p != nil || !errors.Is(err, proc.ErrInvalid) {
			t.Errorf("find(%d) = %v, %v; want ErrInvalid", pid, p, err)
		}
	}
	_, p := start(t, pid1.Program{})
	for _, sig := range []proc.Signal{-1, 0, 65} {
		_, inspectErr := p.Inspect(t.Context(), sig)
		if err := p.Signal(t.Context(), sig); !errors.Is(err, proc.ErrInvalid) || !errors.Is(inspectErr, proc.ErrInvalid) {
			t.Errorf("signal %d: Signal = %v and Inspect = %v, want ErrInvalid", sig, err, inspectErr)
		}
	}
}

func TestUnreadableProcIsNeitherAnExitNorALicenceToSignal(t *testing.T) {
	child, p := start(t, pid1.Program{})
	p.process.Root = t.TempDir()
	for _, err := range []error{p.Signal(t.Context(), proc.SIGKILL), p.Wait(t.Context())} {
		if err == nil || errors.Is(err, os.ErrProcessDone) || !strings.Contains(err.Error(), "/stat") {
			t.Errorf("got %v, want an error that names the file", err)
		}
	}
	if _, state := child.End(); !state.Exited() {
		t.Errorf("the child ended with %v", state)
	}
}
