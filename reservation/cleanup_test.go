//go:build go1.25

package reservation_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crikit/crikit/reservation"
)

func TestKeepOnUndoFailure(t *testing.T) {
	keep := reservation.Options{KeepOnUndoFailure: true}
	for _, expires := range []bool{false, true} {
		bubble(t, keep, func(t *testing.T, w *work) {
			w.undoErr = func(context.Context) error { return errBusy }
			if expires {
				w.park()
			} else {
				w.err = hostError{}
				w.want(w.ask("c1")(), "", w.err, 0)
			}
			w.until(time.Hour)
			w.takes, w.err = 0, nil
			wantConflict(t, w.ask("c2")().err, "c1", unknown)
			w.ok(w.Observe("c1", created))
			wantConflict(t, w.ask("c2")().err, "c1", created) // half of it is gone
			w.ok(w.Observe("c1", exited))
			w.want(w.ask("c2")(), "c2", nil, time.Hour)
			wantStrings(t, "removed", w.removed, "c1")
			w.wantCalls(2, 1, 1)
		})
	}
	bubble(t, keep, func(_ *testing.T, w *work) {
		w.err = hostError{}
		w.ask("c1")()
		w.wantRecords() // its clean-up succeeded

		w.undoErr = func(context.Context) error { w.ok(w.Release("c2")); return errBusy }
		w.ask("c2")()
		w.wantRecords()
	})
}

func TestKeepOnClose(t *testing.T) {
	keep := reservation.Options{KeepOnClose: true}
	bubble(t, keep, func(_ *testing.T, w *work) {
		w.park()
		w.ok(w.Close())
		w.until(time.Hour)
		w.wantCalls(1, 0, 0)
		w.wantRecords("n c1 created")
	})
	bubble(t, keep, func(_ *testing.T, w *work) {
		late := w.creation("c1")
		late.Run = func(context.Context) error { time.Sleep(time.Hour); return nil }
		first := w.call(late, patience)
		w.ok(w.Close())
		w.want(first(), "", context.DeadlineExceeded, time.Hour)
		w.until(2 * time.Hour)
		w.wantCalls(0, 0, 0)
		w.wantRecords("n c1 created")
	})
}

// CRI-O shuts down from two goroutines, and exits when one of them returns.
func TestSecondCloseWaitsForTheCleanUp(t *testing.T) {
	bubble(t, reservation.Options{}, func(_ *testing.T, w *work) {
		w.undoErr = func(context.Context) error { time.Sleep(time.Minute); return nil }
		w.park()
		go func() { w.ok(w.Close()) }()
		synctest.Wait()
		w.ok(w.Close())
		w.wantRecords()
	})
}

func TestCommitHasTheValuesOfTheCallerThatCollects(t *testing.T) {
	bubble(t, reservation.Options{}, func(t *testing.T, w *work) {
		w.hidden, w.takes = false, 150*time.Second
		c := w.creation("c1")
		c.CommitContext = func(ctx context.Context) {
			if trace := ctx.Value(traceKey{}); trace != "c2" {
				t.Errorf("the context has the trace %v", trace)
			}
			<-ctx.Done()
		}
		w.want(w.call(c, patience)(), "", context.DeadlineExceeded, w.takes)
		w.want(w.ask("c2")(), "c1", nil, w.takes+10*time.Minute)
	})
}

func TestHookThatRepeatsTheCallDoesNotBlock(t *testing.T) {
	for name, call := range map[string]func(context.Context, *reservation.Registry) error{
		"Reserve": func(ctx context.Context, r *reservation.Registry) error {
			_, err := r.Reserve(ctx, "n", "new")
			return err
		},
		"Create": func(ctx context.Context, r *reservation.Registry) error {
			_, err := r.Create(ctx, reservation.Creation{Name: "n", ID: "new", Run: func(context.Context) error { return nil }})
			return err
		},
	} {
		for _, failures := range []int{0, 1} {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				h, repeated := &host{t: t}, false
				var err error
				h.Registry, err = reservation.New(func(context.Context, holder) error {
					if failures--; failures >= 0 {
						return errBusy
					}
					return nil
				}, reservation.Options{OnEvent: func(ctx context.Context, _ reservation.Event) {
					if !repeated {
						repeated = true
						h.ok(call(ctx, h.Registry))
					}
				}})
				h.ok(err)
				h.hold("n", "old", exited)
				if _ = call(ctx, h.Registry); !repeated || ctx.Err() != nil {
					t.Errorf("%s: repeated is %v, and the context has the error %v", name, repeated, ctx.Err())
				}
				h.wantHolder("n", "new")
			})
		}
	}
}

// An expiry is reported on a timer's goroutine, where the host cannot recover.
func TestPanicInOnEventAtAnExpiryDoesNotEndTheProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reported := false
		names, err := reservation.New(reservation.NoRecords, reservation.Options{OnEvent: func(context.Context, reservation.Event) {
			reported = true
			panic("a bug")
		}})
		if err != nil {
			t.Fatal(err)
		}
		ctx, giveUp := context.WithCancel(t.Context())
		run := func(context.Context) error { giveUp(); return nil }
		if _, err := names.Create(ctx, reservation.Creation{Name: "n", ID: "c1", Run: run, Commit: func() {}}); err == nil {
			t.Fatal("the result was collected")
		}
		time.Sleep(time.Hour)
		if err := names.Close(); err != nil || !reported || len(names.List()) != 0 {
			t.Errorf("Close = %v; reported: %t; records: %v", err, reported, names.List())
		}
	})
}
