package proc

import (
	"strings"
	"time"

	"github.com/crikit/crikit/internal/enum"
)

// Status is what is known of a process and one signal. Its zero value says that
// nothing is.
type Status struct {
	// Disposition is what becomes of the signal if it is sent now.
	Disposition Disposition
	// Pending is set if the signal was sent and has not been taken yet.
	Pending bool

	// Stopped is set if job control or a debugger holds the process.
	Stopped bool
	// Frozen is set if its cgroup is frozen.
	Frozen bool
	// Uninterruptible is set if it sleeps in the kernel, out of a signal's reach.
	Uninterruptible bool
	// Running is set if it was seen on a CPU, or waiting for one.
	Running bool

	// Age is the time since it started, on a clock that is never stepped. Zero
	// means unknown.
	Age time.Duration

	// sigwait tells one sleep in sigwait from the next. It is empty if unknown.
	sigwait string
}

// InSigwait returns the status of a process that sleeps in sigwait. Its count of
// context switches tells that sleep from the next. This and [SameSigwait] are
// functions because a method of Status would be public API.
func InSigwait(switches string) Status { return Status{Disposition: Awaited, sigwait: switches} }

// SameSigwait reports whether a process was in one and the same call of sigwait
// both times that it was inspected.
func SameSigwait(a, b Status) bool { return a.sigwait != "" && a.sigwait == b.sigwait }

// String lists what is known, as in "caught, pending, frozen". It leaves out
// Running and Age, which change from one moment to the next.
func (s Status) String() string {
	words := []string{s.Disposition.String()}
	add := func(set bool, word string) {
		if set {
			words = append(words, word)
		}
	}
	add(s.Pending, "pending")
	add(s.Stopped, "stopped")
	add(s.Frozen, "frozen")
	add(s.Uninterruptible, "uninterruptible")
	return strings.Join(words, ", ")
}

// Disposition is what a process does with a signal.
type Disposition int

const (
	// Unknown is the disposition of a process that could not be inspected.
	Unknown Disposition = iota
	// Default means that the kernel's default action applies.
	Default
	// Caught means that a handler is installed.
	Caught
	// Awaited means that the process is in sigwait or sigtimedwait, though
	// perhaps for other signals.
	Awaited
	// Blocked means that the signal has no handler and stays pending, perhaps
	// to be read from a signalfd.
	Blocked
	// Ignored means that the process has asked for the signal to be dropped.
	Ignored
	// Discarded means that the kernel drops the signal: the process has no
	// handler and is not in sigwait, and either it is PID 1 of its namespace or
	// the signal is ignored by default, as SIGWINCH is.
	Discarded
	// NoHandler means that the signal is dropped unless the process is in
	// sigwait, and that /proc does not show whether it is.
	NoHandler
)

// String returns the disposition in lower case.
func (d Disposition) String() string {
	return enum.NameOrUnknown(d, "", "default action", "caught", "awaited", "blocked", "ignored", "discarded", "no handler")
}
