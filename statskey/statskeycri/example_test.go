package statskeycri_test

import (
	"context"
	"fmt"
	"log"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/statskey"
	"github.com/crikit/crikit/statskey/statskeycri"
)

// exampleRuntime has a pod that was stopped and then recreated under a new UID.
func exampleRuntime() runtimeapi.RuntimeServiceServer {
	n := newNode()
	n.replaced()
	return n.Runtime
}

func ExampleIndex() {
	ctx, runtime := context.Background(), exampleRuntime()
	stats, err := runtime.ListContainerStats(ctx, &runtimeapi.ListContainerStatsRequest{})
	if err != nil {
		log.Fatal(err)
	}
	sandboxes, err := runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		log.Fatal(err)
	}
	containers, err := runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if err != nil {
		log.Fatal(err)
	}

	index := statskeycri.NewIndex(sandboxes.Items, containers.Containers)
	kept, dropped := index.ContainerStats(stats.Stats, statskey.Options{})

	for _, s := range kept {
		fmt.Println(statskey.FromLabels(s.Attributes.Labels))
	}
	for _, d := range dropped {
		fmt.Println("dropped", d.Value.Attributes.Id, "as", d.Reason)
	}
	// Output:
	// default/web/app u2
	// dropped c1 as terminated
}

func ExampleInterceptor() {
	runtime := exampleRuntime()

	interceptor, err := statskeycri.NewInterceptor(runtime, statskeycri.Options{
		OnEvent: func(_ context.Context, e statskeycri.Event) { fmt.Println(e) },
	})
	if err != nil {
		log.Fatal(err)
	}
	unary, stream := interceptor.UnaryServerInterceptor(), interceptor.StreamServerInterceptor()

	// A runtime passes them to grpc.NewServer, with grpc.ChainUnaryInterceptor
	// and grpc.ChainStreamInterceptor.
	server, err := lifecycletest.Serve(runtime, lifecycletest.ServerOptions{
		Unary:  []grpc.UnaryServerInterceptor{unary},
		Stream: []grpc.StreamServerInterceptor{stream},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	resp, err := server.Client.ListContainerStats(context.Background(), &runtimeapi.ListContainerStatsRequest{})
	fmt.Println(len(resp.GetStats()), "entry, error", err)
	// Output:
	// ListContainerStats: dropped dead duplicates: "default/web/app" (UID "u1", ID "c1")
	// 1 entry, error <nil>
}
