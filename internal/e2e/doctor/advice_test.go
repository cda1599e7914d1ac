//go:build linux

package doctor_test

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
)

// These tests run the doctor's commands on the faults that it gives them for. The
// commands that need a kubelet are run in the area cluster.

func start(t *testing.T, rt *guest.Runtime, req *runtimeapi.CreateContainerRequest) string {
	t.Helper()
	resp, err := rt.CreateContainer(t.Context(), req)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := rt.StartContainer(t.Context(), &runtimeapi.StartContainerRequest{ContainerId: resp.ContainerId}); err != nil {
		t.Fatal(err)
	}
	return resp.ContainerId
}

// withBystander starts a container, and requires its process to outlive the test.
func withBystander(t *testing.T, rt *guest.Runtime, pod *guest.Pod) {
	pid := rt.PID(t, pod.Start(t, "bystander", 0))
	t.Cleanup(func() {
		if !guest.Alive(pid) {
			t.Error("the advice killed another container")
		}
	})
}

func waitForRuntime(t *testing.T, rt *guest.Runtime) {
	t.Helper()
	guest.Eventually(t, "the runtime to answer", guest.Patience, func() bool {
		_, err := rt.ListContainers(context.Background(), &runtimeapi.ListContainersRequest{})
		return err == nil
	})
}

func TestAdviceLeavesADrainingPodItsGrace(t *testing.T) {
	rt := guest.Containerd(t)
	oldPod := rt.RunPod(t, "db", "advice-1")
	// It drains for longer than the default grace period.
	req := oldPod.Request("app", 0, "sh", "-c", `trap 'sleep 32; exit 0' TERM; echo up; pause & wait`)
	req.Config.Annotations["io.kubernetes.pod.terminationGracePeriod"] = "150"
	draining := start(t, rt, req)
	newPod := rt.RunPod(t, "db", "advice-2")
	withBystander(t, rt, newPod)
	guest.Eventually(t, "the trap", guest.Patience, func() bool { return len(oldPod.Log(t, "app", 0)) > 0 })

	// Neither of these gives the grace period, so their way out only lists.
	doctor(t, "crictl pods -o json", "-").obey(t)
	doctor(t, "crictl ps -a", "-").obey(t)
	rt.WaitFor(t, draining, runtimeapi.ContainerState_CONTAINER_RUNNING)

	live(t, rt).obey(t)
	if code := rt.WaitFor(t, draining, runtimeapi.ContainerState_CONTAINER_EXITED).ExitCode; code != 0 {
		t.Errorf("the draining container exited with %d", code)
	}
	live(t, rt).obey(t)
	live(t, rt).want(t, "after the doctor's commands")
}

func TestAdviceFreesTheNameOfAHolderThatHasEnded(t *testing.T) {
	rt := guest.Containerd(t)
	pod := rt.RunPod(t, "held", "advice-3")
	holder := pod.Start(t, "app", 0)
	stop(t, rt, holder)
	journal := journalFromNow(t, rt)
	_, _ = rt.CreateContainer(t.Context(), pod.Request("app", 0)) // The journal has its error.
	r := doctor(t, journal+"; crictl ps -a", "-")
	r.want(t, "an exited container", describe(1, "holder-listed", "held", holder))
	r.obey(t)
	running := pod.Start(t, "app", 0)

	// Its sandbox is no longer ready, and the listing does not show the container.
	shell(t, "ctr -n k8s.io tasks kill -s KILL "+pod.ID)
	guest.Eventually(t, "the sandbox's end", guest.Patience, func() bool { return shell(t, "crictl pods -q --state ready") == "" })
	journal = journalFromNow(t, rt)
	_, _ = rt.RunPodSandbox(t.Context(), &runtimeapi.RunPodSandboxRequest{Config: pod.Config})
	r = doctor(t, journal+"; crictl pods", "-")
	if r.want(t, "a sandbox", describe(1, "holder-listed", "held", pod.ID)); t.Failed() {
		return
	}
	shell(t, r.Findings[0].Commands[0]+" || true")
	if state := rt.StatusOf(t, running).State; state != runtimeapi.ContainerState_CONTAINER_RUNNING {
		t.Fatalf("the way out left a running container as %v", state)
	}
	stop(t, rt, running)
	r.obey(t)
	rt.RunPod(t, "held", "advice-3")
}

// containerd lists a container as running until it has deleted its task. Here it
// cannot do that for as long as its process lives, as in containerd/containerd#12678.
func TestAdviceEndsAMissedExit(t *testing.T) {
	rt := guest.Containerd(t)
	pod := rt.RunPod(t, "missed", "advice-4")
	withBystander(t, rt, pod)
	id := pod.Start(t, "app", 0)
	guest.RuncFault(t, "fail-delete", "")
	shell(t, `mkdir -p /run/systemd/system/containerd.service.d
		printf '[Service]\nExecStopPost=rm -f /run/fault/fail-delete\n' >/run/systemd/system/containerd.service.d/advice.conf
		systemctl daemon-reload`)
	t.Cleanup(func() { shell(t, "rm /run/systemd/system/containerd.service.d/advice.conf; systemctl daemon-reload") })
	journal := journalFromNow(t, rt)
	if err := syscall.Kill(rt.PID(t, id), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	guest.Eventually(t, "containerd to fail", guest.Patience, func() bool { return strings.Contains(shell(t, journal), "backOff event") })

	gone := describe(2, "running-but-gone", "missed", id)
	doctor(t, "crictl ps -a; ctr -n k8s.io tasks ls", "-").want(t, "the tasks", gone)
	doctor(t, "crictl ps -a; "+journal, "-").want(t, "the log", gone)
	r := live(t, rt)
	r.want(t, "the kernel", gone)
	r.obey(t)
	waitForRuntime(t, rt)
	// containerd may come back with the container in unknown state. A kubelet stops
	// such a one, and so does the doctor's next way out.
	t.Log("after the restart it is", rt.StatusOf(t, id).State)
	live(t, rt).obey(t)
	if state := rt.StatusOf(t, id).State; state != runtimeapi.ContainerState_CONTAINER_EXITED {
		t.Errorf("the container is %v:\n%s", state, shell(t, "ls /run/fault; "+journal+" | grep -v level=info | tail -n 20"))
	}
}

// A seccomp profile that is a pipe stands in for a disk that does not answer.
func TestAdviceEndsACreationThatHangs(t *testing.T) {
	rt := guest.Containerd(t)
	pod := rt.RunPod(t, "hung", "advice-5")
	withBystander(t, rt, pod)
	profile := filepath.Join(t.TempDir(), "profile")
	if err := syscall.Mkfifo(profile, 0o600); err != nil {
		t.Fatal(err)
	}
	req := pod.Request("app", 0)
	req.Config.Linux.SecurityContext.Seccomp = &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Localhost, LocalhostRef: profile}
	journal := journalFromNow(t, rt)
	isRefused := func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		_, err := rt.CreateContainer(ctx, req)
		return err != nil && strings.Contains(err.Error(), "is reserved")
	}
	guest.Eventually(t, "a conflict", guest.Patience, isRefused)
	guest.StepClock(t, time.Hour)
	guest.Eventually(t, "a conflict an hour later", guest.Patience, isRefused)

	r := doctor(t, journal+"; crictl ps -a", "-")
	if len(r.Findings) != 1 || r.Findings[0].Kind != "slow-creation" {
		t.Fatalf("got %+v", r)
	}
	r.obey(t)
	waitForRuntime(t, rt)
	pod.Start(t, "app", 0)
}

// For these two the doctor gives commands that only list, and says in words what
// to do with their output. containerd passes over a record without this label.
func TestAdviceOnContainerdsOwnRecords(t *testing.T) {
	rt := guest.Containerd(t)
	pod := rt.RunPod(t, "records", "advice-6")
	first := pod.Start(t, "app", 0)
	stop(t, rt, first)
	const ctr, label = "ctr -n k8s.io ", " io.cri-containerd.kind="
	// It also deletes the folder of a record that it has passed over.
	folder, saved := "/var/lib/containerd/io.containerd.grpc.v1.cri/containers/"+first, t.TempDir()
	shell(t, ctr+"containers label "+first+label+"; cp -aT "+folder+" "+saved)
	stray := strings.Repeat("5", 64)
	shell(t, ctr+"run -d --label"+label+"container "+guest.Image+" "+stray+" /bin/pause")
	journal := journalFromNow(t, rt)
	rt.Restart(t, nil)

	r := doctor(t, journal, "-")
	if r.want(t, "a record that CRI cannot load", describe(2, "not-loaded", "", stray)); !t.Failed() && !strings.Contains(shell(t, r.Findings[0].Check), stray) {
		t.Error("the check does not show its task")
	}
	shell(t, ctr+"tasks kill "+stray)
	guest.Eventually(t, "its task to end", guest.Patience, func() bool { return strings.Contains(shell(t, ctr+"tasks ls"), "STOPPED") })
	shell(t, ctr+"containers delete "+stray)

	second := pod.Start(t, "app", 0)
	pid := rt.PID(t, second)
	shell(t, ctr+"containers label "+first+label+"container; cp -aT "+saved+" "+folder)
	journal = journalFromNow(t, rt)
	_ = exec.Command("systemctl", "restart", "containerd").Run() // It may exit before it is ready, or after.
	guest.Eventually(t, "containerd to exit", guest.Patience, func() bool { return strings.Contains(shell(t, journal), "failed to recover state") })
	r = doctor(t, journal, "-")
	shell(t, `sed -i '1i disabled_plugins = ["io.containerd.grpc.v1.cri"]' /etc/containerd/config.toml; systemctl restart containerd`)
	if len(r.Findings) != 1 || r.Findings[0].Kind != "duplicate-records" {
		t.Errorf("got %+v", r)
	} else {
		records, tasks := shell(t, r.Findings[0].Commands[0]), shell(t, r.Findings[0].Commands[1])
		if !strings.Contains(records, first) || !strings.Contains(records, second) || strings.Contains(tasks, first) || !strings.Contains(tasks, second) {
			t.Errorf("the lists do not single out %s:\n%s\n%s", first, records, tasks)
		}
	}
	shell(t, ctr+"containers delete "+first+"; sed -i 1d /etc/containerd/config.toml")
	rt.Restart(t, nil)
	if got := rt.PID(t, second); got != pid || !guest.Alive(pid) {
		t.Errorf("the container that ran as PID %d is now %d", pid, got)
	}
}

func TestChecksOfCgroupsRun(t *testing.T) {
	guest.Require(t)
	r := doctor(t, `cat <<'END'
Timeout waiting for systemd to create kubepods-pod1.slice
Unit kubepods-pod1.slice not found
root container [kubepods] doesn't exist
failed to create container for [kubepods pod1] : Did not receive a reply
END`, "-")
	if len(r.Findings) != 4 {
		t.Fatalf("got %+v", r)
	}
	for _, f := range r.Findings {
		if shell(t, f.Check) == "" {
			t.Errorf("%s prints nothing", f.Check)
		}
	}
}
