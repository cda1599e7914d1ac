//go:build go1.25

package crikit_test

import (
	"context"
	"math"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func TestWithoutLabelsTheSandboxStandsForThePod(t *testing.T) {
	onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
		n.Sandbox(web, 0)
		unlabel := func(c *runtimeapi.ContainerConfig) { c.Labels = nil }
		n.StartUnknown("s1", "app", 0, unlabel)
		n.StartUnknown(n.Sandbox(lifecycletest.Pod{Name: "other"}, 0), "app", 0, unlabel)
		req := n.Request("s1", "app", 1)
		unlabel(req.Config)
		n.must(errOf(n.CreateContainer(req)))
		n.WantCalls("StopContainer c1", "StopContainer")
	})
}

// unfiltered is a runtime that ignores the filters of listings.
type unfiltered struct{ *lifecycletest.Runtime }

func (u unfiltered) ListContainers(ctx context.Context, _ *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	return u.Runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
}

func TestRequestsStopNothingThatTheyDoNotName(t *testing.T) {
	onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
		n.Sandbox(web, 0)
		for attempt := range 11 {
			n.StartUnknown("s1", "app", attempt)
		}
		n.intercept(unfiltered{n.rt}, crikit.Options{})
		for method, requests := range map[string][]any{
			"CreateContainer": {
				&runtimeapi.CreateContainerRequest{},
				&runtimeapi.CreateContainerRequest{Config: &runtimeapi.ContainerConfig{Metadata: &runtimeapi.ContainerMetadata{Name: "app"}}},
				lifecycletest.Pod{Name: "other"}.CreateRequest("s9", "app", 1),
				(*runtimeapi.CreateContainerRequest)(nil),
			},
			"RemoveContainer": {
				&runtimeapi.RemoveContainerRequest{},
				&runtimeapi.RemoveContainerRequest{ContainerId: "c"}, // a prefix of many
				&runtimeapi.RemoveContainerRequest{ContainerId: "missing"},
				&runtimeapi.RemoveContainerRequest{ContainerId: "c1"}, // and not c10 or c11
			},
			"StopPodSandbox":    {&runtimeapi.StopPodSandboxRequest{PodSandboxId: "s1"}},
			"MethodOfTheFuture": {[]byte("undecoded")},
		} {
			for _, req := range requests {
				resp, err := n.callWith(n.Context(), fakenode.Service+method, req, "answer", nil)
				if resp != "answer" || err != nil {
					n.Errorf("%T %v: got %v, %v; want the handler's answer", req, req, resp, err)
				}
			}
		}
		n.WantCalls("StopContainer c1", "StopContainer")
	})
}

func TestFailedStopRefusesWithASafeCode(t *testing.T) {
	for cause, want := range map[codes.Code]codes.Code{
		codes.Unimplemented: codes.Unavailable, codes.DeadlineExceeded: codes.DeadlineExceeded, codes.Canceled: codes.Canceled,
	} {
		onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
			n.Sandbox(web, 0)
			id := n.StartUnknown("s1", "app", 0)
			n.rt.Inject(lifecycletest.Fault{Method: "StopContainer", Err: status.Error(cause, "no stop")})
			for _, err := range []error{errOf(n.create(1)), n.RemoveContainer(id)} {
				if status.Code(err) != want {
					n.Errorf("after %v: error = %v, want %v", cause, err, want)
				}
			}
		})
	}
}

func TestGraceComesFromTheAnnotations(t *testing.T) {
	for _, tc := range []struct {
		deletion, termination string
		want                  int
	}{
		{"", "600", 600}, {"5", "600", 5}, {"0", "600", 0}, {"soon", "600", 600},
		{"", "", 30}, {"", "-1", 30}, {"", "9223372036854775807", math.MaxInt32},
	} {
		onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
			n.Sandbox(web, 0)
			annotate := func(c *runtimeapi.ContainerConfig) {
				c.Annotations = map[string]string{
					"io.kubernetes.pod.deletionGracePeriod":    tc.deletion,
					"io.kubernetes.pod.terminationGracePeriod": tc.termination,
				}
			}
			n.must(n.RemoveContainer(n.StartUnknown("s1", "app", 0, annotate)))
			if got := n.rt.Calls("StopContainer")[0].Grace; got != time.Duration(tc.want)*time.Second {
				n.Errorf("%+v: grace = %v", tc, got)
			}
		})
	}
}

func TestStopOutlivesItsCallersAndIsSharedByThem(t *testing.T) {
	onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
		n.startStubborn()
		begin := time.Now()
		for range 3 {
			var wg sync.WaitGroup
			for range 3 {
				wg.Go(func() {
					if _, err := n.create(1); status.Code(err) != codes.DeadlineExceeded {
						n.Errorf("error = %v, want the deadline", err)
					}
				})
			}
			wg.Wait()
		}
		n.must(errOf(n.Client.CreateContainer(n.Context(), n.Request("s1", "app", 1))))
		if took := time.Since(begin); took != time.Hour || len(n.rt.Live()) != 0 {
			n.Errorf("created after %v beside %v, want after the 1h of grace", took, n.rt.Live())
		}
		n.WantCalls("CreateContainer s1, StopContainer c1, CreateContainer s1", "CreateContainer", "StopContainer")
		n.wantEvents("unknown_stopped c1")
	})
}

func TestStopThatHangsEndsSoonAfterItsGrace(t *testing.T) {
	onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
		n.Sandbox(web, 0)
		n.StartUnknown("s1", "app", 0)
		n.rt.Inject(lifecycletest.Fault{Method: "StopContainer", Delay: 1000 * time.Hour})
		begin := time.Now()
		if err := errOf(n.Client.CreateContainer(n.Context(), n.Request("s1", "app", 1))); err == nil || time.Since(begin) != 150*time.Second {
			n.Errorf("got %v after %v, want a failure after 2m30s", err, time.Since(begin))
		}
	})
}

// startStubborn leaves c1 in unknown state, with a stop that takes an hour.
func (n *node) startStubborn() {
	pod := web
	pod.Grace = time.Hour
	n.must(n.rt.IgnoreSignals(n.StartUnknown(n.Sandbox(pod, 0), "app", 0)))
}

// The creation then passes through, as it would have without the interceptor.
func TestCloseEndsTheStopsUnderWay(t *testing.T) {
	onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
		n.startStubborn()
		time.AfterFunc(time.Second, func() { _ = n.interceptor.Close() })
		if took := timed(func() { n.must(errOf(n.create(1))) }); took != time.Second {
			n.Errorf("the creation took %v, want 1s", took)
		}
		n.wantEvents("unknown_stop_failed c1")
		n.WantCalls("CreateContainer s1, StopContainer c1, CreateContainer s1", "CreateContainer", "StopContainer")
	})
}
