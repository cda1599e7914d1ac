//go:build go1.25

package lifecycle_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation"
)

// host keeps one container of one pod going on the fake runtime, by the plan.
// The runtime's IDs count from 1, so attempt 0 is c1.
type host struct {
	*testing.T
	runtime *lifecycletest.Runtime
	pod     lifecycletest.Pod
	sandbox string
	guard   *lifecycle.StopGuard
	restart func(*runtimeapi.ContainerStatus) bool
}

func withHost(t *testing.T, test func(*host)) {
	synctest.Test(t, func(t *testing.T) {
		h := &host{
			T: t, runtime: lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{}),
			pod: lifecycletest.Pod{Name: "web-0", UID: "u1"}, guard: newGuard(),
			restart: func(*runtimeapi.ContainerStatus) bool { return true },
		}
		resp, err := h.runtime.RunPodSandbox(t.Context(), h.pod.RunRequest(0))
		h.must(err)
		h.sandbox = resp.PodSandboxId
		test(h)
	})
}

func (h *host) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *host) create(attempt int) string {
	h.Helper()
	resp, err := h.runtime.CreateContainer(h.Context(), h.pod.CreateRequest(h.sandbox, "app", attempt))
	h.must(err)
	return resp.ContainerId
}

func (h *host) start(ctx context.Context, id string) error {
	_, err := h.runtime.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: id})
	return err
}

func (h *host) run(attempt int) string {
	h.Helper()
	id := h.create(attempt)
	h.must(h.start(h.Context(), id))
	return id
}

func (h *host) stop(in instance) error {
	return h.guard.Stop(h.Context(), in, func(ctx context.Context) error {
		_, err := h.runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: in.ID, Timeout: 30})
		return err
	})
}

func (h *host) remove(id string) error {
	_, err := h.runtime.RemoveContainer(h.Context(), &runtimeapi.RemoveContainerRequest{ContainerId: id})
	return err
}

func (h *host) plan() lifecycle.Actions[*runtimeapi.ContainerStatus] {
	resp, err := h.runtime.PodSandboxStatus(h.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: h.sandbox})
	h.must(err)
	return lifecycle.Plan(resp.ContainersStatuses, lifecyclecri.ContainerStatus, h.guard.Stopped,
		lifecycle.PlanOptions[*runtimeapi.ContainerStatus]{Restart: h.restart})
}

// sync follows the plan until it has nothing to stop.
func (h *host) sync() (err error) {
	actions := h.plan()
	for _, c := range actions.Discard {
		if err := h.remove(c.Id); err != nil {
			return err
		}
	}
	for _, c := range actions.Stop {
		if err := h.stop(lifecyclecri.ContainerStatus(c)); err != nil {
			return err
		}
	}
	if len(actions.Stop) > 0 {
		return h.sync()
	}
	if actions.Start {
		h.run(actions.Attempt)
	}
	for _, c := range actions.Remove {
		err = errors.Join(err, h.remove(c.Id))
	}
	return err
}

func (h *host) wantCalls(want string, methods ...string) {
	h.Helper()
	var got []string
	for _, call := range h.runtime.Calls(methods...) {
		got = append(got, strings.TrimSuffix(call.Method, "Container")+" "+call.ID)
	}
	if got := strings.Join(got, ", "); got != want {
		h.Errorf("calls = %q, want %q", got, want)
	}
}

func (h *host) wantLive(want ...string) {
	h.Helper()
	if got := h.runtime.Live(); !slices.Equal(got, want) {
		h.Errorf("live containers = %v, want %v", got, want)
	}
}

// kubernetes/kubernetes#127948
func TestReadySandboxOutranksAnOlderAttemptDatedLater(t *testing.T) {
	sandbox := func(id string, attempt uint32, state runtimeapi.PodSandboxState, year int, month time.Month) *runtimeapi.PodSandbox {
		return &runtimeapi.PodSandbox{
			Id: id, State: state, Metadata: &runtimeapi.PodSandboxMetadata{Attempt: attempt},
			CreatedAt: time.Date(year, month, 1, 0, 0, 0, 0, time.UTC).UnixNano(),
		}
	}
	history := []*runtimeapi.PodSandbox{
		sandbox("s0", 0, runtimeapi.PodSandboxState_SANDBOX_NOTREADY, 2024, time.September),
		sandbox("s1", 1, runtimeapi.PodSandboxState_SANDBOX_READY, 2023, time.November),
	}
	latest, _ := lifecycle.Latest(history, lifecyclecri.Sandbox)
	actions := lifecycle.Plan(history, lifecyclecri.Sandbox, newGuard().Stopped,
		lifecycle.PlanOptions[*runtimeapi.PodSandbox]{Restart: func(*runtimeapi.PodSandbox) bool { return true }})
	if latest.Id != "s1" || actions.Start || actions.Attempt != 2 {
		t.Errorf("latest = %s, start = %v, next attempt = %d; want s1, false, 2", latest.Id, actions.Start, actions.Attempt)
	}
	if !slices.Equal(actions.Stop, history[:1]) || len(actions.Remove) != 0 {
		t.Errorf("stop %v, remove %v; want s0 stopped before it is removed", actions.Stop, actions.Remove)
	}
}

// containerd/containerd#4655
func TestUnremovableUnknownContainerIsStoppedOnceAndBlocksNothing(t *testing.T) {
	withHost(t, func(h *host) {
		h.must(h.runtime.MakeUnknown(h.run(0), lifecycletest.UnknownOptions{Persist: true}))
		h.runtime.Inject(lifecycletest.Fault{Method: "RemoveContainer", Err: errors.New("stop it first")})
		h.must(h.sync())
		for range 4 {
			if err := h.sync(); err == nil {
				h.Error("the failed removal went unreported")
			}
		}
		h.wantCalls("Start c1, Stop c1, Start c2, Remove c1, Remove c1, Remove c1, Remove c1", "StartContainer", "StopContainer", "RemoveContainer")
		h.wantLive("c2")
	})
}

// kubernetes/kubernetes#139670
func TestStartThatTimedOutNeverRunsBesideItsSuccessor(t *testing.T) {
	withHost(t, func(h *host) {
		id := h.create(0)
		h.runtime.Inject(lifecycletest.Fault{Method: "StartContainer", ID: id, Delay: 5 * time.Second, IgnoreCancel: true})
		go func() { _ = h.start(h.Context(), id) }() // nobody waits for it any more
		synctest.Wait()
		for second := range 12 {
			if second%10 == 0 {
				_ = h.sync() // a runtime may refuse to remove what it is starting
			}
			if live := h.runtime.Live(); len(live) > 1 || second > 10 && len(live) == 0 {
				h.Fatalf("at %d s the live containers are %v", second, live)
			}
			time.Sleep(time.Second)
		}
		h.wantCalls("Stop c1", "StopContainer")
	})
}

// kubernetes/kubernetes#120942
func TestRunningStrayIsStoppedBeforeTheNextAttempt(t *testing.T) {
	withHost(t, func(h *host) {
		h.run(0)
		h.must(errors.Join(h.runtime.Exit(h.run(1), 1), h.runtime.Exit(h.run(2), 1)))
		h.restart = func(latest *runtimeapi.ContainerStatus) bool { return latest.Id == "c3" }
		if a := h.plan(); a.Start || len(a.Stop) != 1 || a.Stop[0].Id != "c1" || len(a.Remove) != 1 || a.Remove[0].Id != "c2" || a.Attempt != 3 {
			h.Errorf("plan = %+v, want only to stop c1 and remove c2", a)
		}
		h.must(h.sync())
		h.wantCalls("Start c1, Start c2, Start c3, Stop c1, Start c4, Remove c2, Remove c1", "StartContainer", "StopContainer", "RemoveContainer")
		h.wantLive("c4")
	})
}

// kubernetes/kubernetes#126440
func TestInitContainerThatNeverStartedIsReplacedAndOutranksNothing(t *testing.T) {
	unfinished := func(latest *runtimeapi.ContainerStatus) bool {
		return latest.State != runtimeapi.ContainerState_CONTAINER_EXITED || latest.ExitCode != 0
	}
	withHost(t, func(h *host) {
		h.restart = unfinished
		h.create(0)
		h.must(h.sync())
		h.wantCalls("Stop c1, Start c2", "StartContainer", "StopContainer")
		if next := h.plan().Attempt; next != 2 {
			h.Errorf("attempt %d was started, want 1", next-1)
		}
	})
	withHost(t, func(h *host) {
		h.restart = unfinished
		h.create(0)
		h.must(h.runtime.Exit(h.run(1), 0))
		h.must(h.sync())
		h.wantCalls("Start c2", "StartContainer")
	})
}

// containerd/containerd#11029
func TestNotReadySandboxKeepsItsNameUntilItIsStopped(t *testing.T) {
	withHost(t, func(h *host) {
		names, err := reservation.New(reservation.NoRecords, reservation.Options{})
		h.must(err)
		defer names.Close()
		_, err = names.Reserve(h.Context(), "web-0", h.sandbox)
		h.must(err)
		h.run(0)
		h.must(h.runtime.MakeNotReady(h.sandbox))
		reserve := func() (instance, []reservation.Holder, error) {
			resp, err := h.runtime.PodSandboxStatus(h.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: h.sandbox})
			h.must(err)
			in := lifecyclecri.SandboxStatus(resp.Status)
			if h.guard.Stopped(in) {
				h.must(names.Observe(in.ID, reservation.Exited))
			}
			displaced, err := names.Reserve(h.Context(), "web-0", "next")
			return in, displaced, err
		}

		in, _, err := reserve()
		if conflict := new(*reservation.ConflictError); !errors.As(err, conflict) || (*conflict).Holder.ID != h.sandbox {
			h.Fatalf("error = %v, want a conflict with %s", err, h.sandbox)
		}
		h.must(h.guard.Stop(h.Context(), in, func(ctx context.Context) error {
			_, err := h.runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: in.ID})
			return err
		}))
		h.wantLive()
		if _, displaced, err := reserve(); err != nil || len(displaced) != 1 || displaced[0].ID != h.sandbox {
			h.Errorf("displaced %v, error %v; want %s displaced", displaced, err, h.sandbox)
		}
	})
}

// kubernetes/kubernetes#23636
func TestUnknownContainerThatHadFinishedIsNotRunAgain(t *testing.T) {
	withHost(t, func(h *host) {
		// Under the policy Never the kubelet still restarts an unknown container.
		h.restart = func(latest *runtimeapi.ContainerStatus) bool {
			return latest.State != runtimeapi.ContainerState_CONTAINER_EXITED
		}
		id := h.run(0)
		h.must(errors.Join(h.runtime.MakeUnknown(id, lifecycletest.UnknownOptions{}), h.runtime.Exit(id, 127)))
		h.must(h.sync())
		h.wantCalls("Create s1, Stop c1", "CreateContainer", "StopContainer")
	})
}

// kubernetes/kubernetes#125050
func TestPodDeletedDuringItsPullStartsNothing(t *testing.T) {
	withHost(t, func(h *host) {
		gate, begin := newGate(), time.Now()
		time.AfterFunc(5*time.Second, func() { gate.MarkDeleted("u1") })
		var wg sync.WaitGroup
		for uid, want := range map[string]error{"u1": lifecycle.ErrPodDeleted, "u2": nil} {
			wg.Go(func() {
				err := gate.Wait(h.Context(), uid, (&stopper{takes: time.Minute}).stop)
				if !errors.Is(err, want) || want != nil && time.Since(begin) != 5*time.Second {
					h.Errorf("pull for %s: %v after %v", uid, err, time.Since(begin))
				}
				time.Sleep(time.Minute - time.Since(begin))
				if _, err := gate.Do(h.Context(), uid, func(context.Context) (string, error) { return h.run(0), nil }); !errors.Is(err, want) {
					h.Errorf("start for %s: %v, want %v", uid, err, want)
				}
			})
		}
		wg.Wait()
		h.wantCalls("Create s1, Start c1", "CreateContainer", "StartContainer")
	})
}

// kubernetes/kubernetes#131260
func TestStartUnderWayFinishesAndIsHandedBack(t *testing.T) {
	withHost(t, func(h *host) {
		gate, made := newGate(), h.create(0)
		h.runtime.Inject(lifecycletest.Fault{Method: "StartContainer", Delay: 10 * time.Second, IgnoreCancel: true})
		time.AfterFunc(time.Second, func() { gate.MarkDeleted("u1") })
		id, err := gate.Do(h.Context(), "u1", func(ctx context.Context) (string, error) {
			err := h.start(ctx, made)
			if ctx.Err() != nil {
				h.Error("the start was cancelled")
			}
			return made, err
		})
		wantDeleted(h.T, "the start", err)
		h.wantLive(id)
		h.must(h.stop(instance{ID: id}))
		h.wantLive()
	})
}

// kubernetes/kubernetes#104847
func TestStaticPodReturnsUnderItsUID(t *testing.T) {
	withHost(t, func(h *host) {
		gate := newGate()
		run := func(ctx context.Context) (string, error) {
			resp, err := h.runtime.RunPodSandbox(ctx, h.pod.RunRequest(0))
			return resp.GetPodSandboxId(), err
		}
		gate.MarkDeleted("u1")
		_, err := h.runtime.RemovePodSandbox(h.Context(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: h.sandbox})
		h.must(err)
		_, err = gate.Do(h.Context(), "u1", run)
		wantDeleted(h.T, "before the mark is lifted", err)

		gate.Forget("u1")
		if id, err := gate.Do(h.Context(), "u1", run); id == "" || err != nil || gate.Check("u1") != nil {
			h.Errorf("sandbox %q, error %v, mark %v", id, err, gate.Check("u1"))
		}
	})
}
