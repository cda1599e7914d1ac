//go:build go1.25

package crikit_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func podNumber(i int) lifecycletest.Pod { return lifecycletest.Pod{Name: fmt.Sprint("p", i)} }

// getPodStatus makes the calls of the kubelet's GetPodStatus, in its order, and
// returns their number.
func (n *node) getPodStatus(uid string) int {
	selector := map[string]string{"io.kubernetes.pod.uid": uid}
	sandboxes, err := n.Client.ListPodSandbox(n.ctx(), &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{LabelSelector: selector}})
	n.must(err)
	for i := len(sandboxes.Items); i > 0; i-- { // newest first
		n.must(errOf(n.Client.PodSandboxStatus(n.ctx(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: fmt.Sprint("s", i)})))
	}
	containers, err := n.Client.ListContainers(n.ctx(), &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{LabelSelector: selector}})
	n.must(err)
	for _, c := range containers.Containers {
		n.createdAt(c.Id)
	}
	return 2 + len(sandboxes.Items) + len(containers.Containers)
}

func TestGetPodStatusCostsNoExtraCall(t *testing.T) {
	for _, reportOnly := range []bool{false, true} {
		onNode(t, lifecycletest.Containerd, crikit.Options{ReportOnly: reportOnly}, func(n *node) {
			pod := lifecycletest.Pod{Name: "web", Containers: []string{"a", "b", "c"}}
			for _, stage := range []struct {
				name string
				do   func()
			}{
				{"a new pod", func() {}},
				{"a restart", func() { n.must(n.rt.Exit("c1", 1)) }},
				{"a second sandbox", func() { n.must(n.rt.MakeNotReady("s1")) }},
				{"a clock step", func() { n.rt.StepClock(-time.Hour); n.must(n.rt.Exit("c5", 1)) }},
			} {
				stage.do()
				n.sync(pod)
				time.Sleep(time.Minute) // nothing is remembered
				var own int
				if got := n.callsDuring(func() { own = n.getPodStatus("web-uid") }); got != own {
					n.Errorf("after %s: %d calls, want %d", stage.name, got, own)
				}
			}
		})
	}
}

func TestOnlyARestartCostsAnExtraCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := bareNode(t, lifecycletest.Containerd)
		life := func(name string) int {
			return n.callsDuring(func() {
				pod := lifecycletest.Pod{Name: name, Containers: []string{"a", "b"}}
				n.must(n.rt.Exit(n.sync(pod).Containers["a"].Id, 1))
				n.sync(pod)
				n.must(n.kubelet.Kill(n.Context(), pod))
				n.must(n.kubelet.CollectGarbage(n.Context()))
			})
		}
		direct := life("direct")
		n.intercept(n.rt, crikit.Options{})
		n.must(errOf(n.Client.Version(n.ctx(), &runtimeapi.VersionRequest{}))) // A real kubelet begins with this.
		if got, want := life("through"), direct+1; got != want {
			t.Errorf("a pod with one restart made %d calls, want %d", got, want)
		}
		n.wantEvents()
	})
}

func TestRelistServesTheOtherAnswers(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.misdate()
		for i := range 20 {
			n.sync(podNumber(i))
		}
		time.Sleep(time.Minute)
		running := func() {
			filter := &runtimeapi.ContainerFilter{State: &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING}}
			n.must(errOf(n.Client.ListContainers(n.ctx(), &runtimeapi.ListContainersRequest{Filter: filter})))
		}
		if got := n.callsDuring(running); got != 1 {
			n.Errorf("with no relist, a listing of many pods made %d calls", got)
		}

		n.must(errOf(n.Client.ListPodSandbox(n.ctx(), &runtimeapi.ListPodSandboxRequest{})))
		want := n.list()["c1"].CreatedAt
		time.Sleep(time.Second)
		n.takeEvents()
		if got := n.callsDuring(func() {
			running()
			if got := n.createdAt("c1"); got != want {
				n.Errorf("c1 is dated %d in its status, and %d in the listing", got, want)
			}
			n.must(errOf(n.Client.ListContainerStats(n.ctx(), &runtimeapi.ListContainerStatsRequest{})))
			n.must(errOf(n.Client.RemoveContainer(n.ctx(), &runtimeapi.RemoveContainerRequest{ContainerId: "c1"})))
		}); got != 4 {
			n.Errorf("four calls after a relist made %d", got)
		}
		n.wantEvents()
	})
}

// counting counts the records that a runtime lists.
type counting struct {
	*lifecycletest.Runtime
	records int
}

func (c *counting) ListPodSandbox(ctx context.Context, req *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	resp, err := c.Runtime.ListPodSandbox(ctx, req)
	c.records += len(resp.GetItems())
	return resp, err
}

func (c *counting) ListContainers(ctx context.Context, req *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	resp, err := c.Runtime.ListContainers(ctx, req)
	c.records += len(resp.GetContainers())
	return resp, err
}

func TestCreationFetchesNothingOfOtherPods(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		counter := &counting{Runtime: n.rt}
		n.intercept(counter, crikit.Options{})
		for i := range 50 {
			sandbox, err := n.Client.RunPodSandbox(n.ctx(), podNumber(i).RunRequest(0))
			n.must(err)
			n.must(errOf(n.Client.CreateContainer(n.ctx(), podNumber(i).CreateRequest(sandbox.PodSandboxId, "app", 0))))
		}
		if counter.records != 0 {
			n.Errorf("the creations fetched %d records", counter.records)
		}
	})
}

func TestSmallAnswersWorkOnAnOvergrownNode(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.misdate()
		for i := range 17 { // more than a message can hold
			req := podNumber(i).RunRequest(0)
			req.Config.Annotations = map[string]string{"a": strings.Repeat("x", 1<<20)}
			sandbox, err := n.rt.RunPodSandbox(n.Context(), req)
			n.must(err)
			n.must(n.rt.MakeNotReady(sandbox.PodSandboxId))
		}
		n.behindProxy(crikit.Options{})
		n.takeEvents()
		n.must(errOf(n.Client.ListPodSandbox(n.ctx(), &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{State: &runtimeapi.PodSandboxStateValue{}}})))
		n.must(errOf(n.Client.ListContainerStats(n.ctx(), &runtimeapi.ListContainerStatsRequest{Filter: &runtimeapi.ContainerStatsFilter{PodSandboxId: "s1"}})))
		n.sync(lifecycletest.Pod{Name: "db"})
		n.wantEvents()
	})
}
