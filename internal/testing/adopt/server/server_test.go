//go:build go1.25

package server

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

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func TestShutdownDuringASlowCreationLeavesNoContainer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runtime := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{})
		runtime.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: 150 * time.Second})
		listener, served := bufconn.Listen(1<<20), make(chan error)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go func() { served <- serve(ctx, listener, runtime) }()

		dial := func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }
		conn, err := grpc.NewClient("passthrough:///", grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		kubelet := lifecycletest.NewKubelet(runtimeapi.NewRuntimeServiceClient(conn), lifecycletest.KubeletOptions{})
		if _, err := kubelet.Sync(t.Context(), lifecycletest.Pod{Name: "web"}); err == nil {
			t.Fatal("the creation did not time out")
		}

		stop()
		if err := <-served; err != nil {
			t.Error(err)
		}
		listed, err := runtime.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{})
		if err != nil || len(listed.GetContainers()) > 0 || len(runtime.Calls("RemoveContainer")) != 1 {
			t.Errorf("the runtime lists %v, %v, after the calls %v", listed, err, runtime.Calls())
		}
	})
}
