//go:build go1.25

package crio_test

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	types "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// run serves a runtime as CRI-O does, and shuts it down once use has returned.
func run(t *testing.T, runtime *lifecycletest.Runtime, use func(types.RuntimeServiceClient)) {
	err := action(t.Context(), func(opts ...grpc.ServerOption) {
		server, listener := grpc.NewServer(opts...), bufconn.Listen(1<<16)
		defer server.GracefulStop()
		types.RegisterRuntimeServiceServer(server, runtime)
		go func() { _ = server.Serve(listener) }()
		conn, err := grpc.NewClient("passthrough:crio", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		use(types.NewRuntimeServiceClient(conn))
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestInterceptorCorrectsAClockStep(t *testing.T) {
	runtime := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: lifecycletest.CRIO})
	run(t, runtime, func(client types.RuntimeServiceClient) {
		pod := lifecycletest.Pod{Name: "web"}
		for attempt := range 2 {
			if _, err := client.RunPodSandbox(t.Context(), pod.RunRequest(attempt)); err != nil {
				t.Fatal(err)
			}
			runtime.StepClock(-time.Hour)
		}
		listed, err := client.ListPodSandbox(t.Context(), &types.ListPodSandboxRequest{})
		if err != nil {
			t.Fatal(err)
		}
		var times [2]int64
		for _, sandbox := range listed.GetItems() {
			times[sandbox.GetMetadata().GetAttempt()] = sandbox.GetCreatedAt()
		}
		if times[0] >= times[1] {
			t.Errorf("attempts 0 and 1 have the times %v", times)
		}
	})
}

// The fourth try is the interceptor's, and GracefulStop does not wait for that.
func TestShutdownLeavesNoCreationHalfDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runtime := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: lifecycletest.CRIO})
		runtime.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: 3 * time.Minute})
		run(t, runtime, func(client types.RuntimeServiceClient) {
			pod := lifecycletest.Pod{Name: "web"}
			sandbox, err := client.RunPodSandbox(t.Context(), pod.RunRequest(0))
			if err != nil {
				t.Fatal(err)
			}
			for attempt := range 4 {
				time.Sleep(10 * time.Second) // the kubelet's back-off
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
				_, err := client.CreateContainer(ctx, pod.CreateRequest(sandbox.PodSandboxId, "app", attempt))
				cancel()
				if err == nil {
					t.Fatal("the creation was not slow")
				}
			}
		})
		runtime.Restart()
		if left := runtime.Unlisted(); len(left) > 0 {
			t.Errorf("the processes of %v are left behind", left)
		}
	})
}
