//go:build go1.25

package terminate

import (
	"context"
	"errors"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/crikit/crikit/internal/proc"
)

const ms = time.Millisecond

// kata-containers/agent#525
func TestDiscardedSignalIsSentAgainWhenAHandlerAppears(t *testing.T) {
	for _, d := range []Disposition{Discarded, NoHandler, Ignored} {
		simulate(t, d, func(_ *testing.T, f *fake) {
			f.exitOn = 1
			f.becomeAt(2001*ms, Caught)
			time.Sleep(100 * ms)
			f.stop(f.terminator(Options{}), 30*time.Second, "exited at 2.025s")
			f.wantSent("SIGTERM at 100ms", "SIGTERM at 2.025s")
			f.wantEvents("100ms SIGTERM sent ("+d.String()+")", "2.025s SIGTERM re-sent (caught)")
		})
	}
}

// opencontainers/runc#5189
func TestLauncherThatExitsOnTheSignalEndsTheStop(t *testing.T) {
	simulate(t, Caught, func(_ *testing.T, f *fake) {
		f.exitOn = 1
		f.becomeAt(time.Second, Discarded)
		f.becomeAt(2*time.Second, Caught)
		time.Sleep(500 * ms)
		f.stop(f.terminator(Options{}), 30*time.Second, "exited at 500ms")
		f.wantEvents("500ms SIGTERM sent (caught)")
	})
}

// krallin/tini#192
func TestProcessInSigwaitIsSignalledAtOnce(t *testing.T) {
	simulate(t, Awaited, func(_ *testing.T, f *fake) {
		f.age, f.exitOn = time.Hour, 1
		f.stop(f.terminator(Options{}), 30*time.Second, "exited at 0s")
		f.wantSent("SIGTERM at 0s")
	})
}

// containerd/containerd#5402
func TestCustomStopSignalReplacesSIGTERM(t *testing.T) {
	simulate(t, Caught, func(t *testing.T, f *fake) {
		f.exitOn = 1
		sig, _ := ParseSignal("SIGRTMIN+3")
		if got, err := f.terminator(Options{}).Stop(t.Context(), "c0", f, sig, time.Minute); sig != 37 || got != Exited || err != nil {
			t.Errorf("Stop with signal %d = %v, %v", sig, got, err)
		}
		f.wantSent("SIGRTMIN+3 at 0s")
	})
}

func TestHandlerThatAppearsAsTheSignalIsSentIsReportedAndNotSignalledAgain(t *testing.T) {
	simulate(t, Discarded, func(_ *testing.T, f *fake) {
		f.onSignal = func(context.Context, Signal) error { f.become(Caught); return nil }
		f.stop(f.terminator(Options{}), time.Second, "killed at 1s")
		f.wantEvents("0s SIGTERM sent (discarded)", "0s SIGTERM undecided (caught)", "1s SIGKILL sent")
	})
}

func TestSignalDuringASigwaitForAnother(t *testing.T) {
	simulate(t, Awaited, func(_ *testing.T, f *fake) {
		f.exitOn = 1
		f.set(proc.InSigwait("first"))
		for i, sigwait := range []string{"second", "third"} {
			time.AfterFunc(time.Duration(i)*time.Second+990*ms, func() { f.set(proc.InSigwait(sigwait)) })
		}
		f.becomeAt(2990*ms, Caught)
		f.stop(f.terminator(Options{}), time.Minute, "exited at 3s")
		f.wantEvents("0s SIGTERM sent (awaited)", "1s SIGTERM re-sent (awaited)", "3s SIGTERM re-sent (caught)")
	})
	// This Inspector cannot show that the process slept on.
	simulate(t, Awaited, func(_ *testing.T, f *fake) {
		f.becomeAt(990*ms, Caught)
		f.stop(f.terminator(Options{}), 2*time.Second, "killed at 2s")
		f.wantEvents("0s SIGTERM sent (awaited)", "1s SIGTERM undecided (caught)", "2s SIGKILL sent")
	})
}

func TestLackOfFilesLosesNoSignal(t *testing.T) {
	// lacking fails from one time until another.
	lacking := func(f *fake, from, until time.Duration) {
		f.onInspect = func(context.Context) error {
			if now := time.Since(f.began); now >= from && now < until {
				return syscall.EMFILE
			}
			return nil
		}
	}
	t.Run("for most of the grace", func(t *testing.T) {
		simulate(t, Caught, func(_ *testing.T, f *fake) {
			f.exitOn = 1
			lacking(f, 0, 8970*ms) // not on a poll that ties with the limit of an inspection
			f.onSignal = func(ctx context.Context, _ Signal) error { return f.onInspect(ctx) }
			f.stop(f.terminator(Options{}), 10*time.Second, "exited at 8.975s")
			f.wantEvents("250ms send SIGTERM: too many open files", "8.975s SIGTERM sent (caught)")
		})
	})
	for name, lack := range map[string][2]time.Duration{"before the signal": {0, 90 * ms}, "after the signal": {1, 990 * ms}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, Discarded, func(t *testing.T, f *fake) {
				f.exitOn = 1
				lacking(f, lack[0], lack[1])
				f.onSignal = func(context.Context, Signal) error { time.Sleep(ms); return nil }
				f.becomeAt(2*time.Second, Caught)
				if got, err := f.terminator(Options{}).Stop(t.Context(), "c0", f, SIGTERM, time.Minute); got != Exited || err != nil {
					t.Errorf("Stop = %v, %v; want an exit", got, err)
				}
			})
		})
	}
}

func TestManyStopsShare300PollsASecond(t *testing.T) {
	simulate(t, Discarded, func(t *testing.T, f *fake) {
		terminator := f.terminator(Options{})
		for i := range 110 {
			go terminator.Stop(t.Context(), strconv.Itoa(i), f, SIGTERM, time.Minute) //nolint:errcheck // It is closed.
		}
		time.Sleep(5 * time.Second)
		terminator.Close()
		if atTheSignal := 2 * 110; f.polls-atTheSignal > 1650 {
			t.Errorf("%d polls in 5 s, want about 1,500", f.polls-atTheSignal)
		}
	})
}

func TestSlowHookDoesNotWidenTheUndecidedWindow(t *testing.T) {
	simulate(t, Discarded, func(_ *testing.T, f *fake) {
		f.exitOn = 1
		f.stop(f.terminator(Options{OnEvent: func(context.Context, Event) { f.become(Caught) }}), time.Second, "exited at 25ms")
	})
}

func TestProcessThatCannotBeInspectedGetsOneSignal(t *testing.T) {
	t.Run("unreadable", func(t *testing.T) {
		simulate(t, Discarded, func(_ *testing.T, f *fake) {
			f.onInspect = func(context.Context) error { return errors.New("no /proc") }
			f.stop(f.terminator(Options{RepeatAfter: time.Second}), 15*time.Second, "killed at 15s")
			f.wantEvents("0s SIGTERM sent", "10s still alive after SIGTERM: no /proc", "15s SIGKILL sent")
		})
	})
	t.Run("no Inspector", func(t *testing.T) {
		simulate(t, Discarded, func(t *testing.T, f *fake) {
			f.becomeAt(time.Second, Caught)
			terminator := f.terminator(Options{RepeatAfter: time.Second})
			if _, err := terminator.Stop(t.Context(), "c0", struct{ Process }{f}, SIGTERM, 15*time.Second); err != nil {
				t.Error(err)
			}
			f.wantEvents("0s SIGTERM sent", "10s still alive after SIGTERM", "15s SIGKILL sent")
		})
	})
}

func TestRepeat(t *testing.T) {
	repeat := Options{RepeatAfter: 3 * time.Second}
	for _, tc := range []struct {
		name  string
		opts  Options
		setUp func(*fake)
		want  []string // between the first SIGTERM and SIGKILL
	}{
		{"is off by default", Options{}, func(*fake) {}, nil},
		{"comes once", repeat, func(*fake) {}, []string{"SIGTERM at 3s"}},
		{"comes at the edge of the window", repeat, func(f *fake) { f.age = 10 * time.Second }, []string{"SIGTERM at 3s"}},
		{"comes to a process in sigwait", repeat, func(f *fake) { f.become(Awaited) }, []string{"SIGTERM at 3s"}},
		{"spares a process past its start-up", repeat, func(f *fake) { f.age = 10*time.Second + 1 }, nil},
		{"spares a process of unknown age", repeat, func(f *fake) { f.age = 0 }, nil},
		{"spares a process that has not taken the first", repeat, func(f *fake) { f.status.Frozen = true }, nil},
		{"does not come after the grace", Options{RepeatAfter: 61 * time.Second}, func(*fake) {}, nil},
		{
			"follows the window given", Options{RepeatAfter: time.Second, StartupWindow: time.Hour},
			func(f *fake) { f.age = time.Minute }, []string{"SIGTERM at 1s"},
		},
		{
			"counts from the re-send", repeat,
			func(f *fake) { f.become(Discarded); f.becomeAt(4990*ms, Caught) }, []string{"SIGTERM at 5s", "SIGTERM at 8s"},
		},
		{
			"spares a process that the re-send reached after its start-up", repeat,
			func(f *fake) { f.become(Discarded); f.becomeAt(10990*ms, Caught) }, []string{"SIGTERM at 11s"},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			simulate(t, Caught, func(_ *testing.T, f *fake) {
				tc.setUp(f)
				f.stop(f.terminator(tc.opts), time.Minute, "killed at 1m0s")
				f.wantSent(append(append([]string{"SIGTERM at 0s"}, tc.want...), "SIGKILL at 1m0s")...)
			})
		})
	}
}

func TestPollingKeepsItsPaceAndEndsWithTheDoubt(t *testing.T) {
	for d, most := range map[Disposition]int{Discarded: 2410, Ignored: 2410, Awaited: 2410, Blocked: 20, Caught: 10} {
		simulate(t, d, func(t *testing.T, f *fake) {
			f.stop(f.terminator(Options{}), time.Minute, "killed at 1m0s")
			if f.polls > most {
				t.Errorf("%v: %d polls, stall reports included; want %d at most", d, f.polls, most)
			}
		})
	}
}
