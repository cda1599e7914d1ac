package lifecycletest

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// ExecSync runs nothing, and reports exit code 0 and no output if the container
// is running. So the kubelet's exec probes and hooks succeed.
func (r *Runtime) ExecSync(ctx context.Context, req *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
	return handle(ctx, r, "ExecSync", req.GetContainerId(), func() (*runtimeapi.ExecSyncResponse, error) {
		switch c := r.container(req.GetContainerId()); {
		case c == nil:
			return nil, notFound("container", req.GetContainerId())
		case c.state == running:
			return &runtimeapi.ExecSyncResponse{}, nil
		case r.flavor == CRIO:
			return nil, status.Errorf(codes.NotFound, "container %q is not running", c.id)
		default:
			return nil, status.Errorf(codes.Unknown, "container %q is in %s state", c.id, c.state)
		}
	})
}

// UpdateContainerResources replaces the resources in the container's status.
func (r *Runtime) UpdateContainerResources(ctx context.Context, req *runtimeapi.UpdateContainerResourcesRequest) (*runtimeapi.UpdateContainerResourcesResponse, error) {
	return handle(ctx, r, "UpdateContainerResources", req.GetContainerId(), func() (*runtimeapi.UpdateContainerResourcesResponse, error) {
		c := r.container(req.GetContainerId())
		switch {
		case c == nil && r.flavor == CRIO:
			return nil, status.Errorf(codes.Unknown, "container %q not found", req.GetContainerId())
		case c == nil:
			return nil, notFound("container", req.GetContainerId())
		}
		if req.Linux != nil {
			c.resources = clone(req.Linux)
		}
		return &runtimeapi.UpdateContainerResourcesResponse{}, nil
	})
}

// ReopenContainerLog succeeds if the container is running. With
// [RuntimeOptions.LogFiles], it makes the log file again if that is gone.
func (r *Runtime) ReopenContainerLog(ctx context.Context, req *runtimeapi.ReopenContainerLogRequest) (*runtimeapi.ReopenContainerLogResponse, error) {
	return handle(ctx, r, "ReopenContainerLog", req.GetContainerId(), func() (*runtimeapi.ReopenContainerLogResponse, error) {
		switch c := r.container(req.GetContainerId()); {
		case c == nil && r.flavor != CRIO:
			return nil, notFound("container", req.GetContainerId())
		case c == nil || c.state != running:
			return nil, status.Errorf(codes.Unknown, "container %q is not running", req.GetContainerId())
		default:
			if err := r.makeLogFile(c); err != nil {
				return nil, err
			}
		}
		return &runtimeapi.ReopenContainerLogResponse{}, nil
	})
}

// UpdateRuntimeConfig accepts a pod CIDR and ignores it.
func (r *Runtime) UpdateRuntimeConfig(ctx context.Context, _ *runtimeapi.UpdateRuntimeConfigRequest) (*runtimeapi.UpdateRuntimeConfigResponse, error) {
	return handle(ctx, r, "UpdateRuntimeConfig", "", func() (*runtimeapi.UpdateRuntimeConfigResponse, error) {
		return &runtimeapi.UpdateRuntimeConfigResponse{}, nil
	})
}

// RuntimeConfig reports the systemd cgroup driver.
func (r *Runtime) RuntimeConfig(ctx context.Context, req *runtimeapi.RuntimeConfigRequest) (*runtimeapi.RuntimeConfigResponse, error) {
	return handle(ctx, r, "RuntimeConfig", "", func() (*runtimeapi.RuntimeConfigResponse, error) {
		if r.flavor == Containerd16 {
			return r.UnimplementedRuntimeServiceServer.RuntimeConfig(ctx, req)
		}
		return &runtimeapi.RuntimeConfigResponse{Linux: &runtimeapi.LinuxRuntimeConfiguration{CgroupDriver: runtimeapi.CgroupDriver_SYSTEMD}}, nil
	})
}
