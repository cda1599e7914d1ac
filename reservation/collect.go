package reservation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/crikit/crikit/internal/group"
)

// finish disposes of the result of a Run that succeeded: it is the first
// caller's if that still waits or the result is listed anyway, and is parked
// for a retry otherwise.
func (r *Registry) finish(ctx context.Context, c *creation, displaced []Holder) (Result, error) {
	unwanted := ctx.Err()
	if !c.spec.hidden() {
		unwanted = nil
	}
	r.mu.Lock()
	e := c.entry
	c.result = Result{ID: e.ID, Displaced: slices.Clone(displaced)}
	var err error
	switch {
	case e.released:
		err = fmt.Errorf("%q was %w", e.Name, errReleased)
	case unwanted != nil && r.closed && !r.opts.KeepOnClose:
		err = ErrClosed
	}
	if err != nil {
		c.step.result.Displaced = c.result.Displaced
		r.mu.Unlock()
		_ = r.undo(c, err) // reported as an event
		return Result{Displaced: displaced}, err
	}
	e.advance(Created)
	if unwanted == nil {
		c.phase = committing
		r.mu.Unlock()
		return r.commit(ctx, c), nil
	}
	c.phase = parked
	if !r.closed {
		r.cleanUps.Add(1)
		c.timer = time.AfterFunc(r.opts.CollectTimeout, func() { r.expire(c) })
	}
	close(c.step.done)
	r.mu.Unlock()
	return Result{Displaced: displaced}, fmt.Errorf("creation of %q outlasted its caller, and is kept for a retry: %w", c.spec.Name, unwanted)
}

// unpark stops a parked creation's timer. The caller holds the lock, and moves
// the creation on before it lets go, unless the registry is closed.
func (r *Registry) unpark(c *creation) {
	stopped := c.timer.Stop()
	if stopped {
		r.cleanUps.Done()
	}
	c.timer = nil
}

// commit hands out the result of a committing creation, or undoes the creation
// if the host's Commit panics.
func (r *Registry) commit(ctx context.Context, c *creation) Result {
	committed := false
	defer func() {
		if !committed {
			_ = r.undo(c, errPanicked) // reported as an event
		}
	}()
	switch {
	case c.spec.Commit != nil:
		c.spec.Commit()
	case c.spec.CommitContext != nil:
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.opts.CreateTimeout)
		defer cancel()
		c.spec.CommitContext(ctx)
	}
	committed = true

	r.mu.Lock()
	defer r.mu.Unlock()
	e := c.entry
	c.step.result = c.result
	close(c.step.done)
	// Keep only what a retry needs, not what the callbacks refer to.
	e.creation, e.result = nil, &c.step.result
	r.touch(e.ID)
	if e.released {
		r.drop(e)
	}
	return c.result.clone()
}

// expire undoes a creation whose timer has fired.
func (r *Registry) expire(c *creation) {
	defer r.cleanUps.Done()
	r.mu.Lock()
	if c.timer == nil { // unparked as the timer fired
		r.mu.Unlock()
		return
	}
	c.begin(undoing)
	r.mu.Unlock()
	// The error is reported as an event. If that panics, no caller is left to tell.
	_ = group.Safely(func() error { return r.undo(c, nil) })
}

// undo cleans up after a creation that failed, or that nobody collected if
// failure is nil, and then frees or keeps its name. It returns the clean-up's
// error.
func (r *Registry) undo(c *creation, failure error) error {
	err := r.cleanUp(c)

	r.mu.Lock()
	e := c.entry
	h := e.Holder
	if err != nil && r.opts.KeepOnUndoFailure && !e.released {
		e.creation, e.Key = nil, ""
		e.setState(Unknown)
		r.touch(e.ID)
	} else {
		r.drop(e)
	}
	c.step.err = failure
	close(c.step.done)
	r.mu.Unlock()

	if failure == nil {
		r.emit(c.ctx, Event{Kind: EventExpired, Holder: h})
	}
	if err != nil {
		r.emit(c.ctx, Event{Kind: EventUndoFailed, Holder: h, Err: err})
		return fmt.Errorf("undo the creation of %q: %w", h.Name, err)
	}
	return nil
}

// cleanUp calls Undo. It turns a panic into an error, because on a timer's
// goroutine the host could not recover from it.
func (r *Registry) cleanUp(c *creation) error {
	if c.spec.Undo == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, r.opts.CreateTimeout)
	defer cancel()
	return group.Safely(func() error { return c.spec.Undo(ctx) })
}
