// Package unknown stops a container in unknown state before it is replaced or
// removed. Its process may still run, and would otherwise run beside its successor.
package unknown

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/recent"
)

const (
	// defaultGrace is Kubernetes' own, in seconds.
	defaultGrace = 30
	// stopMargin is how long after its grace period a stop is given up.
	stopMargin = 2 * time.Minute
)

// ErrClosed is wrapped by the error of a call whose stop the node's Close ended.
var ErrClosed = errors.New("the interceptor is closed")

// Runtime is what the fix asks of the runtime, besides listings.
type Runtime interface {
	StopContainer(context.Context, *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error)
}

// Settings are the fix's switches.
type Settings struct {
	// Disable stops nothing.
	Disable bool
	// Explain, if set, words the error for a container that was not stopped.
	Explain func(container cri.Record, cause error) error
}

// Fix stops the unknown containers of one runtime, once each.
type Fix struct {
	node     *cri.Node
	runtime  Runtime
	settings Settings

	// stops holds, by ID, those that are under way or have succeeded. A container can
	// stay unknown after its stop, and is stopped again only if that is forgotten.
	stops recent.Map[string, *stop]
	mu    sync.Mutex // held while a stop is looked for and added
}

// stop is one call of StopContainer, which all the calls that need it share.
type stop struct {
	done chan struct{}
	err  error // set before done is closed
}

// New returns the fix for a node's runtime.
func New(node *cri.Node, runtime Runtime, settings Settings) *Fix {
	return &Fix{node: node, runtime: runtime, settings: settings}
}

// StopBeforeCreate stops the unknown attempts of the container that a creation
// asks for. An error means that the creation must be refused.
func (f *Fix) StopBeforeCreate(ctx context.Context, c *cri.Creation) error {
	if f.settings.Disable || !c.Wanted.IsContainer() {
		return nil
	}
	history := c.History(ctx)
	for _, r := range history.Records {
		if r.State != cri.Unknown {
			continue
		}
		if err := f.awaitStop(ctx, c.Call, r, grace(history.Containers[r.ID].GetAnnotations())); err != nil {
			return cri.Refusal{Err: fmt.Errorf("container %q not created: %w", c.Wanted.Name, err)}
		}
		if !f.node.ReportOnly {
			c.ForgetHistory()
		}
	}
	return nil
}

// StopBeforeRemove stops a container if it is unknown. An error means that the
// removal must be refused.
func (f *Fix) StopBeforeRemove(ctx context.Context, id string) error {
	if f.settings.Disable || id == "" {
		return nil
	}
	remembered, fresh := f.node.Containers.Find(id)
	if fresh && remembered.State == cri.Exited {
		return nil // It cannot have come back to life.
	}
	call := f.node.NewCall(ctx, "RemoveContainer")
	if fresh && f.node.ReportOnly && remembered.State == cri.Unknown {
		return f.awaitStop(ctx, call, remembered, 0) // A lookup would race with the removal.
	}
	return cri.Check(ctx, call, func(ctx context.Context) error {
		c := call.FindContainer(ctx, id)
		if c == nil || cri.Container(c).State != cri.Unknown {
			return nil
		}
		if err := f.awaitStop(ctx, call, cri.Container(c), grace(c.GetAnnotations())); err != nil {
			return cri.Refusal{Err: fmt.Errorf("container not removed: %w", err)}
		}
		return nil
	})
}

// awaitStop waits for the stop as long as the caller does. The stop itself goes on,
// or a grace period longer than the caller's deadline would never end in a kill.
func (f *Fix) awaitStop(ctx context.Context, call *cri.Call, r cri.Record, seconds int64) (err error) {
	s := f.joinOrStart(ctx, call, r, seconds)
	select {
	case <-s.done:
		err = s.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	switch {
	case err == nil:
		return nil
	case f.settings.Explain != nil:
		return f.settings.Explain(r, err)
	}
	return fmt.Errorf("%s (attempt %d, unknown) may be alive and was not stopped, so it cannot be replaced or removed: %w", r.ID, r.Attempt, err)
}

func (f *Fix) joinOrStart(ctx context.Context, call *cri.Call, r cri.Record, seconds int64) *stop {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s, ok := f.stops.Get(r.ID); ok {
		return s
	}
	s := &stop{done: make(chan struct{})}
	f.stops.Set(r.ID, s)
	ctx = context.WithoutCancel(ctx)
	f.node.Group.Go(ctx, func(context.Context) {
		defer close(s.done)
		s.err = f.callRuntime(ctx, call, r, seconds)
		if s.err != nil {
			f.stops.Delete(r.ID)
		}
	})
	return s
}

// Wait returns once each stop has returned or has been given up. Close the node first.
func (f *Fix) Wait() {
	for _, s := range f.stops.Values() {
		<-s.done
	}
}

// callRuntime makes one stop and reports it. Under ReportOnly it only reports.
func (f *Fix) callRuntime(ctx context.Context, call *cri.Call, r cri.Record, seconds int64) (err error) {
	if f.node.Group.Closed() {
		return ErrClosed
	}
	if !f.node.ReportOnly {
		err = f.node.Within(ctx, time.Duration(seconds)*time.Second+stopMargin, r, "stop", func(ctx context.Context) error {
			_, err := f.runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: r.ID, Timeout: seconds})
			return cri.IgnoreNotFound(err)
		})
	}
	if err == nil {
		call.Emit(ctx, cri.Event{Kind: cri.UnknownStopped, About: r})
		return nil
	}
	if f.node.Group.Closed() {
		err = ErrClosed
	}
	call.Emit(ctx, cri.Event{Kind: cri.UnknownStopFailed, About: r, Err: err})
	return err
}

// grace returns the seconds that the kubelet noted on a container for its stop.
func grace(annotations map[string]string) int64 {
	for _, key := range []string{"io.kubernetes.pod.deletionGracePeriod", "io.kubernetes.pod.terminationGracePeriod"} {
		if seconds, err := strconv.ParseInt(annotations[key], 10, 64); err == nil && seconds >= 0 {
			return min(seconds, math.MaxInt32) // More could overflow a Duration.
		}
	}
	return defaultGrace
}
