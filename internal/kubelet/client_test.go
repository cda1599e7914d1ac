package kubelet_test

import (
	"context"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"google.golang.org/grpc"
	internalapi "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	remote "k8s.io/cri-client/pkg"
	"k8s.io/utils/ptr"

	"github.com/crikit/crikit/internal/testing/criservice"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// requestTimeout is the kubelet's default runtimeRequestTimeout.
const requestTimeout = 2 * time.Minute

// connect returns the kubelet's own clients.
func connect(t *testing.T, socket string) (internalapi.RuntimeService, internalapi.ImageManagerService) {
	t.Helper()
	runtime, err := remote.NewRemoteRuntimeService("unix://"+socket, requestTimeout, nil, ptr.To(logr.Discard()))
	must(t, err)
	images, err := remote.NewRemoteImageService("unix://"+socket, requestTimeout, nil, ptr.To(logr.Discard()))
	must(t, err)
	return runtime, images
}

// connectInMemory returns clients with cri-client's deadlines. That dials only
// real sockets, and under testing/synctest no time passes while one is read.
func connectInMemory(conn grpc.ClientConnInterface) (internalapi.RuntimeService, internalapi.ImageManagerService) {
	client := runtimeapi.NewRuntimeServiceClient(withDeadlines{conn})
	return memoryRuntime{criservice.New(client), client}, memoryImages{client: runtimeapi.NewImageServiceClient(withDeadlines{conn})}
}

type withDeadlines struct{ grpc.ClientConnInterface }

func (c withDeadlines) Invoke(ctx context.Context, method string, req, resp any, opts ...grpc.CallOption) error {
	timeout := requestTimeout
	switch req := req.(type) {
	case *runtimeapi.RunPodSandboxRequest:
		timeout *= 2
	case *runtimeapi.StopContainerRequest:
		timeout += time.Duration(req.Timeout) * time.Second
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return c.ClientConnInterface.Invoke(ctx, method, req, resp, opts...)
}

type memoryRuntime struct {
	internalapi.RuntimeService
	client runtimeapi.RuntimeServiceClient
}

func (r memoryRuntime) Version(ctx context.Context, version string) (*runtimeapi.VersionResponse, error) {
	return r.client.Version(ctx, &runtimeapi.VersionRequest{Version: version})
}

func (r memoryRuntime) StopPodSandbox(ctx context.Context, id string) error {
	_, err := r.client.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id})
	return err
}

func (r memoryRuntime) RemovePodSandbox(ctx context.Context, id string) error {
	_, err := r.client.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id})
	return err
}

func (r memoryRuntime) UpdateContainerResources(ctx context.Context, id string, resources *runtimeapi.ContainerResources) error {
	_, err := r.client.UpdateContainerResources(ctx, &runtimeapi.UpdateContainerResourcesRequest{ContainerId: id, Linux: resources.GetLinux()})
	return err
}

func (r memoryRuntime) UpdatePodSandboxResources(ctx context.Context, req *runtimeapi.UpdatePodSandboxResourcesRequest) (*runtimeapi.UpdatePodSandboxResourcesResponse, error) {
	return r.client.UpdatePodSandboxResources(ctx, req)
}

type memoryImages struct {
	internalapi.ImageManagerService
	client runtimeapi.ImageServiceClient
}

func (i memoryImages) ImageStatus(ctx context.Context, image *runtimeapi.ImageSpec, verbose bool) (*runtimeapi.ImageStatusResponse, error) {
	return i.client.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: image, Verbose: verbose})
}

func TestInMemoryClientHasTheDeadlinesOfCRIClient(t *testing.T) {
	deadlines := func(inMemory bool) map[string]time.Duration {
		var mu sync.Mutex
		seen := map[string]time.Duration{}
		note := func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			deadline, _ := ctx.Deadline()
			mu.Lock()
			seen[info.FullMethod] = time.Until(deadline).Round(30 * time.Second)
			mu.Unlock()
			return handler(ctx, req)
		}
		n, pod := newNode(t, newRuntime(lifecycletest.Containerd), nodeOptions{inMemory: inMemory, unary: []grpc.UnaryServerInterceptor{note}}), newPod("app")
		n.mustSync(pod)
		must(t, n.terminate(pod))
		must(t, n.collectGarbage())
		delete(seen, runtimeapi.ImageService_ImageFsInfo_FullMethodName) // cri-client's check of its connection
		return seen
	}
	if got, want := deadlines(true), deadlines(false); !maps.Equal(got, want) || len(want) < 12 {
		t.Errorf("deadlines in memory:\n%v\nof cri-client:\n%v", got, want)
	}
}
