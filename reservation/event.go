package reservation

import (
	"fmt"

	"github.com/crikit/crikit/internal/enum"
)

// EventKind says what happened to an event's Holder.
type EventKind int

// These are the kinds of event.
const (
	// EventConflict reports that another request for the holder's name was refused.
	EventConflict EventKind = iota + 1
	// EventRemoved reports that the holder had exited, and was removed because a
	// new container or sandbox requested its name. It is emitted just before that
	// request's Reserve or Create returns.
	EventRemoved
	// EventRemoveFailed reports that an exited holder could not be removed, and
	// keeps its name.
	EventRemoveFailed
	// EventJoined reports that a retry is waiting for the holder's creation, or was
	// given its result.
	EventJoined
	// EventExpired reports that no retry came for the result of the holder's
	// creation, and that the creation was undone.
	EventExpired
	// EventUndoFailed reports that [Creation.Undo] failed. The name was freed all
	// the same, unless [Options.KeepOnUndoFailure] is set.
	EventUndoFailed
	// EventClash reports that a second record has the holder's name. That record is
	// the event's Rival.
	EventClash
	// EventGone reports that [Registry.Reconcile] did not find the holder among the
	// runtime's records, and freed its name.
	EventGone
	// EventLookupFailed reports that [Options.StateOf] failed for the holder, which
	// therefore counts as Unknown.
	EventLookupFailed
)

const (
	// EventEvicted is the earlier name of EventRemoved.
	//
	// Deprecated: Use [EventRemoved]. In Kubernetes, eviction happens to pods.
	EventEvicted = EventRemoved
	// EventEvictFailed is the earlier name of EventRemoveFailed.
	//
	// Deprecated: Use [EventRemoveFailed].
	EventEvictFailed = EventRemoveFailed
)

// String returns a few words in lower case, fit for a metric's label. They never
// change, so EventRemoved is "evicted" and EventRemoveFailed "evict failed".
func (k EventKind) String() string {
	return enum.Name(k, "", "conflict", "evicted", "evict failed", "joined", "expired", "undo failed", "clash", "gone", "lookup failed")
}

// Event reports something out of the ordinary. An uncontested reservation, an
// exit and a release are not events.
type Event struct {
	// Kind says what happened.
	Kind EventKind
	// Holder is the container or sandbox that it happened to.
	Holder Holder
	// Rival is the second record of an [EventClash].
	Rival Holder
	// Err is the cause, for the kinds that report a failure.
	Err error
}

// String returns a line for a log.
func (e Event) String() string {
	what := e.Kind.String()
	switch e.Kind {
	case EventRemoved:
		what = "removed"
	case EventRemoveFailed:
		what = "removal failed"
	}
	s := fmt.Sprintf("%s: name %q, holder %s", what, e.Holder.Name, e.Holder)
	if e.Kind == EventClash {
		s += ", rival " + e.Rival.String()
	}
	if e.Err != nil {
		s += ": " + e.Err.Error()
	}
	return s
}
