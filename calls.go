package crikit

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/fix/creation"
	"github.com/crikit/crikit/internal/fix/missedexit"
	"github.com/crikit/crikit/internal/fix/unknown"
	"github.com/crikit/crikit/internal/names"
)

// This file has one method for each CRI call that a fix reads. The fixes do not
// know of each other, so their order is decided here and nowhere else.

func (i *Interceptor) unaryMethods() map[string]cri.Method {
	return map[string]cri.Method{
		"Version":               cri.Typed(i.version),
		"RunPodSandbox":         cri.Typed(i.runPodSandbox),
		"StopPodSandbox":        cri.Typed(i.stopPodSandbox),
		"RemovePodSandbox":      cri.Typed(i.removePodSandbox),
		"PodSandboxStatus":      cri.Typed(i.podSandboxStatus),
		"ListPodSandbox":        cri.Typed(i.listPodSandbox),
		"CreateContainer":       cri.Typed(i.createContainer),
		"StartContainer":        cri.Typed(i.startContainer),
		"StopContainer":         cri.Typed(i.stopContainer),
		"RemoveContainer":       cri.Typed(i.removeContainer),
		"ContainerStatus":       cri.Typed(i.containerStatus),
		"ListContainers":        cri.Typed(i.listContainers),
		"ListContainerStats":    i.stats.Unary("ListContainerStats"),
		"ListPodSandboxStats":   i.stats.Unary("ListPodSandboxStats"),
		"ListPodSandboxMetrics": i.stats.Unary("ListPodSandboxMetrics"),
	}
}

type streamMethod func(name string, ss grpc.ServerStream, serve cri.Serve) error

func (i *Interceptor) streamMethods() map[string]streamMethod {
	return map[string]streamMethod{
		"GetContainerEvents":      i.getContainerEvents,
		"StreamPodSandboxes":      i.streamPodSandboxes,
		"StreamContainers":        i.streamContainers,
		"StreamContainerStats":    i.stats.Stream,
		"StreamPodSandboxStats":   i.stats.Stream,
		"StreamPodSandboxMetrics": i.stats.Stream,
	}
}

func (i *Interceptor) version(ctx context.Context, req *runtimeapi.VersionRequest,
	next cri.Handler[*runtimeapi.VersionRequest, *runtimeapi.VersionResponse],
) (*runtimeapi.VersionResponse, error) {
	resp, err := next(ctx, req)
	if err == nil {
		i.creations.LearnVersion(resp)
	}
	return resp, err
}

func (i *Interceptor) runPodSandbox(ctx context.Context, req *runtimeapi.RunPodSandboxRequest,
	next cri.Handler[*runtimeapi.RunPodSandboxRequest, *runtimeapi.RunPodSandboxResponse],
) (resp *runtimeapi.RunPodSandboxResponse, err error) {
	c := i.node.NewCreation(ctx, cri.NewSandbox(req))
	defer func() { c.Answered(resp.GetPodSandboxId()) }()

	cri.Check(ctx, c.Call, func(ctx context.Context) bool { return i.times.RefreshIfStuck(ctx, c) })
	resp, err = i.creations.RunPodSandbox(ctx, c, req, next)
	return resp, creationError(err)
}

func (i *Interceptor) createContainer(ctx context.Context, req *runtimeapi.CreateContainerRequest,
	next cri.Handler[*runtimeapi.CreateContainerRequest, *runtimeapi.CreateContainerResponse],
) (resp *runtimeapi.CreateContainerResponse, err error) {
	c := i.node.NewCreation(ctx, cri.NewContainer(req))
	defer func() { c.Answered(resp.GetContainerId()) }()
	cgroupParent := req.GetSandboxConfig().GetLinux().GetCgroupParent()

	// These come before the name is looked at. An unknown holder must be stopped
	// first, and a request that is about to be refused is how a stuck kubelet shows.
	err = cri.Check(ctx, c.Call, func(ctx context.Context) error {
		if err := i.unknown.StopBeforeCreate(ctx, c); refuses(err) {
			return err
		}
		i.times.RefreshIfStuck(ctx, c)
		return i.duplicates.Check(ctx, c, cgroupParent)
	})
	if err != nil {
		return nil, err
	}
	resp, err = i.creations.CreateContainer(ctx, c, req, next)
	return resp, creationError(err)
}

// refuses reports whether the failed stop of an unknown container fails its call.
// If Close has ended the stop, the call passes through as later calls do.
func refuses(stopErr error) bool { return stopErr != nil && !errors.Is(stopErr, unknown.ErrClosed) }

// creationError gives a name conflict its gRPC code, and raises a handler's panic.
func creationError(err error) error {
	var panicked *creation.HandlerPanic
	if errors.As(err, &panicked) {
		panicked.Raise()
	}
	return names.ToStatus(err)
}

func (i *Interceptor) startContainer(ctx context.Context, req *runtimeapi.StartContainerRequest,
	next cri.Handler[*runtimeapi.StartContainerRequest, *runtimeapi.StartContainerResponse],
) (_ *runtimeapi.StartContainerResponse, err error) {
	i.creations.Starting(req.GetContainerId())
	started := i.duplicates.Starting(ctx, req.GetContainerId())
	defer func() { started(err) }()
	return next(ctx, req)
}

func (i *Interceptor) stopContainer(ctx context.Context, req *runtimeapi.StopContainerRequest,
	next cri.Handler[*runtimeapi.StopContainerRequest, *runtimeapi.StopContainerResponse],
) (*runtimeapi.StopContainerResponse, error) {
	id := req.GetContainerId()
	stopped := missedexit.Watch(ctx, i.node, id)
	resp, err := i.earlyStops.Stop(ctx, req, next)
	stopped(err)
	if err == nil {
		i.duplicates.Stopped(id)
	}
	return resp, err
}

func (i *Interceptor) removeContainer(ctx context.Context, req *runtimeapi.RemoveContainerRequest,
	next cri.Handler[*runtimeapi.RemoveContainerRequest, *runtimeapi.RemoveContainerResponse],
) (*runtimeapi.RemoveContainerResponse, error) {
	id := req.GetContainerId()
	if err := i.unknown.StopBeforeRemove(ctx, id); refuses(err) {
		return nil, err
	}
	resp, err := next(ctx, req)
	if err == nil {
		i.node.Removed(id)
		i.times.Forget(id)
	}
	return resp, err
}

func (i *Interceptor) stopPodSandbox(ctx context.Context, req *runtimeapi.StopPodSandboxRequest,
	next cri.Handler[*runtimeapi.StopPodSandboxRequest, *runtimeapi.StopPodSandboxResponse],
) (*runtimeapi.StopPodSandboxResponse, error) {
	i.creations.SandboxEnding(ctx, req.GetPodSandboxId())
	return next(ctx, req)
}

func (i *Interceptor) removePodSandbox(ctx context.Context, req *runtimeapi.RemovePodSandboxRequest,
	next cri.Handler[*runtimeapi.RemovePodSandboxRequest, *runtimeapi.RemovePodSandboxResponse],
) (*runtimeapi.RemovePodSandboxResponse, error) {
	id := req.GetPodSandboxId()
	i.creations.SandboxEnding(ctx, id)
	resp, err := next(ctx, req)
	if err == nil {
		i.node.Removed(id)
		i.times.Forget(id)
	}
	return resp, err
}

func (i *Interceptor) listPodSandbox(ctx context.Context, req *runtimeapi.ListPodSandboxRequest,
	next cri.Handler[*runtimeapi.ListPodSandboxRequest, *runtimeapi.ListPodSandboxResponse],
) (*runtimeapi.ListPodSandboxResponse, error) {
	call := i.node.NewCall(ctx, "ListPodSandbox")
	resp, err := next(ctx, req)
	if err != nil {
		return nil, err
	}
	return cri.WithItems(resp, resp.GetItems(), i.times.Sandboxes(ctx, call, cri.ScopeOf(req), resp.GetItems())), nil
}

func (i *Interceptor) streamPodSandboxes(name string, ss grpc.ServerStream, serve cri.Serve) error {
	return cri.HoldListing(i.node.NewCall(ss.Context(), name), ss, serve, i.times.Sandboxes)
}

func (i *Interceptor) listContainers(ctx context.Context, req *runtimeapi.ListContainersRequest,
	next cri.Handler[*runtimeapi.ListContainersRequest, *runtimeapi.ListContainersResponse],
) (*runtimeapi.ListContainersResponse, error) {
	call := i.node.NewCall(ctx, "ListContainers")
	resp, err := next(ctx, req)
	if err != nil {
		return nil, err
	}
	return cri.WithItems(resp, resp.GetContainers(), i.fixListing(ctx, call, cri.ScopeOf(req), resp.GetContainers())), nil
}

func (i *Interceptor) streamContainers(name string, ss grpc.ServerStream, serve cri.Serve) error {
	return cri.HoldListing(i.node.NewCall(ss.Context(), name), ss, serve, i.fixListing)
}

// fixListing hides first, here and in the other answers, so that times are made to
// agree only among the containers that the kubelet sees.
func (i *Interceptor) fixListing(ctx context.Context, call *cri.Call, scope cri.Scope, items []*runtimeapi.Container) []*runtimeapi.Container {
	items = i.creations.HideListed(ctx, call, items)
	return i.times.Containers(ctx, call, scope, items)
}

func (i *Interceptor) podSandboxStatus(ctx context.Context, req *runtimeapi.PodSandboxStatusRequest,
	next cri.Handler[*runtimeapi.PodSandboxStatusRequest, *runtimeapi.PodSandboxStatusResponse],
) (*runtimeapi.PodSandboxStatusResponse, error) {
	call := i.node.NewCall(ctx, "PodSandboxStatus")
	resp, err := next(ctx, req)
	if err != nil {
		return nil, err
	}
	resp = i.creations.HideInSandboxStatus(ctx, call, resp)
	return i.times.SandboxStatus(ctx, call, resp), nil
}

func (i *Interceptor) containerStatus(ctx context.Context, req *runtimeapi.ContainerStatusRequest,
	next cri.Handler[*runtimeapi.ContainerStatusRequest, *runtimeapi.ContainerStatusResponse],
) (*runtimeapi.ContainerStatusResponse, error) {
	call := i.node.NewCall(ctx, "ContainerStatus")
	resp, err := next(ctx, req)
	if err != nil {
		return nil, err
	}
	return i.times.ContainerStatus(ctx, call, resp), nil
}

func (i *Interceptor) getContainerEvents(_ string, ss grpc.ServerStream, serve cri.Serve) error {
	fixEvent := func(ctx context.Context, call *cri.Call, event *runtimeapi.ContainerEventResponse) *runtimeapi.ContainerEventResponse {
		event = i.creations.HideInEvent(ctx, call, event)
		return i.times.Event(ctx, call, event)
	}
	return serve(&cri.EventStream{ServerStream: ss, Node: i.node, Edit: fixEvent})
}
