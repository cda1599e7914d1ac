package terminate

import (
	"fmt"

	"github.com/crikit/crikit/internal/enum"
)

// EventKind says what an [Event] reports.
type EventKind int

const (
	// EventSent reports that the stop signal was sent, or SIGKILL once the grace
	// period has ended.
	EventSent EventKind = iota + 1
	// EventResent reports that a discarded stop signal was sent again, now that
	// the process can receive it.
	EventResent
	// EventUndecided reports that the program may have missed the stop signal,
	// which is not sent again. Its handler appeared just as the signal was sent, or
	// after a sigwait that may have been for other signals.
	EventUndecided
	// EventRepeated reports the second signal of [Options.RepeatAfter].
	EventRepeated
	// EventStalled reports, every [Options.StallInterval], that the process
	// still lives.
	EventStalled
	// EventFailed reports that [Process.Signal] or [Process.Wait] failed or
	// panicked, or that a hook of the [Request] panicked.
	EventFailed
)

// String returns the kind in lower case.
func (k EventKind) String() string {
	return enum.NameOrUnknown(k, "", "sent", "re-sent", "undecided", "repeated", "stalled", "failed")
}

// Event reports one step of a stop.
type Event struct {
	// Kind says which step it is.
	Kind EventKind
	// ID is the container's ID, as given to Stop.
	ID string
	// Signal is the stop signal, or SIGKILL once the grace has ended.
	Signal Signal
	// Status says what the process would do with Signal, just before that was sent
	// or at the time of an [EventStalled]. It is zero if the process was not
	// inspected.
	Status Status
	// Err is the failure, or why a stalled process could not be inspected.
	Err error
}

// String returns a line for a log, the same for as long as the facts are.
func (e Event) String() string {
	text := fmt.Sprintf("stop container %q: %v %v", e.ID, e.Signal, e.Kind)
	switch e.Kind {
	case EventStalled:
		text = fmt.Sprintf("stop container %q: still alive after %v", e.ID, e.Signal)
	case EventFailed:
		text = fmt.Sprintf("stop container %q", e.ID)
	}
	if known(e.Status) {
		text += " (" + e.Status.String() + ")"
	}
	if e.Err != nil {
		text += ": " + e.Err.Error()
	}
	return text
}
