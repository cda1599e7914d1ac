//go:build go1.25

package lifecyclecri_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	internalapi "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/testing/criservice"
	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func wrap(n *fakenode.Node) internalapi.RuntimeService {
	client := lifecycletest.Start(n, n.Runtime, lifecycletest.ServerOptions{}).Client
	service, closer, err := lifecyclecri.WrapRuntime(criservice.New(client), lifecyclecri.Options{})
	n.Must(err)
	n.Cleanup(func() { n.Must(closer.Close()) })
	return service
}

func TestWrapperStopsUnknownContainers(t *testing.T) {
	onNode(t, func(n *fakenode.Node) {
		service, ctx, req := wrap(n), n.Context(), n.Request("s1", "app", 1)
		n.StartUnknown("s1", "app", 0)
		sidecar := n.StartUnknown("s1", "sidecar", 0)
		calls := func() (createErr, removeErr error) {
			_, err := service.CreateContainer(ctx, "s1", req.Config, req.SandboxConfig)
			return err, service.RemoveContainer(ctx, sidecar)
		}
		n.Runtime.Inject(lifecycletest.Fault{Method: "StopContainer", Times: 2, Err: errors.New("shim is down")})
		if createErr, removeErr := calls(); createErr == nil || removeErr == nil {
			n.Errorf("while stops fail: errors %v and %v", createErr, removeErr)
		}
		n.Must(errors.Join(calls()))
		n.WantCalls("CreateContainer s1, CreateContainer s1, StopContainer c1, StopContainer c2, StopContainer c1, CreateContainer s1, StopContainer c2, RemoveContainer c2", "CreateContainer", "StopContainer", "RemoveContainer")
		if got := n.Runtime.Calls("StopContainer")[2].Grace; got != 30*time.Second {
			n.Errorf("grace = %v, want 30s", got)
		}
	})
}

func TestWrapperCorrectsTimes(t *testing.T) {
	onNode(t, func(n *fakenode.Node) {
		n.Misdate("s1")
		n.Must(n.Runtime.MakeUnknown("c2", lifecycletest.UnknownOptions{}))
		n.Sandbox(web, 1)
		service, ctx := wrap(n), n.Context()
		n.Serve(n.Runtime, lifecycletest.ServerOptions{}) // for the true times
		c2, s2 := n.ContainerStatus("c2").CreatedAt, n.PodSandboxStatus("s2").Status.CreatedAt
		want := []int64{c2 - 1, c2 - 1, s2 - 1, s2 - 1}
		read := func() ([]int64, []error) {
			containers, err1 := service.ListContainers(ctx, &runtimeapi.ContainerFilter{Id: "c1"})
			container, err2 := service.ContainerStatus(ctx, "c1", false)
			sandboxes, err3 := service.ListPodSandbox(ctx, &runtimeapi.PodSandboxFilter{Id: "s1"})
			sandbox, err4 := service.PodSandboxStatus(ctx, "s1", false)
			return []int64{
				fakenode.Times(containers)["c1"], container.GetStatus().GetCreatedAt(),
				fakenode.Times(sandboxes)["s1"], sandbox.GetStatus().GetCreatedAt(),
			}, []error{err1, err2, err3, err4}
		}
		times, errs := read()
		for call, got := range times {
			if got != want[call] || errs[call] != nil {
				n.Errorf("call %d: dated %d, error %v; want %d", call, got, errs[call], want[call])
			}
		}

		n.Runtime.Inject(lifecycletest.Fault{Err: errors.New("down")})
		_, errs = read()
		for call, err := range errs {
			if err == nil {
				n.Errorf("call %d hid the runtime's error", call)
			}
		}
	})
}

func TestWrapperSeesSandboxesComeAndGo(t *testing.T) {
	onNode(t, func(n *fakenode.Node) {
		service, ctx := wrap(n), n.Context()
		createdAt := func(id string) int64 {
			resp, err := service.PodSandboxStatus(ctx, id, false)
			n.Must(err)
			return resp.Status.CreatedAt
		}
		truth := createdAt("s1")
		n.Runtime.StepClock(-time.Hour)
		id, err := service.RunPodSandbox(ctx, web.RunRequest(1).Config, "")
		if n.Must(err); createdAt("s1") != createdAt(id)-1 {
			n.Error("s1 is not dated just before its successor")
		}
		if n.Must(service.RemovePodSandbox(ctx, id)); createdAt("s1") != truth {
			n.Error("s1 is misdated after its successor's removal")
		}
	})
}

func TestWrapperCorrectsEventsUntilTheStreamEnds(t *testing.T) {
	for name, end := range map[string]func(*fakenode.Node, context.CancelFunc){
		"the runtime restarts": func(n *fakenode.Node, _ context.CancelFunc) { n.Runtime.Restart() },
		"the caller leaves with events unread": func(n *fakenode.Node, cancel context.CancelFunc) {
			n.Start("s1", "app", 3)
			synctest.Wait()
			cancel()
		},
	} {
		onNode(t, func(n *fakenode.Node) {
			n.Misdate("s1")
			ctx, cancel := context.WithCancel(n.Context())
			defer cancel()
			service, events, done := wrap(n), make(chan *runtimeapi.ContainerEventResponse), make(chan error)
			go func() { done <- service.GetContainerEvents(ctx, events, nil) }()
			synctest.Wait()
			n.Must(n.Runtime.Exit("c2", 1))
			if times := fakenode.Times((<-events).ContainersStatuses); times["c1"] != times["c2"]-1 {
				n.Errorf("times = %v, want c1 just before c2", times)
			}
			end(n, cancel)
			if err := <-done; err == nil {
				n.Errorf("%s: no error", name)
			}
		})
	}
}
