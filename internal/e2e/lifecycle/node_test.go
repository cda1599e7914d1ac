//go:build linux

package lifecycle_test

import (
	"cmp"
	"context"
	"slices"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

const (
	created = runtimeapi.ContainerState_CONTAINER_CREATED
	running = runtimeapi.ContainerState_CONTAINER_RUNNING
	exited  = runtimeapi.ContainerState_CONTAINER_EXITED
)

// node is a runtime with one pod.
type node struct {
	*testing.T
	runtime *guest.Runtime
	pod     *guest.Pod
	guard   *lifecycle.StopGuard
	stopped []string // by the interceptor
}

func newNode(t *testing.T, pod string) *node { return newNodeOn(t, guest.Containerd(t), pod) }

func newNodeOn(t *testing.T, runtime *guest.Runtime, pod string) *node {
	return &node{T: t, runtime: runtime, pod: runtime.RunPod(t, pod, "lifecycle-"+pod), guard: lifecycle.NewStopGuard(lifecycle.StopGuardOptions{})}
}

func (n *node) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *node) create(name string, attempt int) string {
	n.Helper()
	resp, err := n.runtime.CreateContainer(n.Context(), n.pod.Request(name, attempt))
	n.must(err)
	return resp.ContainerId
}

func (n *node) start(ctx context.Context, id string) error {
	_, err := n.runtime.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: id})
	return err
}

func (n *node) stop(ctx context.Context, id string) error {
	_, err := n.runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: 5})
	return err
}

func (n *node) exit(id string) {
	n.Helper()
	n.must(n.stop(n.Context(), id))
	n.runtime.WaitFor(n, id, exited)
}

func (n *node) history(client runtimeapi.RuntimeServiceClient, name string) []*runtimeapi.Container {
	n.Helper()
	resp, err := client.ListContainers(n.Context(), &runtimeapi.ListContainersRequest{
		Filter: &runtimeapi.ContainerFilter{LabelSelector: n.pod.Request(name, 0).Config.Labels},
	})
	n.must(err)
	return resp.Containers
}

func newestByTime(history []*runtimeapi.Container) *runtimeapi.Container {
	return slices.MaxFunc(history, func(a, b *runtimeapi.Container) int { return cmp.Compare(a.CreatedAt, b.CreatedAt) })
}

// sync follows the plan under the policy Always, and returns what it started.
func (n *node) sync(name string) string {
	n.Helper()
	actions := lifecycle.Plan(n.history(n.runtime, name), lifecyclecri.Container, n.guard.Stopped,
		lifecycle.PlanOptions[*runtimeapi.Container]{Restart: func(*runtimeapi.Container) bool { return true }})
	for _, c := range actions.Discard {
		_, err := n.runtime.RemoveContainer(n.Context(), &runtimeapi.RemoveContainerRequest{ContainerId: c.Id})
		n.must(err)
	}
	for _, c := range actions.Stop {
		n.must(n.guard.Stop(n.Context(), lifecyclecri.Container(c), func(ctx context.Context) error { return n.stop(ctx, c.Id) }))
	}
	switch {
	case len(actions.Stop) > 0:
		return n.sync(name)
	case actions.Start:
		return n.pod.Start(n, name, actions.Attempt)
	}
	return ""
}

func (n *node) wantStatusesToMatch(client runtimeapi.RuntimeServiceClient, history []*runtimeapi.Container) {
	n.Helper()
	if len(history) < 2 {
		n.Fatalf("%d attempts are listed, want at least 2", len(history))
	}
	for _, c := range history {
		resp, err := client.ContainerStatus(n.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: c.Id})
		n.must(err)
		if got := resp.Status.CreatedAt; got != c.CreatedAt || got <= 0 {
			n.Errorf("attempt %d: created at %d in its status and %d in the listing", c.Metadata.Attempt, got, c.CreatedAt)
		}
	}
}

// intercepted returns a client whose calls reach containerd through an
// Interceptor.
func (n *node) intercepted() runtimeapi.RuntimeServiceClient {
	upstream := n.runtime.Server()
	interceptor, err := lifecyclecri.NewInterceptor(upstream, lifecyclecri.Options{OnEvent: func(_ context.Context, e lifecyclecri.Event) { //nolint:staticcheck // The deprecated adapter is under test.
		n.Log(e)
		if e.Kind == lifecyclecri.EventStopped {
			n.stopped = append(n.stopped, e.ID)
		}
	}})
	n.must(err)
	n.Cleanup(func() { _ = interceptor.Close() })
	var opts lifecycletest.ServerOptions
	opts.Unary = append(opts.Unary, interceptor.UnaryServerInterceptor())
	return lifecycletest.Start(n, upstream, opts).Client
}
