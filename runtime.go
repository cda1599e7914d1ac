package crikit

import (
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri/forward"
)

// Runtime is what an [Interceptor] asks of the runtime behind it. A
// RuntimeServiceServer is one. Its calls must not pass through the interceptor.
//
// Two more methods are used if it has them. Version tells CRI-O from other
// runtimes. [Options.HoldEarlyStops] uses ImageStatus, since containerd before 2.3
// gives a container's stop signal nowhere else.
type Runtime interface {
	ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error)
	PodSandboxStatus(context.Context, *runtimeapi.PodSandboxStatusRequest) (*runtimeapi.PodSandboxStatusResponse, error)
	StopPodSandbox(context.Context, *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error)
	RemovePodSandbox(context.Context, *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error)
	ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error)
	ContainerStatus(context.Context, *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error)
	StopContainer(context.Context, *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error)
	RemoveContainer(context.Context, *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error)
}

// FromClient returns the runtime behind a client, for an interceptor in a proxy.
// It returns nil for nil.
func FromClient(client runtimeapi.RuntimeServiceClient) Runtime {
	if client == nil {
		return nil
	}
	return forward.Server{Client: client}
}

// FromConn is [FromClient] for a connection that also reaches the image service.
func FromConn(conn grpc.ClientConnInterface) Runtime {
	if conn == nil {
		return nil
	}
	return withImages{forward.Server{Client: runtimeapi.NewRuntimeServiceClient(conn)}, runtimeapi.NewImageServiceClient(conn)}
}

type withImages struct {
	forward.Server
	images runtimeapi.ImageServiceClient
}

func (r withImages) ImageStatus(ctx context.Context, req *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error) {
	return r.images.ImageStatus(ctx, req)
}

// host is the runtime as the fixes see it, with the optional methods always there.
type host struct {
	Runtime
	// fromServer is set if the runtime is known only once a call to it has come.
	fromServer bool
	once       sync.Once
}

// bind takes the service that gRPC dispatches a call to for the runtime, unless
// that was given. It reports false if there is no runtime.
func (h *host) bind(server any) bool {
	if !h.fromServer {
		return true
	}
	runtime, ok := server.(Runtime)
	if ok {
		h.once.Do(func() { h.Runtime = runtime })
	}
	return ok
}

func (h *host) Version(ctx context.Context, req *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	if runtime, ok := h.Runtime.(interface {
		Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error)
	}); ok {
		return runtime.Version(ctx, req)
	}
	return nil, status.Error(codes.Unimplemented, "the runtime has no Version")
}

func (h *host) ImageStatus(ctx context.Context, req *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error) {
	if runtime, ok := h.Runtime.(interface {
		ImageStatus(context.Context, *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error)
	}); ok {
		return runtime.ImageStatus(ctx, req)
	}
	return nil, status.Error(codes.Unimplemented, "the runtime has no ImageStatus")
}
