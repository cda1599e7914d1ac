//go:build go1.25

package crikit_test

import (
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

const podUIDLabel = "io.kubernetes.pod.uid"

// randomNode gives two pods of one name a few sandboxes and containers each,
// under a clock that jumps, and returns the IDs of each history, oldest first.
func (n *node) randomNode(rng *rand.Rand) (histories map[string][]string) {
	histories = map[string][]string{}
	step := func() { n.rt.StepClock(time.Duration(rng.IntN(5)-2) * time.Hour) }
	for _, pod := range []lifecycletest.Pod{{Name: "db", UID: "u2"}, {Name: "db", UID: "u3"}} {
		for attempt := range 1 + rng.IntN(3) {
			step()
			sandbox := n.Sandbox(pod, attempt)
			histories[pod.UID] = append(histories[pod.UID], sandbox)
			for range rng.IntN(4) {
				step()
				name := []string{"app", "sidecar"}[rng.IntN(2)]
				key := pod.UID + name
				id := n.Start(sandbox, name, len(histories[key]), func(c *runtimeapi.ContainerConfig) {
					c.Labels["parity"] = strconv.Itoa(len(histories[key]) % 2)
				})
				histories[key] = append(histories[key], id)
				switch rng.IntN(4) {
				case 0:
					n.must(n.rt.MakeUnknown(id, lifecycletest.UnknownOptions{})) // listed with no time
				case 1, 2:
					n.must(n.rt.Exit(id, 1))
				}
			}
			if rng.IntN(2) == 0 {
				n.must(n.rt.MakeNotReady(sandbox))
			}
		}
	}
	return histories
}

func TestEveryAnswerGivesTheSameTimesAndTheyRiseWithAttempts(t *testing.T) {
	for seed := range uint64(25) {
		onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
			n.Sandbox(web, 0)
			histories := n.randomNode(rand.New(rand.NewPCG(seed, 0)))
			want, alone := map[string]int64{}, map[string]bool{}
			check := func(source string, times map[string]int64) {
				for id, got := range times {
					// With nothing to disagree with, a listing's zero is left alone.
					if got != want[id] && (got != 0 || !alone[id]) {
						n.Errorf("seed %d: %s has %s created at %d, its status at %d", seed, source, id, got, want[id])
					}
				}
			}
			var inSandboxStatuses []*runtimeapi.ContainerStatus
			for key, ids := range histories {
				var previous, truth int64
				for _, id := range ids {
					if id[0] == 'c' {
						resp, err := n.rt.ContainerStatus(n.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: id})
						n.must(err)
						want[id], truth = n.ContainerStatus(id).CreatedAt, resp.Status.CreatedAt
					} else {
						req := &runtimeapi.PodSandboxStatusRequest{PodSandboxId: id}
						direct, err := n.rt.PodSandboxStatus(n.Context(), req)
						n.must(err)
						resp, err := n.Client.PodSandboxStatus(n.Context(), req)
						n.must(err)
						want[id], truth = resp.Status.CreatedAt, direct.Status.CreatedAt
						inSandboxStatuses = append(inSandboxStatuses, resp.ContainersStatuses...)
					}
					if want[id] <= previous || want[id] > truth {
						n.Errorf("seed %d: %s in %s is dated %d, after one at %d, and truly %d", seed, id, key, want[id], previous, truth)
					}
					previous, alone[id] = want[id], len(ids) == 1
				}
				if previous != truth {
					n.Errorf("seed %d: the latest of %s is dated %d, and truly %d", seed, key, previous, truth)
				}
			}
			check("a sandbox's status", fakenode.Times(inSandboxStatuses))

			n.intercept(n.rt, crikit.Options{}) // nothing may depend on earlier calls
			for _, filter := range []*runtimeapi.ContainerFilter{
				nil, {Id: "c1"}, {PodSandboxId: "s2"}, {State: &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_EXITED}},
				{LabelSelector: map[string]string{podUIDLabel: "u2"}}, {LabelSelector: map[string]string{"parity": "0"}},
			} {
				listed := fakenode.Times(n.ListContainers(filter))
				check("listing "+filter.String(), listed)
				var streamed runtimeapi.ListContainersResponse
				batches := n.Fetch("StreamContainers", &runtimeapi.ListContainersRequest{Filter: filter}, &streamed)
				if got := fakenode.Times(streamed.Containers); !maps.Equal(got, listed) || batches != len(listed) {
					n.Errorf("seed %d: stream %v = %v in %d batches, want %v", seed, filter, got, batches, listed)
				}
			}
			want["s1"] = n.PodSandboxStatus("s1").Status.CreatedAt
			for _, filter := range []*runtimeapi.PodSandboxFilter{
				nil, {Id: "s2"}, {State: &runtimeapi.PodSandboxStateValue{}}, {LabelSelector: map[string]string{podUIDLabel: "u2"}},
			} {
				req := &runtimeapi.ListPodSandboxRequest{Filter: filter}
				resp, err := n.Client.ListPodSandbox(n.Context(), req)
				n.must(err)
				check("listing "+filter.String(), fakenode.Times(resp.Items))
				var streamed runtimeapi.ListPodSandboxResponse
				n.Fetch("StreamPodSandboxes", req, &streamed)
				if !maps.Equal(fakenode.Times(streamed.Items), fakenode.Times(resp.Items)) {
					n.Errorf("seed %d: stream %v = %v, want %v", seed, filter, streamed.Items, resp.Items)
				}
			}
		})
	}
}

func TestEventsCarryCorrectedTimes(t *testing.T) {
	onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
		n.Sandbox(web, 0)
		first := n.Start("s1", "app", 0)
		n.rt.StepClock(-time.Hour)
		second := n.Start(n.Sandbox(web, 1), "app", 1)
		events := n.GetContainerEvents()

		n.must(n.rt.Exit(first, 1)) // its event holds only the first sandbox
		event, err := events.Recv()
		n.must(err)
		if got, want := fakenode.Times(event.ContainersStatuses)[first], n.ContainerStatus(second).CreatedAt-1; got != want {
			n.Errorf("the container is dated %d, want %d", got, want)
		}
		if got, want := event.PodSandboxStatus.CreatedAt, n.PodSandboxStatus("s2").Status.CreatedAt-1; got != want {
			n.Errorf("the sandbox is dated %d, want %d", got, want)
		}
	})
}

func TestSideCallsAreFew(t *testing.T) {
	onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
		n.Sandbox(web, 0)
		n.Misdate("s1")
		stream := func(method string, req, resp proto.Message) func() {
			return func() { n.Fetch(method, req, resp) }
		}
		for _, tc := range []struct {
			name string
			call func()
			want int
		}{
			{"whole listing", func() { n.ListContainers(nil) }, 0},
			{"a pod's listing", func() {
				n.ListContainers(&runtimeapi.ContainerFilter{LabelSelector: map[string]string{podUIDLabel: "web-uid"}})
			}, 0},
			{"empty listing", func() { n.ListContainers(&runtimeapi.ContainerFilter{Id: "missing"}) }, 0},
			{"stream", stream("StreamContainers", &runtimeapi.ListContainersRequest{}, &runtimeapi.ListContainersResponse{}), 0},
			{"sandbox stream", stream("StreamPodSandboxes", &runtimeapi.ListPodSandboxRequest{}, &runtimeapi.ListPodSandboxResponse{}), 0},
			{"stats after both listings", stream("StreamContainerStats", &runtimeapi.ListContainerStatsRequest{}, &runtimeapi.ListContainerStatsResponse{}), 0},
			{"status after a listing", func() { n.ContainerStatus("c1") }, 0},
			{"status long after", func() { time.Sleep(time.Minute); n.ContainerStatus("c1") }, 1},
			{"the next status", func() { n.ContainerStatus("c2") }, 0},
		} {
			before := len(n.rt.Calls())
			tc.call()
			if got := len(n.rt.Calls()) - before - 1; got != tc.want {
				n.Errorf("%s: %d side calls, want %d", tc.name, got, tc.want)
			}
		}
	})
}

func TestWhatIsNoLongerListedIsForgotten(t *testing.T) {
	onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
		n.Sandbox(web, 0)
		n.rt.StepClock(-time.Hour)
		n.Sandbox(web, 1)
		for range 2 {
			n.ListPodSandbox(nil)
			n.wantEvents("time_corrected s1")

			// After a listing without it, the same ID is news again.
			passAnswer(n, "ListPodSandbox", &runtimeapi.ListPodSandboxRequest{}, &runtimeapi.ListPodSandboxResponse{})
		}
	})
}
