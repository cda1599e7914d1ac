package reservation

import "fmt"

// EventKind says what happened to an event's Holder.
type EventKind int

// The kinds of event.
const (
	// EventConflict: another was refused the holder's name.
	EventConflict EventKind = iota + 1
	// EventEvicted: the holder had exited, and was removed for a newcomer.
	EventEvicted
	// EventEvictFailed: the holder could not be removed, and keeps its name.
	EventEvictFailed
	// EventJoined: a retry waits for the holder's creation, or is given its
	// result.
	EventJoined
	// EventExpired: nobody collected the holder's creation, and it was undone.
	EventExpired
	// EventUndoFailed: the clean-up of the holder's creation failed, and the
	// name was freed all the same.
	EventUndoFailed
	// EventClash: a second record, the Rival, has the holder's name.
	EventClash
	// EventGone: the holder was in no listing, and its name was freed.
	EventGone
)

// String returns a few words in lower case, fit for a metric's label.
func (k EventKind) String() string {
	if k < EventConflict || k > EventGone {
		return fmt.Sprintf("EventKind(%d)", int(k))
	}
	return [...]string{"conflict", "evicted", "evict failed", "joined", "expired", "undo failed", "clash", "gone"}[k-1]
}

// Event reports something out of the ordinary. An uncontested reservation, an
// exit and a release are not events.
type Event struct {
	Kind   EventKind
	Holder Holder
	// Rival is set for EventClash.
	Rival Holder
	// Err is set for the kinds that report a failure.
	Err error
}

// String returns a line for a log.
func (e Event) String() string {
	s := fmt.Sprintf("%s: name %q, holder %s", e.Kind, e.Holder.Name, e.Holder)
	if e.Kind == EventClash {
		s += ", rival " + e.Rival.String()
	}
	if e.Err != nil {
		s += ": " + e.Err.Error()
	}
	return s
}
