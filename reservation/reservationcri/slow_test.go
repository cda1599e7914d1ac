//go:build go1.25

package reservationcri_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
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
				req.Config.Mounts = []*runtimeapi.Mount{{ContainerPath: "/dev/termination-log", HostPath: differs}}
				return create(n, req)
			}
			before, start := len(n.Runtime.Calls(method)), time.Now()
			n.Runtime.Inject(lifecycletest.Fault{Method: method, Delay: 150 * time.Second})
			wantError(n, call("/termination-log/1"), codes.DeadlineExceeded, "")
			time.Sleep(10 * time.Second)
			wantError(n, call("/termination-log/2"), codes.AlreadyExists, "creation in progress")
			time.Sleep(17 * time.Second)
			wantID(n, call("/termination-log/3"), id)
			if took := time.Since(start); took != 150*time.Second {
				n.Errorf("answered at %v", took)
			}
			wantCalls(n, method, before+1)
			n.WantEvents("joined", "joined")

			time.Sleep(24 * time.Hour) // what the runtime lists never expires
			n.WantCalls("", removals...)
		})
	}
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
		synctest.Wait() // The first caller must have its panic before the test ends its context.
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

func TestReportOnlyCreationEndsWithItsCaller(t *testing.T) {
	onNode(t, reservationcri.Options{ReportOnly: true}, func(n *fakenode.Node) {
		n.Runtime.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: time.Hour})
		wantError(n, create(n, n.Request("s1", "app", 0)), codes.DeadlineExceeded, "")
		synctest.Wait()
		n.Must(create(n, n.Request("s1", "app", 0)).err)
	})
}

func TestHiddenContainerIsHandedOverOrRemoved(t *testing.T) {
	for cause, tc := range map[string]struct {
		act    func(*fakenode.Node) error
		listed int
	}{
		"a retry": {func(n *fakenode.Node) error { return create(n, n.Request("s1", "app", 0)).err }, 1},
		"its start": {func(n *fakenode.Node) error {
			_, err := n.Client.StartContainer(n.Context(), &runtimeapi.StartContainerRequest{ContainerId: "c1"})
			return err
		}, 1},
		"the stop of its sandbox": {func(n *fakenode.Node) error {
			_, err := n.Client.StopPodSandbox(n.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: "s1"})
			return err
		}, 0},
		"the removal of its sandbox": {func(n *fakenode.Node) error {
			_, err := n.Client.RemovePodSandbox(n.Context(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: "s1"})
			return err
		}, 0},
	} {
		onNode(t, reservationcri.Options{}, func(n *fakenode.Node) {
			abandon(n, fakenode.Patience+time.Second)
			time.Sleep(2 * time.Second)
			n.Must(tc.act(n))
			if got := listed(n); got != tc.listed {
				n.Errorf("after %s, %d are listed", cause, got)
			}
			wantCalls(n, "RemoveContainer", 1-tc.listed)
		})
	}
}
