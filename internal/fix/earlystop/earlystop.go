// Package earlystop holds back the graceful stop of a container that is not ready
// for its stop signal. A runtime sends that signal only once. If it is lost, or the
// program hangs on it, the pod waits out its whole grace period.
//
// The package only delays a call, and sends no signal itself.
package earlystop

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/group"
	"github.com/crikit/crikit/internal/proc"
)

// handoverLimit is the runtime's time to take a stop whose caller has left.
const handoverLimit = time.Second

// Runtime is what the fix asks of the runtime. ImageStatus may be unimplemented.
type Runtime interface {
	ContainerStatus(context.Context, *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error)
	ImageStatus(context.Context, *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error)
}

// Settings say what a stop waits for. With the zero value none waits.
type Settings struct {
	// MinAge holds a stop until its container has run for this long.
	MinAge time.Duration
	// UntilHandler holds a stop while the first process would discard the signal.
	UntilHandler bool
}

// Fix holds the stops of one runtime.
type Fix struct {
	node     *cri.Node
	runtime  Runtime
	settings Settings
	pacer    proc.Pacer
	// find returns a container's first process. Tests replace it.
	find func(id, verboseInfo string) (inspector, error)
}

// New returns the fix for a node's runtime.
func New(node *cri.Node, runtime Runtime, settings Settings) *Fix {
	find := func(id, verboseInfo string) (inspector, error) { return proc.FindInContainer(id, verboseInfo) }
	return &Fix{node: node, runtime: runtime, settings: settings, find: find}
}

// Handler passes a stop on to the runtime.
type Handler = cri.Handler[*runtimeapi.StopContainerRequest, *runtimeapi.StopContainerResponse]

// Stop passes a stop on, once its container is ready for it. In any doubt it does
// so at once and unchanged. After a hold, next may be called twice, concurrently.
func (f *Fix) Stop(ctx context.Context, req *runtimeapi.StopContainerRequest, next Handler) (*runtimeapi.StopContainerResponse, error) {
	grace := time.Duration(req.GetTimeout()) * time.Second
	graceEnd := time.Now().Add(grace)
	if !f.mayHold(ctx, req.GetTimeout(), graceEnd) {
		return next(ctx, req)
	}
	call := f.node.NewCall(ctx, "StopContainer")
	status, _ := cri.Lookup(ctx, call, cri.Record{ID: req.GetContainerId()}, "read a status", func(ctx context.Context) (*runtimeapi.ContainerStatusResponse, error) {
		resp, err := f.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: req.GetContainerId(), Verbose: f.settings.UntilHandler})
		return resp, cri.IgnoreNotFound(err)
	})
	if status.GetStatus().GetState() != runtimeapi.ContainerState_CONTAINER_RUNNING {
		return next(ctx, req)
	}

	heldForAge := f.holdUntilOldEnough(ctx, call, status.GetStatus(), graceEnd.Add(-grace/2))
	heldForHandler := f.holdUntilHandler(ctx, call, status, graceEnd)
	if !heldForAge && !heldForHandler {
		return next(ctx, req)
	}
	if ctx.Err() != nil {
		// Without the hold the runtime would have had this call, and CRI-O sees a
		// stop through after its caller has left.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), handoverLimit)
		defer cancel()
	}
	return f.passOn(ctx, req, graceEnd, next)
}

func (f *Fix) mayHold(ctx context.Context, seconds int64, graceEnd time.Time) bool {
	enabled := f.settings != Settings{} && !f.node.ReportOnly
	graceful := seconds > 0 && seconds <= math.MaxInt32 // More could overflow a Duration.
	deadline, hasDeadline := ctx.Deadline()
	couldOutlastCaller := hasDeadline && deadline.Before(graceEnd)
	return enabled && graceful && !couldOutlastCaller
}

// holdUntilOldEnough waits until the container has reached MinAge, or the latest
// time has come. It reports whether it waited.
func (f *Fix) holdUntilOldEnough(ctx context.Context, call *cri.Call, status *runtimeapi.ContainerStatus, latest time.Time) bool {
	// After the clock has stepped back the start is in the future, and the age is 0.
	age := max(0, time.Since(time.Unix(0, status.GetStartedAt())))
	wait := min(f.settings.MinAge-age, time.Until(latest))
	if status.GetStartedAt() <= 0 || wait <= 0 {
		return false
	}
	call.Emit(ctx, cri.Event{Kind: cri.StopHeld, About: cri.ContainerStatus(status), Detail: fmt.Sprintf("it has run for less than %v", f.settings.MinAge)})
	f.sleep(ctx, wait)
	return true
}

// sleep reports false if the caller has left or the node is closed.
func (f *Fix) sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-f.node.Group.Closing():
		return false
	case <-time.After(d):
		return true
	}
}

// passOn gives the runtime the grace that is left. The CRI counts that in whole
// seconds, so it is rounded up, and a stop with no grace follows at its true end.
func (f *Fix) passOn(ctx context.Context, req *runtimeapi.StopContainerRequest, graceEnd time.Time, next Handler) (*runtimeapi.StopContainerResponse, error) {
	withGrace := func(grace time.Duration) *runtimeapi.StopContainerRequest {
		req := proto.Clone(req).(*runtimeapi.StopContainerRequest)
		req.Timeout = int64((grace + time.Second - 1) / time.Second)
		return req
	}
	left := time.Until(graceEnd)
	if left <= 0 {
		return next(ctx, withGrace(0))
	}
	killed := make(chan error, 1)
	kill := time.AfterFunc(left, func() {
		killed <- group.Safely(func() error {
			_, err := next(ctx, withGrace(0))
			return err
		})
	})
	defer kill.Stop()
	resp, err := next(ctx, withGrace(left))
	endedInTime := kill.Stop()
	if endedInTime {
		return resp, err
	}
	killErr := <-killed
	if panicked := (*group.Panic)(nil); errors.As(killErr, &panicked) {
		panicked.Raise()
	}
	if killErr == nil {
		return &runtimeapi.StopContainerResponse{}, nil
	}
	return resp, err
}
