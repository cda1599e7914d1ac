package doctor

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/liveness"
	"github.com/crikit/crikit/internal/liveness/livenesstest"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// socketPath is relative to a new working directory, since a socket's path must be short.
func socketPath(t *testing.T) string {
	t.Chdir(t.TempDir())
	return "sock"
}

func endpoint(t *testing.T, address string, cgroups *liveness.Cgroups) result {
	t.Helper()
	return resultOf(t, Endpoint(t.Context(), address, cgroups))
}

func TestLiveRuntime(t *testing.T) {
	rt, socket, ctx := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{}), socketPath(t), t.Context()
	lifecycletest.Start(t, rt, lifecycletest.ServerOptions{Socket: socket})
	ask := func() result { return endpoint(t, "unix://"+socket, nil) }
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	runPod := func(pod lifecycletest.Pod) {
		_, err := rt.RunPodSandbox(ctx, pod.RunRequest(0))
		check(err)
	}
	start := func(pod lifecycletest.Pod, sandbox string, attempt int) {
		resp, err := rt.CreateContainer(ctx, pod.CreateRequest(sandbox, "app", attempt))
		check(err)
		_, err = rt.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: resp.ContainerId})
		check(err)
	}

	old, current := lifecycletest.Pod{Name: "web", UID: "u1"}, lifecycletest.Pod{Name: "web", UID: "u2"}
	runPod(old)
	start(old, "s1", 0)
	ask().want(t, "")

	_, err := rt.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: "s1"})
	check(err)
	runPod(current)
	start(current, "s2", 0)
	check(rt.Exit("c2", 1))
	rt.StepClock(-time.Hour)
	start(current, "s2", 1)
	start(current, "s2", 2)
	check(rt.MakeUnknown("c3", lifecycletest.UnknownOptions{}))
	before := len(rt.Calls())
	ask().want(t, "1 c2 c4; 2 c3; 5 c1 c2 c3 c4")
	for _, call := range rt.Calls()[before:] {
		if !strings.HasPrefix(call.Method, "List") {
			t.Errorf("the doctor called %s", call.Method)
		}
	}

	for method, want := range map[string]string{"ListPodSandbox": "", "ListContainers": "", "ListContainerStats": "1 c2 c4; 2 c3"} {
		lift := rt.Inject(lifecycletest.Fault{Method: method, Err: errors.New("out of\x1border")})
		r := ask()
		lift()
		if r.wantRefusal(t, "out of\x1border"); r.String() != want {
			t.Errorf("with %s failing: got %q, want %q", method, r, want)
		}
	}
}

func TestEndpointThatDoesNotAnswer(t *testing.T) {
	socket := socketPath(t)
	endpoint(t, "unix://"+socket, nil).wantRefusal(t, "Unavailable")
	endpoint(t, "unix://", nil).wantRefusal(t, "must be unix:///")
	endpoint(t, "other://"+socket, nil).wantRefusal(t, "must be unix:///")

	silent, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	resultOf(t, Endpoint(ctx, "unix://"+socket, nil)).wantRefusal(t, "DeadlineExceeded")
}

// lister is a runtime that lists the containers of a function.
type lister struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	containers func() []*runtimeapi.Container
}

func (l lister) ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	return &runtimeapi.ListContainersResponse{Containers: l.containers()}, nil
}

func (lister) ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	return &runtimeapi.ListPodSandboxResponse{}, nil
}

func (lister) ListContainerStats(context.Context, *runtimeapi.ListContainerStatsRequest) (*runtimeapi.ListContainerStatsResponse, error) {
	return &runtimeapi.ListContainerStatsResponse{}, nil
}

func TestKernelCheck(t *testing.T) {
	const running, exited = runtimeapi.ContainerState_CONTAINER_RUNNING, runtimeapi.ContainerState_CONTAINER_EXITED
	id := func(digit string) string { return strings.Repeat(digit, 64) }
	container := func(digit, name string, attempt uint32, state runtimeapi.ContainerState) *runtimeapi.Container {
		return &runtimeapi.Container{
			Id: id(digit), PodSandboxId: id("f"), State: state, CreatedAt: 9 - int64(attempt),
			Metadata: &runtimeapi.ContainerMetadata{Name: name, Attempt: attempt},
		}
	}
	var calls atomic.Int32
	server, socket := grpc.NewServer(), socketPath(t)
	runtimeapi.RegisterRuntimeServiceServer(server, lister{containers: func() []*runtimeapi.Container {
		ending := exited
		if calls.Add(1) == 1 {
			ending = running
		}
		return []*runtimeapi.Container{
			container("a", "app", 0, exited), container("b", "app", 1, running),
			container("c", "gone", 0, running), container("d", "done", 0, exited), container("e", "ending", 0, ending),
		}
	}})
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }() // It ends with Stop.
	defer server.Stop()

	root := t.TempDir()
	for _, file := range []string{"cgroup.controllers", id("a") + "/cgroup.events", id("b") + "/cgroup.events"} {
		path := filepath.Join(root, file)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte("populated 1\n"), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	r := endpoint(t, "unix://"+socket, &liveness.Cgroups{Root: root, Proc: livenesstest.Node(t).Proc})
	r.want(t, "1 aaaa bbbb; 2 aaaa; 2 cccc")
	r.wantText(t, "exited-but-alive", "systemctl stop 'cri*[od]-"+id("a")+".scope'", "running-but-gone", "containerd or crio", "!crictl rm")

	r = endpoint(t, "unix://"+socket, nil)
	r.want(t, "1 aaaa bbbb")
	r.wantText(t, "crictl rm "+id("a"))

	if r = endpoint(t, "unix://"+socket, &liveness.Cgroups{Root: t.TempDir()}); !strings.Contains(r.remarks(), "cannot tell which containers are alive") {
		t.Errorf("with no cgroups: %q", r.remarks())
	}
}
