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
	// ReleaseOnExit removes an exited holder when a new container or sandbox
	// requests its name. It is the default.
	ReleaseOnExit Policy = iota
	// HoldUntilRemoved lets a holder keep its name until [Registry.Release] is
	// called, as CRI-O and containerd do.
	HoldUntilRemoved
)

// String returns the policy's name in words.
func (p Policy) String() string {
	return enum.Name(p, "release on exit", "hold until removed")
}

// RemoveFunc removes the runtime's record of an exited holder, so that a new
// container or sandbox can have its name. It must return nil if the record is gone,
// even if something else removed it. It may call the registry, as the runtime's
// ordinary removal does.
type RemoveFunc = EvictFunc

// EvictFunc is the earlier name of RemoveFunc.
//
// Deprecated: Use [RemoveFunc]. In Kubernetes, eviction happens to pods.
type EvictFunc func(ctx context.Context, exited Holder) error

// NoRecords is a [RemoveFunc] that does nothing. Use it only if the runtime keeps
// no storage, index or log path under a name. CRI-O and containerd both do keep
// them.
func NoRecords(context.Context, Holder) error { return nil }

// Options configure a [Registry]. The zero value works.
type Options struct {
	// Policy says whether an exited holder keeps its name.
	Policy Policy
	// CreateTimeout limits [Creation.Run], unless the caller's own deadline is
	// later. CommitContext and Undo each get the same time again. The default is 10
	// minutes.
	CreateTimeout time.Duration
	// CollectTimeout is how long a finished creation whose caller has left waits
	// for a retry before it is undone. It applies only to a creation with a commit
	// function. The default is 2 minutes.
	CollectTimeout time.Duration
	// OnEvent, if set, is called with each event, perhaps concurrently. It may call
	// any method of the registry except Close, even the one that caused the event.
	// Its panic reaches that method's caller; at an expiry, which has no caller, it
	// is dropped.
	OnEvent func(context.Context, Event)
	// StateOf, if set, returns the real state of a holder. The registry calls it
	// before it refuses a request for the holder's name, before it gives a retry
	// the holder's ID, and again just before it removes the holder. It is not
	// called for a free name or an unfinished creation.
	//
	// Its answer overrules what Observe recorded, so a missed or false exit does no
	// harm, and a runtime that uses Create need not call Observe at all. It runs on
	// the calling goroutine, perhaps concurrently.
	StateOf StateFunc
	// KeepOnUndoFailure keeps the name reserved if a creation's Undo fails. Set it
	// if what such a creation leaves behind would clash with the next one. The
	// holder is then Unknown, and a retry gets a conflict until the holder has
	// exited or is released.
	KeepOnUndoFailure bool
	// KeepOnClose stops Close from undoing the finished creations that still wait
	// for a retry. Set it if the runtime finds them when it starts again, and
	// restores them with their keys.
	KeepOnClose bool
}

// Registry keeps track of which container or sandbox has each name. It is safe for
// concurrent use, and holds no lock while it calls one of your functions.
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

// New returns an empty registry. Under [ReleaseOnExit] it needs a function that
// removes an exited holder: pass your own, or [NoRecords]. Under [HoldUntilRemoved]
// remove is never called, and may be nil.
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

// Observe records a holder's state. Calls may come twice, late or out of order,
// because a state never moves back and Exited is final. Unknown is recorded only
// for a holder that is Created or Running. An ID that holds no name is ignored.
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

// Release frees the name of an ID. Call it when the runtime has removed the record,
// or has failed to create it. An ID that holds no name is ignored. If a takeover or
// a creation is under way for the ID, the name is freed when that ends.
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

// SetStage records how far the creation under a name has come, so that conflicts
// and events can show it. It does nothing unless the holder is Creating.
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

// Holder returns the holder of a name, or false if the name is free. An exited
// container remains the holder until it is released or its name is taken over.
func (r *Registry) Holder(name string) (Holder, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.table.holder(name, nil); e != nil {
		return e.Holder, true
	}
	return Holder{}, false
}

// List returns every record, sorted by name and then by ID. If several records
// share a name, it returns them all.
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

// Close cancels the creations under way. Unless [Options.KeepOnClose] is set, it
// also undoes the finished creations that still wait for a retry, and returns the
// errors of their Undo functions. Afterwards the registry can be read but not
// changed.
//
// A second call waits for the same Undo functions and returns nil, so Undo must not
// call Close.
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
