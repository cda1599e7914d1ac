package terminate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

var (
	// ErrInvalid is wrapped by the error for bad input. No signal was sent.
	ErrInvalid = errors.New("invalid argument")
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
	return nameOf(o, "unknown", "already gone", "exited", "killed")
}

// Terminator stops processes. It is safe for concurrent use, and remembers a
// container only while its stop is under way.
type Terminator struct {
	opts    Options
	running sync.WaitGroup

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
// If ctx ends first, Stop returns its error, and the stop goes on with p until
// the process exits or the Terminator is closed. If ctx has already ended,
// nothing is sent.
func (t *Terminator) Stop(ctx context.Context, id string, p Process, sig Signal, grace time.Duration) (Outcome, error) {
	outcome, err := t.await(ctx, id, p, sig, grace)
	if err != nil {
		return 0, fmt.Errorf("stop container %q: %w", id, err)
	}
	return outcome, nil
}

func (t *Terminator) await(ctx context.Context, id string, p Process, sig Signal, grace time.Duration) (Outcome, error) {
	switch {
	case id == "":
		return 0, fmt.Errorf("%w: empty ID", ErrInvalid)
	case p == nil:
		return 0, fmt.Errorf("%w: nil process", ErrInvalid)
	case !sig.valid():
		return 0, sig.check()
	case grace < 0:
		return 0, fmt.Errorf("%w: negative grace %v", ErrInvalid, grace)
	case ctx.Err() != nil:
		return 0, ctx.Err()
	}
	if sig == SIGKILL {
		grace = 0
	}
	s, err := t.join(ctx, id, p, sig, grace)
	if err != nil {
		return 0, err
	}
	select {
	case <-s.done:
		return s.outcome, s.err
	case <-ctx.Done():
		if failure := s.failure.Load(); failure != nil {
			return 0, fmt.Errorf("%w, after: %w", ctx.Err(), *failure)
		}
		return 0, ctx.Err()
	}
}

// join returns the stop of id, which it begins if there is none.
func (t *Terminator) join(ctx context.Context, id string, p Process, sig Signal, grace time.Duration) (*stop, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, ErrClosed
	}
	deadline := time.Now().Add(grace)
	if s := t.stops[id]; s != nil {
		if deadline.Before(s.deadline) {
			s.deadline = deadline
			s.graceEnd.Reset(grace)
		}
		return s, nil
	}

	ctx, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	s := &stop{
		opts: t.opts, id: id, process: p, signal: sig,
		deadline: deadline, graceEnd: time.NewTimer(grace),
		abort: abort, done: make(chan struct{}),
	}
	if t.stops == nil {
		t.stops = map[string]*stop{}
	}
	t.stops[id] = s
	t.running.Add(1)
	go func() {
		defer t.running.Done()
		s.outcome, s.err = s.run(ctx, grace > 0)
		t.forget(s)
		close(s.done)
	}()
	return s, nil
}

func (t *Terminator) forget(s *stop) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.graceEnd.Stop()
	delete(t.stops, s.id)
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
