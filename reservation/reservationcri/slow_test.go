//go:build go1.25

package reservationcri_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation/reservationcri"
)

// containerd/containerd#4604
func TestRetryJoinsASlowCreation(t *testing.T) {
	for method, id := range map[string]string{"CreateContainer": "c1", "RunPodSandbox": "s2"} {
		onNode(t, reservationcri.Options{}, func(n *fakenode.Node) {
			call := func(differs string) answer {
				if method == "RunPodSandbox" {
					return run(n, web.RunRequest(1))
				}
				req := n.Request("s1", "app", 0)
				req.Config.Mounts = []*runtimeapi.Mount{{HostPath: differs}}
				return create(n, req)
			}
			before, start := len(n.Runtime.Calls(method)), time.Now()
			n.Runtime.Inject(lifecycletest.Fault{Method: method, Delay: 150 * time.Second})
			wantError(n, call("/termination-log/1"), codes.DeadlineExceeded, "")
			time.Sleep(10 * time.Second)
			wantID(n, call("/termination-log/2"), id)
			if took := time.Since(start); took != 150*time.Second {
				n.Errorf("answered at %v", took)
			}
			wantCalls(n, method, before+1)
			n.WantEvents("joined")

			time.Sleep(24 * time.Hour) // what the runtime lists never expires
			n.WantCalls("", removals...)
		})
	}
}

func TestRetryGetsTheFailure(t *testing.T) {
	onNode(t, reservationcri.Options{}, func(n *fakenode.Node) {
		n.Runtime.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: 300 * time.Second, Err: status.Error(codes.Internal, "no space")})
		wantError(n, create(n, n.Request("s1", "app", 0)), codes.DeadlineExceeded, "")
		wantError(n, create(n, n.Request("s1", "app", 0)), codes.DeadlineExceeded, "")
		wantError(n, create(n, n.Request("s1", "app", 0)), codes.Internal, "no space")
		wantCalls(n, "CreateContainer", 1)
		n.Must(create(n, n.Request("s1", "app", 0)).err)
	})
}

func TestAnotherRequestIsNotARetry(t *testing.T) {
	onNode(t, reservationcri.Options{RemoveExited: true}, func(n *fakenode.Node) {
		otherImage, otherSandbox := n.Request("s1", "app", 0), web.CreateRequest(n.Sandbox(web, 1), "app", 0)
		otherImage.Config.Image.Image = "another"
		n.Runtime.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: time.Second})
		go create(n, n.Request("s1", "app", 0))
		synctest.Wait()
		var wg sync.WaitGroup
		wg.Go(func() { wantConflict(n, create(n, otherImage), "c1", "created") })
		wg.Go(func() { wantConflict(n, create(n, otherSandbox), "c1", "created") })
		wg.Wait()

		otherHandler := web.RunRequest(0)
		otherHandler.RuntimeHandler = "kata"
		wantConflict(n, run(n, otherHandler), "s1", "created")
		n.WantEvents("conflict c1", "conflict c1", "conflict s1")
	})
}

func TestCreationHasALimit(t *testing.T) {
	for option, want := range map[time.Duration]time.Duration{0: 10 * time.Minute, time.Hour: time.Hour, time.Second: fakenode.Patience} {
		onNode(t, reservationcri.Options{CreateTimeout: option}, func(n *fakenode.Node) {
			n.Runtime.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: 24 * time.Hour})
			go create(n, n.Request("s1", "app", 0))
			for _, ended := range []bool{false, true} {
				if ended {
					time.Sleep(time.Second)
				} else {
					time.Sleep(want - time.Second)
				}
				synctest.Wait()
				if err := n.Runtime.Calls("CreateContainer")[0].Err; (err != nil) != ended {
					n.Errorf("with the option %v, the creation has the error %v; want it to end at %v", option, err, want)
				}
			}
		})
	}
}

func TestPanicEndsTheCreation(t *testing.T) {
	onNode(t, reservationcri.Options{}, func(n *fakenode.Node) {
		interceptor := intercept(n, n.Runtime, reservationcri.Options{})
		go func() {
			defer func() {
				if p := recover(); p != "oops" {
					n.Errorf("recovered %v", p)
				}
			}()
			_, _ = interceptor.UnaryServerInterceptor()(n.Context(), n.Request("s1", "app", 0), nil, func(context.Context, any) (any, error) {
				time.Sleep(time.Second)
				panic("oops")
			})
		}()
		synctest.Wait()
		wantError(n, create(n, n.Request("s1", "app", 0)), codes.Unknown, "creation panicked")
		n.Must(create(n, n.Request("s1", "app", 0)).err)
	})
}

func wantCalls(n *fakenode.Node, method string, want int) {
	n.Helper()
	if got := len(n.Runtime.Calls(method)); got != want {
		n.Errorf("%d calls of %s, want %d", got, method, want)
	}
}

// abandon starts a creation of attempt 0, and gives up before it ends.
func abandon(n *fakenode.Node, takes time.Duration) {
	n.Runtime.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: takes})
	create(n, n.Request("s1", "app", 0))
	synctest.Wait()
}

func listed(n *fakenode.Node) int {
	resp, err := n.Client.ListContainers(n.Context(), &runtimeapi.ListContainersRequest{})
	n.Must(err)
	return len(resp.GetContainers())
}

func anotherImage(n *fakenode.Node) *runtimeapi.CreateContainerRequest {
	req := n.Request("s1", "app", 0)
	req.Config.Image.Image = "another"
	return req
}

func TestUncollectedContainerIsInNoAnswer(t *testing.T) {
	onNode(t, reservationcri.Options{}, func(n *fakenode.Node) {
		abandon(n, fakenode.Patience+time.Second)
		events, err := n.Client.GetContainerEvents(n.Context(), &runtimeapi.GetEventsRequest{})
		n.Must(err)
		event, err := events.Recv()
		n.Must(err)
		sandbox, err := n.Client.PodSandboxStatus(n.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: "s1"})
		n.Must(err)
		if len(event.ContainersStatuses)+len(sandbox.ContainersStatuses)+listed(n) > 0 {
			n.Errorf("it shows: event %v, status %v, %d listed", event, sandbox, listed(n))
		}
	})
}

func TestHiddenContainerComesBack(t *testing.T) {
	for reason, cause := range map[string]func(*fakenode.Node){
		"a retry":           func(n *fakenode.Node) { wantID(n, create(n, n.Request("s1", "app", 0)), "c1") },
		"a refused request": func(n *fakenode.Node) { wantConflict(n, create(n, anotherImage(n)), "c1", "created") },
		"ten minutes":       func(*fakenode.Node) { time.Sleep(10 * time.Minute) },
		"its start": func(n *fakenode.Node) {
			_, err := n.Client.StartContainer(n.Context(), &runtimeapi.StartContainerRequest{ContainerId: "c1"})
			n.Must(err)
		},
	} {
		onNode(t, reservationcri.Options{}, func(n *fakenode.Node) {
			abandon(n, fakenode.Patience+time.Second)
			time.Sleep(2 * time.Second)
			before := listed(n)
			if cause(n); before != 0 || listed(n) != 1 {
				n.Errorf("%d listed before %s, and %d after", before, reason, listed(n))
			}
		})
	}
}

func TestAbandonedCreationGivesWayToAnotherRequest(t *testing.T) {
	onNode(t, reservationcri.Options{}, func(n *fakenode.Node) {
		abandon(n, time.Hour)
		n.Must(create(n, anotherImage(n)).err)
	})
}

func TestCreationLongerThanTheLimitSucceedsUnderTheNext(t *testing.T) {
	onNode(t, reservationcri.Options{}, func(n *fakenode.Node) {
		n.Runtime.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: 11 * time.Minute})
		began := time.Now()
		st, err := lifecycletest.NewKubelet(n.Client, lifecycletest.KubeletOptions{}).Settle(n.Context(), web, 20)
		if took := time.Since(began); !st.Ready || took > 22*time.Minute {
			n.Errorf("ready %t after %v: %v", st.Ready, took, err)
		}
	})
}

// The kubelet counts the log file of the unfinished attempt, and asks for the next.
func TestRetryForTheNextAttemptIsJoined(t *testing.T) {
	for takes, calls := range map[time.Duration]int{125 * time.Second: 1, 200 * time.Second: 1, 255 * time.Second: 2, 300 * time.Second: 2} {
		onNode(t, reservationcri.Options{}, func(n *fakenode.Node) {
			abandon(n, takes)
			var got answer
			for range calls {
				time.Sleep(10 * time.Second)
				got = create(n, n.Request("s1", "app", 1))
			}
			wantID(n, got, "c1")
			if wantCalls(n, "CreateContainer", 1); listed(n) != 1 {
				n.Errorf("after a creation of %v, %d are listed", takes, listed(n))
			}
			wantID(n, create(n, n.Request("s1", "app", 1)), "c2") // once collected, it is no answer again
		})
	}
}

func TestNextAttemptIsCreatedIfTheEarlierIsOfNoUse(t *testing.T) {
	for _, tc := range []struct {
		fault lifecycletest.Fault
		image string
	}{
		{lifecycletest.Fault{Delay: 125 * time.Second, Err: context.Canceled}, "localhost/test:1"},
		{lifecycletest.Fault{Delay: 200 * time.Second, Err: context.Canceled}, "localhost/test:1"},
		{lifecycletest.Fault{Delay: 125 * time.Second}, "another"},
	} {
		onNode(t, reservationcri.Options{}, func(n *fakenode.Node) {
			tc.fault.Method, tc.fault.Times = "CreateContainer", 1
			n.Runtime.Inject(tc.fault)
			create(n, n.Request("s1", "app", 0))
			time.Sleep(10 * time.Second)
			req := n.Request("s1", "app", 1)
			req.Config.Image.Image = tc.image
			wantID(n, create(n, req), "c2")
		})
	}
}

func TestReportOnlyCreationEndsWithItsCaller(t *testing.T) {
	onNode(t, reservationcri.Options{ReportOnly: true}, func(n *fakenode.Node) {
		n.Runtime.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: time.Hour})
		wantError(n, create(n, n.Request("s1", "app", 0)), codes.DeadlineExceeded, "")
		synctest.Wait()
		n.Must(create(n, n.Request("s1", "app", 0)).err)
	})
}
