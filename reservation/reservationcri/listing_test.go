package reservationcri_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/reservation"
)

func TestHolders(t *testing.T) {
	sandboxes := []*runtimeapi.PodSandbox{
		{Id: "s0", Metadata: podMeta("web", "ns", "u1", 0), State: runtimeapi.PodSandboxState_SANDBOX_NOTREADY},
		{Id: "s1", Metadata: podMeta("a_b", "ns", "u2", 1), State: runtimeapi.PodSandboxState_SANDBOX_READY, CreatedAt: 5},
		{Id: "s2"},
	}
	want := []reservation.Holder{
		{Name: "k8s_web_ns_u1_0", ID: "s0", State: reservation.Unknown},
		{Name: "k8s_a_b_ns_u2_1", ID: "s1", State: reservation.Created, Since: time.Unix(0, 5)},
		{ID: "s2", State: reservation.Created},
	}
	if got := crio.SandboxHolders(sandboxes); !slices.Equal(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}

	containers := []*runtimeapi.Container{
		{Id: "c0", PodSandboxId: "s0", Metadata: containerMeta("app", 0), State: runtimeapi.ContainerState_CONTAINER_EXITED, CreatedAt: 7},
		{Id: "c1", PodSandboxId: "s0", Metadata: containerMeta("app", 1), State: runtimeapi.ContainerState_CONTAINER_UNKNOWN},
		{Id: "c2", PodSandboxId: "s1", Metadata: containerMeta("app", 2), State: runtimeapi.ContainerState_CONTAINER_RUNNING},
		{Id: "c3", PodSandboxId: "missing", Metadata: containerMeta("app", 0), State: runtimeapi.ContainerState_CONTAINER_CREATED},
		{Id: "c4", PodSandboxId: "s0", State: 99},
	}
	want = []reservation.Holder{
		{Name: "app_web_ns_u1_0", ID: "c0", State: reservation.Exited, Since: time.Unix(0, 7)},
		{Name: "app_web_ns_u1_1", ID: "c1", State: reservation.Unknown},
		{Name: "app_a_b_ns_u2_2", ID: "c2", State: reservation.Running},
		{ID: "c3", State: reservation.Created},
		{ID: "c4", State: reservation.Unknown},
	}
	if got := containerd.ContainerHolders(containers, sandboxes); !slices.Equal(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

// containerd/containerd#11029
func TestSandboxHasExitedOnlyOnceStopped(t *testing.T) {
	ctx := t.Context()
	names, err := reservation.New(reservation.NoRecords, reservation.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer names.Close()
	list := func(context.Context) ([]reservation.Holder, error) {
		return containerd.SandboxHolders([]*runtimeapi.PodSandbox{
			{Id: "s0", Metadata: podMeta("web", "ns", "u1", 0), State: runtimeapi.PodSandboxState_SANDBOX_NOTREADY},
		}), nil
	}
	if err := names.Reconcile(ctx, list); err != nil {
		t.Fatal(err)
	}
	var conflict *reservation.ConflictError
	if _, err := names.Reserve(ctx, "web_ns_u1_0", "s1"); !errors.As(err, &conflict) || conflict.Holder.ID != "s0" {
		t.Errorf("before the stop: got %v, want a conflict with s0", err)
	}
	if err := errors.Join(names.Observe("s0", reservation.Exited), names.Reconcile(ctx, list)); err != nil {
		t.Fatal(err)
	}
	if displaced, err := names.Reserve(ctx, "web_ns_u1_0", "s1"); err != nil || len(displaced) != 1 || displaced[0].ID != "s0" {
		t.Errorf("after the stop: displaced %v, with the error %v", displaced, err)
	}
}
