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
	// ErrClosed is wrapped by the error of a stop that Close ended or preceded.
	ErrClosed = errors.New("terminator is closed")
)

// Options configure a [Terminator]. A duration of zero or less selects the
// default.
type Options struct {
	// RepeatAfter, if set, sends the stop signal a second time, this long after
	// it reached a process that was still starting up. It ends a program that
	// caught the first and forgot it. It also aborts one that is draining and
	// takes a second signal for an order to quit, as kube-apiserver does. The
	// default is no repeat.
	RepeatAfter time.Duration

	// StartupWindow is the age up to which a process counts as starting up. The
	// default is 10 s.
	StartupWindow time.Duration

	// StallInterval is the time between reports that a process still lives. The
	// default is 10 s.
	StallInterval time.Duration

	// OnEvent, if set, receives each step of each stop, concurrently, with the
	// values of the context of the call that began it. The stop does not finish
	// until OnEvent returns, so it must not wait for Stop or Close.
	OnEvent func(context.Context, Event)
}

// Request is one call of [Terminator.Do]. Its hooks get the values of that
// call's context. The stop does not finish until they return, so they must not
// wait for a stop of the same ID, or for Close.
type Request struct {
	// ID is the container's.
	ID      string
	Process Process
	Signal  Signal
	// Grace is the time until SIGKILL. Zero or less sends SIGKILL alone.
	Grace time.Duration

	// BeforeKill, if set, is called once when the grace ends. SIGKILL waits for
	// it for at most a second, after which its context ends.
	BeforeKill func(context.Context)

	// OnEnd, if set, is called once with the result of the stop, even if every
	// caller has left, and before those that wait return. After an error the
	// process may be alive. It is not called for a request that begins no stop.
	OnEnd func(context.Context, Outcome, error)
}

// Outcome is how a process came to its end.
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

// Stop sends sig to p, the process of the container id, and SIGKILL when grace
// has passed. A grace of zero sends SIGKILL alone. The error is nil only if the
// process has exited.
//
// If a stop of id is under way, the call joins it: p and sig are not used, and
// grace can only bring SIGKILL forward.
//
// If ctx ends first, Stop returns its error with what is known of the process,
// and the stop goes on with p until the process exits or the Terminator is
// closed. If ctx has already ended, nothing is sent.
func (t *Terminator) Stop(ctx context.Context, id string, p Process, sig Signal, grace time.Duration) (Outcome, error) {
	if grace < 0 {
		return 0, stopError(id, fmt.Errorf("%w: negative grace %v", ErrInvalid, grace))
	}
	return t.Do(ctx, Request{ID: id, Process: p, Signal: sig, Grace: grace})
}

// Do is [Terminator.Stop] with hooks, and takes a negative grace for zero. Of a
// request that joins a stop, only the grace is used.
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
