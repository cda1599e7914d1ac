//go:build go1.25

package reservationcri_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation"
	"github.com/crikit/crikit/reservation/reservationcri"
)

// Holders and removals are tested through the interceptor of package crikit. This
// file has only what the single-purpose interceptor adds or does differently.

var (
	web      = lifecycletest.Pod{Name: "web"}
	removals = []string{"RemoveContainer", "StopPodSandbox", "RemovePodSandbox"}
)

// onNode runs a test behind the interceptor, on a node where web has the sandbox s1.
func onNode(t *testing.T, opts reservationcri.Options, test func(*fakenode.Node)) {
	synctest.Test(t, func(t *testing.T) {
		n := fakenode.New(t, lifecycletest.Containerd)
		n.Sandbox(web, 0)
		intercept(n, n.Runtime, opts)
		test(n)
	})
}

// intercept serves a new interceptor, behind the others if any are given.
func intercept(n *fakenode.Node, runtime reservationcri.Runtime, opts reservationcri.Options, inFront ...fakenode.Interceptor) *reservationcri.Interceptor {
	opts.OnEvent = func(_ context.Context, e reservationcri.Event) {
		if strings.HasPrefix(e.String(), "report only: ") != opts.ReportOnly {
			n.Errorf("event: %v", e)
		}
		n.Record(strings.TrimSpace(e.Kind.String() + " " + e.Holder.ID))
	}
	interceptor, err := reservationcri.NewInterceptor(runtime, opts)
	n.Must(err)
	n.Intercept(append(inFront, interceptor)...)
	return interceptor
}

// answer is the ID and the error that a client got.
type answer struct {
	id  string
	err error
}

func create(n *fakenode.Node, req *runtimeapi.CreateContainerRequest) answer {
	id, err := n.CreateContainer(req)
	return answer{id, err}
}

func run(n *fakenode.Node, req *runtimeapi.RunPodSandboxRequest) answer {
	id, err := n.RunPodSandbox(req)
	return answer{id, err}
}

func wantError(n *fakenode.Node, got answer, code codes.Code, text string) {
	n.Helper()
	n.WantError(got.err, code, text)
}

func wantID(n *fakenode.Node, got answer, id string) {
	n.Helper()
	if got != (answer{id: id}) {
		n.Errorf("got %q, %v; want %s", got.id, got.err, id)
	}
}

func wantConflict(n *fakenode.Node, got answer, id, state string) {
	n.Helper()
	wantError(n, got, codes.AlreadyExists, `is held by "`+id+`" (`+state)
	if !reservationcri.IsConflict(got.err) {
		n.Errorf("%v is not recognised as a conflict", got.err)
	}
}

func TestBadOptions(t *testing.T) {
	rt := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{})
	failure := func(_ *reservationcri.Interceptor, err error) error { return err }
	for cause, err := range map[string]error{
		"nil runtime":      failure(reservationcri.NewInterceptor(nil, reservationcri.Options{})),
		"no such style":    failure(reservationcri.NewInterceptor(rt, reservationcri.Options{Style: 2})),
		"negative timeout": failure(reservationcri.NewInterceptor(rt, reservationcri.Options{CreateTimeout: -1})),
	} {
		if !errors.Is(err, reservation.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want ErrInvalid with %q", err, cause)
		}
	}
}

func TestEachEventHasItsKind(t *testing.T) {
	onNode(t, reservationcri.Options{RemoveExited: true, Style: crio, CreateTimeout: time.Second}, func(n *fakenode.Node) {
		req := n.Request("s1", "app", 0)
		wantID(n, run(n, web.RunRequest(0)), "s1")
		n.Start("s1", "app", 0)
		wantError(n, create(n, req), codes.AlreadyExists, `"k8s_app_web_default_web-uid_0" is held by "c1" (running`)
		n.Must(n.Runtime.Exit("c1", 1))
		n.Runtime.Inject(lifecycletest.Fault{Method: "RemoveContainer", Times: 1, Err: errors.New("busy")})
		wantConflict(n, create(n, req), "c1", "exited")
		n.Must(create(n, req).err)
		n.Runtime.Inject(lifecycletest.Fault{Method: "ListContainers", Times: 1, Err: errors.New("down")})
		n.Must(create(n, n.Request("s1", "app", 1)).err)
		n.WantEvents("joined s1", "conflict c1", "evict failed c1", "evicted c1", "lookup failed")

		// With this style the first three time-outs are left to the runtime.
		n.Runtime.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: 24 * time.Hour})
		for range 4 {
			wantError(n, create(n, n.Request("s1", "app", 2)), codes.DeadlineExceeded, "")
			synctest.Wait()
		}
		time.Sleep(time.Second)
		n.WantEvents("expired")
	})
}

func TestIsAliveKeepsAHolder(t *testing.T) {
	alive := func(context.Context, string) (bool, error) { return true, nil }
	onNode(t, reservationcri.Options{RemoveExited: true, IsAlive: alive}, func(n *fakenode.Node) {
		n.StartExited("s1", "app", 0)
		wantError(n, create(n, n.Request("s1", "app", 0)), codes.AlreadyExists, "it has a live process")
	})
}

// With nothing in front that corrects times, a removal is all that Evict has.
func TestRemovalAfterAClockStep(t *testing.T) {
	for _, tc := range []struct {
		opts                          reservationcri.Options
		lifecycleInFront, wantRemoved bool
	}{
		{reservationcri.Options{Evict: true}, false, true},
		{reservationcri.Options{Evict: true}, true, false},
		{reservationcri.Options{RemoveExited: true}, false, false},
	} {
		onNode(t, tc.opts, func(n *fakenode.Node) {
			if tc.lifecycleInFront {
				life, err := lifecyclecri.NewInterceptor(n.Runtime, lifecyclecri.Options{}) //nolint:staticcheck // The deprecated adapter is under test.
				n.Must(err)
				intercept(n, n.Runtime, tc.opts, life)
			}
			n.Misdate("s1")
			n.Must(n.Runtime.Exit("c2", 1))
			err := create(n, n.Request("s1", "app", 2)).err
			if removed := len(n.Runtime.Calls(removals...)) > 0; removed != tc.wantRemoved || removed != (err == nil) {
				n.Errorf("%+v: removed %t, error %v", tc, removed, err)
			}
		})
	}
}

func TestWithoutContainerStatusOnlyEvictTrustsTheListing(t *testing.T) {
	for _, opts := range []reservationcri.Options{{Evict: true}, {RemoveExited: true}} {
		onNode(t, opts, func(n *fakenode.Node) {
			intercept(n, struct{ reservationcri.Runtime }{n.Runtime}, opts)
			n.StartExited("s1", "app", 0)
			got := create(n, n.Request("s1", "app", 0))
			if opts.RemoveExited {
				wantError(n, got, codes.AlreadyExists, "it may be alive")
				n.WantCalls("", removals...)
			} else {
				wantID(n, got, "c2")
			}
			n.WantCalls("", "ContainerStatus")
		})
	}
}

func TestReportOnlyWaitsAQuarterSecondForItsEvents(t *testing.T) {
	onNode(t, reservationcri.Options{RemoveExited: true, ReportOnly: true}, func(n *fakenode.Node) {
		n.StartExited("s1", "app", 0)
		n.Runtime.Inject(lifecycletest.Fault{Method: "ListContainers", Times: 1, Delay: 200 * time.Millisecond})
		wantError(n, create(n, n.Request("s1", "app", 0)), codes.FailedPrecondition, "is reserved for")
		n.WantEvents("evicted c1")
		n.WantCalls("", removals...)

		n.Runtime.Inject(lifecycletest.Fault{Method: "ListContainers", Delay: time.Hour})
		began := time.Now()
		n.Must(create(n, n.Request("s1", "app", 1)).err)
		if took := time.Since(began); took != 250*time.Millisecond {
			n.Errorf("the creation took %v", took)
		}
	})
}

// Neither times nor unknown containers nor stats are this interceptor's concern.
func TestOtherAnswersPassThrough(t *testing.T) {
	onNode(t, reservationcri.Options{}, func(n *fakenode.Node) {
		n.Misdate("s1")
		var streamed runtimeapi.ListContainersResponse
		n.Fetch("StreamContainers", &runtimeapi.ListContainersRequest{}, &streamed)
		for _, times := range []map[string]int64{fakenode.Times(streamed.Containers), fakenode.Times(n.ListContainers(nil))} {
			if len(times) != 2 || times["c1"] < times["c2"] {
				n.Errorf("times = %v, want the runtime's own", times)
			}
		}
		var stats runtimeapi.ListContainerStatsResponse
		n.Fetch("StreamContainerStats", &runtimeapi.ListContainerStatsRequest{}, &stats)
		fakenode.WantIDs(n.T, "stats", stats.Stats, "c1 c2")
		n.Must(n.RemoveContainer(n.StartUnknown("s1", "sidecar", 0)))
		n.WantCalls("", "StopContainer")
	})
}

func TestCloseSparesAWaitingCreationAndRefusesLaterOnes(t *testing.T) {
	onNode(t, reservationcri.Options{}, func(n *fakenode.Node) {
		interceptor, req := intercept(n, n.Runtime, reservationcri.Options{}), n.Request("s1", "app", 0)
		n.Runtime.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: time.Minute})
		time.AfterFunc(time.Second, func() { _ = interceptor.Close() })
		wantID(n, create(n, req), "c1")
		wantError(n, create(n, req), codes.Unavailable, "closed")
	})
}
