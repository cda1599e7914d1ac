//go:build go1.25

package statskeycri_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/statskey/statskeycri"
)

// What is dropped is tested through the interceptor of package crikit. This file
// has only what the single-purpose interceptor adds or does differently.

var methods = []string{"ListContainerStats", "StreamContainerStats"}

// onNode runs a test behind the interceptor, on an empty node.
func onNode(t *testing.T, opts statskeycri.Options, test func(*fakenode.Node, *statskeycri.Interceptor)) {
	synctest.Test(t, func(t *testing.T) {
		n := fakenode.New(t, lifecycletest.Containerd)
		opts.OnEvent = func(_ context.Context, e statskeycri.Event) { n.Record(e.String()) }
		// The wrapper hides every method that the interceptor may not count on.
		interceptor, err := statskeycri.NewInterceptor(struct{ statskeycri.Runtime }{n.Runtime}, opts)
		n.Must(err)
		n.Intercept(interceptor)
		test(n, interceptor)
	})
}

func wantStats(n *fakenode.Node, method, want string) {
	n.Helper()
	var resp runtimeapi.ListContainerStatsResponse
	n.Fetch(method, &runtimeapi.ListContainerStatsRequest{}, &resp)
	fakenode.WantIDs(n.T, method, resp.Stats, want)
}

func TestNewInterceptorRefusesBadInput(t *testing.T) {
	if _, err := statskeycri.NewInterceptor(nil, statskeycri.Options{}); !errors.Is(err, statskeycri.ErrInvalid) {
		t.Errorf("nil runtime: got %v", err)
	}
	runtime := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{})
	if _, err := statskeycri.NewInterceptor(runtime, statskeycri.Options{ListTimeout: -1}); !errors.Is(err, statskeycri.ErrInvalid) {
		t.Errorf("negative time-out: got %v", err)
	}
}

func TestOneEventForEachCallAlsoAfterClose(t *testing.T) {
	for _, method := range methods {
		onNode(t, statskeycri.Options{}, func(n *fakenode.Node, interceptor *statskeycri.Interceptor) {
			n.ReplacePod()
			for range 2 {
				wantStats(n, method, "c2")
				n.WantEvents(method + `: dropped dead duplicates: "default/web/app" (UID "u1", ID "c1")`)
				n.Must(interceptor.Close())
			}
		})
	}
}

func TestEventTextIsStableAndShort(t *testing.T) {
	onNode(t, statskeycri.Options{}, func(n *fakenode.Node, _ *statskeycri.Interceptor) {
		n.Sandbox(pod("web", "u1"), 0)
		for attempt := range 6 {
			n.StartExited("s1", "app", attempt)
		}
		for range 3 {
			wantStats(n, "ListContainerStats", "c6")
			n.WantEvents(`ListContainerStats: dropped dead duplicates: "default/web/app" (UID "u1", ID "c1"), ` +
				`"default/web/app" (UID "u1", ID "c2"), "default/web/app" (UID "u1", ID "c3"), and 2 more`)
		}
	})
	if got := fmt.Sprint(statskeycri.EventDropped, statskeycri.EventSkipped, statskeycri.EventKind(0)); got != "dropped skipped EventKind(0)" {
		t.Error(got)
	}
}

func TestEventHasTheCallersContext(t *testing.T) {
	type key struct{}
	n := fakenode.New(t, lifecycletest.Containerd)
	n.ReplacePod()
	interceptor, err := statskeycri.NewInterceptor(n.Runtime, statskeycri.Options{OnEvent: func(ctx context.Context, e statskeycri.Event) {
		n.Record(fmt.Sprint(e.Kind, " ", ctx.Value(key{}), " ", ctx.Err()))
	}})
	n.Must(err)
	defer interceptor.Close()
	info := &grpc.UnaryServerInfo{FullMethod: fakenode.Service + "ListContainerStats"}
	_, err = interceptor.UnaryServerInterceptor()(context.WithValue(t.Context(), key{}, "value"), nil, info, func(context.Context, any) (any, error) {
		return &runtimeapi.ListContainerStatsResponse{Stats: n.ContainerStats()}, nil
	})
	n.Must(err)
	n.WantEvents("dropped value <nil>")
}

func TestHungListingIsSkippedAfterListTimeout(t *testing.T) {
	for option, want := range map[time.Duration]time.Duration{0: 5 * time.Second, time.Second: time.Second} {
		for _, method := range methods {
			onNode(t, statskeycri.Options{ListTimeout: option}, func(n *fakenode.Node, _ *statskeycri.Interceptor) {
				n.ReplacePod()
				n.Runtime.Inject(lifecycletest.Fault{Method: "ListContainers", Delay: time.Hour})
				began := time.Now()
				wantStats(n, method, "c1 c2")
				if took := time.Since(began); took != want {
					n.Errorf("%s took %v, want %v", method, took, want)
				}
				n.WantEvents(method + ": passed on unchecked: list containers: no answer in time: context deadline exceeded")
			})
		}
	}
}

func TestReportOnlyWaitsAQuarterSecondForItsEvent(t *testing.T) {
	for _, method := range methods {
		onNode(t, statskeycri.Options{ReportOnly: true}, func(n *fakenode.Node, _ *statskeycri.Interceptor) {
			n.ReplacePod()
			n.Runtime.Inject(lifecycletest.Fault{Method: "ListContainers", Times: 1, Delay: 200 * time.Millisecond})
			wantStats(n, method, "c1 c2")
			n.WantEvents(method + `: would drop dead duplicates: "default/web/app" (UID "u1", ID "c1")`)

			n.Runtime.Inject(lifecycletest.Fault{Method: "ListContainers", Delay: time.Hour})
			began := time.Now()
			wantStats(n, method, "c1 c2")
			if took := time.Since(began); took != 250*time.Millisecond {
				n.Errorf("%s took %v", method, took)
			}
		})
	}
}
