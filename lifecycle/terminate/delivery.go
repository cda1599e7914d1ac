package terminate

import "github.com/crikit/crikit/internal/proc"

// steadyPolls is how many polls in a row must find a signal blocked before
// the process is taken to read it from a signalfd or in another thread.
// Shells and C libraries block it for a moment around every fork.
const steadyPolls = 10

type verdict int

const (
	unsettled verdict = iota // poll again
	received                 // or may have been: there is no sign of a loss
	undecided                // it can be received now, and may have been lost
	resend                   // it was dropped, and may now be received
)

// delivery works out what became of a signal from the status of the process
// before it was sent and from polls afterwards. In doubt the signal is not sent
// again: a missed signal costs time, and a second one can cost data.
type delivery struct {
	verdict verdict
	before  Status

	noHandler bool // since the signal, the process was seen to have none
	dropping  bool // and was seen not to wait for it in sigwait either
	blocked   int  // polls in a row that found the signal blocked
}

func newDelivery(before Status) *delivery {
	d := &delivery{before: before}
	switch before.Disposition {
	case Discarded, NoHandler, Ignored, Blocked, Awaited:
	default:
		d.verdict = received
	}
	return d
}

func (d *delivery) observe(s Status) {
	if d.verdict != unsettled {
		return
	}
	if s.Disposition != Blocked {
		d.blocked = 0
	} else if !s.Uninterruptible { // as a parent is during vfork
		d.blocked++
	}

	sleptThrough := proc.SameSigwait(s, d.before) && !s.Pending
	switch {
	case sleptThrough:
		// The signal would have woken it, so it waits for others.
		d.noHandler, d.dropping = true, true
	case d.presumedAwaited():
		d.observeSigwait(s)
	case s.Disposition == Caught:
		d.settle(s, d.noHandler)
	case s.Disposition == Awaited, d.blocked >= steadyPolls:
		// A process that only showed no handler may have been in sigwait.
		d.settle(s, d.dropping)
	case s.Disposition == Unknown && !d.noHandler:
		// Anything can have happened while the process was out of sight.
		d.verdict = received
	case s.Pending:
	case s.Disposition == Discarded, s.Disposition == Ignored:
		d.noHandler, d.dropping = true, true
	case s.Disposition == NoHandler:
		d.noHandler = true
	}
}

// presumedAwaited reports whether the signal came during a sigwait that may
// have been for it. /proc does not show which signals a sigwait is for.
func (d *delivery) presumedAwaited() bool { return d.before.Disposition == Awaited && !d.dropping }

func (d *delivery) observeSigwait(s Status) {
	switch {
	case s.Pending, s.Disposition == Unknown, d.blocked >= steadyPolls:
		d.verdict = received
	case s.Disposition == Caught:
		d.verdict = undecided
	}
}

// settle gives the verdict once the process can receive the signal.
func (d *delivery) settle(s Status, lost bool) {
	switch {
	case s.Pending:
		d.verdict = received
	case lost:
		d.verdict = resend
	case d.before.Disposition == Blocked:
		d.verdict = received
	default:
		d.verdict = undecided
	}
}
