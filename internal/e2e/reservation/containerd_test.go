//go:build linux

package reservation_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/criserver"
	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/reservation"
	"github.com/crikit/crikit/reservation/reservationcri"
)

const style = reservationcri.Containerd

// After a clock step the kubelet asks again for attempt 2, which exists
// (cri-o/cri-o#8884). Once that has exited, its name can be handed on.
func TestFault1ExitedHolder(t *testing.T) {
	rt, ctx := guest.Containerd(t), t.Context()
	pod := rt.RunPod(t, "exited-holder", "exited-holder-uid")
	first := pod.Start(t, "app", 1)
	stop(t, rt, first)
	guest.StepClock(t, -time.Hour)
	second := pod.Start(t, "app", 2)
	req := pod.Request("app", 2)
	name, err := style.Container(pod.Config.GetMetadata(), req.GetConfig().GetMetadata())
	if err != nil {
		t.Fatal(err)
	}

	names, err := reservation.New(func(ctx context.Context, h reservation.Holder) error {
		_, err := rt.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: h.ID})
		return err
	}, reservation.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer names.Close()
	reconcile := func() {
		t.Helper()
		if err := names.Reconcile(ctx, func(ctx context.Context) ([]reservation.Holder, error) {
			containers := containersOf(t, rt, pod)
			sandboxes, err := rt.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
			return style.ContainerHolders(containers, sandboxes.GetItems()), err
		}); err != nil {
			t.Fatal(err)
		}
	}
	evicting := intercept(t, criserver.Forwarder{Client: rt}, reservationcri.Options{Evict: true})

	// While it runs, it keeps its name.
	reconcile()
	var conflict *reservation.ConflictError
	if _, err := names.Reserve(ctx, name, "next"); !errors.As(err, &conflict) || conflict.Holder.ID != second {
		t.Fatalf("Reserve beside a running holder: %v", err)
	}
	_, err = evicting.CreateContainer(ctx, req)
	if status.Code(err) != codes.AlreadyExists || !strings.Contains(err.Error(), second) || !strings.Contains(err.Error(), first) {
		t.Fatalf("the interceptor did not name the holder and the stale attempt: %v", err)
	}
	t.Logf("running holder: %v", err)

	// The fault: it has exited, and containerd still refuses.
	stop(t, rt, second)
	if _, err = rt.CreateContainer(ctx, req); !reservationcri.IsConflict(err) {
		t.Fatalf("bare creation: got %v, want a name conflict", err)
	}
	t.Logf("without: %v", err)

	// The cure, by direct calls.
	reconcile()
	displaced, err := names.Reserve(ctx, name, "next")
	if err != nil || len(displaced) != 1 || displaced[0].ID != second {
		t.Fatalf("Reserve displaced %v, with the error %v; want %s", displaced, err, second)
	}
	third := pod.Start(t, "app", 2)
	wantContainers(t, rt, pod, first, third)
	t.Logf("with the registry: evicted %v", displaced[0])

	// The cure through the interceptor, which must be asked for.
	stop(t, rt, third)
	_, err = intercept(t, criserver.Forwarder{Client: rt}, reservationcri.Options{}).CreateContainer(ctx, req)
	if status.Code(err) != codes.AlreadyExists {
		t.Fatalf("without Evict: got %v, want AlreadyExists", err)
	}
	wantContainers(t, rt, pod, first, third)
	fourth, err := evicting.CreateContainer(ctx, req)
	if err != nil {
		t.Fatalf("with Evict: %v", err)
	}
	start(t, rt, fourth.GetContainerId())
	wantContainers(t, rt, pod, first, fourth.GetContainerId())
}

func TestNamesAreContainerds(t *testing.T) {
	rt, ctx := guest.Containerd(t), t.Context()
	pod := rt.RunPod(t, "names.web-0", "0b6e1c52-7d3a-4f0e-9c41-5a8d2e7f6b13")
	check := func(name string, nameErr error, id string, conflict error) {
		t.Helper()
		if nameErr != nil {
			t.Fatal(nameErr)
		}
		want := fmt.Sprintf("name %q is reserved for %q", name, id)
		if !reservationcri.IsConflict(conflict) || !strings.Contains(conflict.Error(), want) {
			t.Errorf("containerd said: %v\nwant a conflict with: %s", conflict, want)
		}
	}

	_, conflict := rt.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: pod.Config})
	name, err := style.Sandbox(pod.Config.GetMetadata())
	check(name, err, pod.ID, conflict)

	for _, attempt := range []int{0, 4294967295} {
		req := pod.Request("side-car", attempt)
		created, err := rt.CreateContainer(ctx, req)
		if err != nil {
			t.Fatal(err)
		}
		_, conflict := rt.CreateContainer(ctx, req)
		name, err := style.Container(pod.Config.GetMetadata(), req.GetConfig().GetMetadata())
		check(name, err, created.GetContainerId(), conflict)
	}
}

// containerd/containerd#4604. Here containerd is slow because it is stopped
// from the moment of the creation until the retry has arrived.
func TestRetryJoinsTimedOutCreation(t *testing.T) {
	rt := guest.Containerd(t)
	pod := rt.RunPod(t, "slow-create", "slow-create-uid")
	signal := func(name string) {
		if out, err := exec.Command("systemctl", "kill", "--kill-who=main", "-s", name, "containerd").CombinedOutput(); err != nil {
			t.Errorf("send %s to containerd: %v: %s", name, err, out)
		}
	}
	defer signal("CONT")
	var creations, joins atomic.Int32
	stopped := make(chan struct{}, 1)
	client := intercept(t, delayed{criserver.Forwarder{Client: rt}, func() {
		if creations.Add(1) == 1 {
			signal("STOP")
			close(stopped)
		}
	}}, reservationcri.Options{OnEvent: func(_ context.Context, e reservationcri.Event) {
		t.Log(e)
		if e.Kind == reservation.EventJoined && e.Holder.State == reservation.Creating {
			joins.Add(1)
			signal("CONT")
		}
	}})

	impatient, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	if _, err := client.CreateContainer(impatient, pod.Request("app", 0)); status.Code(err) != codes.DeadlineExceeded {
		t.Fatalf("first call: got %v, want DeadlineExceeded", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), guest.Patience)
	defer cancel()
	select {
	case <-stopped:
	case <-ctx.Done():
		t.Fatal("the creation never reached containerd")
	}
	retry, err := client.CreateContainer(ctx, pod.Request("app", 0))
	if err != nil {
		t.Fatalf("retry: %v", err)
	}
	// If that reply is lost too, containerd refuses and the interceptor repeats it.
	if _, err := rt.CreateContainer(ctx, pod.Request("app", 0)); !reservationcri.IsConflict(err) {
		t.Errorf("bare retry: got %v, want a name conflict", err)
	}
	again, err := client.CreateContainer(ctx, pod.Request("app", 0))
	if err != nil || again.GetContainerId() != retry.GetContainerId() {
		t.Errorf("second retry: got %v, %v; want %v", again, err, retry)
	}
	if creations.Load() != 1 || joins.Load() != 1 {
		t.Errorf("%d creations and %d joins, want one of each", creations.Load(), joins.Load())
	}
	wantContainers(t, rt, pod, retry.GetContainerId())
	start(t, rt, retry.GetContainerId())
}

func TestSandboxIsGivenAgainUntilStopped(t *testing.T) {
	rt, ctx := guest.Containerd(t), t.Context()
	pod := rt.RunPod(t, "sandbox-holder", "sandbox-holder-uid")
	req := &runtimeapi.RunPodSandboxRequest{Config: pod.Config}
	client := intercept(t, criserver.Forwarder{Client: rt}, reservationcri.Options{Evict: true})

	if again, err := client.RunPodSandbox(ctx, req); err != nil || again.GetPodSandboxId() != pod.ID {
		t.Fatalf("while it is ready: got %v, %v; want %s", again, err, pod.ID)
	}
	if _, err := rt.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: pod.ID}); err != nil {
		t.Fatal(err)
	}
	if _, err := rt.RunPodSandbox(ctx, req); !reservationcri.IsConflict(err) {
		t.Fatalf("bare call after the stop: got %v, want a name conflict", err)
	}
	next, err := client.RunPodSandbox(ctx, req)
	if err != nil {
		t.Fatalf("with Evict: %v", err)
	}
	t.Cleanup(func() { rt.RemovePod(t, next.GetPodSandboxId()) })
	if _, err := rt.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: pod.ID}); status.Code(err) != codes.NotFound {
		t.Errorf("status of the evicted sandbox: got %v, want NotFound", err)
	}
}
