package terminate

import "github.com/crikit/crikit/internal/proc"

// Status is what is known of a process and one signal. Its zero value says that
// nothing is. It is a struct with these fields:
//
//	Disposition     Disposition   // What becomes of the signal if it is sent now.
//	Pending         bool          // The signal was sent and has not been taken yet.
//	Stopped         bool          // Job control or a debugger holds the process.
//	Frozen          bool          // Its cgroup is frozen.
//	Uninterruptible bool          // It sleeps in the kernel, out of a signal's reach.
//	Running         bool          // It was seen on a CPU, or waiting for one.
//	Age             time.Duration // The time since it started, or zero if unknown.
//
// Age is measured on a clock that is never stepped. The String method lists what
// is known, as in "caught, pending, frozen". It leaves out Running and Age, which
// change from one moment to the next.
type Status = proc.Status

// known reports whether the text of a status has anything to say.
func known(s Status) bool { return s.String() != Unknown.String() }

// Disposition is an integer that says what a process does with a signal. Its
// String method returns it in lower case.
type Disposition = proc.Disposition

const (
	// Unknown is the disposition of a process that could not be inspected.
	Unknown = proc.Unknown
	// Default means that the kernel's default action applies.
	Default = proc.Default
	// Caught means that a handler is installed.
	Caught = proc.Caught
	// Awaited means that the process is in sigwait or sigtimedwait, though
	// perhaps for other signals.
	Awaited = proc.Awaited
	// Blocked means that the signal has no handler and stays pending, perhaps
	// to be read from a signalfd.
	Blocked = proc.Blocked
	// Ignored means that the process has asked for the signal to be dropped.
	Ignored = proc.Ignored
	// Discarded means that the kernel drops the signal: the process has no
	// handler and is not in sigwait, and either it is PID 1 of its namespace or
	// the signal is ignored by default, as SIGWINCH is.
	Discarded = proc.Discarded
	// NoHandler means that the signal is dropped unless the process is in
	// sigwait, and that /proc does not show whether it is.
	NoHandler = proc.NoHandler
)
