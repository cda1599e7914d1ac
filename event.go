package crikit

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/statskey"
)

// EventKind says what an [Interceptor] did or found. Its values never change, and
// are fit for a metric's label. Later versions may add kinds.
type EventKind string

// The kinds of event.
const (
	// EventLookupFailed is a call that went on unchecked, because a lookup or a
	// needed check for a live process failed, or a stream was too long to hold.
	// crikit changed nothing. The event comes once a call at most.
	EventLookupFailed EventKind = "lookup_failed"
	// EventTimeCorrected is a change to a reported time. It comes once for each
	// container or sandbox, however often that is reported.
	EventTimeCorrected EventKind = "time_corrected"
	// EventStatusRefreshed is the listing of an exited container as created, to
	// make a stuck kubelet read the pod's statuses again. It comes once too.
	EventStatusRefreshed EventKind = "status_refreshed"
	// EventUnknownStopped is the stop of a container in unknown state.
	EventUnknownStopped EventKind = "unknown_stopped"
	// EventUnknownStopFailed is a failure of that stop, which refuses the call.
	EventUnknownStopFailed EventKind = "unknown_stop_failed"
	// EventRetryJoined is a retry that waits for its creation, or gets its ID.
	EventRetryJoined EventKind = "retry_joined"
	// EventCreationHidden is a container left out of listings until a retry
	// collects it.
	EventCreationHidden EventKind = "creation_hidden"
	// EventCreationDiscarded is a creation that was cancelled, or whose hidden
	// container was removed, because nobody will collect it. Detail says why.
	EventCreationDiscarded EventKind = "creation_discarded"
	// EventCreationFailed is a creation that failed after its caller had left. Err
	// is the runtime's error, which the kubelet does not get.
	EventCreationFailed EventKind = "creation_failed"
	// EventLogLinkLost is a retry on CRI-O that got an earlier attempt than it asked
	// for. The kubelet makes no link in /var/log/containers for that container.
	EventLogLinkLost EventKind = "log_link_lost"
	// EventCreationTimedOut is a creation that was cancelled at its limit.
	EventCreationTimedOut EventKind = "creation_timed_out"
	// EventCreationPanicked is a panic in a creation. Detail has the stack.
	EventCreationPanicked EventKind = "creation_panicked"
	// EventNameConflict is a creation refused because its name is held. The event
	// is about the holder.
	EventNameConflict EventKind = "name_conflict"
	// EventExitedRemoved is the removal of an exited holder, or of a container
	// inside one. Detail has the status that is lost.
	EventExitedRemoved EventKind = "exited_removed"
	// EventRemovalFailed is a failure of that removal, which refuses the creation,
	// or of the removal of a hidden container, which is then listed.
	EventRemovalFailed EventKind = "removal_failed"
	// EventDuplicateFound is a creation beside an earlier attempt that may be alive.
	// The event is about that attempt.
	EventDuplicateFound EventKind = "duplicate_found"
	// EventDuplicateRefused takes its place under [Options.RefuseDuplicates].
	EventDuplicateRefused EventKind = "duplicate_refused"
	// EventStopHeld is a stop that is held under [Options.HoldEarlyStops] or
	// [Options.MinAgeAtStop].
	EventStopHeld EventKind = "stop_held"
	// EventExitMissed is a failed stop of a container that is listed as running
	// although its process is gone. Restart the runtime. crikit changed nothing.
	EventExitMissed EventKind = "exit_missed"
	// EventStatsDropped is a dead duplicate dropped from stats or metrics. It
	// comes on every call until the runtime removes that entry, and only for a pod
	// that has been replaced: an exited attempt of the current pod is ordinary.
	EventStatsDropped EventKind = "stats_dropped"
)

// Event is something that an [Interceptor] did or found. What is not known is empty.
type Event struct {
	Kind   EventKind
	Method string // the call that it came in, such as "CreateContainer"

	Namespace string
	Pod       string
	UID       string // of the pod
	Container string // its name; empty for a sandbox
	Attempt   int
	ID        string // of the container or sandbox

	Detail string
	Err    error

	// ReportOnly says that nothing was done, because of [Options.ReportOnly].
	ReportOnly bool
}

func eventOf(e cri.Event, reportOnly bool) Event {
	r := e.About
	return Event{
		Kind: EventKind(e.Kind), Method: e.Method, Detail: e.Detail, Err: e.Err, ReportOnly: reportOnly,
		Namespace: r.Namespace, Pod: r.Pod, UID: r.UID, Container: r.Name, Attempt: int(r.Attempt), ID: r.ID,
	}
}

// reportDropped emits an event for each dead duplicate in a call's stats.
func reportDropped(ctx context.Context, call *cri.Call, dead []statskey.Entry) {
	for _, e := range dead {
		about := cri.Record{ID: e.ID, UID: e.UID, Namespace: e.Key.Namespace, Pod: e.Key.Pod, Name: e.Key.Container, Attempt: uint32(e.Attempt)}
		call.Emit(ctx, cri.Event{Kind: cri.StatsDropped, About: about})
	}
}

// LogValue returns the fields that are set, as a group.
func (e Event) LogValue() slog.Value {
	var attrs []slog.Attr
	add := func(key, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(key, value))
		}
	}
	add("kind", string(e.Kind))
	add("method", e.Method)
	add("namespace", e.Namespace)
	add("pod", e.Pod)
	add("uid", e.UID)
	add("container", e.Container)
	if e.Pod != "" || e.UID != "" || e.Container != "" {
		attrs = append(attrs, slog.Int("attempt", e.Attempt))
	}
	add("id", e.ID)
	add("detail", e.Detail)
	if e.Err != nil {
		add("error", e.Err.Error())
	}
	if e.ReportOnly {
		attrs = append(attrs, slog.Bool("report_only", true))
	}
	return slog.GroupValue(attrs...)
}

// String returns one line for a log, the same each time for the same event.
func (e Event) String() string {
	var b strings.Builder
	b.WriteString(string(e.Kind))
	for _, attr := range e.LogValue().Group() {
		text := attr.Value.String()
		if quoted := strconv.Quote(text); strings.ContainsAny(quoted, ` =\`) {
			text = quoted
		}
		if attr.Key != "kind" {
			fmt.Fprintf(&b, " %s=%s", attr.Key, text)
		}
	}
	return b.String()
}
