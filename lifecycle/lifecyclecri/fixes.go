package lifecyclecri

import (
	"context"
	"fmt"
	"time"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/fix/duplicate"
	"github.com/crikit/crikit/internal/fix/times"
	"github.com/crikit/crikit/internal/fix/unknown"
	"github.com/crikit/crikit/lifecycle"
)

// ErrClosed is wrapped by the error of a call that needed a stop after Close.
var ErrClosed = unknown.ErrClosed

// Options configures [WrapRuntime] or an [Interceptor]. The zero value works.
type Options struct {
	// OnEvent, if set, is told of each intervention and failed lookup, with the
	// values of the caller's context. It may be called from several goroutines at
	// once, and must not call Close.
	OnEvent func(context.Context, Event)

	// ReportOnly emits the events but stops nothing, changes no answer and
	// fails no call. A call waits a quarter of a second at most for its events.
	ReportOnly bool

	// LookupTimeout limits all the lookups of one call together. The default is
	// 5 seconds.
	LookupTimeout time.Duration

	// DisableUnknownStop leaves containers in unknown state alone, so that no
	// call waits for their stop or fails with it.
	DisableUnknownStop bool

	// DisableStatusRefresh never lists an exited container as created. A kubelet
	// that cached the uncorrected times then needs a restart.
	DisableStatusRefresh bool

	// PodDeleted, if set, makes [WrapRuntime] refuse to run a sandbox, or to
	// create or start a container, for a pod that it reports as deleted. The
	// error is [lifecycle.ErrPodDeleted]. An Interceptor ignores it.
	PodDeleted func(uid string) bool
}

// fixes are those that WrapRuntime and the Interceptor both apply.
type fixes struct {
	node       *cri.Node
	times      *times.Fix
	unknown    *unknown.Fix
	duplicates *duplicate.Fix
}

func newFixes(runtime Runtime, opts Options) (*fixes, error) {
	if opts.LookupTimeout < 0 {
		return nil, fmt.Errorf("%w: LookupTimeout is %v", lifecycle.ErrInvalid, opts.LookupTimeout)
	}
	node := cri.NewNode(runtime, cri.Settings{
		OnEvent: opts.report, LookupTimeout: opts.LookupTimeout, ReportOnly: opts.ReportOnly, ReportWait: cri.AdapterReportWait,
	})
	return &fixes{
		node:       node,
		times:      times.New(node, runtime, times.Settings{DisableRefresh: opts.DisableStatusRefresh}),
		unknown:    unknown.New(node, runtime, unknown.Settings{Disable: opts.DisableUnknownStop, Explain: stopError}),
		duplicates: duplicate.New(duplicate.Settings{UnknownStaysAlive: opts.DisableUnknownStop}),
	}, nil
}

func stopError(r cri.Record, cause error) error {
	return &lifecycle.StopError{Instance: recordView(r), Err: cause}
}

// beforeCreate returns an error if a creation must be refused. Otherwise it reports
// whether the creation shows a kubelet that is stuck after a clock step.
func (f *fixes) beforeCreate(ctx context.Context, c *cri.Creation, cgroupParent string) (stuck bool, err error) {
	type outcome struct {
		stuck bool
		err   error
	}
	o := cri.Check(ctx, c.Call, func(ctx context.Context) outcome {
		if err := f.unknown.StopBeforeCreate(ctx, c); err != nil {
			return outcome{err: err}
		}
		return outcome{f.times.RefreshIfStuck(ctx, c), f.duplicates.Check(ctx, c, cgroupParent)}
	})
	return o.stuck, o.err
}

// stopped notes the outcome of the stop of a container.
func (f *fixes) stopped(id string, err error) {
	if err == nil {
		f.duplicates.Stopped(id)
	}
}

// removed notes the outcome of the removal of a container or a sandbox.
func (f *fixes) removed(id string, err error) {
	if err == nil {
		f.node.Removed(id)
		f.times.Forget(id)
	}
}
