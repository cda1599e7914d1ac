package crikit

import (
	"context"
	"fmt"
	"time"

	"github.com/crikit/crikit/internal/names"
)

// defaultCreateTimeout leaves a creation that hangs once, with the kubelet's
// back-off, a delay of under ten minutes. Doubled three times it exceeds an hour.
const defaultCreateTimeout = 9 * time.Minute

// Options configures an [Interceptor]. The zero value turns on every fix that
// removes nothing of the kubelet's and delays no healthy call.
type Options struct {
	// OnEvent, if set, is told of each intervention and failed lookup, with the
	// values of the caller's context. It may be called from several goroutines at
	// once, must not block, and must not call Close. A panic in it is dropped.
	OnEvent func(context.Context, Event)

	// ReportOnly emits events and does nothing else: no answer changes, and no
	// call fails or waits. The checks run beside the call, so an event can come
	// after it. There are none for joining or hiding a slow creation, which ends
	// with its caller, or for holding a stop.
	ReportOnly bool

	// LookupTimeout limits all the lookups of one call together. The default is
	// 5 seconds. None takes more than half the time that the caller has left.
	LookupTimeout time.Duration

	// CreateTimeout limits a creation, unless its caller's deadline is later
	// still. The default is 9 minutes. It doubles each time that it ends a
	// creation of the same container, up to eight times its value. For a sandbox
	// it does so only once its creations have timed out for an hour.
	CreateTimeout time.Duration

	// Style is reservationcri.Containerd, the default, or reservationcri.CRIO. It is
	// how names are spelled in conflict errors. With CRIO, or if the runtime's Version
	// says that it is CRI-O, a creation is left to the runtime until three calls in a
	// row for one container or sandbox have timed out.
	Style names.Style

	// IsAlive, if set, says whether anything runs in the container or sandbox
	// with an ID. After an error the kernel is asked, as it is by default.
	IsAlive func(ctx context.Context, id string) (bool, error)

	// DisableTimeCorrection reports the runtime's own times and order, even where
	// a clock step has dated an attempt after its successor. It implies
	// DisableStatusRefresh.
	DisableTimeCorrection bool

	// DisableStatusRefresh never lists an exited container as created. A kubelet
	// that cached the uncorrected times then needs a restart.
	DisableStatusRefresh bool

	// DisableUnknownStop does not stop a container in unknown state before it is
	// replaced or removed.
	DisableUnknownStop bool

	// DisableJoin lets a creation end with its caller, and leaves retries to the
	// runtime. It implies DisableHiding.
	DisableJoin bool

	// DisableHiding lists a container whose creation outlived its caller before a
	// retry has collected it, and never removes it. The kubelet then abandons it.
	// On CRI-O, which hides it anyway, a container's creation is left to the runtime.
	DisableHiding bool

	// AbortOnCancel ends a creation whose last caller cancels it before its
	// deadline, as an interrupted crictl or a stopping kubelet does.
	AbortOnCancel bool

	// DisableConflictErrors leaves a request for a held name to the runtime. By
	// default it gets an AlreadyExists error that names the holder, where CRI-O
	// would answer with the ID of a container that cannot be started.
	DisableConflictErrors bool

	// DisableStatsDedupe keeps dead duplicates in stats and metrics.
	DisableStatsDedupe bool

	// RemoveExited lets a creation remove the exited holder of its name, whose
	// status is then gone. A holder that has a live process stays. If neither IsAlive
	// nor the kernel can tell, it goes only if its status shows an exit code that
	// the runtime has collected. After a clock step it stays too, unless the status
	// refresh, which fixes that with no loss, is off.
	RemoveExited bool

	// RefuseDuplicates refuses to create a container beside an earlier attempt
	// that may be alive: one that is running, is listed as exited and has a live
	// process, may yet complete its start, or is in unknown state and not stopped.
	RefuseDuplicates bool

	// HoldEarlyStops holds a stop for a container whose first process would discard
	// its stop signal, until a handler appears. SIGKILL still comes when the grace
	// period ends. It needs Linux, the host's PID namespace and CAP_SYS_PTRACE.
	HoldEarlyStops bool

	// MinAgeAtStop holds a graceful stop until its container has run for this long,
	// and for at most half the grace period. It is for programs that catch their stop
	// signal while they start, and then hang. SIGKILL still comes when the grace
	// period ends. It goes by the CRI's own times, so it also works for a VM.
	MinAgeAtStop time.Duration
}

func (o Options) check() error {
	switch {
	case o.LookupTimeout < 0:
		return fmt.Errorf("%w: LookupTimeout is %v", ErrInvalid, o.LookupTimeout)
	case o.CreateTimeout < 0:
		return fmt.Errorf("%w: CreateTimeout is %v", ErrInvalid, o.CreateTimeout)
	case o.MinAgeAtStop < 0:
		return fmt.Errorf("%w: MinAgeAtStop is %v", ErrInvalid, o.MinAgeAtStop)
	case names.Check(o.Style) != nil:
		return fmt.Errorf("%w: no such Style: %d", ErrInvalid, int(o.Style))
	}
	return nil
}
