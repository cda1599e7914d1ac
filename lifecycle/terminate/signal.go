package terminate

import "github.com/crikit/crikit/internal/proc"

// Signal is a Linux signal number, from 1 to 64, whatever system the host runs
// on. The numbers are those of every architecture that Go supports but MIPS.
// They are not those of the CRI's Signal enumeration.
//
// Its String method returns a name such as "SIGTERM" or "SIGRTMIN+3", or the
// number of a signal that has none.
type Signal = proc.Signal

// These are the signals of an ordinary stop. [ParseSignal] gives the others.
const (
	SIGKILL = proc.SIGKILL
	SIGTERM = proc.SIGTERM
)

// ParseSignal reads a stop signal as images spell it ("SIGTERM", "term", "15",
// "SIGRTMIN+3", "RTMAX-1") or as the CRI's enumeration names it ("SIGRTMINPLUS3",
// "SIGNAL_SIGTERM"). The empty string and "RUNTIME_DEFAULT", which name no
// signal, are SIGTERM. Anything else is [ErrInvalid].
func ParseSignal(s string) (Signal, error) { return proc.ParseSignal(s) }
