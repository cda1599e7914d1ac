package lifecyclecri

import (
	"context"
	"fmt"
	"strings"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/enum"
)

// EventKind says how [WrapRuntime] or an [Interceptor] intervened.
type EventKind int

const (
	// EventStopped is the stop of a container in unknown state.
	EventStopped EventKind = iota + 1
	// EventStopFailed is a failure of that stop, which refuses the call.
	EventStopFailed
	// EventTimeCorrected is a change to a reported creation time. It comes once
	// for each container or sandbox, however often that is reported.
	EventTimeCorrected
	// EventRereadPrompted is a forced status refresh: an exited container is
	// listed as created, to make a kubelet read the pod's statuses again.
	EventRereadPrompted
	// EventLookupFailed is a call that went on unchecked, because a question to
	// the runtime failed or a stream was too long to hold.
	EventLookupFailed
	// EventDuplicateFound is a creation beside an earlier attempt that may be
	// alive, even if it is not listed as running. The event is about that attempt.
	EventDuplicateFound
	// EventPodDeleted is a call refused because of [Options.PodDeleted].
	EventPodDeleted
)

// String describes the intervention in a few words.
func (k EventKind) String() string {
	return enum.Name(k, "", "stopped in unknown state", "failed to stop in unknown state", "creation time corrected", "status refresh forced",
		"look-up failed", "earlier attempt still runs", "refused for a deleted pod")
}

// Event is one intervention.
type Event struct {
	Kind    EventKind
	ID      string // of the container or sandbox
	UID     string // of its pod
	Name    string // of the container; empty for a sandbox
	Attempt int
	Err     error // for EventStopFailed and EventLookupFailed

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
	if e.Kind == EventLookupFailed && e.UID == "" {
		s = strings.TrimSpace(e.Kind.String() + " " + e.ID)
	}
	if e.Err != nil {
		s += ": " + e.Err.Error()
	}
	if e.ReportOnly {
		s += " (report only: not done)"
	}
	return s
}

// report hands an event of the fixes to the hook.
func (o Options) report(ctx context.Context, e cri.Event) {
	kind, ok := map[string]EventKind{
		cri.UnknownStopped:    EventStopped,
		cri.UnknownStopFailed: EventStopFailed,
		cri.TimeCorrected:     EventTimeCorrected,
		cri.StatusRefreshed:   EventRereadPrompted,
		cri.LookupFailed:      EventLookupFailed,
		cri.DuplicateFound:    EventDuplicateFound,
	}[e.Kind]
	if ok && o.OnEvent != nil {
		r := e.About
		o.OnEvent(ctx, Event{Kind: kind, ID: r.ID, UID: r.UID, Name: r.Name, Attempt: int(r.Attempt), Err: e.Err, ReportOnly: o.ReportOnly})
	}
}
