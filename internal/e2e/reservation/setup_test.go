//go:build linux

// Package reservation_test runs package reservation against real containerd.
package reservation_test

import (
	"context"
	"slices"
	"testing"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/criserver"
	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation/reservationcri"
)

// delayed calls a function before it passes a creation on.
type delayed struct {
	criserver.Forwarder
	before func()
}

func (d delayed) CreateContainer(ctx context.Context, req *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	d.before()
	return d.Forwarder.CreateContainer(ctx, req)
}

// intercept returns a client that reaches containerd over gRPC, through the
// interceptor and the forwarder.
func intercept(t *testing.T, f runtimeapi.RuntimeServiceServer, opts reservationcri.Options) runtimeapi.RuntimeServiceClient {
	t.Helper()
	interceptor, err := reservationcri.NewInterceptor(f, opts)
	if err != nil {
		t.Fatal(err)
	}
	server := lifecycletest.Start(t, f, lifecycletest.ServerOptions{
		Unary: []grpc.UnaryServerInterceptor{interceptor.UnaryServerInterceptor()},
	})
	t.Cleanup(func() { _ = interceptor.Close() })
	return server.Client
}

func containersOf(t *testing.T, rt *guest.Runtime, pod *guest.Pod) []*runtimeapi.Container {
	t.Helper()
	resp, err := rt.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{
		Filter: &runtimeapi.ContainerFilter{PodSandboxId: pod.ID},
	})
	if err != nil {
		t.Fatal(err)
	}
	return resp.GetContainers()
}

func wantContainers(t *testing.T, rt *guest.Runtime, pod *guest.Pod, want ...string) {
	t.Helper()
	var got []string
	for _, c := range containersOf(t, rt, pod) {
		got = append(got, c.GetId())
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Fatalf("containerd lists %q, want %q", got, want)
	}
}

func stop(t *testing.T, rt *guest.Runtime, id string) {
	t.Helper()
	if _, err := rt.StopContainer(t.Context(), &runtimeapi.StopContainerRequest{ContainerId: id}); err != nil {
		t.Fatal(err)
	}
	rt.WaitFor(t, id, runtimeapi.ContainerState_CONTAINER_EXITED)
}

func start(t *testing.T, rt *guest.Runtime, id string) {
	t.Helper()
	if _, err := rt.StartContainer(t.Context(), &runtimeapi.StartContainerRequest{ContainerId: id}); err != nil {
		t.Fatal(err)
	}
	rt.WaitFor(t, id, runtimeapi.ContainerState_CONTAINER_RUNNING)
}
