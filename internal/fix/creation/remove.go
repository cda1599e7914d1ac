package creation

import (
	"context"
	"errors"
	"fmt"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
)

// CRI-O can list a live container as exited, so a holder is removed only on proof
// that nothing runs in it.

var (
	errAlive    = errors.New("it has a live process")
	errUnproven = errors.New("it may be alive: the kernel cannot tell, and no exit code shows that it has ended")
)

// removeAll removes holders that are listed as ended, if all are proven to be.
func (f *Fix) removeAll(ctx context.Context, r *request, holders []holder) (action, holder) {
	if !r.Wanted.IsSandbox && !sandboxIsReady(ctx, r) {
		return ask, holders[0] // The creation would fail, so nothing is removed for it.
	}
	events := make([][]cri.Event, len(holders))
	for n, h := range holders {
		var err error
		events[n], err = f.proveEnded(ctx, r, h.Record)
		if err != nil {
			h.cause = err
			return refuse, h
		}
	}
	for n, h := range holders {
		if err := f.remove(ctx, h.Record); err != nil {
			r.emit(ctx, cri.Event{Kind: cri.RemovalFailed, About: h.Record, Err: err})
			h.cause, h.reported = fmt.Errorf("remove it: %w", err), true
			return refuse, h
		}
		r.emit(ctx, events[n][0])
		for _, inside := range events[n][1:] {
			r.Emit(ctx, inside)
		}
	}
	return proceed, holder{}
}

func sandboxIsReady(ctx context.Context, r *request) bool {
	listed, _ := r.ListSandboxes(ctx, r.Wanted, &runtimeapi.PodSandboxFilter{Id: r.Wanted.SandboxID})
	sandbox, _ := cri.Find(cri.Records(listed, cri.Sandbox), r.Wanted.SandboxID)
	return sandbox.State == cri.Ready
}

// proveEnded returns an error if anything may run in a holder. Otherwise it
// returns the events for its removal, and then for each container inside it.
func (f *Fix) proveEnded(ctx context.Context, r *request, h cri.Record) ([]cri.Event, error) {
	if !h.IsSandbox {
		event, err := f.proveContainerEnded(ctx, r, h)
		return []cri.Event{event}, err
	}
	// If nobody can tell, the stop that comes before the removal must succeed.
	if r.Liveness(ctx, h, r.cgroupParent, false) == cri.Alive {
		return nil, errAlive
	}
	listed, ok := r.ListContainers(ctx, h, &runtimeapi.ContainerFilter{PodSandboxId: h.ID})
	if !ok {
		return nil, errors.New("its containers could not be listed")
	}
	events := []cri.Event{{Kind: cri.ExitedRemoved, About: h}}
	for _, c := range cri.Records(listed, cri.Container) {
		if c.SandboxID != h.ID {
			continue
		}
		event, err := f.proveContainerEnded(ctx, r, c)
		if err != nil {
			return nil, fmt.Errorf("container %q: %w", c.ID, err)
		}
		events = append(events, event)
	}
	return events, nil
}

type statusReader interface {
	ContainerStatus(context.Context, *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error)
}

func (f *Fix) proveContainerEnded(ctx context.Context, r *request, c cri.Record) (cri.Event, error) {
	event := cri.Event{Kind: cri.ExitedRemoved, About: c, Detail: "its status could not be read"}
	if c.State != cri.Exited && c.State != cri.Created {
		return event, errors.New("it has not exited")
	}
	statusProves := f.settings.TrustListedExit
	if reader, hasStatus := f.runtime.(statusReader); hasStatus {
		status, ok := readStatus(ctx, r.Call, reader, c)
		statusProves = ok && hasEnded(status)
		if ok {
			event.Detail = describeExit(status)
		}
	}
	switch r.Liveness(ctx, c, r.cgroupParent, !statusProves) {
	case cri.Alive:
		return event, errAlive
	case cri.CannotTell:
		if !statusProves {
			return event, errUnproven
		}
	}
	return event, nil
}

// readStatus returns a nil status for a container that no longer exists.
func readStatus(ctx context.Context, call *cri.Call, reader statusReader, c cri.Record) (*runtimeapi.ContainerStatus, bool) {
	return cri.Lookup(ctx, call, c, "read a status", func(ctx context.Context) (*runtimeapi.ContainerStatus, error) {
		resp, err := reader.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: c.ID})
		if err == nil && resp.GetStatus() == nil {
			err = errors.New("the reply has no status")
		}
		return resp.GetStatus(), cri.IgnoreNotFound(err)
	})
}

// hasEnded reports whether a container no longer exists, never started, or has an
// exit code that the runtime has collected. CRI-O and containerd report 255 or -1
// for a process that they have lost track of.
func hasEnded(s *runtimeapi.ContainerStatus) bool {
	state, code := cri.ContainerStatus(s).State, s.GetExitCode()
	collected := state == cri.Exited && code != 255 && code != -1
	return s == nil || state == cri.Created || collected
}

// describeExit keeps what will be on record nowhere else.
func describeExit(s *runtimeapi.ContainerStatus) string {
	if s == nil {
		return "it was already gone"
	}
	finishedAt := "never"
	if s.GetFinishedAt() != 0 {
		finishedAt = time.Unix(0, s.GetFinishedAt()).UTC().Format(time.RFC3339)
	}
	return fmt.Sprintf("exit code %d, reason %q, finished %s, log %q", s.GetExitCode(), s.GetReason(), finishedAt, s.GetLogPath())
}

func (f *Fix) remove(ctx context.Context, r cri.Record) (err error) {
	switch {
	case f.node.ReportOnly:
		return nil
	case r.IsSandbox:
		_, err = f.runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: r.ID})
		if err == nil {
			_, err = f.runtime.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: r.ID})
		}
	default:
		_, err = f.runtime.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: r.ID})
	}
	if cri.IgnoreNotFound(err) != nil {
		return err
	}
	f.node.Removed(r.ID)
	return nil
}
