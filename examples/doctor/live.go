package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
)

// ask gets three listings from a runtime. If a call fails, it returns those that
// came before: stats, which are the likeliest to hang on a sick node, come last.
func ask(ctx context.Context, endpoint string) ([]*listing, error) {
	path := strings.TrimPrefix(endpoint, "unix://")
	if path == "" || path == endpoint && !strings.HasPrefix(path, "/") {
		return nil, errors.New("the endpoint must be unix:///path/to/socket")
	}
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxInput)))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	client := runtimeapi.NewRuntimeServiceClient(conn)

	pods, err := client.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("list sandboxes: %w", err)
	}
	listings := []*listing{listingOf(sandboxes, pods.Items, func(s *runtimeapi.PodSandbox) *record {
		m := s.GetMetadata()
		r := &record{Instance: lifecyclecri.Sandbox(s), isSandbox: true, sandbox: s.Id, podRef: podRef{m.GetNamespace(), m.GetName(), m.GetUid()}}
		if s.State == runtimeapi.PodSandboxState_SANDBOX_NOTREADY {
			r.State = lifecycle.Exited // as in parseState
		}
		return r
	})}

	ps, err := client.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if err != nil {
		return listings, fmt.Errorf("list containers: %w", err)
	}
	listings = append(listings, listingOf(containers, ps.Containers, func(c *runtimeapi.Container) *record {
		return &record{
			Instance: lifecyclecri.Container(c), sandbox: c.PodSandboxId, podRef: fromLabels(c.Labels),
			name: containerName(c.Labels, c.GetMetadata().GetName()),
		}
	}))

	stats, err := client.ListContainerStats(ctx, &runtimeapi.ListContainerStatsRequest{})
	if err != nil {
		return listings, fmt.Errorf("list container stats: %w", err)
	}
	return append(listings, listingOf(containerStats, stats.Stats, func(s *runtimeapi.ContainerStats) *record {
		a := s.GetAttributes()
		return &record{
			Instance: lifecycle.Instance{ID: a.GetId(), Attempt: int(a.GetMetadata().GetAttempt())},
			name:     containerName(a.GetLabels(), a.GetMetadata().GetName()), podRef: fromLabels(a.GetLabels()),
			inUse: s.GetMemory().GetWorkingSetBytes().GetValue() > 0,
		}
	})), nil
}

func listingOf[T any](k kind, items []T, view func(T) *record) *listing {
	l := &listing{kind: k, live: true}
	for _, item := range items {
		l.records = append(l.records, view(item))
	}
	return l
}
