package cri

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/crikit/crikit/internal/group"
)

// Call is one intercepted call, or one message of the event stream.
type Call struct {
	// Began orders a listing against the changes that pass by while it is made.
	Began Tick
	// Method is the call's short name, such as "ListContainers".
	Method string

	node     *Node
	deadline time.Time // the caller's; zero if there is none or it does not wait

	spent     atomic.Int64 // nanoseconds, on lookups
	failed    atomic.Bool  // a failed lookup has been reported
	unchecked atomic.Bool  // the call has gone on while a Check still runs
}

// NewCall returns the state for a call of the method with the given short name.
// Make it before the call goes to the runtime.
func (n *Node) NewCall(ctx context.Context, method string) *Call {
	c := &Call{Began: n.tick(), Method: method, node: n}
	if !n.ReportOnly {
		c.deadline, _ = ctx.Deadline()
	}
	return c
}

// Emit reports an event. A panic in the host's hook is dropped: it must fail no
// pod, and the hook is the only place where it could be reported.
func (c *Call) Emit(ctx context.Context, e Event) {
	if c.node.OnEvent == nil {
		return
	}
	e.Method = c.Method
	_ = group.Safely(func() error {
		c.node.OnEvent(ctx, e)
		return nil
	})
}

// Failed reports a failed lookup, unless an earlier one of the call was reported
// or the lookup failed because the caller left.
func (c *Call) Failed(ctx context.Context, about Record, what string, err error) {
	if errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	reported := c.failed.Swap(true)
	if !reported {
		c.Emit(ctx, Event{Kind: LookupFailed, About: about, Err: fmt.Errorf("%s: %w", what, err)})
	}
}

// TimeLeft returns how long the next lookup may take. The lookups of a call share
// the node's LookupTimeout, and each leaves the caller half the time that it has.
func (c *Call) TimeLeft() time.Duration {
	left := c.node.LookupTimeout - time.Duration(c.spent.Load())
	if c.deadline.IsZero() {
		return left
	}
	return min(left, time.Until(c.deadline)/2)
}

// Check returns what f returns. Under ReportOnly it runs f beside the call, for
// its events alone, and returns zero. So f must read nothing that the call's
// caller or handler may change.
func Check[T any](ctx context.Context, c *Call, f func(context.Context) T) (result T) {
	if !c.node.ReportOnly {
		return f(ctx)
	}
	if c.node.Group.Closed() {
		return result
	}
	wait := min(c.node.ReportWait, c.TimeLeft())
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	done := make(chan struct{})
	c.node.Group.Go(context.WithoutCancel(ctx), func(ctx context.Context) {
		defer close(done)
		f(ctx)
	})
	select {
	case <-done:
	case <-time.After(wait):
		c.unchecked.Store(true)
	}
	return result
}
