package reservation

import (
	"context"
	"fmt"
)

// Reserve gives a name to an ID, whose state is then Creating. An ID can have only
// one name. Reserving the same name for the same ID again succeeds and changes
// nothing, except that an exited holder becomes Creating again, as a container does
// that is restored from a checkpoint.
//
// If another ID holds the name, the error is a [*ConflictError]. The exception is a
// holder that has exited, under the policy [ReleaseOnExit]. Reserve then calls the
// [RemoveFunc] with ctx, on the calling goroutine, and keeps the name for the new
// ID meanwhile. If the removal fails, the exited holder keeps the name.
//
// Reserve returns the holders that it removed, even with an error. There is at most
// one, unless several records were restored under the name.
func (r *Registry) Reserve(ctx context.Context, name, id string) (displaced []Holder, err error) {
	if err := checkNameAndID(name, id); err != nil {
		return nil, err
	}
	mustAsk := r.opts.StateOf != nil
	for {
		if err := r.lock(); err != nil {
			return nil, err
		}
		holder := r.table.holder(name, nil)
		own := holder != nil && holder.ID == id
		switch {
		case mustAsk && !own && holder.knownToHost():
			mustAsk = false
			r.refresh(ctx, name)
		case !own:
			return r.reserveNew(ctx, name, id, holder)
		case holder.takeover == nil:
			r.reserveAgain(holder)
			r.mu.Unlock()
			return nil, nil
		default:
			// An earlier call for this ID does not know yet whether it has the name.
			done, h := holder.takeover, holder.Holder
			r.mu.Unlock()
			if err := r.await(ctx, done, h); err != nil {
				return nil, err
			}
		}
	}
}

// reserveNew gives a name to an ID that is not its holder. It is called with the
// lock held, and releases it.
func (r *Registry) reserveNew(ctx context.Context, name, id string, holder *entry) ([]Holder, error) {
	e, err := r.claim(name, id, holder)
	r.mu.Unlock()
	if err != nil {
		return nil, r.refused(ctx, err)
	}
	if holder == nil {
		return nil, nil
	}
	var t takeover
	err = r.takeOver(ctx, e, &t)
	r.emit(ctx, t.events...)
	return t.displaced, err
}

// reserveAgain confirms a name to its holder. The lock is held.
func (r *Registry) reserveAgain(holder *entry) {
	if !holder.live() {
		holder.Key, holder.result = "", nil
		holder.reserve()
	}
	holder.released = false
	r.touch(holder.ID)
}

// claim makes the entry for a newcomer, if the name's holder allows it. Unless
// the holder is nil, the caller must then call takeOver. The lock is held.
func (r *Registry) claim(name, id string, holder *entry) (*entry, error) {
	known := r.table.byID[id]
	if known != nil && known.Name != name {
		return nil, secondNameError(known, name)
	}
	mayTakeOver := known == nil && r.opts.Policy == ReleaseOnExit
	if holder != nil && (holder.live() || !mayTakeOver) {
		return nil, &ConflictError{Holder: holder.Holder}
	}
	e := r.table.add(name, id)
	e.reserve()
	if holder != nil {
		e.takeover = make(chan struct{})
	}
	r.touch(id)
	return e, nil
}

// refused returns the error of claim, and reports it if it is a conflict.
func (r *Registry) refused(ctx context.Context, err error) error {
	if conflict, ok := err.(*ConflictError); ok { //nolint:errorlint // claim does not wrap it
		r.emit(ctx, Event{Kind: EventConflict, Holder: conflict.Holder})
	}
	return err
}

// takeover is what takeOver has done. Its caller emits the events when it has
// finished, since a hook that repeated the call sooner would wait for itself.
type takeover struct {
	displaced []Holder
	events    []Event
}

// takeOver removes every other record under a newcomer's name. If that fails or
// panics, it drops the newcomer's entry, or leaves that to its creation.
func (r *Registry) takeOver(ctx context.Context, e *entry, t *takeover) error {
	won := false
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		close(e.takeover)
		e.takeover = nil
		r.touch(e.ID)
		if e.creation == nil && (!won || e.released) {
			r.drop(e)
		}
	}()
	for {
		r.mu.Lock()
		other := r.table.holder(e.Name, e)
		if other == nil {
			r.mu.Unlock()
			won = true
			return nil
		}
		old := other.Holder
		r.mu.Unlock()
		if err := r.displace(ctx, old, t); err != nil {
			return err
		}
	}
}

// displace removes one record for a newcomer, unless it may be alive.
func (r *Registry) displace(ctx context.Context, old Holder, t *takeover) error {
	if old.State == Exited && r.opts.StateOf != nil {
		state, err := r.askHost(ctx, old)
		if err != nil {
			t.events = append(t.events, Event{Kind: EventLookupFailed, Holder: old, Err: err})
		}
		old.State = state
	}
	if old.State != Exited {
		t.events = append(t.events, Event{Kind: EventConflict, Holder: old})
		return &ConflictError{Holder: old}
	}
	err := ctx.Err()
	if err == nil {
		err = r.remove(ctx, old)
	}
	if err != nil {
		t.events = append(t.events, Event{Kind: EventRemoveFailed, Holder: old, Err: err})
		return &ConflictError{Holder: old, Err: fmt.Errorf("remove exited holder: %w", err)}
	}
	t.displaced = append(t.displaced, old)
	t.events = append(t.events, Event{Kind: EventRemoved, Holder: old})

	r.mu.Lock()
	defer r.mu.Unlock()
	// The remove function may have released it, and its ID may be in use again.
	if e := r.table.byID[old.ID]; e != nil && e.Name == old.Name {
		r.drop(e)
	}
	return nil
}
