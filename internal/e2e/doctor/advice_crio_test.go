//go:build linux

package doctor_test

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
)

func crio(t *testing.T) *guest.Runtime {
	t.Helper()
	rt := guest.Start(t)
	if !guest.OnCRIO() {
		t.Skip("needs CRI-O: use -crio")
	}
	return rt
}

// With conmon gone, nobody writes the exit file that CRI-O watches for, as in
// cri-o/cri-o#9406.
func TestAdviceEndsAMissedExitOnCRIO(t *testing.T) {
	rt := crio(t)
	pod := rt.RunPod(t, "missed", "advice-7")
	withBystander(t, rt, pod)
	id := pod.Start(t, "app", 0)
	pid := rt.PID(t, id)
	for _, process := range []int{parentOf(t, pid), pid} {
		if err := syscall.Kill(process, syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
	}
	guest.Eventually(t, "the process to end", guest.Patience, func() bool { return !guest.Alive(pid) })

	r := doctor(t, "crictl ps -a; crictl exec --sync "+id+" true 2>&1 || true", "-")
	r.want(t, "a failed exec", describe(2, "running-but-gone", "missed", id))
	r.obey(t)
	waitForRuntime(t, rt)
	rt.WaitFor(t, id, runtimeapi.ContainerState_CONTAINER_EXITED)
}

func TestAdviceEndsACreationThatHangsOnCRIO(t *testing.T) {
	rt := crio(t)
	pod := rt.RunPod(t, "hung", "advice-8")
	withBystander(t, rt, pod)
	journal := journalFromNow(t, rt)
	create := func() {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		_, _ = rt.CreateContainer(ctx, pod.Request("app", 0)) // The journal has its error.
	}
	lift := guest.RuncFault(t, "slow-create", "7200")
	create()
	create()
	guest.StepClock(t, time.Hour)
	create()
	lift()

	r := doctor(t, journal+"; crictl ps -a", "-")
	if len(r.Findings) != 1 || !strings.Contains(r.Findings[0].Problem, "hangs") {
		t.Fatalf("got %+v", r)
	}
	r.obey(t)
	waitForRuntime(t, rt)
	pod.Start(t, "app", 0)
}
