package terminate

import "time"

const (
	// lookInterval is the least time between two looks at a process.
	lookInterval = 25 * time.Millisecond

	// steadyLooks is how many looks in a row must find a signal blocked before
	// the process is taken to read it from a signalfd or in another thread.
	// Shells and C libraries block it for a moment around every fork.
	steadyLooks = 10
)

type verdict int

const (
	unsettled verdict = iota // look again
	received                 // or may have been: there is no sign of a loss
	undecided                // a handler appeared as the signal was sent
	resend                   // it was dropped, and would now be received
)

// fate works out what became of a signal from a look at the process before it
// was sent and looks afterwards. In doubt it takes the signal for received: a
// missed signal costs time, and a second one can cost data.
type fate struct {
	verdict verdict
	before  Disposition

	noHandler bool // since the signal, the process was seen to have none
	dropping  bool // and was seen not to be in sigwait either
	blocked   int  // looks in a row that found the signal blocked
}

func newFate(before Status) *fate {
	f := &fate{before: before.Disposition}
	switch f.before {
	case Discarded, NoHandler, Ignored, Blocked:
	default:
		f.verdict = received
	}
	return f
}

func (f *fate) observe(s Status) verdict {
	if f.verdict != unsettled {
		return f.verdict
	}
	if s.Disposition != Blocked {
		f.blocked = 0
	} else if !s.Uninterruptible { // as a parent is during vfork
		f.blocked++
	}

	switch {
	case s.Disposition == Caught:
		f.settle(s, f.noHandler)
	case s.Disposition == Awaited, f.blocked >= steadyLooks:
		// A process that only showed no handler may have been in sigwait.
		f.settle(s, f.dropping)
	case s.Disposition == Unknown && !f.noHandler:
		// Anything can have happened while the process was out of sight.
		f.verdict = received
	case s.Pending:
	case s.Disposition == Discarded, s.Disposition == Ignored:
		f.noHandler, f.dropping = true, true
	case s.Disposition == NoHandler:
		f.noHandler = true
	}
	return f.verdict
}

// settle gives the verdict once the process can receive the signal.
func (f *fate) settle(s Status, lost bool) {
	switch {
	case s.Pending:
		f.verdict = received
	case lost:
		f.verdict = resend
	case f.before == Blocked:
		f.verdict = received
	default:
		f.verdict = undecided
	}
}

// nextLook spaces the looks out as the wait grows, so that an hour takes about
// 3,300 of them and a re-send is late by 0.2% of the wait at most.
func (f *fate) nextLook(waited time.Duration) time.Duration {
	if f.blocked > 0 && f.blocked < steadyLooks {
		return max(lookInterval, waited/500/steadyLooks)
	}
	return max(lookInterval, waited/500)
}
