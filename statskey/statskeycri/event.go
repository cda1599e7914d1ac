package statskeycri

import (
	"fmt"
	"strings"

	"github.com/crikit/crikit/internal/enum"
	"github.com/crikit/crikit/statskey"
)

// EventKind says what an interceptor did.
type EventKind int

const (
	// EventDropped means that a reply held duplicates: dead ones for an
	// [Interceptor], and running ones for [WrapRuntime].
	EventDropped EventKind = iota + 1
	// EventSkipped means that a reply was passed on unchecked, because a listing
	// failed or a stream was too long to hold.
	EventSkipped
)

// String returns the kind in lower case.
func (k EventKind) String() string {
	return enum.Name(k, "", "dropped", "skipped")
}

// Event tells of one call. A dead duplicate is reported on every call until the
// runtime removes it, in the same words, so a log can merge the repeats.
type Event struct {
	Kind EventKind
	// Method is the call's short name, such as "ListContainerStats".
	Method string
	// Entries are the duplicates, in order of ID.
	Entries []statskey.Entry
	// ReportOnly is set if they were left in the reply.
	ReportOnly bool
	// Err is why the call was skipped.
	Err error
}

// String returns one line, which names the first three entries at most.
func (e Event) String() string {
	if e.Kind != EventDropped {
		return fmt.Sprintf("%s: passed on unchecked: %v", e.Method, e.Err)
	}
	verb := "dropped"
	if e.ReportOnly {
		verb = "would drop"
	}
	var names []string
	for i, entry := range e.Entries {
		if i == 3 {
			names = append(names, fmt.Sprintf("and %d more", len(e.Entries)-i))
			break
		}
		names = append(names, fmt.Sprintf("%q (UID %q, ID %q)", entry.Key, entry.UID, entry.ID))
	}
	state := "dead"
	if len(e.Entries) > 0 && e.Entries[0].State == statskey.Running {
		state = "running"
	}
	return fmt.Sprintf("%s: %s %s duplicates: %s", e.Method, verb, state, strings.Join(names, ", "))
}
