//go:build go1.25

package crikit_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func nothingIsAlive(context.Context, string) (bool, error) { return false, nil }

// failStart creates c1, and has its start fail or time out.
func (n *node) failStart(fault lifecycletest.Fault) {
	n.Helper()
	n.Create(n.Sandbox(web, 0), "app", 0)
	fault.Method, fault.Times = "StartContainer", 1
	n.rt.Inject(fault)
	if errOf(n.Client.StartContainer(n.ctx(), &runtimeapi.StartContainerRequest{ContainerId: "c1"})) == nil {
		n.Fatal("the start succeeded")
	}
	time.Sleep(retryPeriod)
}

func TestStartThatCompletesLateLeavesOneProcess(t *testing.T) {
	for _, tc := range []struct {
		proxied bool
		takes   time.Duration
	}{{false, 150 * time.Second}, {false, 15 * time.Minute}, {true, 6 * time.Minute}} {
		onNode(t, lifecycletest.Containerd, crikit.Options{RefuseDuplicates: true}, func(n *node) {
			if tc.proxied {
				n.behindProxy(crikit.Options{RefuseDuplicates: true})
			}
			n.rt.Inject(lifecycletest.Fault{Method: "StartContainer", Times: 1, Delay: tc.takes, IgnoreCancel: true})
			n.readyWithin(time.Hour)
			time.Sleep(time.Hour)
			if live := n.rt.Live(); len(live) != 1 {
				n.Errorf("%+v: %v run for one container", tc, live)
			}
		})
	}
}

func TestStartThatMayYetCompleteIsAnEvent(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.failStart(lifecycletest.Fault{Delay: time.Hour, IgnoreCancel: true})
		n.must(errOf(n.create(1)))
		n.wantEvents("duplicate_found c1")
	})
}

func TestRefusalEndsWithTheDoubtAboutAStart(t *testing.T) {
	opts := crikit.Options{RefuseDuplicates: true, IsAlive: nothingIsAlive}
	for how, end := range map[string]func(*node){
		"time passes":   func(*node) { time.Sleep(5 * time.Minute) },
		"it is removed": func(n *node) { n.must(n.RemoveContainer("c1")) },
		"it has run and exited": func(n *node) {
			n.must(errOf(n.rt.StartContainer(n.ctx(), &runtimeapi.StartContainerRequest{ContainerId: "c1"})))
			n.must(n.rt.Exit("c1", 1))
		},
	} {
		onNode(t, lifecycletest.Containerd, opts, func(n *node) {
			n.failStart(lifecycletest.Fault{Delay: hang})
			n.wantError(errOf(n.create(1)), codes.Unavailable, "its attempt 0, c1, may yet complete its start")
			end(n)
			if _, err := n.create(1); err != nil {
				n.Errorf("%s, and still: %v", how, err)
			}
		})
	}
	onNode(t, lifecycletest.Containerd, opts, func(n *node) {
		n.failStart(lifecycletest.Fault{Err: errors.New("no such file")})
		n.must(errOf(n.create(1)))
		n.wantEvents()
	})
}

func TestUnknownContainerThatWasNotStoppedMayBeAlive(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{DisableUnknownStop: true}, func(n *node) {
		n.StartUnknown(n.Sandbox(web, 0), "app", 0)
		n.must(errOf(n.create(1)))
		n.wantEvents("duplicate_found c1")
	})
	onNode(t, lifecycletest.Containerd, crikit.Options{DisableUnknownStop: true, RefuseDuplicates: true}, func(n *node) {
		n.StartUnknown(n.Sandbox(web, 0), "app", 0)
		n.wantError(errOf(n.create(1)), codes.Unavailable, "is in unknown state, and was not stopped")
		n.must(errOf(n.Client.StopContainer(n.ctx(), &runtimeapi.StopContainerRequest{ContainerId: "c1"})))
		n.must(errOf(n.create(1)))
		n.wantEvents("duplicate_refused c1")
	})
	onNode(t, lifecycletest.Containerd, crikit.Options{DisableUnknownStop: true, RefuseDuplicates: true, IsAlive: nothingIsAlive}, func(n *node) {
		n.StartUnknown(n.Sandbox(web, 0), "app", 0)
		n.must(errOf(n.create(1)))
	})
}

// The kernel cannot tell for the fake's containers, as it cannot for a VM's.
func TestCheckForALiveProcessThatWasNeededAndFailedIsAnEvent(t *testing.T) {
	broken := func(context.Context, string) (bool, error) { return false, errors.New("the hook is broken") }
	for _, tc := range []struct {
		opts crikit.Options
		want []string
	}{
		{crikit.Options{}, nil},
		{crikit.Options{RefuseDuplicates: true}, []string{"lookup_failed c1"}},
		{crikit.Options{IsAlive: broken}, []string{"lookup_failed c1"}},
	} {
		onNode(t, lifecycletest.Containerd, tc.opts, func(n *node) {
			n.StartExited(n.Sandbox(web, 0), "app", 0)
			n.must(errOf(n.create(1)))
			n.wantEvents(tc.want...)
		})
	}
}

// RemoveExited spares the holder after a clock step only because the refresh frees
// the kubelet with no loss.
func TestRemoveExitedWaitsForNoRefreshThatIsOff(t *testing.T) {
	for _, opts := range []crikit.Options{{RemoveExited: true, DisableTimeCorrection: true}, {RemoveExited: true, DisableStatusRefresh: true}} {
		onNode(t, lifecycletest.Containerd, opts, func(n *node) {
			n.misdate()
			n.must(n.rt.Exit("c2", 1))
			if id, err := n.create(1); id != "c3" {
				n.Errorf("%+v: got %q, %v", opts, id, err)
			}
		})
	}
}
