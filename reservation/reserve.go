package reservation

import (
	"context"
	"fmt"
)

// Reserve gives a name to an ID, whose state is then Creating. Reserving again
// with the same name and ID succeeds. That changes nothing unless the holder has
// exited: then it is Creating again, as when it returns from a checkpoint. An ID
// has one name.
//
// If another holds the name, the error is a [*ConflictError], unless that
// holder has exited and the policy is [ReleaseOnExit]. Then the name is held
// for the newcomer while the [EvictFunc] runs, on this goroutine and with this
// context. If it fails, the exited holder keeps the name.
//
// Reserve returns whom it evicted, even beside an error. That is at most one
// holder, unless rivals were restored under the name.
func (r *Registry) Reserve(ctx context.Context, name, id string) (displaced []Holder, err error) {
	if err := checkNameAndID(name, id); err != nil {
		return nil, err
	}
	nameKey, idKey := r.table.key(name), r.table.key(id)
	for {
		if err := r.lock(); err != nil {
			return nil, err
		}
		holder := r.table.holder(nameKey, nil)
		if holder == nil || holder.ID != id {
			e, err := r.claim(nameKey, idKey, holder)
			takeover := err == nil && e.evicting != nil
			r.mu.Unlock()
			if takeover {
				return r.takeOver(ctx, e, nameKey)
			}
			return nil, r.refused(ctx, err)
		}
		if holder.evicting == nil {
			if !holder.live() {
				holder.reserve()
			}
			holder.released = false
			r.touch(id)
			r.mu.Unlock()
			return nil, nil
		}
		// An earlier call for this ID does not know yet whether it has the name.
		done, h := holder.evicting, holder.Holder
		r.mu.Unlock()
		if err := r.await(ctx, done, h); err != nil {
			return nil, err
		}
	}
}

// claim makes the entry for a newcomer, if the name's holder, which may be nil,
// allows it. If the entry is evicting, the caller must call takeOver. The lock
// is held.
func (r *Registry) claim(name, id key, holder *entry) (*entry, error) {
	known := r.table.withID(id)
	if known != nil && known.Name != name.text {
		return nil, secondNameError(known, name.text)
	}
	if holder != nil && (known != nil || holder.live() || r.opts.Policy == HoldUntilRemoved) {
		return nil, &ConflictError{Holder: holder.Holder}
	}
	e := r.table.add(name, id)
	e.reserve()
	if holder != nil {
		e.evicting = make(chan struct{})
	}
	r.touch(id.text)
	return e, nil
}

// refused returns the error of claim, and reports it if it is a conflict.
func (r *Registry) refused(ctx context.Context, err error) error {
	if conflict, ok := err.(*ConflictError); ok { //nolint:errorlint // claim does not wrap it
		r.emit(ctx, Event{Kind: EventConflict, Holder: conflict.Holder})
	}
	return err
}

// takeOver evicts every other record under the name of an evicting entry. If
// that fails or panics, it drops the entry, or leaves that to its creation.
func (r *Registry) takeOver(ctx context.Context, e *entry, name key) (displaced []Holder, err error) {
	won := false
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		close(e.evicting)
		e.evicting = nil
		r.touch(e.ID)
		if e.creation == nil && (!won || e.released) {
			r.drop(e)
		}
	}()
	for {
		r.mu.Lock()
		other := r.table.holder(name, e)
		if other == nil {
			r.mu.Unlock()
			won = true
			return displaced, nil
		}
		old := other.Holder
		r.mu.Unlock()
		if old.State != Exited { // a listing has shown it alive meanwhile
			return displaced, r.refused(ctx, &ConflictError{Holder: old})
		}
		if err = ctx.Err(); err == nil {
			err = r.evict(ctx, old)
		}
		if err != nil {
			r.emit(ctx, Event{Kind: EventEvictFailed, Holder: old, Err: err})
			return displaced, &ConflictError{Holder: old, Err: fmt.Errorf("evict it: %w", err)}
		}
		r.mu.Lock()
		// The evict function may have released it, and its ID may be in use again.
		if other = r.table.withID(r.table.key(old.ID)); other != nil && other.Name == old.Name {
			r.drop(other)
		}
		r.mu.Unlock()
		displaced = append(displaced, old)
		r.emit(ctx, Event{Kind: EventEvicted, Holder: old})
	}
}
