package terminate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/crikit/crikit/internal/enum"
	"github.com/crikit/crikit/internal/localproc"
	"github.com/crikit/crikit/internal/proc"
)

var (
	// ErrInvalid is wrapped by the error for bad input. No signal was sent.
	ErrInvalid = proc.ErrInvalid
	// ErrClosed is wrapped by the error of a stop that [Terminator.Close] ended, or
	// that came after Close.
	ErrClosed = errors.New("terminator is closed")
)

// Options configure a [Terminator]. A duration of zero or less selects the
// default.
type Options struct {
	// RepeatAfter, if set, sends the stop signal a second time, this long after the
	// first reached a process that was still starting up. That ends a program which
	// caught the first signal and then hung. It also aborts a program that is
	// draining and takes a second signal as an order to quit, as kube-apiserver
	// does. By default the signal is not repeated.
	RepeatAfter time.Duration

	// StartupWindow is the age up to which a process counts as starting up. The
	// default is 10 s.
	StartupWindow time.Duration

	// StallInterval is the time between reports that a process still lives. The
	// default is 10 s.
	StallInterval time.Duration

	// OnEvent, if set, is called for each step of each stop, concurrently. Its
	// context has the values of the call that began the stop. The stop does not
	// finish until OnEvent returns, so OnEvent must not wait for Stop or Close. If
	// it panics, the stop goes on.
	OnEvent func(context.Context, Event)
}

// Request holds the arguments of [Terminator.Do]. Its hooks get the values of that
// call's context. The stop does not finish until they return, so they must not wait
// for a stop of the same ID, or for Close. A hook's panic is reported as an
// [EventFailed].
type Request struct {
	// ID is the container's ID. Requests with the same ID share one stop.
	ID string
	// Process is the container's first process.
	Process Process
	// Signal is the container's stop signal.
	Signal Signal
	// Grace is the time until SIGKILL. If it is zero or less, only SIGKILL is sent.
	Grace time.Duration

	// BeforeKill, if set, is called once when the grace ends. SIGKILL waits for
	// it for at most a second, after which its context ends.
	BeforeKill func(context.Context)

	// OnEnd, if set, is called once with the result of the stop. It is called even
	// if every caller has left, and before any waiting caller returns. After an
	// error the process may be alive. It is not called for a request that is
	// refused or joins another stop.
	OnEnd func(context.Context, Outcome, error)
}

// Outcome says how a process ended.
type Outcome int

const (
	// AlreadyGone means that it had exited before any signal was sent.
	AlreadyGone Outcome = iota + 1
	// Exited means that it ended after the stop signal and without SIGKILL. It
	// does not say that the program handled the signal: see the exit code.
	Exited
	// Killed means that it ended after SIGKILL was sent.
	Killed
)

// String returns the outcome in lower case.
func (o Outcome) String() string {
	return enum.NameOrUnknown(o, "", "already gone", "exited", "killed")
}

// Terminator stops processes. It is safe for concurrent use, and remembers a
// container only while its stop is under way.
type Terminator struct {
	opts    Options
	running sync.WaitGroup
	pacer   proc.Pacer

	mu     sync.Mutex
	closed bool
	stops  map[string]*stop
}

// New returns a Terminator, which the caller must close.
func New(opts Options) *Terminator {
	if opts.StartupWindow <= 0 {
		opts.StartupWindow = 10 * time.Second
	}
	if opts.StallInterval <= 0 {
		opts.StallInterval = 10 * time.Second
	}
	return &Terminator{opts: opts}
}

// Stop sends sig to p, the process of the container id, and sends SIGKILL when
// grace has passed. With a grace of zero it sends only SIGKILL. The error is nil
// only if the process has exited.
//
// If a stop of id is under way, the call joins it. Then p and sig are not used, and
// grace matters only if it ends sooner than that of the first stop.
//
// If ctx ends first, Stop returns its error, with what is known of the process. The
// stop goes on with p until the process exits or the Terminator is closed. If ctx
// has ended before the call, nothing is sent.
func (t *Terminator) Stop(ctx context.Context, id string, p Process, sig Signal, grace time.Duration) (Outcome, error) {
	if grace < 0 {
		return 0, stopError(id, fmt.Errorf("%w: negative grace %v", ErrInvalid, grace))
	}
	return t.Do(ctx, Request{ID: id, Process: p, Signal: sig, Grace: grace})
}

// Do is [Terminator.Stop] with hooks. It also accepts a negative grace, and treats
// it as zero. If the request joins a stop that is under way, only its grace is
// used.
func (t *Terminator) Do(ctx context.Context, r Request) (Outcome, error) {
	if err := cmp.Or(r.check(), ctx.Err()); err != nil {
		return 0, stopError(r.ID, err)
	}
	if r.Signal == SIGKILL || r.Grace < 0 {
		r.Grace = 0
	}
	s, err := t.join(ctx, r)
	if err != nil {
		return 0, stopError(r.ID, err)
	}
	select {
	case <-s.done:
		return s.outcome, s.err
	case <-ctx.Done():
		return 0, stopError(r.ID, s.explain(ctx))
	}
}

func (r Request) check() error {
	switch {
	case r.ID == "":
		return fmt.Errorf("%w: empty ID", ErrInvalid)
	case r.Process == nil:
		return fmt.Errorf("%w: nil process", ErrInvalid)
	}
	return localproc.CheckSignal(r.Signal)
}

func stopError(id string, err error) error { return fmt.Errorf("stop container %q: %w", id, err) }

// join returns the stop of the container, which it begins if there is none.
func (t *Terminator) join(ctx context.Context, r Request) (*stop, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, ErrClosed
	}
	deadline := time.Now().Add(r.Grace)
	if s := t.stops[r.ID]; s != nil {
		if deadline.Before(s.deadline) {
			s.deadline = deadline
			s.graceEnd.Reset(r.Grace)
		}
		return s, nil
	}

	values := context.WithoutCancel(ctx)
	ctx, abort := context.WithCancelCause(values)
	s := &stop{
		Request: r, opts: t.opts, pacer: &t.pacer,
		deadline: deadline, graceEnd: time.NewTimer(r.Grace),
		abort: abort, done: make(chan struct{}),
	}
	if t.stops == nil {
		t.stops = map[string]*stop{}
	}
	t.stops[r.ID] = s
	t.running.Add(1)
	go func() {
		defer t.running.Done()
		s.outcome, s.err = s.run(ctx)
		if s.err != nil {
			s.err = stopError(s.ID, s.err)
		}
		if s.OnEnd != nil {
			s.callHook(values, "OnEnd", func() { s.OnEnd(values, s.outcome, s.err) })
		}
		t.forget(s)
		close(s.done)
	}()
	return s, nil
}

func (t *Terminator) forget(s *stop) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.graceEnd.Stop()
	delete(t.stops, s.ID)
	if len(t.stops) == 0 {
		t.stops = nil // A map never gives back its room.
	}
}

// Close abandons the stops under way, whose callers get [ErrClosed], and waits
// for its goroutines. It kills nothing, and its error is always nil.
func (t *Terminator) Close() error {
	t.mu.Lock()
	t.closed = true
	for _, s := range t.stops {
		s.abort(ErrClosed)
	}
	t.mu.Unlock()
	t.running.Wait()
	return nil
}
