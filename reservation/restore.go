package reservation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

// Restore loads the runtime's records, all at once or one at a time. Any order
// gives the same registry. Use Unknown for a record whose state is not known yet.
// If a record has a Key, a retry of its creation gets its ID while it is Created.
//
// Records may share a name. The holder is then chosen by preferring, in this order,
// one that may be alive, one that got the name from this registry, the latest
// Since, and the greatest ID. Each of the others is reported in an [EventClash] and
// remembered until it is released, so that the name is not given away while any of
// them may be alive.
//
// A malformed record is left out and named in the error. The others are loaded.
func (r *Registry) Restore(ctx context.Context, records ...Holder) error {
	if err := r.lock(); err != nil {
		return err
	}
	var errs []error
	for _, h := range records {
		errs = append(errs, r.load(h, false))
	}
	events := r.clashes(records)
	r.mu.Unlock()
	r.emit(ctx, events...)
	return errors.Join(errs...)
}

// Reconcile makes the registry agree with the runtime's records, which list
// returns. It loads them as Restore does, but their states replace those that were
// observed, except that Unknown does not replace Exited. It frees the name of each
// holder that is not among the records, with an [EventGone]. If list fails, nothing
// changes.
//
// It leaves alone what the listing could not know: every ID that was reserved,
// observed or released after list was called, and every creation that is unfinished
// or waits for a retry. A holder from Reserve counts as unfinished for as long as
// it is Creating. The registry remembers the changed IDs until list returns, so
// list should return when its context ends.
func (r *Registry) Reconcile(ctx context.Context, list func(context.Context) ([]Holder, error)) error {
	if list == nil {
		return fmt.Errorf("%w: nil list function", ErrInvalid)
	}
	if err := r.lock(); err != nil {
		return err
	}
	q := r.beginQuery()
	r.mu.Unlock()
	defer r.abandonQuery(q)

	records, err := list(ctx)
	if err != nil {
		return fmt.Errorf("list the holders of names: %w", err)
	}

	if err := r.lock(); err != nil {
		return err
	}
	r.endQuery(q)
	events, err := r.apply(records, q.changed)
	r.mu.Unlock()
	r.emit(ctx, events...)
	return err
}

// apply makes the registry agree with a listing, apart from the changed IDs.
// Like all below, it needs the lock held.
func (r *Registry) apply(records []Holder, changed map[string]bool) ([]Event, error) {
	var errs []error
	listed := make(map[string]bool, len(records))
	for _, h := range records {
		if !changed[h.ID] {
			errs = append(errs, r.load(h, !listed[h.ID]))
		}
		listed[h.ID] = true // even a malformed record shows that its ID exists
	}
	var gone []Holder
	for _, e := range r.table.byID {
		if !listed[e.ID] && !changed[e.ID] && !e.unfinished() {
			gone = append(gone, e.Holder)
			r.drop(e)
		}
	}
	sortHolders(gone)
	events := r.clashes(records)
	for _, h := range gone {
		events = append(events, Event{Kind: EventGone, Holder: h})
	}
	return events, errors.Join(errs...)
}

// load adds a record, or merges it with the entry of its ID. Its state can move
// the entry's back only if it overrules.
func (r *Registry) load(h Holder, overrules bool) error {
	if err := cmp.Or(checkNameAndID(h.Name, h.ID), checkState(h.State), checkOptional("key", h.Key)); err != nil {
		return fmt.Errorf("record with ID %.80q and name %.80q: %w", h.ID, h.Name, err)
	}
	e := r.table.byID[h.ID]
	switch {
	case e == nil:
		e = r.table.add(h.Name, h.ID)
	case e.Name != h.Name:
		return secondNameError(e, h.Name)
	case e.pinned():
		return nil
	}
	e.merge(h, overrules)
	r.touch(h.ID)
	return nil
}

// merge takes what a record of the entry's ID adds to it.
func (e *entry) merge(h Holder, overrules bool) {
	doubtsAnExit := e.State == Exited && h.State == Unknown
	if overrules && !doubtsAnExit {
		e.setState(h.State)
	} else {
		e.advance(h.State)
	}
	if e.reserved {
		return // It got its key and its time here, and a listing knows no better.
	}
	// Of two keys for one ID the greater stays, so that their order cannot matter.
	if h.Key > e.Key {
		e.Key, e.result = h.Key, &Result{ID: h.ID}
	}
	// Without its monotonic reading, a time compares the same way with all others.
	if since := h.Since.Round(0); since.After(e.Since) {
		e.Since = since
	}
}

// clashes returns an event for each rival under the records' names.
func (r *Registry) clashes(records []Holder) []Event {
	var events []Event
	reported := map[string]bool{}
	for _, h := range records {
		if reported[h.Name] {
			continue
		}
		holder := r.table.holder(h.Name, nil)
		for e := r.table.byName[h.Name]; e != nil; e = e.sameName {
			// A newcomer and the holder that it is removing are not rivals.
			if e != holder && (e.live() || holder.takeover == nil) {
				events = append(events, Event{Kind: EventClash, Holder: holder.Holder, Rival: e.Holder})
				reported[h.Name] = true
			}
		}
	}
	slices.SortFunc(events, func(a, b Event) int { return cmp.Compare(a.Rival.ID, b.Rival.ID) })
	return events
}
