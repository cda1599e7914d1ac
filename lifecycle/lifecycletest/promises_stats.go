package lifecycletest

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// statsOf returns a container's entries in a listing of stats.
func (tr *trial) statsOf(id string, filter *runtimeapi.ContainerStatsFilter) []*runtimeapi.ContainerStats {
	resp, err := try(tr, tr.Client.ListContainerStats, &runtimeapi.ListContainerStatsRequest{Filter: filter})
	tr.skipIfUnimplemented("ListContainerStats", err)
	return slices.DeleteFunc(resp.GetStats(), func(s *runtimeapi.ContainerStats) bool { return s.GetAttributes().GetId() != id })
}

// awaitStats waits, since a runtime may collect its stats in the background.
func (tr *trial) awaitStats(id string) (entries []*runtimeapi.ContainerStats) {
	tr.eventually("the stats of the running "+id, func() bool {
		entries = tr.statsOf(id, &runtimeapi.ContainerStatsFilter{})
		return len(entries) > 0
	})
	return entries
}

func statsCountEachContainerOnce(tr *trial) {
	old := tr.run(0)
	tr.awaitStats(old)
	tr.kill(old)
	// A container that has no cgroup yet must not fail the stats of the whole node.
	tr.createNamed("idle")
	id, want := tr.run(1), tr.createRequest(1).Config
	entries := tr.awaitStats(id)
	tr.require(len(entries) == 1, "%s has %d entries in the stats", id, len(entries))
	for _, entry := range entries {
		got := entry.GetAttributes()
		tr.require(proto.Equal(got.GetMetadata(), want.Metadata), "the stats of %s have the metadata {%v}, want {%v}", id, got.GetMetadata(), want.Metadata)
		tr.require(selects(want.Labels, got.GetLabels()), "the stats of %s have the labels %v, want %v", id, got.GetLabels(), want.Labels)
		// The kubelet computes the rate of CPU use from the timestamps.
		tr.require(entry.Cpu == nil || entry.Cpu.Timestamp > 0, "the CPU stats of %s have no Timestamp", id)
		tr.require(entry.Memory == nil || entry.Memory.Timestamp > 0, "the memory stats of %s have no Timestamp", id)
	}
	tr.requireSandboxStatsOnce()

	// Two attempts with figures become two series of one name in /metrics.
	inUse := func(s *runtimeapi.ContainerStats) bool {
		return s.GetCpu().GetUsageNanoCores().GetValue() > 0 || s.GetMemory().GetWorkingSetBytes().GetValue() > 0
	}
	tr.eventually("the exited "+old+" to use no CPU or memory in the stats", func() bool { return !slices.ContainsFunc(tr.statsOf(old, nil), inUse) })
	tr.remove(old)
	tr.eventually("the removed "+old+" to leave the stats", func() bool { return len(tr.statsOf(old, nil)) == 0 })
	_, err := try(tr, tr.Client.ContainerStats, &runtimeapi.ContainerStatsRequest{ContainerId: old})
	tr.require(err != nil, "ContainerStats of the removed %s succeeded", old)
}

// requireSandboxStatsOnce accepts an error, since the kubelet makes this call only
// with a feature gate, and otherwise takes a pod's stats from cAdvisor.
func (tr *trial) requireSandboxStatsOnce() {
	resp, _ := try(tr, tr.Client.ListPodSandboxStats, &runtimeapi.ListPodSandboxStatsRequest{Filter: &runtimeapi.PodSandboxStatsFilter{}})
	entries := slices.DeleteFunc(resp.GetStats(), func(s *runtimeapi.PodSandboxStats) bool { return s.GetAttributes().GetId() != tr.sandboxID })
	tr.require(len(entries) <= 1, "%s has %d entries in the stats of sandboxes", tr.sandboxID, len(entries))
}

func statsFiltersAreApplied(tr *trial) {
	twinSandbox := tr.runSandbox(tr.twin().RunRequest(0))
	id, other := tr.run(0), tr.createIn(tr.twin(), twinSandbox)
	tr.start(other)
	tr.awaitStats(id)
	tr.awaitStats(other)
	check := func(by string, filter *runtimeapi.ContainerStatsFilter) {
		tr.require(len(tr.statsOf(id, filter)) > 0, "ListContainerStats by %s lacks %s", by, id)
		tr.require(len(tr.statsOf(other, filter)) == 0, "ListContainerStats by %s has %s, which is of another pod", by, other)
	}
	check("ID", &runtimeapi.ContainerStatsFilter{Id: id})
	check("sandbox", &runtimeapi.ContainerStatsFilter{PodSandboxId: tr.sandboxID})
	check("labels", &runtimeapi.ContainerStatsFilter{LabelSelector: tr.podLabels()})

	resp, err := try(tr, tr.Client.ContainerStats, &runtimeapi.ContainerStatsRequest{ContainerId: other})
	if status.Code(err) != codes.Unimplemented {
		tr.require(err == nil, "ContainerStats of %s: %w", other, err)
		got := resp.GetStats().GetAttributes().GetId()
		tr.require(got == other, "ContainerStats of %s has the ID %q", other, got)
	}

	// A pod that has ended must not take the stats of the others with it.
	tr.stopSandbox(twinSandbox)
	tr.awaitStats(id)
}

func stopHoldsUpNoStats(tr *trial) {
	id := tr.runDeaf()
	stop := tr.beginStop(id, tr.longGrace())
	defer stop.abandon()
	_, err := try(tr, tr.Client.ListContainerStats, &runtimeapi.ListContainerStatsRequest{})
	// The kill comes before the verdict, so that it is made even if the stats hung.
	tr.kill(id)
	tr.skipIfUnimplemented("ListContainerStats", err)
}
