package reservation

import (
	"cmp"
	"slices"
	"time"
)

// entry is one of the host's records. The registry's lock guards it, and a
// pointer to it may be kept across an unlock only while it is pinned.
type entry struct {
	links [2]link
	Holder
	// reserved tells an entry that asked for its name from one that was listed.
	reserved bool
	// released notes a Release that came while a callback worked on the entry.
	released bool
	// evicting is not nil while the entry's predecessors are being evicted,
	// and is closed afterwards.
	evicting chan struct{}
	// creation is not nil while a retry can join it.
	creation *creation
}

// pinned reports whether the registry has unfinished work on the entry. No
// event or listing takes the name from such an entry.
func (e *entry) pinned() bool {
	return e.evicting != nil || e.creation != nil && e.creation.phase != collected
}

// live reports whether the entry must keep its name from a newcomer.
func (e *entry) live() bool { return e.State != Exited || e.pinned() }

func (e *entry) reserve() { e.State, e.Since, e.reserved = Creating, time.Now(), true }

func (e *entry) setState(s State) {
	e.State = s
	if s != Creating {
		e.Stage = ""
	}
	// The ID of a container that has been started is no answer to a creation:
	// the caller would try to start it again, for ever (cri-o/cri-o#8887).
	if s != Created && !e.pinned() {
		e.creation = nil
	}
}

// compareClaims orders the entries of one name, with the holder last. It looks
// only at the entries, so their order of arrival cannot matter.
func compareClaims(a, b *entry) int {
	rank := func(e *entry) int {
		switch {
		case e.pinned():
			return 3
		case !e.live():
			return 0
		case e.reserved:
			return 2
		default:
			return 1
		}
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), a.Since.Compare(b.Since), cmp.Compare(a.ID, b.ID))
}

// holder returns the entry with the best claim to a name, leaving out one that
// may be nil. It returns nil if there is none.
func (t *table) holder(name key, except *entry) *entry {
	var best *entry
	for e := range t.withName(name) {
		if e != except && (best == nil || compareClaims(e, best) > 0) {
			best = e
		}
	}
	return best
}

func sortHolders(holders []Holder) {
	slices.SortFunc(holders, func(a, b Holder) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
}
