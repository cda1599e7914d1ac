package terminate

import (
	"fmt"

	"github.com/crikit/crikit/internal/enum"
)

// EventKind says what an [Event] reports.
type EventKind int

const (
	// EventSent reports a stop signal, or SIGKILL once the grace has ended.
	EventSent EventKind = iota + 1
	// EventResent reports that a discarded stop signal was sent again, now that
	// the process can receive it.
	EventResent
	// EventUndecided reports that a handler appeared just as the stop signal
	// was sent, or after a sigwait that may have been for other signals. The
	// program may have missed it, and it is not re-sent.
	EventUndecided
	// EventRepeated reports the second signal of [Options.RepeatAfter].
	EventRepeated
	// EventStalled reports, every [Options.StallInterval], that the process
	// still lives.
	EventStalled
	// EventFailed reports a failure of [Process.Signal] or [Process.Wait].
	EventFailed
)

// String returns the kind in lower case.
func (k EventKind) String() string {
	return enum.NameOrUnknown(k, "", "sent", "re-sent", "undecided", "repeated", "stalled", "failed")
}

// Event is a step of a stop.
type Event struct {
	Kind EventKind
	// ID is the container's, as given to Stop.
	ID string
	// Signal is the stop signal, or SIGKILL once the grace has ended.
	Signal Signal
	// Status is the process's towards Signal, where it was inspected: just
	// before a signal was sent, or during a stall.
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
