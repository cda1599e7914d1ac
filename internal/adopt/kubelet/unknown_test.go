package kubelet_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// stopUnknown must succeed before any of the statuses is replaced or removed.
func (m *kubeGenericRuntimeManager) stopUnknown(ctx context.Context, pod *Pod, name string, statuses ...*Status) error {
	for _, s := range statuses {
		if s.Name != name || s.State != ContainerStateUnknown {
			continue
		}
		if err := m.stops.Stop(ctx, s.Instance(), func(ctx context.Context) error {
			return m.killContainer(ctx, pod, s.ID, "Container is in unknown state")
		}); err != nil {
			return err
		}
	}
	return nil
}

func (m *kubeGenericRuntimeManager) removeContainer(ctx context.Context, containerID string) error {
	defer m.stops.Forget(containerID)
	return m.runtimeService.RemoveContainer(ctx, containerID)
}

func TestGuardPatchLeavesOneProcess(t *testing.T) {
	newUnknownNode := func() *node {
		n := newNode(t)
		n.must(n.run(0))
		n.must(n.runtime.MakeUnknown("c1", lifecycletest.UnknownOptions{Persist: true, Orphan: true}))
		return n
	}
	n := newUnknownNode()
	if n.must(n.run(1)); len(n.runtime.Live()) != 2 {
		t.Fatalf("without the patch %v are live, want two", n.runtime.Live())
	}

	n = newUnknownNode()
	old := n.getPodContainerStatuses()[0]
	n.must(n.stopUnknown(t.Context(), n.pod, "sidecar", old))
	n.runtime.Inject(lifecycletest.Fault{Method: "StopContainer", Times: 1, Err: errors.New("shim is down")})
	if err := n.stopUnknown(t.Context(), n.pod, "app", old); err == nil {
		t.Error("a failed stop let the restart go ahead")
	}
	n.must(n.stopUnknown(t.Context(), n.pod, "app", old))
	n.must(n.run(1))
	n.must(n.stopUnknown(t.Context(), n.pod, "app", n.getPodContainerStatuses()...))
	n.must(n.removeContainer(t.Context(), old.ID.ID))
	if live, stops := n.runtime.Live(), len(n.runtime.Calls("StopContainer")); !slices.Equal(live, []string{"c2"}) || stops != 2 {
		t.Errorf("%v are live after %d stops, want c2 after one failure and one success", live, stops)
	}
	if n.stops.Stopped(old.Instance()) {
		t.Error("the removed container is still remembered")
	}
}
