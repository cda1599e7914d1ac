package creation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/group"
)

// A container's creation whose caller has left is in one of two states:
//
//	           An identical retry comes    Another request comes, or    Time passes
//	                                       the sandbox is stopped
//	underWay   It waits a moment, then     It is cancelled, and any     It is cancelled
//	           gets the name conflict.     result is removed.           at its limit.
//	hidden     It gets the ID.             It is removed.               It is removed.
//
// A sandbox is never hidden or removed, because the kubelet uses one that it finds
// ready. The first column is retry.go, and advance below is the other two.

// errGoexit stands if a handler ends its goroutine without returning.
var errGoexit = errors.New("the creation's goroutine exited")

type state int

const (
	underWay state = iota
	hidden
	removing
	finished // Nothing is left to do once its callers have left.
)

// pending is a creation that runs on a goroutine of ours.
type pending struct {
	*request
	since  time.Time
	values context.Context // the caller's, without its end
	cancel context.CancelFunc

	done chan struct{} // closed once the runtime has answered, with what follows
	result
	err      error
	panicked *group.Panic

	forgotten chan struct{} // closed once it has left Fix.pending

	// Fix.mu guards the rest.
	state     state
	callers   int    // its first caller and retries that wait now
	abandoned bool   // its first caller has left without an answer
	overdue   bool   // it has been cancelled at its limit
	unwanted  string // why nobody will collect it, if that is known
	reported  bool   // its hiding has been an event
	expiry    *time.Timer
}

func (p *pending) is(other *pending) bool { return other == p }

// carryOn serves a request so that its creation can outlive the caller.
func (f *Fix) carryOn(ctx context.Context, r *request) (result, error) {
	for {
		if err := ctx.Err(); err != nil {
			return result{}, err
		}
		p := f.joinOrStart(ctx, r)
		if p.request == r {
			return f.awaitOwn(ctx, p)
		}
		res, err := f.retry(ctx, r, p)
		if !errors.Is(err, errStartAfresh) {
			return res, err
		}
		r.ForgetHistory()
	}
}

// joinOrStart returns the creation that a request retries, or else starts its own.
// Either way it counts the request among the callers.
func (f *Fix) joinOrStart(ctx context.Context, r *request) *pending {
	f.mu.Lock()
	defer f.mu.Unlock()
	var inTheWay []*pending
	for _, p := range f.pendingFor(r.key) {
		switch {
		case !f.isRetry(r, p):
			f.discard(p, "another request for it came")
		case p.overdue && p.state == underWay:
			// Its handler ignores its context. It may yet succeed, but it may also never
			// return, so the runtime decides about this request.
			continue
		case p.unwanted == "":
			p.callers++
			return p
		}
		if p.name == r.name {
			inTheWay = append(inTheWay, p)
		}
	}
	return f.start(ctx, r, inTheWay)
}

// pendingFor returns the creations of one container or sandbox. It returns a copy,
// so that a loop over them can forget one. The lock is held.
func (f *Fix) pendingFor(key containerKey) []*pending { return slices.Clone(f.pending[key]) }

// start runs a creation, once those that have its name are gone. The lock is held.
func (f *Fix) start(ctx context.Context, r *request, inTheWay []*pending) *pending {
	p := &pending{
		request: r, since: time.Now(), values: context.WithoutCancel(ctx), callers: 1,
		done: make(chan struct{}), forgotten: make(chan struct{}),
	}
	if f.closed {
		p.unwanted = reasonClosed
	}
	if f.isCRIO() {
		once := r.send
		r.send = func(ctx context.Context) (result, error) { return f.stepIn(ctx, r, once) }
	}
	limit := f.limitFor(r.key)
	deadline := p.since.Add(limit)
	if own, ok := ctx.Deadline(); ok && own.After(deadline) {
		deadline = own
	}
	ctx, p.cancel = context.WithDeadline(p.values, deadline)
	f.pending[r.key] = append(f.pending[r.key], p)

	go func() {
		defer p.cancel()
		atLimit := time.AfterFunc(time.Until(deadline), func() { f.timeOut(p, limit) })
		defer atLimit.Stop()
		defer f.finish(p)
		p.err = errGoexit
		p.err = group.Safely(func() (err error) {
			if len(inTheWay) > 0 {
				awaitForgotten(ctx, inTheWay)
				r.ForgetHistory()
			}
			p.result, err = f.createUnlessHeld(ctx, r)
			return err
		})
		p.panicked, _ = p.err.(*group.Panic) //nolint:errorlint // A wrapped one is a lookup's.
		if p.err != nil && !time.Now().Before(deadline) {
			f.timeOut(p, limit) // The timer may be a moment behind the context.
		}
	}()
	return p
}

// awaitForgotten waits for the creations to be gone, as long as a retry waits.
func awaitForgotten(ctx context.Context, creations []*pending) {
	ctx, cancel := context.WithTimeout(ctx, retryWait)
	defer cancel()
	for _, p := range creations {
		select {
		case <-p.forgotten:
		case <-ctx.Done():
		}
	}
}

// awaitOwn waits for a request's own creation, as long as its caller does.
func (f *Fix) awaitOwn(ctx context.Context, p *pending) (result, error) {
	select {
	case <-p.done:
	case <-ctx.Done():
	}
	if cri.Ended(ctx) {
		// From now on the node's Close waits for the creation.
		f.node.Group.Go(p.values, func(context.Context) { <-p.done })
		f.leave(ctx, p)
		<-ctx.Done()
		return result{}, status.FromContextError(ctx.Err()).Err()
	}
	if p.err == nil {
		f.collect(p)
		return p.result, nil
	}
	f.leave(ctx, p)
	if p.panicked != nil {
		return result{}, &HandlerPanic{p.panicked}
	}
	return result{}, p.err
}

// finish takes note of the runtime's answer.
func (f *Fix) finish(p *pending) {
	defer close(p.done)
	f.mu.Lock()
	p.state = finished
	created := p.err == nil && p.reply != nil
	if created && f.hides(p) && !isClosed(p.forgotten) {
		p.state = hidden
	}
	if p.err != nil {
		f.forget(p) // Only the callers who wait now share the failure.
	}
	unwanted, unseen := p.unwanted, p.callers == 0 && !p.overdue
	f.advance(p)
	f.mu.Unlock()

	switch {
	case p.panicked != nil:
		p.emit(p.values, cri.Event{Kind: cri.CreationPanicked, About: p.Wanted, Detail: p.panicked.Stack, Err: p.panicked})
	case p.err != nil && unseen && unwanted != "":
		p.emit(p.values, cri.Event{Kind: cri.CreationDiscarded, About: p.Wanted, Detail: "it was cancelled, because " + unwanted})
	case p.err != nil && unseen:
		p.emit(p.values, cri.Event{Kind: cri.CreationFailed, About: p.Wanted, Err: p.err})
	}
}

// leave notes that a caller has gone without the ID.
func (f *Fix) leave(ctx context.Context, p *pending) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p.callers--
	p.abandoned = true
	if f.settings.AbortOnCancel && p.callers == 0 && cancelledEarly(ctx) {
		f.discard(p, "its caller cancelled it")
	}
	f.advance(p)
}

// cancelledEarly reports whether a caller left by choice. A client also cancels a
// call as its deadline passes, which is a moment before it passes in the server.
func cancelledEarly(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	nearDeadline := ok && time.Until(deadline) < time.Second
	return ctx.Err() != nil && !nearDeadline
}

// collect notes that a caller is being told an ID for p's name. It is the kubelet's
// from now on, and whatever else was made for the same container is not wanted.
func (f *Fix) collect(p *pending) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p.callers--
	f.timeouts.Delete(p.key)
	for _, other := range f.pendingFor(p.key) {
		if other.name == p.name {
			f.forget(other) // Its result can only be the same ID, which must stay.
		}
		f.discard(other, "another request for it has succeeded")
	}
}

// discard notes that nobody will collect a creation. The lock is held.
func (f *Fix) discard(p *pending, reason string) {
	if p.unwanted == "" {
		p.unwanted = reason
	}
	f.advance(p)
}

// advance does what a creation's state calls for. The lock is held.
func (f *Fix) advance(p *pending) {
	switch {
	case p.callers > 0:
		// Nothing is taken from a caller who still waits.
	case p.state == underWay && p.unwanted != "":
		p.cancel()
	case p.state == hidden && p.unwanted != "":
		p.state = removing
		f.node.Group.Go(p.values, func(context.Context) { f.removeHidden(p) })
	case p.state == hidden && p.expiry == nil:
		p.expiry = time.AfterFunc(hideFor, func() {
			f.discardIf(fmt.Sprintf("no retry came for %v", hideFor), p.is)
		})
	case p.state == finished:
		f.forget(p)
	}
}

// forget stops hiding a creation's result, and leaves it to the kubelet. The lock
// is held.
func (f *Fix) forget(p *pending) {
	if isClosed(p.forgotten) {
		return
	}
	f.pending[p.key] = slices.DeleteFunc(f.pending[p.key], p.is)
	if len(f.pending[p.key]) == 0 {
		delete(f.pending, p.key)
	}
	close(p.forgotten)
	if p.state == hidden {
		p.state = finished
	}
	if p.expiry != nil {
		p.expiry.Stop()
	}
}
