//go:build linux

package doctor_test

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
)

func TestDoctorReadsTheRuntime(t *testing.T) {
	rt := guest.Start(t)
	journal := journalFromNow(t, rt)
	pod := rt.RunPod(t, "sick", "doctor-1")
	first := pod.Start(t, "stepped", 0)
	stop(t, rt, first)
	stale := pod.Start(t, "stepped", 1)
	doctor(t, journal+"; crictl ps -a", "-").want(t, "an ordinary restart")

	older, newer := pod.Start(t, "twice", 0), pod.Start(t, "twice", 1)
	unknown := pod.Start(t, "lost", 0)
	rt.MakeUnknown(t, unknown)
	oldPod, newPod := rt.RunPod(t, "twin", "doctor-2"), rt.RunPod(t, "twin", "doctor-3")
	oldTwin, newTwin := oldPod.Start(t, "app", 0), newPod.Start(t, "app", 0)
	stop(t, rt, stale)
	guest.StepClock(t, -time.Hour)
	holder := pod.Start(t, "stepped", 2)
	// A kubelet would now ask for attempt 2 again. Both runtimes log a conflict.
	_, _ = rt.CreateContainer(t.Context(), pod.Request("stepped", 2))

	want := []string{
		describe(1, "attempts-out-of-order", "sick", first, stale, holder),
		describe(2, "two-running", "sick", older, newer),
		describe(2, "unknown-state", "sick", unknown),
		describe(5, "pod-name-repeated", "twin", oldTwin, newTwin, oldPod.ID, newPod.ID),
	}
	for _, script := range []string{
		"crictl ps -a -o json; crictl pods -o json; crictl stats -o json; crictl statsp -o json",
		"crictl ps -a -o yaml; crictl pods -o yaml",
		journal + "; crictl ps -a; crictl images; crictl pods; crictl stats -a; crictl exec " + stale + " true 2>&1 || true",
		"crictl ps -a --no-trunc | grep --color=always ago; crictl pods | grep ago",
	} {
		doctor(t, script, "-").want(t, script, want...)
	}
	doctor(t, "crictl inspect "+unknown+"; crictl inspect -o yaml "+holder, "-").want(t, "inspect", want[2])
	if guest.OnCRIO() {
		doctor(t, journal, "-").want(t, "the log", describe(1, "name-conflict", "sick"))
	} else {
		doctor(t, journal, "-").want(t, "the log", describe(1, "name-conflict", "sick", holder), describe(2, "unknown-state", "", unknown))
	}
	r := live(t, rt)
	r.want(t, "the endpoint", want...)

	r.obey(t)
	rt.WaitFor(t, oldTwin, runtimeapi.ContainerState_CONTAINER_EXITED)
	// containerd has stats for the stopped twin until it is removed. They do not
	// give its sandbox's ID, so the way out goes by label.
	doctor(t, "crictl stats -o json", "-").obey(t)
	live(t, rt).want(t, "after the doctor's commands")
	for _, id := range []string{holder, newer, newTwin} {
		if state := rt.StatusOf(t, id).State; state != runtimeapi.ContainerState_CONTAINER_RUNNING {
			t.Errorf("the doctor's commands left the current container %s as %v", id, state)
		}
	}
}

func TestWayOutStopsOnlyAnEmptySlice(t *testing.T) {
	const slice = "kubedoctor.slice"
	guest.Run(t, "systemd-run", "-q", "--collect", "--slice", slice, "-u", "doctor-sleep", "sleep", "600")
	t.Cleanup(func() { guest.Run(t, "systemctl", "stop", slice) })
	// The first call may succeed, since the slice is only implicit.
	const create = "busctl call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager " +
		"StartTransientUnit 'ssa(sv)a(sa(sv))' " + slice + " replace 0 0 2>&1 || true;"
	r := doctor(t, create+create, "-")
	r.want(t, "systemd's own error", describe(4, "slice-exists", ""))
	if t.Failed() {
		return
	}
	stateAfterWayOut := func() string {
		out, _ := exec.Command("sh", "-c", r.Findings[0].Commands[0]+"; systemctl is-active "+slice).Output() // Inactive is a failure.
		return strings.TrimSpace(string(out))
	}
	if state := stateAfterWayOut(); state != "active" {
		t.Errorf("a slice with a process is %s", state)
	}
	guest.Run(t, "systemctl", "stop", "doctor-sleep")
	guest.Eventually(t, "the empty slice to be stopped", guest.Patience, func() bool { return stateAfterWayOut() == "inactive" })
	if out := shell(t, create); !strings.Contains(out, "/job/") {
		t.Errorf("the slice still cannot be created: %s", out)
	}
}
