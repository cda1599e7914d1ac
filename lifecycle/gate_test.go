//go:build go1.25

package lifecycle_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crikit/crikit/lifecycle"
)

func newGate() *lifecycle.Gate { return lifecycle.NewGate(lifecycle.GateOptions{}) }

func wantDeleted(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, lifecycle.ErrPodDeleted) {
		t.Errorf("%s: error = %v, want ErrPodDeleted", what, err)
	}
}

func TestGateRefusesADeletedPod(t *testing.T) {
	marked := newGate()
	marked.MarkDeleted("u1")
	var asked *lifecycle.Gate
	asked = lifecycle.NewGate(lifecycle.GateOptions{Deleted: func(uid string) bool {
		asked.Forget("other") // would deadlock under the gate's lock
		return uid == "u1"
	}})
	for _, gate := range []*lifecycle.Gate{marked, asked} {
		if err := gate.Check("u1"); err == nil || err.Error() != "pod was deleted (UID u1)" {
			t.Errorf("Check = %v", err)
		}
		wantDeleted(t, "Wait", gate.Wait(t.Context(), "u1", func(context.Context) error {
			t.Error("the wait ran")
			return nil
		}))
		id, err := gate.Do(t.Context(), "u1", func(context.Context) (string, error) { return "c0", nil })
		if wantDeleted(t, "Do", err); id != "" {
			t.Errorf("%s was created", id)
		}
		if id, err := gate.Do(t.Context(), "u2", func(context.Context) (string, error) { return "c1", errBusy }); id != "c1" || !errors.Is(err, errBusy) || errors.Is(err, lifecycle.ErrPodDeleted) {
			t.Errorf("another pod: got %q, %v", id, err)
		}
	}
}

func TestWaitEndsWithItsContextOrTheDeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := newGate()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := gate.Wait(ctx, "u1", (&stopper{takes: time.Hour}).stop); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, lifecycle.ErrPodDeleted) {
			t.Errorf("own deadline: %v", err)
		}
		time.AfterFunc(time.Second, func() { gate.MarkDeleted("u1") })
		err := gate.Wait(t.Context(), "u1", func(ctx context.Context) error {
			<-ctx.Done()
			return context.Cause(ctx)
		})
		if err == nil || err.Error() != "pod was deleted (UID u1)" {
			t.Errorf("deletion: %v", err)
		}
	})
}

func TestCallUnderWayReportsADeletionThatWasLiftedSince(t *testing.T) {
	gate := newGate()
	id, err := gate.Do(t.Context(), "u1", func(ctx context.Context) (string, error) {
		gate.Forget("u1") // with no mark, this changes nothing
		gate.MarkDeleted("u1")
		gate.Forget("u1")
		if _, err := gate.Do(ctx, "u1", func(context.Context) (string, error) { return "c1", nil }); err != nil {
			t.Errorf("the pod's next life: %v", err)
		}
		gate.MarkDeleted("u1")
		return "c0", errBusy
	})
	if wantDeleted(t, "Do", err); id != "c0" || !errors.Is(err, errBusy) {
		t.Errorf("got %q, %v; want c0 and the call's own error too", id, err)
	}
	wantDeleted(t, "the second mark", gate.Check("u1"))

	_, err = gate.Do(t.Context(), "u2", func(context.Context) (string, error) {
		gate.MarkDeleted("u2")
		gate.Forget("u2")
		return "c2", nil
	})
	wantDeleted(t, "with no mark left", err)
}

func TestEveryStartIsListedOrHandedBack(t *testing.T) {
	for range scale(10_000) {
		gate := newGate()
		var started atomic.Bool
		var listed, handedBack bool
		var wg sync.WaitGroup
		wg.Go(func() {
			id, err := gate.Do(t.Context(), "u1", func(context.Context) (string, error) {
				runtime.Gosched()
				started.Store(true)
				return "c0", nil
			})
			handedBack = id != "" && errors.Is(err, lifecycle.ErrPodDeleted)
		})
		runtime.Gosched()
		gate.MarkDeleted("u1")
		listed = started.Load()
		wg.Wait()
		if started.Load() && !listed && !handedBack {
			t.Fatal("a container of a deleted pod runs, and nobody knows")
		}
	}
}

func TestGateOnBadInput(t *testing.T) {
	gate := newGate()
	gate.MarkDeleted("")
	if err := gate.Check(""); err != nil {
		t.Errorf("an empty UID was marked: %v", err)
	}
	if err := gate.Wait(t.Context(), "u1", nil); !errors.Is(err, lifecycle.ErrInvalid) {
		t.Errorf("Wait: %v", err)
	}
	if _, err := gate.Do(t.Context(), "u1", nil); !errors.Is(err, lifecycle.ErrInvalid) {
		t.Errorf("Do: %v", err)
	}
}

func TestNothingIsKeptOfWhatHasGone(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	gate, guard := newGate(), newGuard()
	nothing := func(context.Context) error { return nil }
	before := heap()
	for n := range 30_000 {
		id := strconv.Itoa(n)
		if err := errors.Join(gate.Wait(t.Context(), id, nothing), guard.Stop(t.Context(), instance{ID: id}, nothing)); err != nil {
			t.Fatal(err)
		}
		if n%2 == 0 {
			gate.MarkDeleted(id)
			gate.Forget(id)
		}
	}
	guard.Prune(func(string) bool { return false })
	if kept := heap() - before; kept > 300_000 {
		t.Errorf("%d bytes kept", kept)
	}
	runtime.KeepAlive(gate)
	runtime.KeepAlive(guard)
}
