//go:build go1.25

package statskeycri_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/statskey/statskeycri"
)

// statsService is the kubelet's client of a fake runtime.
type statsService struct {
	cri.RuntimeService
	runtime *lifecycletest.Runtime
	calls   int
	// fail, if set, is asked before each call.
	fail func(ctx context.Context, method string) error
}

func (s *statsService) call(ctx context.Context, method string) error {
	s.calls++
	if s.fail == nil {
		return nil
	}
	return s.fail(ctx, method)
}

func (s *statsService) ListContainers(ctx context.Context, f *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, error) {
	if err := s.call(ctx, "ListContainers"); err != nil {
		return nil, err
	}
	resp, err := s.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: f})
	return resp.GetContainers(), err
}

func (s *statsService) ListPodSandbox(ctx context.Context, f *runtimeapi.PodSandboxFilter) ([]*runtimeapi.PodSandbox, error) {
	if err := s.call(ctx, "ListPodSandbox"); err != nil {
		return nil, err
	}
	resp, err := s.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{Filter: f})
	return resp.GetItems(), err
}

func (s *statsService) ListContainerStats(ctx context.Context, f *runtimeapi.ContainerStatsFilter) ([]*runtimeapi.ContainerStats, error) {
	if err := s.call(ctx, "ListContainerStats"); err != nil {
		return nil, err
	}
	resp, err := s.runtime.ListContainerStats(ctx, &runtimeapi.ListContainerStatsRequest{Filter: f})
	return resp.GetStats(), err
}

func (s *statsService) ListPodSandboxStats(ctx context.Context, f *runtimeapi.PodSandboxStatsFilter) ([]*runtimeapi.PodSandboxStats, error) {
	if err := s.call(ctx, "ListPodSandboxStats"); err != nil {
		return nil, err
	}
	resp, err := s.runtime.ListPodSandboxStats(ctx, &runtimeapi.ListPodSandboxStatsRequest{Filter: f})
	return resp.GetStats(), err
}

// wrappedNode has the pod web, whose app runs as c1 in s1.
type wrappedNode struct {
	*fakenode.Node
	service *statsService
	wrapper cri.RuntimeService
	events  []statskeycri.Event
}

func newWrappedNode(t *testing.T, opts statskeycri.Options) *wrappedNode {
	n := &wrappedNode{Node: fakenode.New(t, lifecycletest.Containerd)}
	n.Start(n.Sandbox(pod("web", "u1"), 0), "app", 0)
	n.service = &statsService{runtime: n.Runtime}
	opts.OnEvent = func(_ context.Context, e statskeycri.Event) { n.events = append(n.events, e) }
	n.wrapper = statskeycri.WrapRuntime(n.service, opts)
	return n
}

// list makes the calls with which the kubelet begins to collect stats.
func (n *wrappedNode) list() {
	n.Must(fakenode.ErrOf(n.wrapper.ListContainers(n.Context(), &runtimeapi.ContainerFilter{})))
	n.Must(fakenode.ErrOf(n.wrapper.ListPodSandbox(n.Context(), &runtimeapi.PodSandboxFilter{})))
}

func (n *wrappedNode) stats() []*runtimeapi.ContainerStats {
	stats, err := n.wrapper.ListContainerStats(n.Context(), &runtimeapi.ContainerStatsFilter{})
	n.Must(err)
	return stats
}

func TestWrapRuntimeKeepsOneRunningInstance(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*fakenode.Node)
		want    string
		healthy bool
	}{
		"one instance":   {func(*fakenode.Node) {}, "c1", true},
		"two containers": {func(n *fakenode.Node) { n.Start("s1", "sidecar", 0) }, "c1 c2", true},
		"a restart": {func(n *fakenode.Node) {
			n.Must(n.Runtime.Exit("c1", 1))
			n.Start("s1", "app", 1)
		}, "c1 c2", true},
		"two UIDs":      {func(n *fakenode.Node) { n.Start(n.Sandbox(pod("web", "u2"), 0), "app", 0) }, "c1 c2", true},
		"a created one": {func(n *fakenode.Node) { n.Create("s1", "app", 1) }, "c1 c2", true},
		"two instances": {func(n *fakenode.Node) { n.Start("s1", "app", 1) }, "c2", false},
		"a clock step": {func(n *fakenode.Node) {
			n.Runtime.StepClock(-time.Hour)
			n.Start("s1", "app", 1)
		}, "c2", false},
		"three instances": {func(n *fakenode.Node) {
			n.Start("s1", "app", 2)
			n.Start("s1", "app", 1)
		}, "c2", false},
		"two ready sandboxes": {func(n *fakenode.Node) { n.Start(n.Sandbox(pod("web", "u1"), 1), "app", 1) }, "c2", false},
		"one sandbox that is not ready": {func(n *fakenode.Node) {
			n.Start("s1", "app", 1)
			n.Must(n.Runtime.MakeNotReady("s1"))
		}, "c2", false},
		// In these the kubelet ignores c2, so c1 is all that the pod has.
		"the later is unknown": {func(n *fakenode.Node) {
			n.Must(n.Runtime.MakeUnknown(n.Start("s1", "app", 1), lifecycletest.UnknownOptions{}))
		}, "c1 c2", false},
		"the later's sandbox is not ready": {func(n *fakenode.Node) {
			n.Start(n.Sandbox(pod("web", "u1"), 1), "app", 1)
			n.Must(n.Runtime.MakeNotReady("s2"))
		}, "c1 c2", false},
	} {
		t.Run(name, func(t *testing.T) {
			n := newWrappedNode(t, statskeycri.Options{})
			c.prepare(n.Node)
			fakenode.WantIDs(t, "without a listing", n.stats(), c.want)
			if c.healthy && (n.service.calls != 1 || len(n.events) != 0) {
				t.Errorf("a healthy node had %d calls and the events %v", n.service.calls, n.events)
			}

			n.list()
			n.service.calls = 0
			fakenode.WantIDs(t, "after a listing", n.stats(), c.want)
			if n.service.calls != 1 {
				t.Errorf("%d calls after a listing, want 1", n.service.calls)
			}
		})
	}
}

func TestWrapRuntimeCoversSandboxStats(t *testing.T) {
	n := newWrappedNode(t, statskeycri.Options{})
	n.Start("s1", "app", 1)
	n.list()
	pods, err := n.wrapper.ListPodSandboxStats(n.Context(), nil)
	n.Must(err)
	fakenode.WantIDs(t, "sandboxes", pods, "s1")
	fakenode.WantIDs(t, "containers", pods[0].Linux.Containers, "c2")
	if got := n.events[0].String(); !strings.HasPrefix(got, "ListPodSandboxStats: dropped running duplicates") || !strings.Contains(got, `"c1"`) {
		t.Errorf("the event is %q", got)
	}
}

func TestWrapRuntimeDropsNothingForAnInstanceThatTheCallerLacks(t *testing.T) {
	n := newWrappedNode(t, statskeycri.Options{})
	n.list()
	n.Start("s1", "app", 1)
	fakenode.WantIDs(t, "started since the listing", n.stats(), "c1 c2")

	n.list()
	only, err := n.wrapper.ListContainerStats(n.Context(), &runtimeapi.ContainerStatsFilter{Id: "c1"})
	n.Must(err)
	fakenode.WantIDs(t, "left out by a filter", only, "c1")
}

func TestWrapRuntimeGoesByNoFilteredOrOldListing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newWrappedNode(t, statskeycri.Options{})
		n.list()
		n.Start("s1", "app", 1)
		time.Sleep(time.Minute)
		n.Must(fakenode.ErrOf(n.wrapper.ListContainers(n.Context(), &runtimeapi.ContainerFilter{Id: "c1"})))
		fakenode.WantIDs(t, "stats", n.stats(), "c2")
	})
}

func TestWrapRuntimePassesStatsOnIfAListingFails(t *testing.T) {
	for _, failing := range []string{"ListContainers", "ListPodSandbox"} {
		for patience, want := range map[time.Duration]time.Duration{time.Hour: 5 * time.Second, 2 * time.Second: time.Second} {
			synctest.Test(t, func(t *testing.T) {
				n := newWrappedNode(t, statskeycri.Options{})
				n.Start("s1", "app", 1)
				n.service.fail = func(ctx context.Context, method string) error {
					if method == failing {
						<-ctx.Done()
					}
					return ctx.Err()
				}
				ctx, cancel := context.WithTimeout(n.Context(), patience)
				defer cancel()
				began := time.Now()
				stats, err := n.wrapper.ListContainerStats(ctx, nil)
				n.Must(err)
				fakenode.WantIDs(t, failing, stats, "c1 c2")
				if took := time.Since(began); took != want {
					t.Errorf("it took %v, want %v", took, want)
				}
				if len(n.events) != 1 || n.events[0].Kind != statskeycri.EventSkipped {
					t.Errorf("the events are %v", n.events)
				}
			})
		}
	}
}

func TestWrapRuntimePassesErrorsOn(t *testing.T) {
	n, refusal := newWrappedNode(t, statskeycri.Options{}), errors.New("refused")
	n.service.fail = func(context.Context, string) error { return refusal }
	_, err1 := n.wrapper.ListContainers(n.Context(), nil)
	_, err2 := n.wrapper.ListPodSandbox(n.Context(), nil)
	_, err3 := n.wrapper.ListContainerStats(n.Context(), nil)
	_, err4 := n.wrapper.ListPodSandboxStats(n.Context(), nil)
	if errs := []error{err1, err2, err3, err4}; !slices.Equal(errs, slices.Repeat([]error{refusal}, 4)) {
		t.Errorf("got %v", errs)
	}
}

func TestWrapRuntimeOnlyReports(t *testing.T) {
	n := newWrappedNode(t, statskeycri.Options{ReportOnly: true})
	n.Start("s1", "app", 1)
	fakenode.WantIDs(t, "without a listing", n.stats(), "c1 c2")
	n.list()
	fakenode.WantIDs(t, "after a listing", n.stats(), "c1 c2")
	if n.service.calls != 4 || len(n.events) != 1 || !n.events[0].ReportOnly || n.events[0].Entries[0].ID != "c1" {
		t.Errorf("%d calls, and the events %v", n.service.calls, n.events)
	}
}
