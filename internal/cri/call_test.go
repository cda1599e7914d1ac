//go:build go1.25

package cri

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestLookupsOfACallShareOneLimitAndOneEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := 0
		n := NewNode(nil, Settings{OnEvent: func(context.Context, Event) { events++ }})
		call, began, answered := n.NewCall(t.Context(), "Method"), time.Now(), 0
		for range 10 {
			if _, ok := Lookup(t.Context(), call, Record{}, "sleep", func(context.Context) (int, error) { time.Sleep(2 * time.Second); return 0, nil }); ok {
				answered++
			}
		}
		if took := time.Since(began); answered != 2 || events != 1 || took != 5*time.Second {
			t.Errorf("%d answers and %d events in %v, want 2 and 1 in 5s", answered, events, took)
		}
		if err := n.Close(); err != nil {
			t.Error(err)
		}
	})
}

func TestRuntimeThatIgnoresItsContextHoldsFewGoroutines(t *testing.T) {
	for name, tc := range map[string]struct {
		pods, wantHeld int
		othersWork     bool
	}{
		"one pod hangs": {1, maxOverduePerQuestion, true},
		"all pods hang": {maxOverdue + 10, maxOverdue, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			n, lock := NewNode(nil, Settings{}), make(chan struct{})
			var held atomic.Int64
			lookup := func(uid string) bool {
				_, ok := Lookup(t.Context(), n.NewCall(t.Context(), "Method"), Record{UID: uid}, "wait", func(context.Context) (int, error) {
					if uid != "healthy" {
						held.Add(1)
						<-lock
					}
					return 0, nil
				})
				return ok
			}
			for i := range max(tc.pods, 100) {
				lookup(fmt.Sprint(i % tc.pods))
			}
			if got := int(held.Load()); got != tc.wantHeld {
				t.Errorf("%s: %d goroutines are held, want %d", name, got, tc.wantHeld)
			}
			if got := lookup("healthy"); got != tc.othersWork {
				t.Errorf("%s: another pod's lookup works: %t", name, got)
			}
			close(lock)
			synctest.Wait()
			if !lookup("0") {
				t.Errorf("%s: lookups did not recover with the runtime", name)
			}
		})
	}
}

func TestLookupWhoseGoroutineExitsFails(t *testing.T) {
	n := NewNode(nil, Settings{})
	if _, ok := Lookup(t.Context(), n.NewCall(t.Context(), "Method"), Record{}, "exit", func(context.Context) (int, error) { runtime.Goexit(); return 0, nil }); ok {
		t.Error("it succeeded")
	}
}
