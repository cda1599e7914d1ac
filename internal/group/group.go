// Package group owns the goroutines that an interceptor starts, so that closing
// it can cancel them and wait for them, and no panic on one ends the host.
package group

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"
)

// Group is a set of goroutines. Unlike a sync.WaitGroup, it can be waited for
// with a time limit, and while goroutines are still being added.
type Group struct {
	closing context.Context
	cancel  context.CancelFunc

	mu      sync.Mutex
	running int
	idle    chan struct{} // closed when running next falls to zero
}

// New returns a group that has no goroutine yet.
func New() *Group {
	g := &Group{idle: make(chan struct{})}
	close(g.idle)
	g.closing, g.cancel = context.WithCancel(context.Background())
	return g
}

// Go runs f on a goroutine that Close waits for. Close also cancels the context
// that f gets, unless the group was closed before f began.
func (g *Group) Go(ctx context.Context, f func(context.Context)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running == 0 {
		g.idle = make(chan struct{})
	}
	g.running++
	wasOpen := !g.Closed()
	go func() {
		defer g.leave()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		if wasOpen {
			defer context.AfterFunc(g.closing, cancel)()
		}
		f(ctx)
	}()
}

func (g *Group) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	if g.running == 0 {
		close(g.idle)
	}
}

// Closed reports whether Close has been called.
func (g *Group) Closed() bool { return g.closing.Err() != nil }

// Closing returns a channel that Close closes.
func (g *Group) Closing() <-chan struct{} { return g.closing.Done() }

// Idle returns a channel that is closed once all the goroutines have returned.
func (g *Group) Idle() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.idle
}

// Close cancels the goroutines, and fails if they have not returned in time.
func (g *Group) Close(limit time.Duration) error {
	g.cancel()
	select {
	case <-g.Idle():
		return nil
	case <-time.After(limit):
		return fmt.Errorf("a call to the runtime has not returned %v after it was cancelled", limit)
	}
}

// Panic is a panic in the host's code on one of our goroutines, where the host
// could not have recovered from it.
type Panic struct {
	Value any
	Stack string
}

func (p *Panic) Error() string { return fmt.Sprintf("panic: %v", p.Value) }

// Raise panics on the calling goroutine, where the host's own recovery expects
// it. Go gives every panic a new stack, so the value carries the original one.
func (p *Panic) Raise() {
	if err, ok := p.Value.(error); ok {
		panic(fmt.Errorf("%w\n\n%s", err, p.Stack))
	}
	panic(fmt.Errorf("%v\n\n%s", p.Value, p.Stack))
}

// Safely calls f, and returns its panic as a [*Panic].
func Safely(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &Panic{Value: value, Stack: string(debug.Stack())}
		}
	}()
	return f()
}
