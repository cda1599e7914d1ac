package lifecyclecri

import (
	"context"
	"fmt"
	"io"

	internalapi "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/lifecycle"
)

// WrapRuntime returns a RuntimeService that applies the fixes which the package
// comment lists. It is for the kubelet, whose CRI client takes no gRPC options.
//
// The closer cancels the wrapper's own stops and lookups, and leaves the service
// open. It is a separate result because newer versions of RuntimeService have a
// Close of their own.
func WrapRuntime(service internalapi.RuntimeService, opts Options) (internalapi.RuntimeService, io.Closer, error) {
	if service == nil {
		return nil, nil, fmt.Errorf("%w: the runtime service is nil", lifecycle.ErrInvalid)
	}
	f, err := newFixes(serviceRuntime{service}, opts)
	if err != nil {
		return nil, nil, err
	}
	// The refusal is outermost, so that nothing is stopped for a deleted pod.
	return refuseDeleted(&wrapper{service, f}, opts), &Interceptor{f}, nil
}

// wrapper embeds the service, so that methods added to it pass through.
type wrapper struct {
	internalapi.RuntimeService
	*fixes
}

func (w *wrapper) RunPodSandbox(ctx context.Context, config *runtimeapi.PodSandboxConfig, handler string) (id string, err error) {
	c := w.node.NewCreation(ctx, cri.NewSandbox(&runtimeapi.RunPodSandboxRequest{Config: config}))
	defer func() { c.Answered(id) }()
	cri.Check(ctx, c.Call, func(ctx context.Context) bool { return w.times.RefreshIfStuck(ctx, c) })
	return w.RuntimeService.RunPodSandbox(ctx, config, handler)
}

func (w *wrapper) RemovePodSandbox(ctx context.Context, id string) error {
	err := w.RuntimeService.RemovePodSandbox(ctx, id)
	w.removed(id, err)
	return err
}

func (w *wrapper) CreateContainer(ctx context.Context, sandboxID string, config *runtimeapi.ContainerConfig, sandbox *runtimeapi.PodSandboxConfig) (id string, err error) {
	c := w.node.NewCreation(ctx, cri.NewContainer(&runtimeapi.CreateContainerRequest{PodSandboxId: sandboxID, Config: config, SandboxConfig: sandbox}))
	defer func() { c.Answered(id) }()
	if _, err := w.beforeCreate(ctx, c, sandbox.GetLinux().GetCgroupParent()); err != nil {
		return "", err
	}
	return w.RuntimeService.CreateContainer(ctx, sandboxID, config, sandbox)
}

func (w *wrapper) StartContainer(ctx context.Context, id string) error {
	started := w.duplicates.Starting(ctx, id)
	err := w.RuntimeService.StartContainer(ctx, id)
	started(err)
	return err
}

func (w *wrapper) StopContainer(ctx context.Context, id string, timeout int64) error {
	err := w.RuntimeService.StopContainer(ctx, id, timeout)
	w.stopped(id, err)
	return err
}

func (w *wrapper) RemoveContainer(ctx context.Context, id string) error {
	if err := w.unknown.StopBeforeRemove(ctx, id); err != nil {
		return err
	}
	err := w.RuntimeService.RemoveContainer(ctx, id)
	w.removed(id, err)
	return err
}

func (w *wrapper) ListContainers(ctx context.Context, filter *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, error) {
	call := w.node.NewCall(ctx, "ListContainers")
	items, err := w.RuntimeService.ListContainers(ctx, filter)
	if err != nil {
		return items, err
	}
	return w.times.Containers(ctx, call, cri.ScopeOf(&runtimeapi.ListContainersRequest{Filter: filter}), items), nil
}

func (w *wrapper) ListPodSandbox(ctx context.Context, filter *runtimeapi.PodSandboxFilter) ([]*runtimeapi.PodSandbox, error) {
	call := w.node.NewCall(ctx, "ListPodSandbox")
	items, err := w.RuntimeService.ListPodSandbox(ctx, filter)
	if err != nil {
		return items, err
	}
	return w.times.Sandboxes(ctx, call, cri.ScopeOf(&runtimeapi.ListPodSandboxRequest{Filter: filter}), items), nil
}

func (w *wrapper) ContainerStatus(ctx context.Context, id string, verbose bool) (*runtimeapi.ContainerStatusResponse, error) {
	call := w.node.NewCall(ctx, "ContainerStatus")
	resp, err := w.RuntimeService.ContainerStatus(ctx, id, verbose)
	if err != nil {
		return resp, err
	}
	return w.times.ContainerStatus(ctx, call, resp), nil
}

func (w *wrapper) PodSandboxStatus(ctx context.Context, id string, verbose bool) (*runtimeapi.PodSandboxStatusResponse, error) {
	call := w.node.NewCall(ctx, "PodSandboxStatus")
	resp, err := w.RuntimeService.PodSandboxStatus(ctx, id, verbose)
	if err != nil {
		return resp, err
	}
	return w.times.SandboxStatus(ctx, call, resp), nil
}

func (w *wrapper) GetContainerEvents(ctx context.Context, out chan *runtimeapi.ContainerEventResponse, connected func(runtimeapi.RuntimeService_GetContainerEventsClient)) error {
	events := cri.EventStream{Node: w.node, Edit: w.times.Event}
	in, done := make(chan *runtimeapi.ContainerEventResponse), make(chan error)
	go func() { done <- w.RuntimeService.GetContainerEvents(ctx, in, connected) }()
	for {
		select {
		case err := <-done:
			return err
		case event := <-in:
			// Once the caller has left, events are still read, and dropped,
			// because the service sends them without looking at its context.
			select {
			case out <- events.Next(ctx, event):
			case <-ctx.Done():
			}
		}
	}
}

// serviceRuntime gives a RuntimeService the shape of a server.
type serviceRuntime struct{ service internalapi.RuntimeService }

func (r serviceRuntime) ListContainers(ctx context.Context, req *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	items, err := r.service.ListContainers(ctx, req.GetFilter())
	return &runtimeapi.ListContainersResponse{Containers: items}, err
}

func (r serviceRuntime) ContainerStatus(ctx context.Context, req *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	return r.service.ContainerStatus(ctx, req.GetContainerId(), req.GetVerbose())
}

func (r serviceRuntime) StopContainer(ctx context.Context, req *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error) {
	return &runtimeapi.StopContainerResponse{}, r.service.StopContainer(ctx, req.GetContainerId(), req.GetTimeout())
}

func (r serviceRuntime) ListPodSandbox(ctx context.Context, req *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	items, err := r.service.ListPodSandbox(ctx, req.GetFilter())
	return &runtimeapi.ListPodSandboxResponse{Items: items}, err
}

func (r serviceRuntime) PodSandboxStatus(ctx context.Context, req *runtimeapi.PodSandboxStatusRequest) (*runtimeapi.PodSandboxStatusResponse, error) {
	return r.service.PodSandboxStatus(ctx, req.GetPodSandboxId(), req.GetVerbose())
}
