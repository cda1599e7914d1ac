package cri

import (
	"context"
	"time"

	"github.com/crikit/crikit/internal/liveness"
)

// Settings are what all the fixes on one [Node] have in common. Those of a single
// fix are in its own package.
type Settings struct {
	// OnEvent is the one way in which events leave. It may be nil.
	OnEvent func(context.Context, Event)
	// LookupTimeout limits all the lookups of one call together. The default is
	// 5 seconds.
	LookupTimeout time.Duration
	// IsAlive is the host's own check for a live process. It may be nil.
	IsAlive func(ctx context.Context, id string) (bool, error)
	// Cgroups is where the kernel is asked. The zero value is this machine's.
	Cgroups liveness.Cgroups
	// ReportOnly makes every [Check] run beside its call, for its events alone.
	ReportOnly bool
	// ReportWait is how long a call waits for those events.
	ReportWait time.Duration
}

// AdapterReportWait is the ReportWait of the single-purpose interceptors, whose
// users expect a call's events to have come when it returns.
const AdapterReportWait = 250 * time.Millisecond
