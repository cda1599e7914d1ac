package earlystop

import (
	"context"
	"fmt"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/proc"
)

// maxUnclearPolls in a row end a hold. One says little, since a shell blocks every
// signal for a moment around each fork.
const maxUnclearPolls = 10

// inspector is a container's first process.
type inspector interface {
	Inspect(context.Context, proc.Signal) (proc.Status, error)
}

// holdUntilHandler waits while the container's first process would discard its
// stop signal, as the kernel has a PID 1 do until it installs a handler. Such a
// signal would have had no effect, so waiting loses nothing. It reports whether it
// waited.
func (f *Fix) holdUntilHandler(ctx context.Context, call *cri.Call, status *runtimeapi.ContainerStatusResponse, graceEnd time.Time) bool {
	if !f.settings.UntilHandler {
		return false
	}
	about := cri.ContainerStatus(status.GetStatus())
	process, err := f.find(about.ID, status.GetInfo()["info"])
	if err != nil {
		return false
	}
	signal, ok := f.stopSignal(ctx, call, status)
	if !ok {
		return false
	}
	s, err := process.Inspect(ctx, signal)
	if err != nil || paused(s) || !discards(s) {
		return false
	}
	call.Emit(ctx, cri.Event{Kind: cri.StopHeld, About: about, Detail: fmt.Sprintf("its first process would discard %v", signal)})
	ctx, cancel := context.WithDeadline(ctx, graceEnd)
	defer cancel()
	f.poll(ctx, process, signal)
	return true
}

// poll returns when nothing more is to be gained by waiting.
func (f *Fix) poll(ctx context.Context, process inspector, signal proc.Signal) {
	leave := f.pacer.Join()
	defer leave()
	for unclear := 0; unclear < maxUnclearPolls; {
		goOn := f.sleep(ctx, f.pacer.Interval())
		if !goOn {
			return
		}
		s, err := process.Inspect(ctx, signal)
		switch {
		case err != nil, paused(s):
			return
		case discards(s):
			unclear = 0
		case s.Disposition != proc.Blocked && s.Disposition != proc.NoHandler:
			return
		case !s.Uninterruptible: // A parent is so during vfork, which may take long.
			unclear++
		}
	}
}

// paused reports whether a process cannot install a handler now. Its runtime may
// resume it for the stop.
func paused(s proc.Status) bool { return s.Frozen || s.Stopped }

// discards reports whether the signal would be dropped. A process that sleeps
// where /proc does not show may be waiting for it in sigwait.
func discards(s proc.Status) bool {
	busy := s.Disposition == proc.NoHandler && s.Running
	return s.Disposition == proc.Discarded || s.Disposition == proc.Ignored || busy
}
