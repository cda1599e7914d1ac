package lifecyclecri

import (
	"context"
	"fmt"
	"io"

	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle"
)

// WrapRuntime returns a RuntimeService that does what an [Interceptor] does. It
// is for the kubelet, whose CRI client takes no gRPC options.
//
// The closer is the interceptor's, and leaves the service open. It is apart
// because newer versions of RuntimeService have a Close of their own.
func WrapRuntime(service cri.RuntimeService, opts Options) (cri.RuntimeService, io.Closer, error) {
	if service == nil {
		return nil, nil, fmt.Errorf("%w: the runtime service is nil", lifecycle.ErrInvalid)
	}
	i, err := NewInterceptor(serviceRuntime{service}, opts)
	return &wrapper{RuntimeService: service, interceptor: i}, i, err
}

// wrapper embeds the service, so that methods added to it pass through.
type wrapper struct {
	cri.RuntimeService
	interceptor *Interceptor
}

func (w *wrapper) CreateContainer(ctx context.Context, sandboxID string, config *runtimeapi.ContainerConfig, sandbox *runtimeapi.PodSandboxConfig) (string, error) {
	if err := w.interceptor.beforeCreate(ctx, sandboxID, config); err != nil {
		return "", err
	}
	return w.RuntimeService.CreateContainer(ctx, sandboxID, config, sandbox)
}

func (w *wrapper) RemoveContainer(ctx context.Context, id string) error {
	if err := w.interceptor.beforeRemove(ctx, id); err != nil {
		return err
	}
	return w.RuntimeService.RemoveContainer(ctx, id)
}

func (w *wrapper) ListContainers(ctx context.Context, filter *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, error) {
	items, err := w.RuntimeService.ListContainers(ctx, filter)
	if err != nil {
		return nil, err
	}
	return w.interceptor.correctContainers(ctx, containerScope(filter), items)
}

func (w *wrapper) ListPodSandbox(ctx context.Context, filter *runtimeapi.PodSandboxFilter) ([]*runtimeapi.PodSandbox, error) {
	items, err := w.RuntimeService.ListPodSandbox(ctx, filter)
	if err != nil {
		return nil, err
	}
	return w.interceptor.correctSandboxes(ctx, sandboxScope(filter), items)
}

func (w *wrapper) ContainerStatus(ctx context.Context, id string, verbose bool) (*runtimeapi.ContainerStatusResponse, error) {
	resp, err := w.RuntimeService.ContainerStatus(ctx, id, verbose)
	if err != nil {
		return nil, err
	}
	return w.interceptor.correctContainerStatus(ctx, resp)
}

func (w *wrapper) PodSandboxStatus(ctx context.Context, id string, verbose bool) (*runtimeapi.PodSandboxStatusResponse, error) {
	resp, err := w.RuntimeService.PodSandboxStatus(ctx, id, verbose)
	if err != nil {
		return nil, err
	}
	return w.interceptor.correctSandboxStatus(ctx, resp)
}

func (w *wrapper) GetContainerEvents(ctx context.Context, out chan *runtimeapi.ContainerEventResponse, connected func(runtimeapi.RuntimeService_GetContainerEventsClient)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	in, done := make(chan *runtimeapi.ContainerEventResponse), make(chan error)
	go func() { done <- w.RuntimeService.GetContainerEvents(ctx, in, connected) }()

	var failure error
	for {
		select {
		case err := <-done:
			if failure != nil {
				return failure
			}
			return err
		case event := <-in:
			// After a failure events are still read, and dropped, because the
			// service sends them without looking at its context.
			if failure == nil {
				if failure = w.forward(ctx, event, out); failure != nil {
					cancel()
				}
			}
		}
	}
}

func (w *wrapper) forward(ctx context.Context, event *runtimeapi.ContainerEventResponse, out chan<- *runtimeapi.ContainerEventResponse) error {
	event, err := w.interceptor.correctEvent(ctx, event)
	if err != nil {
		return err
	}
	select {
	case out <- event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// serviceRuntime is a RuntimeService as a Runtime.
type serviceRuntime struct{ service cri.RuntimeService }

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
