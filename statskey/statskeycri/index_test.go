package statskeycri_test

import (
	"slices"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/statskey"
	"github.com/crikit/crikit/statskey/statskeycri"
)

func TestIndexChoosesOneUIDForEveryKind(t *testing.T) {
	tests := []struct {
		name                  string
		script                func(node)
		opts                  statskey.Options
		sandboxes, containers string
	}{
		{name: "old pod stopped", script: node.replaced, sandboxes: "s2", containers: "c2"},
		{name: "per UID", script: node.replaced, opts: statskey.Options{PerUID: true}, sandboxes: "s1 s2", containers: "c1 c2"},
		// kubernetes/kubernetes#77426
		{name: "sandbox rebuilt under one UID", script: func(n node) {
			n.start(n.run("web", "u1", 0), "app", 0)
			n.stop("s1")
			n.start(n.run("web", "u1", 1), "app", 1)
		}, sandboxes: "s2", containers: "c2"},
		{name: "both stopped: the later pod", script: func(n node) {
			n.run("web", "u2", 0)
			n.StepClock(time.Minute)
			n.start(n.run("web", "u1", 0), "app", 0)
			n.StepClock(time.Minute)
			n.start("s1", "app", 7)
			n.stop("s1")
			n.stop("s2")
		}, sandboxes: "s2", containers: "c1"},
		{name: "both running: the later pod, though the old one restarted since", script: func(n node) {
			n.run("web", "u2", 0)
			n.StepClock(time.Minute)
			n.start(n.run("web", "u1", 0), "app", 0)
			n.StepClock(time.Minute)
			n.start("s1", "app", 5)
		}, sandboxes: "s2", containers: "c1"},
		{name: "both ready: a running container beats the clock", script: func(n node) {
			check(n.Exit(n.start(n.run("web", "u2", 0), "app", 0), 0))
			n.StepClock(-time.Hour)
			n.start(n.run("web", "u1", 0), "app", 0)
		}, sandboxes: "s2", containers: "c2"},
		{name: "a ready pod that crashes beats the remains of another", script: func(n node) {
			n.start(n.run("web", "u2", 0), "app", 0)
			check(n.MakeNotReady("s1"))
			n.StepClock(-time.Hour)
			check(n.Exit(n.start(n.run("web", "u1", 0), "app", 0), 1))
		}, sandboxes: "s2", containers: "c2"},
		{name: "those remains are live for eviction", script: func(n node) {
			n.start(n.run("web", "u2", 0), "app", 0)
			check(n.MakeNotReady("s1"))
			check(n.Exit(n.start(n.run("web", "u1", 0), "app", 0), 1))
		}, opts: statskey.Options{KeepLiveUIDs: true}, sandboxes: "s1 s2", containers: "c1 c2"},
		{name: "a container that can never start is not live", script: func(n node) {
			n.create(n.run("web", "u1", 0), "app", 0)
			n.stop("s1")
			n.start(n.run("web", "u2", 0), "app", 0)
		}, opts: statskey.Options{KeepLiveUIDs: true}, sandboxes: "s2", containers: "c2"},
		{name: "an unknown container beats an exited one", script: func(n node) {
			check(n.MakeUnknown(n.start(n.run("web", "u1", 0), "app", 0), lifecycletest.UnknownOptions{}))
			check(n.Exit(n.start("s1", "app", 1), 1))
		}, sandboxes: "s1", containers: "c1"},
		{name: "of two exited, the higher attempt, whatever the clock", script: func(n node) {
			check(n.Exit(n.start(n.run("web", "u1", 0), "app", 1), 1))
			n.StepClock(time.Hour)
			check(n.Exit(n.start("s1", "app", 0), 1))
		}, sandboxes: "s1", containers: "c1"},
		{name: "live only", script: func(n node) {
			check(n.Exit(n.start(n.run("web", "u1", 0), "init", 0), 0))
			n.start("s1", "app", 0)
			n.start(n.run("job", "u2", 0), "app", 0)
			n.stop("s2")
		}, opts: statskey.Options{LiveOnly: true}, sandboxes: "s1", containers: "c2"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			n := newNode()
			tt.script(n)
			index := n.index()
			containers, _ := index.ContainerStats(n.containerStats(), tt.opts)
			wantIDs(t, "container stats", containers, tt.containers)
			sandboxes, _ := index.SandboxStats(n.sandboxStats(), tt.opts)
			wantIDs(t, "sandbox stats", sandboxes, tt.sandboxes)
			metrics, _ := index.SandboxMetrics(n.metrics(), tt.opts)
			wantIDs(t, "sandbox metrics", metrics, tt.sandboxes)
			var inner []*runtimeapi.ContainerMetrics
			for _, m := range n.metrics() {
				inner = append(inner, m.ContainerMetrics...)
			}
			inner, _ = index.ContainerMetrics(inner, tt.opts)
			wantIDs(t, "container metrics", inner, tt.containers)
		})
	}
}

// kubernetes/kubernetes#140778
func TestSandboxMetricsNeedAListing(t *testing.T) {
	n := newNode()
	n.replaced()
	kept, dropped := n.index().SandboxMetrics(n.metrics(), statskey.Options{})
	wantIDs(t, "with the listing", kept, "s2")
	if len(dropped) != 1 || dropped[0].Value.PodSandboxId != "s1" || dropped[0].Reason != statskey.Terminated {
		t.Errorf("dropped %v, want s1 as terminated", dropped)
	}
	kept, _ = new(statskeycri.Index).SandboxMetrics(n.metrics(), statskey.Options{})
	wantIDs(t, "without it", kept, "s1 s2")
}

func TestUnlistedStatsAreKeyedByTheirOwnNames(t *testing.T) {
	n := newNode()
	n.replaced()
	var none statskeycri.Index
	containers, _ := none.ContainerStats(n.containerStats(), statskey.Options{})
	wantIDs(t, "by labels", containers, "c2")
	containers, _ = none.ContainerStats(n.containerStats(), statskey.Options{KeepLiveUIDs: true})
	wantIDs(t, "either may be live", containers, "c1 c2")

	stats := n.sandboxStats()
	stats[0].Attributes.Labels, stats[1].Attributes.Metadata = nil, nil
	sandboxes, _ := none.SandboxStats(stats, statskey.Options{})
	wantIDs(t, "one by metadata, one by labels", sandboxes, "s2")
}

func TestListingsStandInForMissingLabels(t *testing.T) {
	n := newNode()
	n.replaced()
	stats := n.containerStats()
	sandboxes := must(n.ListPodSandbox(background, &runtimeapi.ListPodSandboxRequest{})).Items
	containers := must(n.ListContainers(background, &runtimeapi.ListContainersRequest{})).Containers
	for _, c := range containers {
		c.Labels = nil
	}
	kept, _ := statskeycri.NewIndex(nil, containers).ContainerStats(stats, statskey.Options{KeepLiveUIDs: true})
	wantIDs(t, "labels in the stats alone", kept, "c2")
	for _, s := range stats {
		s.Attributes.Labels = nil
	}
	kept, _ = statskeycri.NewIndex(sandboxes, containers).ContainerStats(stats, statskey.Options{})
	wantIDs(t, "no labels at all", kept, "c2")
}

func TestRepeatedIDKeepsTheSampleWithFigures(t *testing.T) {
	n := newNode()
	n.start(n.run("web", "u1", 0), "app", 0)
	full := n.containerStats()[0]
	stats := []*runtimeapi.ContainerStats{{Attributes: full.Attributes}, full}
	for range 2 {
		if kept, _ := n.index().ContainerStats(stats, statskey.Options{}); len(kept) != 1 || kept[0] != full {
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
