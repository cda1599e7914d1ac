package lifecyclecri

import (
	"fmt"
	"strconv"
)

// EventKind says how an [Interceptor] intervened.
type EventKind int

const (
	// EventStopped is the stop of a container in unknown state.
	EventStopped EventKind = iota + 1
	// EventStopFailed is a failure of that stop, which refuses the call.
	EventStopFailed
	// EventTimeCorrected is a change to a reported creation time. It comes once
	// for each container or sandbox, however often that is reported.
	EventTimeCorrected
	// EventRereadPrompted is the listing of an exited container as created, to
	// make a kubelet read the pod's statuses again.
	EventRereadPrompted
)

// String describes the intervention in a few words.
func (k EventKind) String() string {
	switch k {
	case EventStopped:
		return "stopped in unknown state"
	case EventStopFailed:
		return "failed to stop in unknown state"
	case EventTimeCorrected:
		return "creation time corrected"
	case EventRereadPrompted:
		return "status re-read prompted"
	}
	return "EventKind(" + strconv.Itoa(int(k)) + ")"
}

// Event is one intervention.
type Event struct {
	Kind    EventKind
	ID      string // of the container or sandbox
	UID     string // of its pod
	Name    string // of the container; empty for a sandbox
	Attempt int
	Err     error // for EventStopFailed

	// ReportOnly says that nothing was done, because of [Options.ReportOnly].
	ReportOnly bool
}

// String returns a line for a log, the same each time for the same event.
func (e Event) String() string {
	what := "sandbox"
	if e.Name != "" {
		what = fmt.Sprintf("container %q", e.Name)
	}
	s := fmt.Sprintf("%v: %s attempt %d (%s) of pod %q", e.Kind, what, e.Attempt, e.ID, e.UID)
	if e.Err != nil {
		s += ": " + e.Err.Error()
	}
	if e.ReportOnly {
		s += " (report only: not done)"
	}
	return s
}
