package terminate

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/crikit/crikit/internal/proc"
	"github.com/crikit/crikit/internal/testing/pid1"
)

// shells starts n stopped shells, which outlive SIGTERM and cost no CPU time.
func shells(t *testing.T, n int) []*LocalProcess {
	t.Helper()
	var all []*LocalProcess
	for range n {
		cmd := exec.Command("sh", "-c", `trap : TERM; kill -STOP $$`)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		// Released, since os.Process keeps a pidfd.
		pid := cmd.Process.Pid
		_, waitErr := syscall.Wait4(pid, nil, syscall.WUNTRACED, nil)
		t.Cleanup(func() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
			_, _ = syscall.Wait4(pid, nil, 0, nil)
		})
		p, err := FindProcess(pid, 0)
		if err := errors.Join(err, waitErr, cmd.Process.Release()); err != nil {
			t.Fatal(err)
		}
		all = append(all, p)
	}
	return all
}

func stopAll(t testing.TB, terminator *Terminator, all []*LocalProcess, grace time.Duration) {
	var stops sync.WaitGroup
	for i, p := range all {
		stops.Add(1)
		go func() {
			defer stops.Done()
			if got, err := terminator.Stop(t.Context(), strconv.Itoa(i), p, SIGTERM, grace); got != Killed || err != nil {
				t.Errorf("Stop = %v, %v; want a kill", got, err)
			}
		}()
	}
	stops.Wait()
}

// limitFiles lowers the limit of open files until the test ends.
func limitFiles(t *testing.T, n uint64) {
	t.Helper()
	var old syscall.Rlimit
	err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &old)
	if err := errors.Join(err, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: n, Max: old.Max})); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &old) })
}

func TestMoreStopsThanFileDescriptors(t *testing.T) {
	all := shells(t, 80)
	limitFiles(t, 48)
	// As waits do that come first, these take half of the descriptors.
	for range 24 {
		f, err := os.Open(os.DevNull)
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
	}

	var sent atomic.Int64
	allSent := make(chan struct{})
	terminator := New(Options{OnEvent: func(_ context.Context, e Event) {
		if e.Kind == EventSent && e.Signal == SIGTERM && sent.Add(1) == int64(len(all)) {
			close(allSent)
		}
	}})
	defer terminator.Close()
	for i, p := range all {
		go terminator.Stop(t.Context(), strconv.Itoa(i), p, SIGTERM, time.Hour) //nolint:errcheck // stopAll joins it.
	}
	select {
	case <-allSent:
		stopAll(t, terminator, all, 0)
	case <-time.After(20 * time.Second):
		t.Errorf("%d of %d were sent SIGTERM", sent.Load(), len(all))
	}
}

func TestProcessIsFoundWithNoFileDescriptorLeft(t *testing.T) {
	child, known := start(t, pid1.Program{})
	limitFiles(t, 0)
	p, err := FindProcess(child.PID(), known.StartTime())
	if err != nil {
		t.Fatal(err)
	}
	if err := p.Signal(t.Context(), SIGKILL); !proc.OutOfFiles(err) || errors.Is(err, os.ErrProcessDone) {
		t.Errorf("Signal = %v, want a lack of files", err)
	}
}
