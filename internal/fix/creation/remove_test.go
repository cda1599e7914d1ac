package creation_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/fix/creation"
	"github.com/crikit/crikit/internal/liveness"
	"github.com/crikit/crikit/internal/liveness/livenesstest"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation/reservationcri"
)

// oneExited is a runtime with IDs of the real form, by which cgroups are named.
// It lists one sandbox, and in it one container as exited.
type oneExited struct {
	sandbox   *runtimeapi.PodSandbox
	container *runtimeapi.Container
	exitCode  int32
	removed   bool
}

func (r *oneExited) ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	return &runtimeapi.ListPodSandboxResponse{Items: []*runtimeapi.PodSandbox{r.sandbox}}, nil
}

func (r *oneExited) ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	return &runtimeapi.ListContainersResponse{Containers: []*runtimeapi.Container{r.container}}, nil
}

func (r *oneExited) ContainerStatus(context.Context, *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	return &runtimeapi.ContainerStatusResponse{Status: &runtimeapi.ContainerStatus{State: r.container.State, ExitCode: r.exitCode}}, nil
}

func (r *oneExited) StopPodSandbox(context.Context, *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error) {
	return nil, nil
}

func (r *oneExited) RemovePodSandbox(context.Context, *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error) {
	r.removed = true
	return nil, nil
}

func (r *oneExited) RemoveContainer(context.Context, *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error) {
	r.removed = true
	return nil, nil
}

func succeed[Req, Resp any](context.Context, *Req) (*Resp, error) { return new(Resp), nil }

// The rest of the fix is tested through the root package, which reads the real kernel.
func TestKernelDecidesWhatIsRemoved(t *testing.T) {
	sandboxID, containerID := strings.Repeat("a", 64), strings.Repeat("b", 64)
	pod := lifecycletest.Pod{Name: "web"}
	run, create := pod.RunRequest(0), pod.CreateRequest(sandboxID, "app", 0)
	for _, tc := range []struct {
		name        string
		sandbox     bool
		populated   string // the ID whose cgroup has a process
		exitCode    int32
		wantRemoved bool
	}{
		{"a container that is gone, whatever its exit code", false, "", 255, true},
		{"a container that lives, whatever its exit code", false, containerID, 0, false},
		{"an empty sandbox", true, "", 255, true},
		{"a sandbox whose container lives", true, containerID, 0, false},
		{"a sandbox whose infra process lives", true, sandboxID, 0, false},
	} {
		root := t.TempDir()
		err := os.WriteFile(filepath.Join(root, "cgroup.controllers"), nil, 0o600)
		if dir := filepath.Join(root, tc.populated); tc.populated != "" {
			err = errors.Join(err, os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, "cgroup.events"), []byte("populated 1\n"), 0o600))
		}
		rt := &oneExited{
			sandbox: &runtimeapi.PodSandbox{Id: sandboxID, Metadata: run.Config.Metadata, Labels: run.Config.Labels},
			container: &runtimeapi.Container{
				Id: containerID, PodSandboxId: sandboxID, Metadata: create.Config.Metadata, Labels: create.Config.Labels,
				State: runtimeapi.ContainerState_CONTAINER_EXITED,
			},
			exitCode: tc.exitCode,
		}
		if tc.sandbox {
			rt.sandbox.State = runtimeapi.PodSandboxState_SANDBOX_NOTREADY
		}
		if err != nil {
			t.Fatal(err)
		}
		node := cri.NewNode(rt, cri.Settings{Cgroups: liveness.Cgroups{Root: root, Proc: livenesstest.Node(t).Proc}})
		fix := creation.New(node, rt, creation.Settings{Namer: reservationcri.Containerd, DisableJoin: true, RemoveExited: true})
		if tc.sandbox {
			_, err = fix.RunPodSandbox(t.Context(), node.NewCreation(t.Context(), cri.NewSandbox(run)), run, succeed)
		} else {
			_, err = fix.CreateContainer(t.Context(), node.NewCreation(t.Context(), cri.NewContainer(create)), create, succeed)
		}
		if rt.removed != tc.wantRemoved || !tc.wantRemoved && (err == nil || !strings.Contains(err.Error(), "it has a live process")) {
			t.Errorf("%s: removed %t, error %v", tc.name, rt.removed, err)
		}
		_ = node.Close()
	}
}
