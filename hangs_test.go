//go:build go1.25

package crikit_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func TestHungStopOfAnUnknownContainerIsGivenUpAndTriedAgain(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.StartUnknown(n.Sandbox(web, 0), "app", 0)
		n.rt.Inject(lifecycletest.Fault{Method: "StopContainer", Times: 1, Delay: time.Hour, IgnoreCancel: true})
		const limit = 30*time.Second + 2*time.Minute
		took := timed(func() {
			n.wantError(errOf(n.create(1)), codes.DeadlineExceeded, "")
			n.wantError(errOf(n.create(1)), codes.DeadlineExceeded, "may be alive")
		})
		if took != limit {
			n.Errorf("it was given up after %v", took)
		}
		n.must(errOf(n.create(1)))
		n.wantEvents("unknown_stop_failed c1", "unknown_stopped c1")
	})
}

func TestBurstOfEventsWaitsForOneLookupInAll(t *testing.T) {
	const pods = 100
	for _, listing := range []time.Duration{200 * time.Millisecond, time.Hour} {
		onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
			for i := range pods {
				n.Start(n.Sandbox(podNumber(i), 0), "app", 0)
			}
			events := n.GetContainerEvents()
			heal := n.rt.Inject(lifecycletest.Fault{Method: "ListPodSandbox", Delay: listing})
			late := timed(func() {
				for _, id := range n.rt.Live() {
					n.must(n.rt.Exit(id, 1))
				}
				for range pods {
					n.must(errOf(events.Recv()))
				}
			})
			if late > lookupLimit {
				n.Errorf("with a listing that takes %v, the last event came %v late", listing, late)
			}

			// Once the burst is over, events are checked again.
			heal()
			time.Sleep(lookupLimit)
			n.takeEvents()
			n.Sandbox(web, 0)
			n.must(errOf(events.Recv()))
			n.wantEvents()
		})
	}
}

// containerd lists an unknown container with no time, which only its status has.
func TestHungStatusOfOnePodSparesTheLookupsOfAnother(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		restartAsUnknown := func(pod lifecycletest.Pod) (exited, unknown string) {
			sandbox := n.Sandbox(pod, 0)
			exited = n.StartExited(sandbox, "app", 0)
			n.rt.StepClock(-time.Hour)
			return exited, n.StartUnknown(sandbox, "app", 1)
		}
		first, hung := restartAsUnknown(podNumber(0))
		exited, unknown := restartAsUnknown(web)
		n.rt.Inject(lifecycletest.Fault{Method: "ContainerStatus", ID: hung, Delay: hang, IgnoreCancel: true})
		n.list()
		listed := n.list()
		if want := n.createdAt(unknown); listed[unknown].CreatedAt != want || listed[exited].CreatedAt >= want {
			n.Errorf("the second relist has %v", listed)
		}
		for range 300 {
			n.createdAt(first)
		}
		n.takeEvents()
		n.must(errOf(n.CreateContainer(web.CreateRequest("s2", "app", 2))))
		n.wantEvents("unknown_stopped " + unknown)
	})
}
