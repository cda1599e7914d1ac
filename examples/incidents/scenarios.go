package main

import (
	"context"
	"fmt"
	"time"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/terminate"
	"github.com/crikit/crikit/reservation"
	"github.com/crikit/crikit/statskey"
)

// An observation is what a replay saw. Both replays of a scenario are measured
// and judged by the same code, which does not know whether the fix was on.
type observation struct {
	healthy bool
	text    string
}

func observed(healthy bool, format string, args ...any) (observation, error) {
	return observation{healthy, fmt.Sprintf(format, args...)}, nil
}

// A replay provokes a fault, with or without its fix. An error means that
// nothing was observed; errors.ErrUnsupported, that this system is the reason.
type replay func(ctx context.Context, fixed bool) (observation, error)

type scenario struct {
	fault  string // the heading that it comes under
	what   string
	replay replay
}

// fixes is how the replays use the library. The tests break each field in turn.
type fixes struct {
	interceptor  crikit.Options
	minAgeAtStop time.Duration
	names        reservation.Options
	onDelete     func(gate *lifecycle.Gate, uid string)
	process      func(*terminate.LocalProcess) terminate.Process
	terminate    terminate.Options
	slices       sliceFixes
	stats        statskey.Options
}

func working() fixes {
	return fixes{
		minAgeAtStop: startUp + 100*time.Millisecond,
		onDelete:     (*lifecycle.Gate).MarkDeleted,
		process:      func(p *terminate.LocalProcess) terminate.Process { return p },
		terminate:    terminate.Options{RepeatAfter: 200 * time.Millisecond},
		slices:       workingSliceFixes(),
	}
}

func scenarios(f fixes) []scenario {
	const (
		fault1 = "1. Name is reserved (cri-o/cri-o#8884), fixed by the interceptor and reservation"
		fault2 = "2. Two copies of a container (kubernetes/kubernetes#69060), fixed by the interceptor"
		fault3 = "3. A deleted pod uses its whole grace period (Red Hat bug 2076297), fixed by lifecycle and terminate"
		fault4 = "4. A pod's slice cannot be created (kubernetes/kubernetes#102676), fixed by cgroupsd"
		fault5 = "5. Duplicate series in /metrics (Red Hat bug 1748073), fixed by statskey"
	)
	return []scenario{
		{fault1, "The clock steps back between attempts 1 and 2", f.clockStep},
		{fault1, "A creation takes longer than the kubelet's timeout", f.slowCreation},
		{fault1, "A stale kubelet asks for attempt 2, which has exited", f.exitedHolder},
		{fault2, "An old kubelet recreates a container in unknown state", f.unknownState},
		{fault3, "The pod is deleted while its container is being created", f.deletedPod},
		{fault3, "SIGTERM reaches PID 1 before its handler is installed", f.lateHandler},
		{fault3, "The program catches SIGTERM and hangs (opt-in repeat)", f.caughtAndHung},
		{fault3, "It does so in start-up (the interceptor's MinAgeAtStop)", f.stoppedWhileStarting},
		{fault4, "The slice is left over, and 256 MiB is asked for", f.slices.sliceExists},
		{fault4, "dbus restarts, and then 256 MiB is asked for", f.slices.busRestart},
		{fault5, "A pod is recreated under the same name, with a new UID", f.twoUIDs},
	}
}
