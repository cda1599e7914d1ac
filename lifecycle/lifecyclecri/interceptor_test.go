//go:build go1.25

package lifecyclecri_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// The fixes themselves are tested through the interceptor of package crikit. This
// file has only what the single-purpose interceptor adds or does differently.

var web = lifecycletest.Pod{Name: "web", UID: "u1"}

// onNode runs a test on a node where web has the sandbox s1.
func onNode(t *testing.T, test func(*fakenode.Node)) {
	synctest.Test(t, func(t *testing.T) {
		n := fakenode.New(t, lifecycletest.Containerd16)
		n.Sandbox(web, 0)
		test(n)
	})
}

func intercept(n *fakenode.Node, opts lifecyclecri.Options) *lifecyclecri.Interceptor {
	opts.OnEvent = func(_ context.Context, e lifecyclecri.Event) { n.Record(e.String()) }
	// The wrapper hides every method that the interceptor may not count on.
	interceptor, err := lifecyclecri.NewInterceptor(struct{ lifecyclecri.Runtime }{n.Runtime}, opts)
	n.Must(err)
	n.Intercept(interceptor)
	return interceptor
}

func create(n *fakenode.Node, attempt int) error {
	return fakenode.ErrOf(n.CreateContainer(n.Request("s1", "app", attempt)))
}

func isListedAsCreated(n *fakenode.Node, id string) bool {
	return slices.ContainsFunc(n.ListContainers(nil), func(c *runtimeapi.Container) bool {
		return c.Id == id && c.State == runtimeapi.ContainerState_CONTAINER_CREATED
	})
}

func TestBadInputIsNamed(t *testing.T) {
	runtime := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{})
	_, _, wrapErr := lifecyclecri.WrapRuntime(nil, lifecyclecri.Options{})
	for _, tc := range []struct {
		err   error
		cause string
	}{
		{wrapErr, "nil"},
		{fakenode.ErrOf(lifecyclecri.NewInterceptor(nil, lifecyclecri.Options{})), "nil"},
		{fakenode.ErrOf(lifecyclecri.NewInterceptor(runtime, lifecyclecri.Options{LookupTimeout: -1})), "LookupTimeout"},
	} {
		if !errors.Is(tc.err, lifecycle.ErrInvalid) || !strings.Contains(tc.err.Error(), tc.cause) {
			t.Errorf("got %v, want ErrInvalid with %q", tc.err, tc.cause)
		}
	}
}

func TestEventsOfAClockStep(t *testing.T) {
	onNode(t, func(n *fakenode.Node) {
		intercept(n, lifecyclecri.Options{})
		n.Misdate("s1")
		n.Runtime.StepClock(-time.Hour)
		n.Sandbox(web, 1)
		n.WantError(create(n, 2), codes.Unknown, "is reserved") // conflicts are left to the runtime
		if !isListedAsCreated(n, "c1") {
			n.Error("c1 is not listed as created")
		}
		n.ListPodSandbox(nil)
		n.WantEvents(
			`status refresh forced: container "app" attempt 1 (c1) of pod "u1"`,
			`creation time corrected: container "app" attempt 1 (c1) of pod "u1"`,
			`creation time corrected: sandbox attempt 0 (s1) of pod "u1"`,
		)
	})
}

func TestEventsOfACreationAndARemoval(t *testing.T) {
	onNode(t, func(n *fakenode.Node) {
		intercept(n, lifecyclecri.Options{})
		n.StartUnknown("s1", "app", 0)
		n.Runtime.Inject(lifecycletest.Fault{Method: "StopContainer", Times: 1, Err: errors.New("shim is down")})
		n.WantError(create(n, 1), codes.Unavailable, "shim is down")
		n.Must(n.RemoveContainer("c1"))
		n.Start("s1", "app", 1)
		n.Must(create(n, 2))
		n.WantEvents(
			`failed to stop in unknown state: container "app" attempt 0 (c1) of pod "u1": shim is down`,
			`stopped in unknown state: container "app" attempt 0 (c1) of pod "u1"`,
			`earlier attempt still runs: container "app" attempt 1 (c2) of pod "u1"`,
		)
	})
}

func TestEventsOfFailedLookups(t *testing.T) {
	onNode(t, func(n *fakenode.Node) {
		intercept(n, lifecyclecri.Options{LookupTimeout: time.Second})
		n.StartUnknown("s1", "app", 0)
		n.Runtime.Inject(lifecycletest.Fault{Method: "ListContainers", Times: 1, Delay: time.Minute})
		n.Runtime.Inject(lifecycletest.Fault{Method: "ListContainers", Err: errors.New("no listing")})
		began := time.Now()
		n.ContainerStatus("c1")
		if took := time.Since(began); took != time.Second {
			n.Errorf("the status took %v, want the LookupTimeout", took)
		}
		n.Must(errors.Join(create(n, 1), n.RemoveContainer("c1")))
		n.WantEvents(
			`look-up failed: container "app" attempt 0 (c1) of pod "u1": list containers: no answer in time: context deadline exceeded`,
			`look-up failed: container "app" attempt 1 () of pod "u1": list containers: no listing`,
			`look-up failed c1: list containers: no listing`,
		)
	})
}

func TestSwitches(t *testing.T) {
	for _, opts := range []lifecyclecri.Options{{DisableUnknownStop: true}, {DisableStatusRefresh: true}} {
		onNode(t, func(n *fakenode.Node) {
			intercept(n, opts)
			n.Misdate("s1")
			_ = create(n, 2)
			refreshed := isListedAsCreated(n, "c1")
			n.Must(n.RemoveContainer(n.StartUnknown("s1", "sidecar", 0)))
			stopped := len(n.Runtime.Calls("StopContainer")) > 0
			if refreshed == opts.DisableStatusRefresh || stopped == opts.DisableUnknownStop {
				n.Errorf("with %+v: refreshed %t, stopped %t", opts, refreshed, stopped)
			}
		})
	}
}

func TestReportOnlyWaitsAQuarterSecondForItsEvents(t *testing.T) {
	onNode(t, func(n *fakenode.Node) {
		intercept(n, lifecyclecri.Options{ReportOnly: true})
		n.StartUnknown("s1", "app", 0)
		n.Runtime.Inject(lifecycletest.Fault{Method: "ListContainers", Times: 1, Delay: 200 * time.Millisecond})
		n.Must(n.RemoveContainer("c1"))
		n.WantEvents(`stopped in unknown state: container "app" attempt 0 (c1) of pod "u1" (report only: not done)`)
		n.WantCalls("", "StopContainer")

		n.Runtime.Inject(lifecycletest.Fault{Method: "ListContainers", Delay: time.Hour})
		began := time.Now()
		n.Must(create(n, 1))
		if took := time.Since(began); took != 250*time.Millisecond {
			n.Errorf("the creation took %v", took)
		}
	})
}

func TestStreamsCarryCorrectedTimes(t *testing.T) {
	onNode(t, func(n *fakenode.Node) {
		intercept(n, lifecyclecri.Options{})
		n.Misdate("s1")
		n.Sandbox(web, 1)
		var containers runtimeapi.ListContainersResponse
		n.Fetch("StreamContainers", &runtimeapi.ListContainersRequest{}, &containers)
		var sandboxes runtimeapi.ListPodSandboxResponse
		n.Fetch("StreamPodSandboxes", &runtimeapi.ListPodSandboxRequest{}, &sandboxes)
		events := n.GetContainerEvents()
		n.Must(n.Runtime.Exit("c2", 1))
		event, err := events.Recv()
		n.Must(err)
		for _, times := range []map[string]int64{fakenode.Times(containers.Containers), fakenode.Times(event.ContainersStatuses)} {
			if times["c1"] != times["c2"]-1 {
				n.Errorf("times = %v, want c1 just before c2", times)
			}
		}
		if times := fakenode.Times(sandboxes.Items); times["s1"] != times["s2"]-1 {
			n.Errorf("times = %v, want s1 just before s2", times)
		}
	})
}

// A host that calls the interceptor itself need pass no info, and no request for
// an answer.
func TestAnswerIsKnownByItsType(t *testing.T) {
	onNode(t, func(n *fakenode.Node) {
		unary := intercept(n, lifecyclecri.Options{}).UnaryServerInterceptor()
		n.Misdate("s1")
		resp, err := unary(n.Context(), nil, nil, func(ctx context.Context, _ any) (any, error) {
			return n.Runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{Id: "c1"}})
		})
		n.Must(err)
		if got, want := resp.(*runtimeapi.ListContainersResponse).Containers[0].CreatedAt, n.ContainerStatus("c2").CreatedAt-1; got != want {
			n.Errorf("c1 is dated %d, want %d", got, want)
		}
	})
}

func TestAfterCloseOnlyACallThatNeedsAStopFails(t *testing.T) {
	onNode(t, func(n *fakenode.Node) {
		interceptor := intercept(n, lifecyclecri.Options{})
		n.Must(n.Runtime.IgnoreSignals(n.StartUnknown("s1", "app", 0)))
		began := time.Now()
		time.AfterFunc(time.Second, func() { _ = interceptor.Close() })
		for range 2 { // one is under way, and one comes after
			_, err := interceptor.UnaryServerInterceptor()(n.Context(), n.Request("s1", "app", 1), nil, nil)
			var stopErr *lifecycle.StopError
			if !errors.Is(err, lifecyclecri.ErrClosed) || !errors.As(err, &stopErr) || time.Since(began) != time.Second {
				n.Errorf("got %v after %v, want ErrClosed after 1s", err, time.Since(began))
			}
		}
		synctest.Wait()
		n.WantCalls("StopContainer c1", "StopContainer")
		if got := n.ListContainers(nil); len(got) != 1 {
			n.Errorf("listing after Close = %v", got)
		}
	})
}

func TestCloseWaitsForAStopThatIgnoresIt(t *testing.T) {
	onNode(t, func(n *fakenode.Node) {
		interceptor := intercept(n, lifecyclecri.Options{})
		n.StartUnknown("s1", "app", 0)
		n.Runtime.Inject(lifecycletest.Fault{Method: "StopContainer", Delay: time.Minute, IgnoreCancel: true})
		began := time.Now()
		ctx, cancel := context.WithTimeout(n.Context(), time.Second)
		defer cancel()
		_, _ = n.Client.CreateContainer(ctx, n.Request("s1", "app", 1))
		n.Must(interceptor.Close())
		if took := time.Since(began); took != time.Minute {
			n.Errorf("Close returned after %v, want after the stop's 1m", took)
		}
	})
}
