package reservation

import "context"

// StateFunc returns the real state of a container or sandbox. It should answer
// Created or Running if it knows that, Exited only if it is certain that no process
// is left, and Unknown in any doubt. An error, or any other state, counts as
// Unknown. It should return when its context ends.
type StateFunc func(ctx context.Context, recorded Holder) (State, error)

// refresh asks the host about every record under a name. The caller holds the
// lock, and refresh releases it.
func (r *Registry) refresh(ctx context.Context, name string) {
	var records []Holder
	for e := r.table.byName[name]; e != nil; e = e.sameName {
		if !e.unfinished() {
			records = append(records, e.Holder)
		}
	}
	r.mu.Unlock()
	for _, h := range records {
		if _, err := r.askHost(ctx, h); err != nil {
			r.emit(ctx, Event{Kind: EventLookupFailed, Holder: h, Err: err})
		}
	}
}

// askHost returns the host's answer about a record, and stores it unless the
// registry has had later news. The lock is not held.
func (r *Registry) askHost(ctx context.Context, h Holder) (State, error) {
	r.mu.Lock()
	q := r.beginQuery()
	r.mu.Unlock()
	defer r.abandonQuery(q)

	state, err := r.opts.StateOf(ctx, h)
	if err != nil || state < Created || state > Exited {
		state = Unknown
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.table.byID[h.ID]
	current := e != nil && !q.changed[h.ID] && !e.unfinished() && !r.closed
	if current && e.State != state {
		e.setState(state)
		r.touch(h.ID)
	}
	return state, err
}
