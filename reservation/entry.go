package reservation

import (
	"cmp"
	"slices"
	"time"
)

// entry is one of the host's records. The registry's lock guards it, and a
// pointer to it may be kept across an unlock only while it is pinned.
type entry struct {
	Holder
	// sameName is the next entry with this name, or nil.
	sameName *entry
	// reserved tells an entry that asked for its name from one that was listed.
	reserved bool
	// released notes a Release that came while a callback worked on the entry.
	released bool
	// started outlasts a spell as Unknown, so that a late Created is ignored.
	started bool
	// takeover is not nil while the entry's predecessors are being removed,
	// and is closed afterwards.
	takeover chan struct{}
	// creation is not nil until the entry's creation has been collected.
	creation *creation
	// result is what a retry gets after that, or nil.
	result *Result
}

// pinned reports whether the registry has unfinished work on the entry. No
// event or listing takes the name from such an entry.
func (e *entry) pinned() bool { return e.takeover != nil || e.creation != nil }

// unfinished reports whether the host may have no record of the entry yet.
func (e *entry) unfinished() bool {
	awaitsRecord := e.reserved && e.State == Creating
	return e.pinned() || awaitsRecord
}

// knownToHost reports whether there is an entry, and the host can be asked about it.
func (e *entry) knownToHost() bool { return e != nil && !e.unfinished() }

// live reports whether the entry must keep its name from a newcomer.
func (e *entry) live() bool { return e.State != Exited || e.pinned() }

// answers reports whether a creation with the key is a retry of the entry's.
func (e *entry) answers(key string) bool {
	// The ID of a container that has been started is no answer to a creation:
	// the caller would try to start it again, for ever (cri-o/cri-o#8887).
	hasResult := e.result != nil && e.State == Created
	return e.Key == key && (e.creation != nil || hasResult)
}

func (e *entry) reserve() {
	e.State, e.Since, e.reserved, e.started = Creating, time.Now(), true, false
}

func (e *entry) setState(s State) {
	e.State = s
	if s != Creating {
		e.Stage = ""
	}
	if s != Unknown {
		e.started = s >= Running
	}
}

// advance sets a state, unless the entry has passed it.
func (e *entry) advance(s State) {
	if s > e.State && (s >= Running || !e.started) {
		e.setState(s)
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

func sortHolders(holders []Holder) {
	slices.SortFunc(holders, func(a, b Holder) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
}
