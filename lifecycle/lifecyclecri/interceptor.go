package lifecyclecri

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/lifecycle"
)

// Runtime is what an [Interceptor] asks of the runtime behind it. A
// RuntimeServiceServer is one. Its calls must not pass through the interceptor.
type Runtime interface {
	ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error)
	ContainerStatus(context.Context, *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error)
	StopContainer(context.Context, *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error)
	ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error)
	PodSandboxStatus(context.Context, *runtimeapi.PodSandboxStatusRequest) (*runtimeapi.PodSandboxStatusResponse, error)
}

// Interceptor does in a gRPC server what [WrapRuntime] does in the kubelet.
// Install both of its gRPC interceptors.
type Interceptor struct{ fixes *fixes }

// NewInterceptor returns an interceptor for the calls that go to a runtime. The
// error for a nil runtime or a negative limit wraps [lifecycle.ErrInvalid].
//
// Deprecated: Use the interceptor of package crikit, which has these fixes unless
// DisableTimeCorrection and DisableUnknownStop are set.
func NewInterceptor(runtime Runtime, opts Options) (*Interceptor, error) {
	if runtime == nil {
		return nil, fmt.Errorf("%w: the runtime is nil", lifecycle.ErrInvalid)
	}
	f, err := newFixes(runtime, opts)
	if err != nil {
		return nil, err
	}
	return &Interceptor{f}, nil
}

// Close cancels the stops and lookups under way, and waits until each stop has
// returned or reached its limit. From then on a call that needs a stop fails with
// [ErrClosed]; other calls work as before.
func (i *Interceptor) Close() error {
	_ = i.fixes.node.Close() // A lookup that stays behind changes nothing.
	i.fixes.unknown.Wait()
	return nil
}

// UnaryServerInterceptor returns the interceptor for unary calls.
func (i *Interceptor) UnaryServerInterceptor() grpc.UnaryServerInterceptor {
	f := i.fixes
	return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (resp any, err error) {
		switch r := req.(type) {
		case *runtimeapi.RunPodSandboxRequest:
			return i.create(ctx, cri.NewSandbox(r), "", req, handler)
		case *runtimeapi.CreateContainerRequest:
			return i.create(ctx, cri.NewContainer(r), r.GetSandboxConfig().GetLinux().GetCgroupParent(), req, handler)
		case *runtimeapi.StartContainerRequest:
			started := f.duplicates.Starting(ctx, r.GetContainerId())
			defer func() { started(err) }()
		case *runtimeapi.StopContainerRequest:
			defer func() { f.stopped(r.GetContainerId(), err) }()
		case *runtimeapi.RemovePodSandboxRequest:
			defer func() { f.removed(r.GetPodSandboxId(), err) }()
		case *runtimeapi.RemoveContainerRequest:
			if err := f.unknown.StopBeforeRemove(ctx, r.GetContainerId()); err != nil {
				return nil, err
			}
			defer func() { f.removed(r.GetContainerId(), err) }()
		}
		return i.correct(ctx, req, handler)
	}
}

func (i *Interceptor) correct(ctx context.Context, req any, handler grpc.UnaryHandler) (any, error) {
	times, call := i.fixes.times, i.fixes.node.NewCall(ctx, "")
	resp, err := handler(ctx, req)
	if err != nil {
		return resp, err
	}
	switch resp := resp.(type) {
	case *runtimeapi.ListContainersResponse:
		return cri.WithItems(resp, resp.GetContainers(), times.Containers(ctx, call, cri.ScopeOf(req), resp.GetContainers())), nil
	case *runtimeapi.ListPodSandboxResponse:
		return cri.WithItems(resp, resp.GetItems(), times.Sandboxes(ctx, call, cri.ScopeOf(req), resp.GetItems())), nil
	case *runtimeapi.ContainerStatusResponse:
		return times.ContainerStatus(ctx, call, resp), nil
	case *runtimeapi.PodSandboxStatusResponse:
		return times.SandboxStatus(ctx, call, resp), nil
	}
	return resp, nil
}

func (i *Interceptor) create(ctx context.Context, wanted cri.Record, cgroupParent string, req any, handler grpc.UnaryHandler) (any, error) {
	c, id := i.fixes.node.NewCreation(ctx, wanted), ""
	defer func() { c.Answered(id) }()
	stuck, err := i.fixes.beforeCreate(ctx, c, cgroupParent)
	if err != nil {
		return nil, err
	}
	hasEnded := func(r cri.Record) bool {
		return r.Attempt == wanted.Attempt && (r.State == cri.Exited || r.State == cri.NotReady)
	}
	if stuck && slices.ContainsFunc(c.History(ctx).Records, hasEnded) {
		// The kubelet is about to see the right times. What comes after this interceptor
		// must not remove the holder for it, or finished work would run again.
		return nil, status.Errorf(codes.AlreadyExists, "name is reserved: attempt %d exists, and the clock may have stepped back", wanted.Attempt)
	}
	resp, err := handler(ctx, req)
	switch resp := resp.(type) {
	case *runtimeapi.RunPodSandboxResponse:
		id = resp.GetPodSandboxId()
	case *runtimeapi.CreateContainerResponse:
		id = resp.GetContainerId()
	}
	return resp, err
}

// StreamServerInterceptor returns the interceptor for GetContainerEvents, and
// for StreamContainers and StreamPodSandboxes where the host's cri-api has them.
// Other streams pass through.
//
// It holds the batches of a streamed listing until the last, since an attempt's
// successor may come in any of them. A listing of more than 64 MiB goes out
// uncorrected: to fail it would take the node down, and the statuses, by which a
// kubelet picks the latest attempt, are corrected all the same.
func (i *Interceptor) StreamServerInterceptor() grpc.StreamServerInterceptor {
	f := i.fixes
	return func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		serve := func(ss grpc.ServerStream) error { return handler(srv, ss) }
		switch method := cri.ShortName(info.FullMethod); method {
		case "GetContainerEvents":
			return serve(&cri.EventStream{ServerStream: ss, Node: f.node, Edit: f.times.Event})
		case "StreamContainers":
			return cri.HoldListing(f.node.NewCall(ss.Context(), method), ss, serve, f.times.Containers)
		case "StreamPodSandboxes":
			return cri.HoldListing(f.node.NewCall(ss.Context(), method), ss, serve, f.times.Sandboxes)
		}
		return serve(ss)
	}
}
