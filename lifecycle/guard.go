package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// StopGuardOptions configures a [StopGuard]. The zero value works.
type StopGuardOptions struct {
	// IsNotFound reports whether a stop's error means that the instance does not
	// exist. Such an instance counts as stopped. If IsNotFound is nil, every error
	// is a failure.
	IsNotFound func(error) bool
}

// StopGuard makes sure that an instance which may be alive has been stopped
// successfully before it is replaced or removed, and that it is stopped only once.
// It does not wait for the runtime to list the instance as exited, because for some
// instances that never happens.
//
// It remembers stops only in memory, so after a restart an instance is stopped once
// more. It is safe for concurrent use and starts no goroutine.
type StopGuard struct {
	opts StopGuardOptions

	mu      sync.Mutex
	stopped map[string]State // by ID, the state in which it was stopped
	pending map[string]*pendingStop
}

// pendingStop is a stop under way. Its result may be read once done is closed.
type pendingStop struct {
	done      chan struct{}
	state     State
	err       error
	abandoned bool // it failed after its caller had given up
}

var errStopPanicked = errors.New("the stop panicked")

// NewStopGuard returns a guard that remembers no stop.
func NewStopGuard(opts StopGuardOptions) *StopGuard {
	return &StopGuard{opts: opts, stopped: map[string]State{}, pending: map[string]*pendingStop{}}
}

// Stop returns nil once the instance is known to be stopped, and calls stop
// unless [StopGuard.Stopped] says that it already is. A failure is a
// [*StopError], and the next call tries again.
//
// Concurrent callers share one stop and its result. It runs under the first
// caller's context; if that caller gives up, another takes over.
func (g *StopGuard) Stop(ctx context.Context, in Instance, stop func(context.Context) error) error {
	if in.ID == "" {
		return fmt.Errorf("%w: the instance to stop has no ID", ErrInvalid)
	}
	if stop == nil {
		return fmt.Errorf("%w: no function to stop %s with", ErrInvalid, in.ID)
	}
	if err := g.stop(ctx, in, stop); err != nil {
		return &StopError{Instance: in, Err: err}
	}
	return nil
}

func (g *StopGuard) stop(ctx context.Context, in Instance, stop func(context.Context) error) error {
	for {
		p, first := g.join(in)
		if p == nil {
			return nil
		}
		if first {
			g.run(ctx, in.ID, p, stop)
			return p.err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.done:
		}
		stopped := p.err == nil && covers(p.state, in.State)
		failed := p.err != nil && !p.abandoned
		if stopped || failed {
			return p.err
		}
	}
}

// join returns the stop to wait for, or to run if first is set, or nil if none
// is needed.
func (g *StopGuard) join(in Instance) (p *pendingStop, first bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stoppedLocked(in) {
		return nil, false
	}
	delete(g.stopped, in.ID) // Its state has disproved any earlier stop.
	if p := g.pending[in.ID]; p != nil {
		return p, false
	}
	p = &pendingStop{done: make(chan struct{}), state: in.State, err: errStopPanicked}
	g.pending[in.ID] = p
	return p, true
}

func (g *StopGuard) run(ctx context.Context, id string, p *pendingStop, stop func(context.Context) error) {
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.pending, id)
		if p.err == nil {
			g.stopped[id] = p.state
		}
		close(p.done)
	}()
	err := ctx.Err()
	if err == nil {
		err = stop(ctx)
	}
	if err != nil && g.opts.IsNotFound != nil && g.opts.IsNotFound(err) {
		err = nil
	}
	p.err, p.abandoned = err, ctx.Err() != nil
}

// covers reports whether a stop made in one state still counts in another. A
// runtime may take the stop of a created instance for a no-op and go on to
// start it, so that stop counts only while the state stays the same.
func covers(then, now State) bool { return then != Created || now == Created }

// Stopped reports whether an instance has exited or was stopped through the guard.
// An earlier stop does not count if the instance is listed as running now. Neither
// does the stop of a created instance whose state has changed since, because the
// runtime may have started it anyway.
func (g *StopGuard) Stopped(in Instance) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.stoppedLocked(in)
}

func (g *StopGuard) stoppedLocked(in Instance) bool {
	then, ok := g.stopped[in.ID]
	stopStillCounts := ok && in.State != Running && covers(then, in.State)
	return in.State == Exited || stopStillCounts
}

// Forget drops what the guard remembers of an instance. Call it once the
// instance has been removed.
func (g *StopGuard) Forget(id string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.stopped, id)
	if len(g.stopped) == 0 {
		g.stopped = map[string]State{} // a map never gives back its memory
	}
}

// Prune forgets every instance for which keep returns false. Use it in place of
// Forget if you do not see each removal, but can tell from a listing which
// instances are left.
func (g *StopGuard) Prune(keep func(id string) bool) {
	g.mu.Lock()
	ids := slices.Collect(maps.Keys(g.stopped))
	g.mu.Unlock()
	for _, id := range ids {
		if !keep(id) {
			g.Forget(id)
		}
	}
}
