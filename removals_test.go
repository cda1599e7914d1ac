//go:build go1.25

package crikit_test

import (
	"context"
	"errors"
	"testing"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func TestLivenessDecidesWhatIsRemoved(t *testing.T) {
	for _, tc := range []struct {
		name     string
		sandbox  bool   // the request is for the sandbox's name
		alive    string // the ID that has a process
		exitCode int
	}{
		{"a container that is gone, whatever its exit code", false, "", 255},
		{"a container that lives, whatever its exit code", false, "c1", 0},
		{"an empty sandbox", true, "", 255},
		{"a sandbox whose container lives", true, "c1", 0},
		{"a sandbox whose infra process lives", true, "s1", 0},
	} {
		isAlive := func(_ context.Context, id string) (bool, error) { return id == tc.alive, nil }
		t.Run(tc.name, func(t *testing.T) {
			onNode(t, lifecycletest.Containerd, crikit.Options{RemoveExited: true, IsAlive: isAlive}, func(n *node) {
				n.must(n.rt.Exit(n.Start(n.Sandbox(web, 0), "app", 0), tc.exitCode))
				var err error
				if tc.sandbox {
					n.must(n.rt.MakeNotReady("s1"))
					_, err = n.RunPodSandbox(web.RunRequest(0))
				} else {
					_, err = n.create(0)
				}
				if tc.alive == "" {
					n.must(err)
					n.wantCalls(1, removals...)
				} else {
					n.wantError(err, codes.AlreadyExists, "it has a live process")
					n.wantCalls(0, removals...)
				}
			})
		})
	}
}

// withRivals is a runtime that has rivals under one name, and ignores filters.
type withRivals struct {
	*lifecycletest.Runtime
	containers []*runtimeapi.Container
}

func (r withRivals) ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	return &runtimeapi.ListContainersResponse{Containers: r.containers}, nil
}

func TestRivalsAndUnfilteredListings(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		req := n.Request(n.Sandbox(web, 0), "app", 0)
		create := func(ctx context.Context, containers ...*runtimeapi.Container) error {
			n.intercept(withRivals{n.rt, containers}, crikit.Options{RemoveExited: true})
			n.must(errOf(n.Client.Version(n.ctx(), &runtimeapi.VersionRequest{})))
			return errOf(n.callWith(ctx, fakenode.Service+"CreateContainer", req, &runtimeapi.CreateContainerResponse{}, nil))
		}
		container := func(id, sandbox string, state runtimeapi.ContainerState) *runtimeapi.Container {
			return &runtimeapi.Container{Id: id, PodSandboxId: sandbox, Metadata: req.Config.Metadata, State: state}
		}
		const exited, running = runtimeapi.ContainerState_CONTAINER_EXITED, runtimeapi.ContainerState_CONTAINER_RUNNING
		a, b := container("a", "s1", running), container("b", "s1", running)
		x, y := container("x", "s1", exited), container("y", "s1", exited)
		n.wantError(create(n.Context(), x, a, b), codes.AlreadyExists, `is held by "b" (running`)
		n.wantError(create(n.Context(), b, a, x), codes.AlreadyExists, `is held by "b" (running`)
		ended, cancel := context.WithCancel(n.Context())
		cancel()
		if err := create(ended, x); !errors.Is(err, context.Canceled) {
			n.Errorf("for a caller that has left: %v", err)
		}
		n.wantCalls(0, removals...)
		n.must(create(n.Context(), x, y, container("z", "another-pod", exited)))
		n.WantCalls("RemoveContainer y, RemoveContainer x", "RemoveContainer", "StopPodSandbox", "RemovePodSandbox")
	})
}
