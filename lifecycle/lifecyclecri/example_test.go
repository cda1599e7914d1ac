package lifecyclecri_test

import (
	"context"
	"fmt"
	"log"
	"slices"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func ExampleContainer() {
	containers := []*runtimeapi.Container{
		{Id: "c1", Metadata: &runtimeapi.ContainerMetadata{Attempt: 1}, CreatedAt: 200},
		{Id: "c2", Metadata: &runtimeapi.ContainerMetadata{Attempt: 2}, CreatedAt: 100},
	}
	slices.SortFunc(containers, lifecycle.NewestFirst(lifecyclecri.Container))
	fmt.Println(containers[0].Id)
	// Output: c2
}

func ExampleInterceptor() {
	runtime := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{})

	interceptor, err := lifecyclecri.NewInterceptor(runtime, lifecyclecri.Options{
		OnEvent: func(_ context.Context, e lifecyclecri.Event) { fmt.Println(e) },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer interceptor.Close()
	unary := interceptor.UnaryServerInterceptor()   // for grpc.ChainUnaryInterceptor
	stream := interceptor.StreamServerInterceptor() // for grpc.ChainStreamInterceptor

	server, err := lifecycletest.Serve(runtime, lifecycletest.ServerOptions{
		Unary: []grpc.UnaryServerInterceptor{unary}, Stream: []grpc.StreamServerInterceptor{stream},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	// A kubelet that sorts by time restarts a container across a clock step.
	kubelet, pod := lifecycletest.NewKubelet(server.Client, lifecycletest.KubeletOptions{}), lifecycletest.Pod{Name: "web"}
	for range 3 {
		if _, err := kubelet.Sync(context.Background(), pod); err != nil {
			log.Fatal(err)
		}
		if runtime.Exit("c1", 1) == nil {
			runtime.StepClock(-time.Hour)
		}
	}
	fmt.Println(runtime.Live())
	// Output:
	// creation time corrected: container "app" attempt 0 (c1) of pod "web-uid"
	// [c2]
}
