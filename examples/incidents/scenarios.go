package main

import (
	"context"
	"fmt"
	"time"

	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
	"github.com/crikit/crikit/lifecycle/terminate"
	"github.com/crikit/crikit/reservation/reservationcri"
	"github.com/crikit/crikit/statskey"
)

// An observation is what a replay saw. Both replays of a scenario are measured
// and judged by the same code, which does not know whether the cure was on.
type observation struct {
	healthy bool
	text    string
}

func observed(healthy bool, format string, args ...any) (observation, error) {
	return observation{healthy, fmt.Sprintf(format, args...)}, nil
}

// A replay provokes a fault, with or without its cure. An error means that
// nothing was observed; errors.ErrUnsupported, that this system is the reason.
type replay func(ctx context.Context, cured bool) (observation, error)

type scenario struct {
	fault  string // the heading that it comes under
	what   string
	replay replay
}

// cures is how the replays use the library. The tests break each field in turn.
type cures struct {
	order     lifecyclecri.Options
	names     reservationcri.Options
	guard     lifecyclecri.Options
	onDelete  func(gate *lifecycle.Gate, uid string)
	process   func(*terminate.LocalProcess) terminate.Process
	terminate terminate.Options
	slices    sliceCures
	stats     statskey.Options
}

func working() cures {
	return cures{
		names:     reservationcri.Options{Evict: true},
		onDelete:  (*lifecycle.Gate).MarkDeleted,
		process:   func(p *terminate.LocalProcess) terminate.Process { return p },
		terminate: terminate.Options{RepeatAfter: 200 * time.Millisecond},
		slices:    workingSliceCures(),
	}
}

func scenarios(c cures) []scenario {
	const (
		fault1 = "1. Name is reserved (cri-o/cri-o#8884), cured by lifecycle and reservation"
		fault2 = "2. Two copies of a container (kubernetes/kubernetes#69060), cured by lifecycle"
		fault3 = "3. A deleted pod waits out its grace (Red Hat bug 2076297), cured by lifecycle and terminate"
		fault4 = "4. A pod's slice cannot be created (kubernetes/kubernetes#102676), cured by cgroupsd"
		fault5 = "5. Duplicate series in /metrics (Red Hat bug 1748073), cured by statskey"
	)
	return []scenario{
		{fault1, "The clock steps back between attempts 1 and 2", c.clockStep},
		{fault1, "A stale kubelet asks for attempt 2, which has exited", c.exitedHolder},
		{fault2, "An old kubelet recreates one whose state is unknown", c.unknownState},
		{fault3, "The pod is deleted while its container is being created", c.deletedPod},
		{fault3, "SIGTERM reaches PID 1 before its handler is installed", c.lateHandler},
		{fault3, "The program catches SIGTERM and hangs (opt-in repeat)", c.caughtAndHung},
		{fault4, "The slice is left over, and 256 MiB is asked for", c.slices.sliceExists},
		{fault4, "dbus restarts, and then 256 MiB is asked for", c.slices.busRestart},
		{fault5, "A pod is recreated under the same name, with a new UID", c.twoUIDs},
	}
}
