package main

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// socketPath is short, as a socket's must be.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "doctor")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "sock")
}

func TestLiveRuntime(t *testing.T) {
	rt, socket, ctx := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{}), socketPath(t), t.Context()
	lifecycletest.Start(t, rt, lifecycletest.ServerOptions{Socket: socket})
	ask := func() result { return doctor(t, "", "-endpoint", "unix://"+socket, "-timeout", "1m") }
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
		if r.wantRefusal(t, `out of\x1border`); r.String() != want {
			t.Errorf("with %s failing: got %q, want %q", method, r, want)
		}
	}
}

func TestEndpointThatDoesNotAnswer(t *testing.T) {
	socket := socketPath(t)
	doctor(t, "", "-endpoint", "unix://"+socket).wantRefusal(t, "Unavailable")
	doctor(t, "", "-endpoint", "unix://").wantRefusal(t, "must be unix:///")
	doctor(t, "", "-endpoint", "other://"+socket).wantRefusal(t, "must be unix:///")

	silent, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	doctor(t, "", "-endpoint", "unix://"+socket, "-timeout", "10ms").wantRefusal(t, "DeadlineExceeded")
}
