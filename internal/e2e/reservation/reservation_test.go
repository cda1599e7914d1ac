//go:build linux

// Package reservation_test runs package reservation against a real runtime.
package reservation_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation"
	"github.com/crikit/crikit/reservation/reservationcri"
)

func style() reservationcri.Style {
	if guest.OnCRIO() {
		return reservationcri.CRIO
	}
	return reservationcri.Containerd
}

// The registry is told of an exit that did not happen, and not of the one that
// did. It asks the kernel, and removes the holder only after the second.
func TestRegistryRemovesOnlyADeadHolder(t *testing.T) {
	rt, ctx := guest.Start(t), t.Context()
	pod := rt.RunPod(t, "dead-holder", "dead-holder-uid")
	holder := pod.Start(t, "app", 0)
	pid := rt.PID(t, holder)

	names, err := reservation.New(func(ctx context.Context, h reservation.Holder) error {
		_, err := rt.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: h.ID})
		return err
	}, reservation.Options{StateOf: func(ctx context.Context, h reservation.Holder) (reservation.State, error) {
		if alive, err := lifecycle.CgroupAlive(ctx, h.ID, pod.ID, pod.Config.Linux.CgroupParent); alive || err != nil {
			return reservation.Running, err
		}
		return reservation.Exited, nil
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer names.Close()
	containers, err1 := rt.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{PodSandboxId: pod.ID}})
	sandboxes, err2 := rt.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	name, err3 := style().Container(pod.Config.GetMetadata(), &runtimeapi.ContainerMetadata{Name: "app"})
	if err := errors.Join(err1, err2, err3,
		names.Restore(ctx, style().ContainerHolders(containers.GetContainers(), sandboxes.GetItems())...),
		names.Observe(holder, reservation.Exited),
	); err != nil {
		t.Fatal(err)
	}

	var conflict *reservation.ConflictError
	if _, err := names.Reserve(ctx, name, "next"); !errors.As(err, &conflict) || conflict.Holder.State != reservation.Running || !guest.Alive(pid) {
		t.Fatalf("after a false exit: got %v, want a conflict with a running holder", err)
	}
	if _, err := rt.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: holder}); err != nil {
		t.Fatal(err)
	}
	if displaced, err := names.Reserve(ctx, name, "next"); err != nil || len(displaced) != 1 || displaced[0].ID != holder {
		t.Fatalf("after a missed exit: displaced %v, with the error %v; want %s", displaced, err, holder)
	}
	if next := pod.Start(t, "app", 0); next == holder {
		t.Error("the runtime still has the old container")
	}
}

func TestNamesAreTheRuntimes(t *testing.T) {
	rt, ctx := guest.Start(t), t.Context()
	pod := rt.RunPod(t, "names.web-0", "0b6e1c52-7d3a-4f0e-9c41-5a8d2e7f6b13")
	check := func(name string, nameErr, conflict error) {
		t.Helper()
		if nameErr != nil {
			t.Fatal(nameErr)
		}
		want := fmt.Sprintf("name %q is reserved", name)
		if guest.OnCRIO() { // It answers with the holder's ID, and only logs the conflict.
			want = "name " + name + " for id"
			guest.Run(t, "journalctl", "--sync")
			conflict = errors.New(guest.Run(t, "sh", "-c", `journalctl -o cat -u "$0" | grep "error reserving" | tail -n 1`, rt.Unit))
		}
		if !reservationcri.IsConflict(conflict) || !strings.Contains(conflict.Error(), want) {
			t.Errorf("the runtime said: %v\nwant a conflict with: %s", conflict, want)
		}
	}

	_, conflict := rt.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: pod.Config})
	name, err := style().Sandbox(pod.Config.GetMetadata())
	check(name, err, conflict)

	for _, attempt := range []int{0, 4294967295} {
		req := pod.Request("side-car", attempt)
		if _, err := rt.CreateContainer(ctx, req); err != nil {
			t.Fatal(err)
		}
		_, conflict := rt.CreateContainer(ctx, req)
		name, err := style().Container(pod.Config.GetMetadata(), req.GetConfig().GetMetadata())
		check(name, err, conflict)
	}
}

// The runtime contract covers the same for containers.
func TestSandboxIsGivenAgainUntilStopped(t *testing.T) {
	rt, ctx := guest.Start(t), t.Context()
	pod := rt.RunPod(t, "sandbox-holder", "sandbox-holder-uid")
	req := &runtimeapi.RunPodSandboxRequest{Config: pod.Config}
	runtime := rt.Server()
	names, err := reservationcri.NewInterceptor(runtime, reservationcri.Options{Style: style(), RemoveExited: true}) //nolint:staticcheck // The deprecated adapter is under test.
	if err != nil {
		t.Fatal(err)
	}
	defer names.Close()
	client := lifecycletest.Start(t, runtime, lifecycletest.ServerOptions{
		Unary: []grpc.UnaryServerInterceptor{names.UnaryServerInterceptor()},
	}).Client

	if again, err := client.RunPodSandbox(ctx, req); err != nil || again.GetPodSandboxId() != pod.ID {
		t.Fatalf("while it is ready: got %v, %v; want %s", again, err, pod.ID)
	}
	if _, err := rt.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: pod.ID}); err != nil {
		t.Fatal(err)
	}
	next, err := client.RunPodSandbox(ctx, req)
	if err != nil {
		t.Fatalf("after the stop: %v", err)
	}
	t.Cleanup(func() { rt.RemovePod(t, next.GetPodSandboxId()) })
	if _, err := rt.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: pod.ID}); status.Code(err) != codes.NotFound {
		t.Errorf("status of the removed sandbox: got %v, want NotFound", err)
	}
}
