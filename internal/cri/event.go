package cri

// The kinds of event. Package crikit exports and describes them.
const (
	LookupFailed      = "lookup_failed"
	TimeCorrected     = "time_corrected"
	StatusRefreshed   = "status_refreshed"
	UnknownStopped    = "unknown_stopped"
	UnknownStopFailed = "unknown_stop_failed"
	RetryJoined       = "retry_joined"
	CreationHidden    = "creation_hidden"
	CreationDiscarded = "creation_discarded"
	CreationFailed    = "creation_failed"
	CreationTimedOut  = "creation_timed_out"
	CreationPanicked  = "creation_panicked"
	LogLinkLost       = "log_link_lost"
	NameConflict      = "name_conflict"
	ExitedRemoved     = "exited_removed"
	RemovalFailed     = "removal_failed"
	DuplicateFound    = "duplicate_found"
	DuplicateRefused  = "duplicate_refused"
	StopHeld          = "stop_held"
	ExitMissed        = "exit_missed"
	StatsDropped      = "stats_dropped"
)

// Event is something that a fix did or found, or a lookup that failed.
type Event struct {
	Kind   string
	Method string // set by [Call.Emit]
	About  Record
	// Name is the runtime's name for the record, if a creation asks for that name.
	Name   string
	Detail string
	Err    error
}
