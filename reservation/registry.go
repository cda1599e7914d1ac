package reservation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/crikit/crikit/internal/enum"
)

// Policy says when a holder gives up its name.
type Policy int

const (
	// ReleaseOnExit gives an exited holder's name to the next who asks.
	ReleaseOnExit Policy = iota
	// HoldUntilRemoved keeps a name until Release, as CRI-O and containerd do.
	HoldUntilRemoved
)

// String returns the policy's name in words.
func (p Policy) String() string {
	return enum.Name(p, "release on exit", "hold until removed")
}

// RemoveFunc removes the host's record of an exited holder, so that a newcomer
// can have its name. It returns nil if the record is gone, whoever removed it.
// It may call the registry, as the host's own removal does.
type RemoveFunc = EvictFunc

// EvictFunc is the earlier name of RemoveFunc.
//
// Deprecated: Use [RemoveFunc]. In Kubernetes, eviction happens to pods.
type EvictFunc func(ctx context.Context, exited Holder) error

// NoRecords is the [RemoveFunc] of a host that keeps nothing under a name: no
// storage, no index and no log path. Neither CRI-O nor containerd is one.
func NoRecords(context.Context, Holder) error { return nil }

// Options configure a [Registry]. The zero value works.
type Options struct {
	Policy Policy
	// CreateTimeout limits a creation, unless its caller's deadline is later
	// still, and limits its commit or clean-up anew. The default is 10 minutes.
	CreateTimeout time.Duration
	// CollectTimeout is how long a hidden result waits for a retry before it
	// is undone. The default is 2 minutes.
	CollectTimeout time.Duration
	// OnEvent, if set, is told of each event, perhaps concurrently. It may call
	// any method of the registry but Close, even the one that caused the event.
	OnEvent func(context.Context, Event)
	// StateOf, if set, is asked about a name's holder before another request
	// for the name is refused or given the holder's ID, and again just before
	// the holder is removed. Its answer overrules what was observed, so a missed
	// or false exit does no harm, and a host that uses Create need not call
	// Observe. It is not asked about a free name or an unfinished creation. It
	// runs on the calling goroutine, perhaps concurrently.
	StateOf StateFunc
	// KeepOnUndoFailure keeps the name of a creation whose Undo fails, for a
	// host whose leftovers would clash with the next creation. The holder is
	// then Unknown and answers no retry, and loses the name as any other does.
	KeepOnUndoFailure bool
	// KeepOnClose makes Close leave uncollected results in place, for a host
	// that finds them when it starts again and restores them with their keys.
	KeepOnClose bool
}

// Registry knows who holds each name. It is safe for concurrent use, and runs
// no callback under its lock.
type Registry struct {
	remove RemoveFunc
	opts   Options

	closing  chan struct{}
	cleanUps sync.WaitGroup // results that are parked, or being undone by their timer or Close

	mu      sync.Mutex
	closed  bool
	table   table
	queries []*query
}

// New returns an empty registry. Under [ReleaseOnExit] the host must say how an
// exited holder is removed, so remove is a function of its own or [NoRecords].
// Under [HoldUntilRemoved] remove is never called, and may be nil.
func New(remove RemoveFunc, opts Options) (*Registry, error) {
	switch {
	case opts.Policy != ReleaseOnExit && opts.Policy != HoldUntilRemoved:
		return nil, fmt.Errorf("%w: no such policy: %d", ErrInvalid, int(opts.Policy))
	case opts.Policy == ReleaseOnExit && remove == nil:
		return nil, fmt.Errorf("%w: release on exit needs a remove function, or NoRecords", ErrInvalid)
	case opts.CreateTimeout < 0 || opts.CollectTimeout < 0:
		return nil, fmt.Errorf("%w: negative timeout", ErrInvalid)
	}
	opts.CreateTimeout = cmp.Or(opts.CreateTimeout, 10*time.Minute)
	opts.CollectTimeout = cmp.Or(opts.CollectTimeout, 2*time.Minute)
	return &Registry{remove: remove, opts: opts, closing: make(chan struct{}), table: newTable()}, nil
}

// Observe records a holder's state. Events may come twice, late or out of
// order: a state never moves back, Exited is final, and an ID that has no name
// is ignored. Unknown replaces Created and Running only.
func (r *Registry) Observe(id string, state State) error {
	if err := cmp.Or(checkText("ID", id), checkState(state)); err != nil {
		return err
	}
	if err := r.lock(); err != nil {
		return err
	}
	defer r.mu.Unlock()
	e := r.table.byID[id]
	if e == nil || e.State == Exited || state == Creating {
		return nil
	}
	if state == Unknown && e.State != Creating {
		e.setState(Unknown)
	} else {
		e.advance(state)
	}
	r.touch(id)
	return nil
}

// Release frees the name of an ID whose record the host has removed, or failed
// to make. An ID that has no name is ignored. If a takeover or a creation is
// under way for the ID, the name is freed when that ends.
func (r *Registry) Release(id string) error {
	if err := checkText("ID", id); err != nil {
		return err
	}
	if err := r.lock(); err != nil {
		return err
	}
	defer r.mu.Unlock()
	switch e := r.table.byID[id]; {
	case e == nil:
		r.touch(id)
	case !e.pinned():
		r.drop(e)
	case e.creation != nil && e.creation.phase == parked:
		r.unpark(e.creation)
		r.drop(e)
	default:
		e.released = true
	}
	return nil
}

// SetStage notes how far the creation under a name has come, for conflicts and
// events to show. It does nothing unless the holder is Creating.
func (r *Registry) SetStage(name, stage string) error {
	if err := cmp.Or(checkText("name", name), checkOptional("stage", stage)); err != nil {
		return err
	}
	if err := r.lock(); err != nil {
		return err
	}
	defer r.mu.Unlock()
	if e := r.table.holder(name, nil); e != nil && e.State == Creating {
		e.Stage = stage
	}
	return nil
}

// Holder returns the holder of a name. One that has exited remains the holder
// until it is released or displaced.
func (r *Registry) Holder(name string) (Holder, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.table.holder(name, nil); e != nil {
		return e.Holder, true
	}
	return Holder{}, false
}

// List returns every record, rivals included, sorted by name and then ID.
func (r *Registry) List() []Holder {
	r.mu.Lock()
	holders := make([]Holder, 0, len(r.table.byID))
	for _, e := range r.table.byID {
		holders = append(holders, e.Holder)
	}
	r.mu.Unlock()
	sortHolders(holders)
	return holders
}

// Close cancels the creations under way, undoes the results that nobody has
// collected unless [Options.KeepOnClose] is set, and returns the errors of those
// clean-ups. Afterwards the registry can be read but not changed. Another call
// waits for the same clean-ups and returns nil, so Undo must not call Close.
func (r *Registry) Close() error {
	defer r.cleanUps.Wait()
	if err := r.lock(); err != nil {
		return nil // It is closed already.
	}
	r.cleanUps.Add(1)
	defer r.cleanUps.Done()
	r.closed = true
	close(r.closing)
	var uncollected []*creation
	for _, e := range r.table.byID {
		switch c := e.creation; {
		case c == nil:
		case c.phase == running:
			c.cancel()
		case c.phase == parked:
			r.unpark(c)
			if !r.opts.KeepOnClose {
				c.begin(undoing)
				uncollected = append(uncollected, c)
			}
		}
	}
	r.mu.Unlock()
	var errs []error
	for _, c := range uncollected {
		errs = append(errs, r.undo(c, nil))
	}
	return errors.Join(errs...)
}

// lock takes the lock, unless the registry is closed.
func (r *Registry) lock() error {
	r.mu.Lock()
	if r.closed {
		r.mu.Unlock()
		return ErrClosed
	}
	return nil
}

// drop forgets an entry. The lock is held.
func (r *Registry) drop(e *entry) {
	r.touch(e.ID)
	r.table.remove(e)
}

// await waits for work on a holder to end. The lock is not held.
func (r *Registry) await(ctx context.Context, done <-chan struct{}, h Holder) error {
	select {
	case <-done:
		return nil
	case <-r.closing:
		return ErrClosed
	case <-ctx.Done():
		if now, ok := r.Holder(h.Name); ok && now.ID == h.ID {
			h = now // its stage may have moved on
		}
		return &ConflictError{Holder: h, Err: ctx.Err()}
	}
}

// emit reports events. The lock is not held, and nothing waits for the calling
// goroutine, so the hook may repeat the call.
func (r *Registry) emit(ctx context.Context, events ...Event) {
	if r.opts.OnEvent == nil {
		return
	}
	for _, e := range events {
		r.opts.OnEvent(ctx, e)
	}
}
