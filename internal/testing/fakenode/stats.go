package fakenode

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// ReplacePod leaves the pod "web" stopped under the UID u1, with s1 and c1, and
// running under u2, with s2 and c2.
func (n *Node) ReplacePod() {
	n.Helper()
	n.Start(n.Sandbox(lifecycletest.Pod{Name: "web", UID: "u1"}, 0), "app", 0)
	n.StopSandbox("s1")
	n.Start(n.Sandbox(lifecycletest.Pod{Name: "web", UID: "u2"}, 0), "app", 0)
}

// WithAllStats returns the runtime with the stats of stopped sandboxes added, as
// CRI-O lists them. With containerd's stats of exited containers, that is the
// most that a runtime could send.
func (n *Node) WithAllStats() runtimeapi.RuntimeServiceServer { return allStats{n.Runtime, n.pods} }

type allStats struct {
	*lifecycletest.Runtime
	pods map[string]lifecycletest.Pod
}

func (r allStats) ListPodSandboxStats(ctx context.Context, req *runtimeapi.ListPodSandboxStatsRequest) (*runtimeapi.ListPodSandboxStatsResponse, error) {
	resp, err := r.Runtime.ListPodSandboxStats(ctx, req)
	if err != nil {
		return nil, err
	}
	for id := range r.pods {
		sandbox, err := r.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: id})
		stopped := err == nil && sandbox.Status.State != runtimeapi.PodSandboxState_SANDBOX_READY
		if !stopped || cmp.Or(req.GetFilter().GetId(), id) != id {
			continue
		}
		stats, err := r.PodSandboxStats(ctx, &runtimeapi.PodSandboxStatsRequest{PodSandboxId: id})
		if err != nil {
			return nil, err
		}
		resp.Stats = append(resp.Stats, stats.Stats)
	}
	return resp, nil
}

// ContainerStats returns the runtime's own stats of all containers.
func (n *Node) ContainerStats() []*runtimeapi.ContainerStats {
	n.Helper()
	resp, err := n.Runtime.ListContainerStats(n.Context(), &runtimeapi.ListContainerStatsRequest{})
	n.Must(err)
	return resp.Stats
}

// SandboxStats returns the runtime's own stats of all sandboxes, stopped or not.
func (n *Node) SandboxStats() []*runtimeapi.PodSandboxStats {
	n.Helper()
	resp, err := n.WithAllStats().ListPodSandboxStats(n.Context(), &runtimeapi.ListPodSandboxStatsRequest{})
	n.Must(err)
	return resp.Stats
}

// SandboxMetrics returns the runtime's own metrics of all sandboxes.
func (n *Node) SandboxMetrics() []*runtimeapi.PodSandboxMetrics {
	n.Helper()
	resp, err := n.Runtime.ListPodSandboxMetrics(n.Context(), &runtimeapi.ListPodSandboxMetricsRequest{})
	n.Must(err)
	return resp.PodMetrics
}

// IDs returns the IDs of stats or metrics, sorted, in one string.
func IDs[T any](items []T) string {
	var ids []string
	for _, item := range items {
		switch item := any(item).(type) {
		case *runtimeapi.ContainerStats:
			ids = append(ids, item.GetAttributes().GetId())
		case *runtimeapi.WindowsContainerStats:
			ids = append(ids, item.GetAttributes().GetId())
		case *runtimeapi.PodSandboxStats:
			ids = append(ids, item.GetAttributes().GetId())
		case *runtimeapi.PodSandboxMetrics:
			ids = append(ids, item.GetPodSandboxId())
		case *runtimeapi.ContainerMetrics:
			ids = append(ids, item.GetContainerId())
		}
	}
	slices.Sort(ids)
	return strings.Join(ids, " ")
}

// WantIDs compares the result of IDs.
func WantIDs[T any](t *testing.T, what string, items []T, want string) {
	t.Helper()
	if got := IDs(items); got != want {
		t.Errorf("%s: got [%s], want [%s]", what, got, want)
	}
}
