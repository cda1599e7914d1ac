// Package forward gives a CRI client the shape of a server.
package forward

import (
	"context"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Server is a RuntimeServiceServer that passes to Client the calls that the
// interceptors make. The others are unimplemented.
type Server struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	Client runtimeapi.RuntimeServiceClient
}

// ListPodSandbox passes the call on.
func (f Server) ListPodSandbox(ctx context.Context, req *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	return f.Client.ListPodSandbox(ctx, req)
}

// PodSandboxStatus passes the call on.
func (f Server) PodSandboxStatus(ctx context.Context, req *runtimeapi.PodSandboxStatusRequest) (*runtimeapi.PodSandboxStatusResponse, error) {
	return f.Client.PodSandboxStatus(ctx, req)
}

// StopPodSandbox passes the call on.
func (f Server) StopPodSandbox(ctx context.Context, req *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error) {
	return f.Client.StopPodSandbox(ctx, req)
}

// RemovePodSandbox passes the call on.
func (f Server) RemovePodSandbox(ctx context.Context, req *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error) {
	return f.Client.RemovePodSandbox(ctx, req)
}

// ListContainers passes the call on.
func (f Server) ListContainers(ctx context.Context, req *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	return f.Client.ListContainers(ctx, req)
}

// ContainerStatus passes the call on.
func (f Server) ContainerStatus(ctx context.Context, req *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	return f.Client.ContainerStatus(ctx, req)
}

// StopContainer passes the call on.
func (f Server) StopContainer(ctx context.Context, req *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error) {
	return f.Client.StopContainer(ctx, req)
}

// RemoveContainer passes the call on.
func (f Server) RemoveContainer(ctx context.Context, req *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error) {
	return f.Client.RemoveContainer(ctx, req)
}

// Version passes the call on.
func (f Server) Version(ctx context.Context, req *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return f.Client.Version(ctx, req)
}
