//go:build go1.25

package terminate

import (
	"context"
	"testing"
	"time"
)

// All of these run on the Terminator's goroutines, where the host cannot recover.
func TestPanicsOfTheHostsCodeDoNotEndTheProcess(t *testing.T) {
	t.Run("OnEvent", func(t *testing.T) {
		simulate(t, Caught, func(_ *testing.T, f *fake) {
			f.stop(f.terminator(Options{OnEvent: func(context.Context, Event) { panic("a bug") }}), 5*time.Second, "killed at 5s")
		})
	})
	t.Run("BeforeKill and OnEnd", func(t *testing.T) {
		simulate(t, Caught, func(t *testing.T, f *fake) {
			r := f.request(5 * time.Second)
			r.BeforeKill = func(context.Context) { panic("one bug") }
			r.OnEnd = func(context.Context, Outcome, error) { panic("another") }
			if got, err := f.terminator(Options{}).Do(t.Context(), r); got != Killed || err != nil {
				t.Errorf("Do = %v, %v; want a kill", got, err)
			}
			f.wantEvents("0s SIGTERM sent (caught)", "5s BeforeKill: panic: one bug", "5s SIGKILL sent", "5s OnEnd: panic: another")
		})
	})
	t.Run("Process", func(t *testing.T) {
		simulate(t, Caught, func(_ *testing.T, f *fake) {
			panicAtFirst := func() error {
				if time.Since(f.began) == 0 {
					panic("a bug")
				}
				return nil
			}
			f.exitOn, f.onWait = 1, panicAtFirst
			f.onSignal = func(context.Context, Signal) error { return panicAtFirst() }
			f.onInspect = func(context.Context) error { return panicAtFirst() }
			f.stop(f.terminator(Options{}), 5*time.Second, "exited at 100ms")
		})
	})
}
