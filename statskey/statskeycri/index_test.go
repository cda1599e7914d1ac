package statskeycri_test

import (
	"slices"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/statskey"
	"github.com/crikit/crikit/statskey/statskeycri"
)

func pod(name, uid string) lifecycletest.Pod { return lifecycletest.Pod{Name: name, UID: uid} }

// listings returns the runtime's own listings.
func listings(n *fakenode.Node) ([]*runtimeapi.PodSandbox, []*runtimeapi.Container) {
	sandboxes, err := n.Runtime.ListPodSandbox(n.Context(), &runtimeapi.ListPodSandboxRequest{})
	n.Must(err)
	containers, err := n.Runtime.ListContainers(n.Context(), &runtimeapi.ListContainersRequest{})
	n.Must(err)
	return sandboxes.Items, containers.Containers
}

func TestIndexChoosesOneUIDForEveryKind(t *testing.T) {
	tests := []struct {
		name                  string
		script                func(*fakenode.Node)
		opts                  statskey.Options
		sandboxes, containers string
	}{
		{name: "old pod stopped", script: (*fakenode.Node).ReplacePod, sandboxes: "s2", containers: "c2"},
		{name: "per UID", script: (*fakenode.Node).ReplacePod, opts: statskey.Options{PerUID: true}, sandboxes: "s1 s2", containers: "c1 c2"},
		// kubernetes/kubernetes#77426
		{name: "sandbox rebuilt under one UID", script: func(n *fakenode.Node) {
			n.Start(n.Sandbox(pod("web", "u1"), 0), "app", 0)
			n.StopSandbox("s1")
			n.Start(n.Sandbox(pod("web", "u1"), 1), "app", 1)
		}, sandboxes: "s2", containers: "c2"},
		{name: "both stopped: the later pod", script: func(n *fakenode.Node) {
			n.Sandbox(pod("web", "u2"), 0)
			n.Runtime.StepClock(time.Minute)
			n.Start(n.Sandbox(pod("web", "u1"), 0), "app", 0)
			n.Runtime.StepClock(time.Minute)
			n.Start("s1", "app", 7)
			n.StopSandbox("s1")
			n.StopSandbox("s2")
		}, sandboxes: "s2", containers: "c1"},
		{name: "both running: the later pod, though the old one restarted since", script: func(n *fakenode.Node) {
			n.Sandbox(pod("web", "u2"), 0)
			n.Runtime.StepClock(time.Minute)
			n.Start(n.Sandbox(pod("web", "u1"), 0), "app", 0)
			n.Runtime.StepClock(time.Minute)
			n.Start("s1", "app", 5)
		}, sandboxes: "s2", containers: "c1"},
		{name: "both ready: a running container beats the clock", script: func(n *fakenode.Node) {
			n.Must(n.Runtime.Exit(n.Start(n.Sandbox(pod("web", "u2"), 0), "app", 0), 0))
			n.Runtime.StepClock(-time.Hour)
			n.Start(n.Sandbox(pod("web", "u1"), 0), "app", 0)
		}, sandboxes: "s2", containers: "c2"},
		{name: "a ready pod that crashes beats the remains of another", script: func(n *fakenode.Node) {
			n.Start(n.Sandbox(pod("web", "u2"), 0), "app", 0)
			n.Must(n.Runtime.MakeNotReady("s1"))
			n.Runtime.StepClock(-time.Hour)
			n.Must(n.Runtime.Exit(n.Start(n.Sandbox(pod("web", "u1"), 0), "app", 0), 1))
		}, sandboxes: "s2", containers: "c2"},
		{name: "those remains are live for eviction", script: func(n *fakenode.Node) {
			n.Start(n.Sandbox(pod("web", "u2"), 0), "app", 0)
			n.Must(n.Runtime.MakeNotReady("s1"))
			n.Must(n.Runtime.Exit(n.Start(n.Sandbox(pod("web", "u1"), 0), "app", 0), 1))
		}, opts: statskey.Options{KeepLiveUIDs: true}, sandboxes: "s1 s2", containers: "c1 c2"},
		{name: "a container that can never start is not live", script: func(n *fakenode.Node) {
			n.Create(n.Sandbox(pod("web", "u1"), 0), "app", 0)
			n.StopSandbox("s1")
			n.Start(n.Sandbox(pod("web", "u2"), 0), "app", 0)
		}, opts: statskey.Options{KeepLiveUIDs: true}, sandboxes: "s2", containers: "c2"},
		{name: "an unknown container beats an exited one", script: func(n *fakenode.Node) {
			n.Must(n.Runtime.MakeUnknown(n.Start(n.Sandbox(pod("web", "u1"), 0), "app", 0), lifecycletest.UnknownOptions{}))
			n.Must(n.Runtime.Exit(n.Start("s1", "app", 1), 1))
		}, sandboxes: "s1", containers: "c1"},
		{name: "of two exited, the higher attempt, whatever the clock", script: func(n *fakenode.Node) {
			n.Must(n.Runtime.Exit(n.Start(n.Sandbox(pod("web", "u1"), 0), "app", 1), 1))
			n.Runtime.StepClock(time.Hour)
			n.Must(n.Runtime.Exit(n.Start("s1", "app", 0), 1))
		}, sandboxes: "s1", containers: "c1"},
		{name: "live only", script: func(n *fakenode.Node) {
			n.Must(n.Runtime.Exit(n.Start(n.Sandbox(pod("web", "u1"), 0), "init", 0), 0))
			n.Start("s1", "app", 0)
			n.Start(n.Sandbox(pod("job", "u2"), 0), "app", 0)
			n.StopSandbox("s2")
		}, opts: statskey.Options{LiveOnly: true}, sandboxes: "s1", containers: "c2"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			n := fakenode.New(t, lifecycletest.Containerd)
			tt.script(n)
			index := statskeycri.NewIndex(listings(n))
			containers, _ := index.ContainerStats(n.ContainerStats(), tt.opts)
			fakenode.WantIDs(t, "container stats", containers, tt.containers)
			sandboxes, _ := index.SandboxStats(n.SandboxStats(), tt.opts)
			fakenode.WantIDs(t, "sandbox stats", sandboxes, tt.sandboxes)
			metrics, _ := index.SandboxMetrics(n.SandboxMetrics(), tt.opts)
			fakenode.WantIDs(t, "sandbox metrics", metrics, tt.sandboxes)
			var inner []*runtimeapi.ContainerMetrics
			for _, m := range n.SandboxMetrics() {
				inner = append(inner, m.ContainerMetrics...)
			}
			inner, _ = index.ContainerMetrics(inner, tt.opts)
			fakenode.WantIDs(t, "container metrics", inner, tt.containers)
		})
	}
}

// kubernetes/kubernetes#140778
func TestSandboxMetricsNeedAListing(t *testing.T) {
	n := fakenode.New(t, lifecycletest.Containerd)
	n.ReplacePod()
	kept, dropped := statskeycri.NewIndex(listings(n)).SandboxMetrics(n.SandboxMetrics(), statskey.Options{})
	fakenode.WantIDs(t, "with the listing", kept, "s2")
	if len(dropped) != 1 || dropped[0].Value.PodSandboxId != "s1" || dropped[0].Reason != statskey.Terminated {
		t.Errorf("dropped %v, want s1 as terminated", dropped)
	}
	kept, _ = new(statskeycri.Index).SandboxMetrics(n.SandboxMetrics(), statskey.Options{})
	fakenode.WantIDs(t, "without it", kept, "s1 s2")
}

func TestUnlistedStatsAreKeyedByTheirOwnNames(t *testing.T) {
	n := fakenode.New(t, lifecycletest.Containerd)
	n.ReplacePod()
	var none statskeycri.Index
	containers, _ := none.ContainerStats(n.ContainerStats(), statskey.Options{})
	fakenode.WantIDs(t, "by labels", containers, "c2")
	containers, _ = none.ContainerStats(n.ContainerStats(), statskey.Options{KeepLiveUIDs: true})
	fakenode.WantIDs(t, "either may be live", containers, "c1 c2")

	stats := n.SandboxStats()
	stats[0].Attributes.Labels, stats[1].Attributes.Metadata = nil, nil
	sandboxes, _ := none.SandboxStats(stats, statskey.Options{})
	fakenode.WantIDs(t, "one by metadata, one by labels", sandboxes, "s2")
}

func TestListingsStandInForMissingLabels(t *testing.T) {
	n := fakenode.New(t, lifecycletest.Containerd)
	n.ReplacePod()
	stats := n.ContainerStats()
	sandboxes, containers := listings(n)
	for _, c := range containers {
		c.Labels = nil
	}
	kept, _ := statskeycri.NewIndex(nil, containers).ContainerStats(stats, statskey.Options{KeepLiveUIDs: true})
	fakenode.WantIDs(t, "labels in the stats alone", kept, "c2")
	for _, s := range stats {
		s.Attributes.Labels = nil
	}
	kept, _ = statskeycri.NewIndex(sandboxes, containers).ContainerStats(stats, statskey.Options{})
	fakenode.WantIDs(t, "no labels at all", kept, "c2")
}

func TestRepeatedIDKeepsTheSampleWithFigures(t *testing.T) {
	n := fakenode.New(t, lifecycletest.Containerd)
	n.Start(n.Sandbox(pod("web", "u1"), 0), "app", 0)
	full := n.ContainerStats()[0]
	stats := []*runtimeapi.ContainerStats{{Attributes: full.Attributes}, full}
	for range 2 {
		if kept, _ := statskeycri.NewIndex(listings(n)).ContainerStats(stats, statskey.Options{}); len(kept) != 1 || kept[0] != full {
			t.Errorf("kept %v", kept)
		}
		slices.Reverse(stats)
	}
}

func TestNilsAndNamelessEntriesPassThrough(t *testing.T) {
	index := statskeycri.NewIndex(
		[]*runtimeapi.PodSandbox{nil, {}, {Id: "s"}, {Id: "t", State: 99}},
		[]*runtimeapi.Container{nil, {}, {Id: "a", PodSandboxId: "s"}, {Id: "b", State: runtimeapi.ContainerState_CONTAINER_EXITED}})
	podOnly := map[string]string{"io.kubernetes.pod.name": "web", "io.kubernetes.pod.namespace": "default"}
	opts := statskey.Options{LiveOnly: true}
	containers := []*runtimeapi.ContainerStats{
		nil, nil, {}, {},
		{Attributes: &runtimeapi.ContainerAttributes{Id: "a", Labels: podOnly}},
		{Attributes: &runtimeapi.ContainerAttributes{Id: "b", Labels: podOnly}},
		{Attributes: &runtimeapi.ContainerAttributes{Id: "c", Metadata: &runtimeapi.ContainerMetadata{Name: "app"}}},
		{Attributes: &runtimeapi.ContainerAttributes{Id: "d", Metadata: &runtimeapi.ContainerMetadata{Name: "app"}}},
	}
	if kept, _ := index.ContainerStats(containers, opts); !slices.Equal(kept, containers) {
		t.Errorf("container stats: kept %v", kept)
	}
	sandboxes := []*runtimeapi.PodSandboxStats{nil, nil, {}, {Attributes: &runtimeapi.PodSandboxAttributes{Id: "s"}}}
	if kept, _ := index.SandboxStats(sandboxes, opts); !slices.Equal(kept, sandboxes) {
		t.Errorf("sandbox stats: kept %v", kept)
	}
	metrics := []*runtimeapi.PodSandboxMetrics{nil, nil, {}, {PodSandboxId: "s"}, {PodSandboxId: "t"}}
	if kept, _ := index.SandboxMetrics(metrics, opts); !slices.Equal(kept, metrics) {
		t.Errorf("sandbox metrics: kept %v", kept)
	}
}

func TestFromMetadataAgreesWithLabels(t *testing.T) {
	req := lifecycletest.Pod{Name: "web", UID: "u1"}.CreateRequest("s1", "app", 0)
	key, uid := statskeycri.FromMetadata(req.SandboxConfig.Metadata, req.Config.Metadata)
	if want, _ := statskey.FromLabels(req.Config.Labels); key != want || key.String() != "default/web/app" || uid != "u1" {
		t.Errorf("got %v and %q, want %v and u1", key, uid, want)
	}
	if key, _ := statskeycri.FromMetadata(req.SandboxConfig.Metadata, &runtimeapi.ContainerMetadata{}); key != (statskey.Key{}) {
		t.Errorf("a nameless container got the key %v", key)
	}
	if n := testing.AllocsPerRun(10, func() { key, uid = statskeycri.FromMetadata(req.SandboxConfig.Metadata, req.Config.Metadata) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
