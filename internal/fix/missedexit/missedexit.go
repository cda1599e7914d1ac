// Package missedexit names a container that the runtime lists as running although
// its process is gone. Every stop of such a container fails or times out, and its
// pod stays until the runtime is restarted (containerd/containerd#12678,
// cri-o/cri-o#9274). The package only reports, and changes no answer.
package missedexit

import (
	"context"
	"time"

	"github.com/crikit/crikit/internal/cri"
)

// settleTime lets the runtime learn of an exit that came just as the stop failed.
const settleTime = 2 * time.Second

// Watch looks for a missed exit, in the background, if a stop fails or its caller
// leaves first. CRI-O's handler may not return even then. Call the result with the
// stop's outcome.
func Watch(ctx context.Context, node *cri.Node, id string) (stopped func(error)) {
	startCheck := func(stopErr error) {
		if cri.IgnoreNotFound(stopErr) != nil && id != "" && !node.Group.Closed() {
			node.Group.Go(context.WithoutCancel(ctx), func(ctx context.Context) { check(ctx, node, id, stopErr) })
		}
	}
	unwatch := context.AfterFunc(ctx, func() { startCheck(ctx.Err()) })
	return func(stopErr error) {
		callerStillWaits := unwatch()
		if callerStillWaits {
			startCheck(stopErr)
		}
	}
}

func check(ctx context.Context, node *cri.Node, id string, stopErr error) {
	call := node.NewCall(ctx, "StopContainer")
	r := cri.Container(call.FindContainer(ctx, id))
	if r.State != cri.Running || call.Liveness(ctx, r, "", true) != cri.Gone {
		return
	}
	select {
	case <-ctx.Done():
		return
	case <-time.After(settleTime):
	}
	if cri.Container(call.FindContainer(ctx, r.ID)).State == cri.Running {
		const detail = "it is listed as running, but its process is gone; restart the runtime"
		call.Emit(ctx, cri.Event{Kind: cri.ExitMissed, About: r, Detail: detail, Err: stopErr})
	}
}
