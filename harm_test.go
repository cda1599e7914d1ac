//go:build go1.25

package crikit_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation/reservationcri"
)

// inEveryMode runs a test on the one interceptor and on a chain of single-purpose
// ones, with and without ReportOnly. It gets the longest that a call may wait.
func inEveryMode(t *testing.T, test func(n *node, limit time.Duration)) {
	for _, mode := range []struct {
		name                string
		chained, reportOnly bool
		limit               time.Duration
	}{
		{"default", false, false, lookupLimit},
		{"report only", false, true, 0},
		{"chained", true, false, 2 * lookupLimit},
		{"chained, report only", true, true, time.Second / 2},
	} {
		t.Run(mode.name, func(t *testing.T) {
			onNode(t, lifecycletest.Containerd, crikit.Options{ReportOnly: mode.reportOnly}, func(n *node) {
				if mode.chained {
					n.chain(lifecyclecri.Options{ReportOnly: mode.reportOnly}, reservationcri.Options{ReportOnly: mode.reportOnly})
				}
				test(n, mode.limit)
			})
		})
	}
}

func (n *node) chain(lifeOpts lifecyclecri.Options, nameOpts reservationcri.Options) {
	life, err1 := lifecyclecri.NewInterceptor(n.rt, lifeOpts)    //nolint:staticcheck // The deprecated adapter is under test.
	names, err2 := reservationcri.NewInterceptor(n.rt, nameOpts) //nolint:staticcheck // The deprecated adapter is under test.
	n.must(errors.Join(err1, err2))
	n.serve(n.rt, lifecycletest.ServerOptions{
		Unary:  []grpc.UnaryServerInterceptor{life.UnaryServerInterceptor(), names.UnaryServerInterceptor()},
		Stream: []grpc.StreamServerInterceptor{life.StreamServerInterceptor(), names.StreamServerInterceptor()},
	})
	n.Cleanup(func() { n.must(errors.Join(life.Close(), names.Close())) })
}

func (n *node) wantWithin(limit time.Duration, what string, call func() error) {
	n.Helper()
	var err error
	if took := timed(func() { err = call() }); err != nil || took > limit {
		n.Errorf("%s: %v after %v, want success within %v", what, err, took, limit)
	}
}

func TestHungListingsFailNoCall(t *testing.T) {
	for _, ignoreCancel := range []bool{false, true} {
		inEveryMode(t, func(n *node, limit time.Duration) {
			n.sync(web)
			time.Sleep(time.Minute)
			n.rt.Inject(lifecycletest.Fault{Method: "ListContainers", Delay: hang, IgnoreCancel: ignoreCancel})
			n.rt.Inject(lifecycletest.Fault{Method: "ListPodSandbox", Delay: hang, IgnoreCancel: ignoreCancel})
			n.wantWithin(limit, "ContainerStatus", func() error {
				return errOf(n.Client.ContainerStatus(n.ctx(), &runtimeapi.ContainerStatusRequest{ContainerId: "c1"}))
			})
			n.wantWithin(limit, "PodSandboxStatus", func() error {
				return errOf(n.Client.PodSandboxStatus(n.ctx(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: "s1"}))
			})
			n.wantWithin(limit, "CreateContainer", func() error { return errOf(n.create(1)) })
			n.wantWithin(limit, "RunPodSandbox", func() error { return errOf(n.Client.RunPodSandbox(n.ctx(), web.RunRequest(1))) })
			n.wantWithin(limit, "RemoveContainer", func() error {
				return errOf(n.Client.RemoveContainer(n.ctx(), &runtimeapi.RemoveContainerRequest{ContainerId: "c1"}))
			})
		})
	}
}

func TestEventStreamOutlivesAFailedLookup(t *testing.T) {
	for _, fault := range []lifecycletest.Fault{{Delay: hang}, {Err: errors.New("down")}} {
		inEveryMode(t, func(n *node, limit time.Duration) {
			n.sync(web)
			time.Sleep(time.Minute)
			events, err := n.Client.GetContainerEvents(n.Context(), &runtimeapi.GetEventsRequest{})
			n.must(err)
			n.must(errOf(events.Header()))
			fault.Method = "ListPodSandbox"
			n.rt.Inject(fault)
			n.must(n.rt.Exit("c1", 1))
			n.wantWithin(limit, "the event", func() error { return errOf(events.Recv()) })
		})
	}
}

// containerd lists an unknown container with no time, which only its status has.
func TestHungStatusSlowsOneRelistAMinute(t *testing.T) {
	inEveryMode(t, func(n *node, limit time.Duration) {
		n.sync(web)
		n.must(n.rt.Exit("c1", 1))
		n.sync(web)
		n.must(n.rt.MakeUnknown("c2", lifecycletest.UnknownOptions{}))
		n.rt.Inject(lifecycletest.Fault{Method: "ContainerStatus", ID: "c2", Delay: hang})
		relist := func() error { return errOf(n.Client.ListContainers(n.ctx(), &runtimeapi.ListContainersRequest{})) }
		n.wantWithin(limit, "the first relist", relist)
		n.wantWithin(0, "the second", relist)
	})
}

func TestLookupLeavesAnImpatientCallerHalfItsTime(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.sync(web)
		n.rt.Inject(lifecycletest.Fault{Method: "ListContainers", Delay: hang})
		ctx, cancel := context.WithTimeout(n.Context(), 2*time.Second)
		defer cancel()
		n.wantWithin(time.Second, "CreateContainer", func() error { return errOf(n.Client.CreateContainer(ctx, web.CreateRequest("s1", "db", 1))) })
		const want = `lookup_failed method=CreateContainer namespace=default pod=web uid=web-uid container=db attempt=1 error="list containers: no answer in time: context deadline exceeded"`
		if got := n.wantEvents("lookup_failed")[0].String(); got != want {
			n.Errorf("event = %s", got)
		}
	})
}

// panicking is a runtime whose listings and stops panic.
type panicking struct{ *lifecycletest.Runtime }

func (panicking) ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	panic("oops")
}

func (panicking) StopContainer(context.Context, *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error) {
	panic("oops")
}

func TestPanicInACallOfOursSparesTheHost(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.sync(web)
		n.must(n.rt.MakeUnknown("c1", lifecycletest.UnknownOptions{}))
		n.intercept(panicking{n.rt}, crikit.Options{})
		n.must(errOf(n.Client.RunPodSandbox(n.ctx(), lifecycletest.Pod{Name: "db"}.RunRequest(0))))
		n.wantError(errOf(n.create(1)), codes.Unavailable, "panic: oops")
		n.wantEvents("lookup_failed", "unknown_stop_failed c1")
	})
}
