// Package proxy measures a call through the proxy (impl=crikit) beside the same
// call made directly (impl=peer), over Unix sockets. Client, proxy and runtime
// share one process, so allocations are those of all three. The runtime answers
// from memory, which is the worst case for the ratio.
package proxy

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/proxy"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

const containers = 1000

// ready has its answers ready, where the fake runtime would copy and record.
type ready struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	all    []*runtimeapi.Container
	byPod  map[string][]*runtimeapi.Container
	status *runtimeapi.ContainerStatus
}

// newReady has 500 pods, each with an exited and a running attempt.
func newReady() *ready {
	r := &ready{byPod: map[string][]*runtimeapi.Container{}}
	for i := range containers {
		pod := lifecycletest.Pod{Name: fmt.Sprintf("web-%d", i/2), UID: fmt.Sprintf("%036d", i/2)}
		config := pod.CreateRequest("", "app", i%2).Config
		c := &runtimeapi.Container{
			Id: fmt.Sprintf("%064x", i), PodSandboxId: fmt.Sprintf("%064x", i/2), ImageRef: fmt.Sprintf("sha256:%064x", 1),
			State: runtimeapi.ContainerState_CONTAINER_EXITED - runtimeapi.ContainerState(i%2), CreatedAt: 1.7e18 + int64(i),
			Metadata: config.Metadata, Image: config.Image, Labels: config.Labels, Annotations: config.Annotations,
		}
		r.all, r.byPod[pod.UID] = append(r.all, c), append(r.byPod[pod.UID], c)
	}
	c := r.all[1]
	r.status = &runtimeapi.ContainerStatus{
		Id: c.Id, Metadata: c.Metadata, State: c.State, CreatedAt: c.CreatedAt,
		Image: c.Image, ImageRef: c.ImageRef, Labels: c.Labels, Annotations: c.Annotations,
	}
	return r
}

func (r *ready) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: "ready", RuntimeApiVersion: "v1"}, nil
}

func (r *ready) ContainerStatus(context.Context, *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	return &runtimeapi.ContainerStatusResponse{Status: r.status}, nil
}

func (r *ready) ListContainers(_ context.Context, req *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	if uid, ok := req.GetFilter().GetLabelSelector()["io.kubernetes.pod.uid"]; ok {
		return &runtimeapi.ListContainersResponse{Containers: r.byPod[uid]}, nil
	}
	return &runtimeapi.ListContainersResponse{Containers: r.all}, nil
}

func connect(b *testing.B) (direct, proxied runtimeapi.RuntimeServiceClient) {
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "cri") // b.TempDir may be too long for a socket
	check(err)
	b.Cleanup(func() { os.RemoveAll(dir) })
	back, front := filepath.Join(dir, "runtime"), filepath.Join(dir, "proxy")
	direct = lifecycletest.Start(b, newReady(), lifecycletest.ServerOptions{Socket: back}).Client

	p, err := proxy.New(proxy.Options{Dial: func(context.Context) (net.Conn, error) { return net.Dial("unix", back) }})
	check(err)
	b.Cleanup(func() { p.Close() })
	l, err := net.Listen("unix", front)
	check(err)
	go func() { _ = p.Serve(l) }() // a failure shows in the calls
	conn, err := grpc.NewClient("unix://"+front, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	b.Cleanup(func() { conn.Close() })
	return direct, runtimeapi.NewRuntimeServiceClient(conn)
}

func BenchmarkProxy(b *testing.B) {
	direct, proxied := connect(b)
	compare := func(name string, call func(runtimeapi.RuntimeServiceClient) error) {
		run := func(client runtimeapi.RuntimeServiceClient) func(*testing.B) {
			return func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if err := call(client); err != nil {
						b.Fatal(err)
					}
				}
			}
		}
		b.Run(name+"/impl=crikit", run(proxied))
		b.Run(name+"/impl=peer", run(direct))
	}
	compare("call", func(c runtimeapi.RuntimeServiceClient) error {
		_, err := c.Version(b.Context(), &runtimeapi.VersionRequest{})
		return err
	})
	// This one costs the proxy a second call, which lists the other attempts.
	compare("status", func(c runtimeapi.RuntimeServiceClient) error {
		_, err := c.ContainerStatus(b.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: "any"})
		return err
	})
	compare("list-1000", func(c runtimeapi.RuntimeServiceClient) error {
		resp, err := c.ListContainers(b.Context(), &runtimeapi.ListContainersRequest{})
		if err == nil && len(resp.Containers) != containers {
			err = fmt.Errorf("listed %d containers", len(resp.Containers))
		}
		return err
	})
}
