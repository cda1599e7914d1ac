package lifecyclecri

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle"
)

const (
	// defaultGrace is Kubernetes' own, in seconds.
	defaultGrace = 30
	// stopMargin is how long after its grace a stop may take to return.
	stopMargin = 2 * time.Minute
)

func (i *Interceptor) beforeCreate(ctx context.Context, sandboxID string, config *runtimeapi.ContainerConfig) error {
	name, uid := config.GetMetadata().GetName(), config.GetLabels()[labelPodUID]
	if name == "" || uid == "" && sandboxID == "" {
		return nil // for the runtime to refuse
	}
	filter := &runtimeapi.ContainerFilter{LabelSelector: map[string]string{labelPodUID: uid}}
	if uid == "" {
		filter = &runtimeapi.ContainerFilter{PodSandboxId: sandboxID}
	}
	resp, err := i.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: filter})
	if err != nil {
		return i.refuse(fmt.Errorf("container %q not created: list its other attempts: %w", name, err))
	}
	var history []*runtimeapi.Container
	for _, c := range resp.GetContainers() {
		// Whom we stop is too grave to leave to the runtime's filter.
		if containerRecord(c).historyKey == (historyKey{uid, name}) && (uid != "" || c.GetPodSandboxId() == sandboxID) {
			history = append(history, c)
		}
	}
	for _, c := range history {
		if err := i.stopIfUnknown(ctx, c); err != nil {
			return i.refuse(fmt.Errorf("container %q not created: %w", name, err))
		}
	}
	if uid != "" {
		i.promptIfStale(ctx, config.GetMetadata().GetAttempt(), history)
	}
	return nil
}

func (i *Interceptor) beforeRemove(ctx context.Context, id string) error {
	if id == "" {
		return nil // as a filter it would match everything
	}
	// A listing, since the status of a damaged container may fail for ever.
	resp, err := i.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{Id: id}})
	if err != nil && !isNotFound(err) {
		return i.refuse(fmt.Errorf("container %s not removed: read its state: %w", id, err))
	}
	var matches []*runtimeapi.Container
	for _, c := range resp.GetContainers() {
		if c.GetId() == id {
			matches = []*runtimeapi.Container{c}
			break
		}
		if strings.HasPrefix(c.GetId(), id) { // runtimes accept a unique prefix
			matches = append(matches, c)
		}
	}
	if len(matches) != 1 {
		return nil
	}
	if err := i.stopIfUnknown(ctx, matches[0]); err != nil {
		return i.refuse(fmt.Errorf("container not removed: %w", err))
	}
	return nil
}

// stopIfUnknown waits for the stop as long as the caller does. The stop itself
// goes on, or a grace longer than the caller's deadline would never end in a kill.
func (i *Interceptor) stopIfUnknown(ctx context.Context, c *runtimeapi.Container) error {
	in := Container(c)
	if in.State != lifecycle.Unknown || i.guard.Stopped(in) {
		return nil
	}
	r, seconds := containerRecord(c), grace(c.GetAnnotations())
	if i.opts.ReportOnly {
		i.emitOnce(ctx, i.containers, EventStopped, r)
		return nil
	}

	i.mu.Lock()
	if i.closing.Err() != nil {
		i.mu.Unlock()
		return &lifecycle.StopError{Instance: in, Err: ErrClosed}
	}
	i.stops.Add(1)
	i.mu.Unlock()

	done := make(chan error, 1)
	go func() {
		defer i.stops.Done()
		done <- i.guard.Stop(ctx, in, func(ctx context.Context) error { return i.stop(ctx, r, seconds) })
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return &lifecycle.StopError{Instance: in, Err: ctx.Err()}
	}
}

func (i *Interceptor) stop(ctx context.Context, r record, seconds int64) error {
	ctx = context.WithoutCancel(ctx)
	call, cancel := context.WithTimeout(ctx, time.Duration(seconds)*time.Second+stopMargin)
	defer cancel()
	defer context.AfterFunc(i.closing, cancel)()

	_, err := i.runtime.StopContainer(call, &runtimeapi.StopContainerRequest{ContainerId: r.id, Timeout: seconds})
	if err == nil || isNotFound(err) {
		i.emit(ctx, EventStopped, r, nil)
		return nil
	}
	if i.closing.Err() != nil {
		err = ErrClosed
	}
	i.emit(ctx, EventStopFailed, r, err)
	return err
}

// grace returns the seconds that the kubelet noted on a container for its stop.
func grace(annotations map[string]string) int64 {
	for _, key := range []string{"io.kubernetes.pod.deletionGracePeriod", "io.kubernetes.pod.terminationGracePeriod"} {
		if seconds, err := strconv.ParseInt(annotations[key], 10, 64); err == nil && seconds >= 0 {
			return min(seconds, math.MaxInt32) // more could overflow a Duration
		}
	}
	return defaultGrace
}
