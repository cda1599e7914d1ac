package kubelet_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis"

	"github.com/crikit/crikit/lifecycle"
)

func (m *kubeGenericRuntimeManager) startContainer(ctx context.Context, pod *Pod, create func(context.Context) (string, error)) error {
	uid := string(pod.UID)
	if err := m.gate.Wait(ctx, uid, m.pullImage); err != nil {
		return err
	}
	id, err := m.gate.Do(ctx, uid, create)
	if err == nil {
		_, err = m.gate.Do(ctx, uid, func(ctx context.Context) (string, error) {
			return id, m.runtimeService.StartContainer(ctx, id)
		})
	}
	if errors.Is(err, lifecycle.ErrPodDeleted) && id != "" {
		return errors.Join(err, m.killContainer(ctx, pod, ContainerID{ID: id}, "Pod was deleted"))
	}
	return err
}

// beforeStart is a runtime service that calls a function as a start is sent.
type beforeStart struct {
	cri.RuntimeService
	call func()
}

func (b beforeStart) StartContainer(ctx context.Context, id string) error {
	b.call()
	return b.RuntimeService.StartContainer(ctx, id)
}

func TestGatePatchLeavesNothingOfADeletedPodRunning(t *testing.T) {
	for during, want := range map[string]string{"pull": "", "create": "Create Stop", "start": "Create Start Stop"} {
		n := newNode(t)
		gate, pod, attempt := n.gate, n.pod, 0
		at := func(step string) {
			if step == during {
				gate.MarkDeleted(string(pod.UID)) // in UpdatePod, when termination is first requested
			}
		}
		n.pullImage = func(ctx context.Context) error { at("pull"); return ctx.Err() }
		n.runtimeService = beforeStart{n.runtimeService, func() { at("start") }}
		create := func(ctx context.Context) (string, error) { at("create"); return n.create(ctx, attempt) }

		err := n.startContainer(t.Context(), pod, create)
		var calls []string
		for _, call := range n.runtime.Calls("CreateContainer", "StartContainer", "StopContainer") {
			calls = append(calls, strings.TrimSuffix(call.Method, "Container"))
		}
		if got := strings.Join(calls, " "); got != want || !errors.Is(err, lifecycle.ErrPodDeleted) || len(n.runtime.Live()) != 0 {
			t.Errorf("deleted during the %s: calls %q, error %v, live %v; want calls %q", during, got, err, n.runtime.Live(), want)
		}

		gate.Forget(string(pod.UID)) // where the pod's entry leaves podSyncStatuses
		during, attempt = "", 1
		if err := n.startContainer(t.Context(), pod, create); err != nil || len(n.runtime.Live()) != 1 {
			t.Errorf("the pod's return: error %v, live %v", err, n.runtime.Live())
		}
	}
}
