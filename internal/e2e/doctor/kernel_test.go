//go:build linux

package doctor_test

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
)

func TestKernelFindsAnExitedContainerThatRuns(t *testing.T) {
	rt := guest.Start(t)
	if !guest.OnCRIO() {
		t.Skip("only CRI-O is known to list a live container as exited; use -crio")
	}
	req := rt.RunPod(t, "undead", "doctor-4").Request("app", 0)
	req.Config.Annotations["io.kubernetes.pod.terminationGracePeriod"] = "600"
	id := start(t, rt, req)
	pid := rt.PID(t, id)
	lift := guest.RuncFault(t, "fail-state-"+id, "")
	rt.Restart(t, nil)
	lift()
	rt.WaitFor(t, id, runtimeapi.ContainerState_CONTAINER_EXITED)

	live(t, rt, "-kernel=false", "-cgroup-root=").want(t, "by the runtime's word alone")
	r := live(t, rt)
	if r.want(t, "with the kernel's", describe(2, "exited-but-alive", "undead", id)); t.Failed() {
		return
	}
	if out := shell(t, r.Findings[0].Check+" || true"); !strings.Contains(out, fmt.Sprintf("/proc/%d/", pid)) {
		t.Errorf("the check does not list PID %d: %q", pid, out)
	}
	if grace := shell(t, "systemctl show --value -p TimeoutStopUSec crio-"+id+".scope"); grace != "10min" {
		t.Errorf("systemd would give it %s of grace, want its pod's 10min", grace)
	}
	r.obey(t)
	guest.Eventually(t, "the process to end", guest.Patience, func() bool { return !guest.Alive(pid) })
	live(t, rt).want(t, "after the doctor's command")
}

func TestKernelFindsARunningContainerThatIsGone(t *testing.T) {
	rt := guest.Start(t)
	id := rt.RunPod(t, "ghost", "doctor-5").Start(t, "app", 0)
	pid := rt.PID(t, id)
	monitor := parentOf(t, pid)
	signal := func(pid int, sig syscall.Signal) {
		if err := syscall.Kill(pid, sig); err != nil {
			t.Error(err)
		}
	}
	// While the shim or conmon is stopped, nobody tells the runtime of the exit.
	signal(monitor, syscall.SIGSTOP)
	signal(pid, syscall.SIGKILL)
	guest.Eventually(t, "the process to end", guest.Patience, func() bool { return !guest.Alive(pid) })
	r := live(t, rt, "-timeout", "10s")
	signal(monitor, syscall.SIGCONT)

	// containerd asks the shim for stats, which must not cost the finding.
	if len(r.Errors) == 1 && strings.Contains(r.Errors[0], "list container stats") {
		t.Log(r.Errors[0])
		r.status = 1
	}
	r.want(t, "with its monitor stopped", describe(2, "running-but-gone", "ghost", id))
	rt.WaitFor(t, id, runtimeapi.ContainerState_CONTAINER_EXITED)
	live(t, rt).want(t, "once the runtime knows")
}

// parentOf returns the shim or the conmon of a container's process.
func parentOf(t *testing.T, pid int) int {
	t.Helper()
	parent, err := strconv.Atoi(shell(t, fmt.Sprintf(`sed -n 's/^PPid:\s*//p' /proc/%d/status`, pid)))
	if err != nil {
		t.Fatal(err)
	}
	return parent
}
