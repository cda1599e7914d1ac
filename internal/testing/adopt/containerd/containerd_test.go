//go:build go1.25

package containerd

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

var web = lifecycletest.Pod{Name: "web"}

// run serves a runtime as containerd does, and shuts it down once use has returned.
func run(t *testing.T, runtime *lifecycletest.Runtime, use func(runtimeapi.RuntimeServiceClient)) *logger {
	var log logger
	server, err := initPlugin(&log)
	if err != nil {
		t.Fatal(err)
	}
	runtimeapi.RegisterRuntimeServiceServer(server, runtime)
	listener := bufconn.Listen(1 << 16)
	go func() { _ = server.Serve(listener) }()
	defer func() {
		if err := server.Close(); err != nil {
			t.Error(err)
		}
	}()
	conn, err := grpc.NewClient("passthrough:containerd", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	use(runtimeapi.NewRuntimeServiceClient(conn))
	return &log
}

func TestAPodRestartsAfterAClockStep(t *testing.T) {
	runtime := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: lifecycletest.Containerd})
	log := run(t, runtime, func(client runtimeapi.RuntimeServiceClient) {
		kubelet := lifecycletest.NewKubelet(client, lifecycletest.KubeletOptions{})
		wantReady := func() {
			if status, err := kubelet.Sync(t.Context(), web); err != nil || !status.Ready {
				t.Fatalf("got %+v and %v, want a ready pod", status, err)
			}
		}
		wantReady()
		runtime.StepClock(-time.Hour)
		if err := runtime.Exit("c1", 1); err != nil {
			t.Fatal(err)
		}
		wantReady()
	})
	if !log.has(crikit.EventTimeCorrected) {
		t.Error("no correction was logged")
	}
}

func TestShutdownLeavesNothingOfASlowCreation(t *testing.T) {
	for state, stopAfter := range map[string]time.Duration{"under way": time.Second, "hidden": 2 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			runtime := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: lifecycletest.Containerd})
			runtime.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: 3 * time.Minute})
			run(t, runtime, func(client runtimeapi.RuntimeServiceClient) {
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
				defer cancel()
				sandbox, err := client.RunPodSandbox(ctx, web.RunRequest(0))
				if err != nil {
					t.Fatal(err)
				}
				if _, err := client.CreateContainer(ctx, web.CreateRequest(sandbox.PodSandboxId, "app", 0)); err == nil {
					t.Fatal("the creation was not slow")
				}
				time.Sleep(stopAfter)
			})
			listed, err := runtime.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{})
			if err != nil || len(listed.Containers)+len(runtime.Unlisted()) > 0 {
				t.Errorf("%s: %v and %v are left behind (%v)", state, listed, runtime.Unlisted(), err)
			}
		})
	}
}
