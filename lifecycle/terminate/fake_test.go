//go:build go1.25

package terminate

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crikit/crikit/internal/proc"
)

// fake is a process on a synctest clock, with the kernel's rules for signals.
type fake struct {
	t      *testing.T
	began  time.Time
	exited chan struct{}

	// Set before the stop.
	age        time.Duration // at time 0
	exitOn     int           // the number of signals seen that ends it
	unkillable bool
	onSignal   func(context.Context, Signal) error // before it is sent
	onInspect  func(context.Context) error
	onWait     func() error

	mu     sync.Mutex
	status Status
	sent   []string
	events []string
	seen   int
	polls  int
}

// simulate runs test in a bubble, on a process that starts at time 0.
func simulate(t *testing.T, d Disposition, test func(*testing.T, *fake)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &fake{t: t, began: time.Now(), exited: make(chan struct{}), age: time.Millisecond, status: Status{Disposition: d}})
	})
}

func (f *fake) gone() bool {
	select {
	case <-f.exited:
		return true
	default:
		return false
	}
}

func (f *fake) Signal(ctx context.Context, sig Signal) error {
	if f.onSignal != nil {
		if err := f.onSignal(ctx, sig); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.gone() {
		return os.ErrProcessDone
	}
	f.sent = append(f.sent, fmt.Sprint(sig, " at ", time.Since(f.began)))
	switch d := f.status.Disposition; {
	case sig == SIGKILL:
		if !f.unkillable {
			close(f.exited)
		}
	case d == Blocked, f.status.Frozen:
		f.status.Pending = true
	case d == Awaited && proc.SameSigwait(f.status, f.status): // for another signal
	case d == Caught, d == Awaited:
		if f.seen++; f.seen == f.exitOn {
			close(f.exited)
		}
	}
	return nil
}

func (f *fake) Wait(ctx context.Context) error {
	if f.onWait != nil {
		if err := f.onWait(); err != nil {
			return err
		}
	}
	select {
	case <-f.exited:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *fake) Inspect(ctx context.Context, _ Signal) (Status, error) {
	if f.onInspect != nil {
		if err := f.onInspect(ctx); err != nil {
			return Status{Disposition: Discarded}, err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.gone() {
		return Status{}, os.ErrProcessDone
	}
	f.polls++
	status := f.status
	status.Age = f.age + time.Since(f.began)
	return status, nil
}

func (f *fake) set(status Status) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.status = status
}

func (f *fake) become(d Disposition) { f.set(Status{Disposition: d}) }

func (f *fake) becomeAt(at time.Duration, d Disposition) { time.AfterFunc(at, func() { f.become(d) }) }

// terminator returns one that records its events and is closed with the test.
func (f *fake) terminator(opts Options) *Terminator {
	if opts.OnEvent == nil {
		opts.OnEvent = func(_ context.Context, e Event) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.events = append(f.events, fmt.Sprint(time.Since(f.began), " ", strings.TrimPrefix(e.String(), `stop container "c0": `)))
		}
	}
	terminator := New(opts)
	f.t.Cleanup(func() { terminator.Close() })
	return terminator
}

// stop stops the process with SIGTERM, and checks how and when that ends.
func (f *fake) stop(terminator *Terminator, grace time.Duration, want string) {
	f.t.Helper()
	outcome, err := terminator.Stop(f.t.Context(), "c0", f, SIGTERM, grace)
	if got := fmt.Sprint(outcome, " at ", time.Since(f.began)); got != want || err != nil {
		f.t.Errorf("Stop = %s, %v; want %s", got, err, want)
	}
}

func (f *fake) wantSent(want ...string)   { f.t.Helper(); f.compare("signals", &f.sent, want) }
func (f *fake) wantEvents(want ...string) { f.t.Helper(); f.compare("events", &f.events, want) }

func (f *fake) compare(what string, got *[]string, want []string) {
	f.t.Helper()
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	if got, want := strings.Join(*got, "\n\t"), strings.Join(want, "\n\t"); got != want {
		f.t.Errorf("%s:\n\t%s\nwant:\n\t%s", what, got, want)
	}
}
