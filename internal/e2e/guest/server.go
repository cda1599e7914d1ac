//go:build linux

package guest

import (
	"context"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri/forward"
)

// Server returns the runtime as a server to put an interceptor in front of. It
// has the calls that the interceptors make, and the two creations.
func (r *Runtime) Server() runtimeapi.RuntimeServiceServer {
	return server{forward.Server{Client: r}}
}

type server struct{ forward.Server }

func (s server) RunPodSandbox(ctx context.Context, req *runtimeapi.RunPodSandboxRequest) (*runtimeapi.RunPodSandboxResponse, error) {
	return s.Client.RunPodSandbox(ctx, req)
}

func (s server) CreateContainer(ctx context.Context, req *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	return s.Client.CreateContainer(ctx, req)
}
