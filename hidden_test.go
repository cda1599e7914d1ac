//go:build go1.25

package crikit_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// existing returns the IDs of the containers that the runtime itself lists.
func (n *node) existing() (ids []string) {
	synctest.Wait()
	resp, err := n.rt.ListContainers(n.Context(), &runtimeapi.ListContainersRequest{})
	n.must(err)
	for _, c := range resp.Containers {
		ids = append(ids, c.Id)
	}
	slices.Sort(ids)
	return ids
}

// hide leaves the container c1 finished and hidden.
func (n *node) hide() {
	n.Helper()
	n.abandon(lifecycletest.Fault{Delay: patience + time.Second})
	time.Sleep(retryPeriod)
}

func (n *node) stopSandbox() {
	n.must(errOf(n.Client.StopPodSandbox(n.ctx(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: "s1"})))
}

func TestUncollectedContainerIsInNoAnswer(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.abandon(lifecycletest.Fault{Delay: patience + time.Second})
		event, err := n.GetContainerEvents().Recv()
		n.must(err)
		batches := n.Fetch("StreamContainers", &runtimeapi.ListContainersRequest{}, &runtimeapi.ListContainersResponse{})
		if status := n.PodSandboxStatus("s1"); len(event.ContainersStatuses)+len(status.ContainersStatuses)+len(n.list())+batches > 0 {
			n.Errorf("it shows: event %v, status %v, %d listed, %d batches", event, status, len(n.list()), batches)
		}
		n.must(errOf(n.create(0)))
		n.wantEvents("creation_hidden c1", "retry_joined c1")
		time.Sleep(time.Hour)
		if n.list()["c1"] == nil {
			n.Error("once collected, it must stay and be listed")
		}
	})
}

func TestWhatNobodyWillCollectIsRemoved(t *testing.T) {
	causes := map[string]func(*node){
		"its sandbox is stopped": (*node).stopSandbox,
		"its sandbox is removed": func(n *node) {
			n.must(errOf(n.Client.RemovePodSandbox(n.ctx(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: "s1"})))
		},
		"the next attempt is asked for": func(n *node) { n.must(errOf(n.create(1))) },
		"no retry comes":                func(*node) { time.Sleep(10 * time.Minute) },
		"the interceptor is closed":     func(n *node) { _ = n.interceptor.Close() },
	}
	faults := map[string]lifecycletest.Fault{
		"hidden":               {Delay: patience + time.Second},
		"under way":            {Delay: 3 * time.Minute},
		"past being cancelled": {Delay: 3 * time.Minute, IgnoreCancel: true},
	}
	for cause, happen := range causes {
		for state, fault := range faults {
			onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
				n.abandon(fault)
				time.Sleep(retryPeriod)
				happen(n)
				time.Sleep(time.Minute)
				if slices.Contains(n.existing(), "c1") {
					n.Errorf("%s while it is %s, and it stays", cause, state)
				}
				if !slices.ContainsFunc(n.takeEvents(), func(e crikit.Event) bool { return e.Kind == crikit.EventCreationDiscarded }) {
					n.Errorf("%s while it is %s, and no event says so", cause, state)
				}
			})
		}
	}
}

func TestSandboxStopSparesTheCreationsOfOtherSandboxes(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.hide()
		for _, id := range []string{"", "s", n.Sandbox(lifecycletest.Pod{Name: "db"}, 0)} {
			_, _ = n.Client.StopPodSandbox(n.ctx(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: id})
		}
		if id, err := n.create(0); id != "c1" {
			n.Errorf("the retry got %q, %v", id, err)
		}
	})
}

func TestWhatHasStartedIsNeverRemoved(t *testing.T) {
	start := &runtimeapi.StartContainerRequest{ContainerId: "c1"}
	for how, do := range map[string]func(*node){
		"through us":      func(n *node) { n.must(errOf(n.Client.StartContainer(n.ctx(), start))) },
		"behind our back": func(n *node) { n.must(errOf(n.rt.StartContainer(n.ctx(), start))) },
		"slowly": func(n *node) {
			n.rt.Inject(lifecycletest.Fault{Method: "StartContainer", Delay: 20 * time.Minute, IgnoreCancel: true})
			_, _ = n.Client.StartContainer(n.ctx(), start)
		},
	} {
		onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
			n.hide()
			do(n)
			time.Sleep(time.Hour)
			if n.wantCalls(0, "RemoveContainer"); n.list()["c1"] == nil {
				n.Errorf("it was started %s, and is not listed", how)
			}
		})
	}
}

func TestHiddenContainerThatIsGoneIsNoAnswer(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.hide()
		n.must(errOf(n.rt.RemoveContainer(n.ctx(), &runtimeapi.RemoveContainerRequest{ContainerId: "c1"})))
		if id, err := n.create(0); id != "c2" {
			n.Errorf("the retry got %q, %v", id, err)
		}
	})
}

func TestContainerThatCannotBeRemovedIsShown(t *testing.T) {
	for _, tc := range []struct {
		fault lifecycletest.Fault
		after time.Duration
	}{
		{lifecycletest.Fault{Method: "RemoveContainer", Err: errors.New("busy")}, 0},
		{lifecycletest.Fault{Method: "ListContainers", Times: 1, Err: errors.New("down")}, 0},
		{lifecycletest.Fault{Method: "RemoveContainer", Delay: hang}, 10 * time.Second},
		{lifecycletest.Fault{Method: "RemoveContainer", Delay: hang, IgnoreCancel: true}, 10 * time.Second},
	} {
		onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
			n.hide()
			n.rt.Inject(tc.fault)
			if took := timed(n.stopSandbox); took > retryWait {
				n.Errorf("%+v: the sandbox's stop took %v", tc.fault, took)
			}
			time.Sleep(tc.after)
			if n.list()["c1"] == nil {
				n.Errorf("%+v: it stays hidden", tc.fault)
			}
			if !tc.fault.IgnoreCancel {
				n.wantEvents("removal_failed c1")
			}
		})
	}
}

// A container's name does not depend on its sandbox, so one that is hidden in a dead
// sandbox has the name that the kubelet needs in the next.
func TestHiddenContainerDoesNotBlockTheNextSandbox(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.hide()
		n.must(n.rt.MakeNotReady("s1"))
		if id, err := n.CreateContainer(web.CreateRequest(n.Sandbox(web, 1), "app", 0)); id != "c2" {
			n.Errorf("got %q, %v", id, err)
		}
	})
}

// When the kubelet replaces a sandbox it removes the sidecars that it can see, and
// counts their attempts from 0 again. One that it could not see must not come back
// with the highest attempt, or the kubelet would start a second instance.
func TestHiddenSidecarDoesNotComeBackAsTheLatest(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		pod := lifecycletest.Pod{Name: "web", Containers: []string{"sidecar", "app"}}
		n.must(n.rt.Exit(n.sync(pod).Containers["sidecar"].Id, 1))
		n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: patience + time.Second, IgnoreCancel: true})
		n.wantError(errOf(n.kubelet.Sync(n.Context(), pod)), codes.DeadlineExceeded, "")
		time.Sleep(retryPeriod)
		n.must(n.rt.MakeNotReady("s1"))

		// The fake kubelet has no sidecars, so their removal is done here.
		n.must(n.kubelet.Kill(n.Context(), pod))
		for id, c := range n.list() {
			if c.Metadata.Name == "sidecar" {
				n.must(n.RemoveContainer(id))
			}
		}
		for range 15 {
			n.sync(pod)
			time.Sleep(time.Minute)
		}
		if live := n.rt.Live(); len(live) != 2 {
			n.Errorf("%v run, want one sidecar and one app", live)
		}
	})
}

func TestContainerThatNeverStartedIsNotDatedAheadOfOneThatRuns(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		unstarted := n.Create(n.Sandbox(web, 0), "app", 3)
		sandbox := n.Sandbox(web, 1)
		time.Sleep(time.Second)
		exited := n.StartExited(sandbox, "app", 0)
		time.Sleep(time.Second)
		running := n.Start(sandbox, "app", 1)
		listed := n.list()
		for _, at := range []func(string) int64{n.createdAt, func(id string) int64 { return listed[id].CreatedAt }} {
			if times := []int64{at(unstarted), at(exited), at(running)}; !slices.IsSorted(times) {
				n.Errorf("the times are %v", times)
			}
		}
		n.wantEvents()
	})
}
