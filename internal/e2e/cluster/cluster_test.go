//go:build linux

package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/internal/e2e/node"
)

// The steps share a cluster, which is slow to start, and each goes on from the one
// before. Those on containerd's own socket show that the faults are there to fix.
func TestCluster(t *testing.T) {
	c := boot(t)
	step := func(name string, run func(*testing.T)) {
		if !t.Run(name, run) {
			t.FailNow()
		}
	}
	// A step of the clock must outlast the subtest that makes it.
	stepClockBack := func() { guest.StepClock(t, -time.Hour) }
	ready := map[string]containerStatus{} // the pods that no later step may disturb

	step("OrdinaryPodOnContainerd", func(t *testing.T) { c.wantAnOrdinaryLife(t, "direct") })

	step("PodDeletedAsItIsCreatedHangsOnContainerd", func(t *testing.T) {
		name, id := c.deleteAsItStarts(t, "hanging")
		guest.Eventually(t, "the signal to be lost", node.Patience, func() bool { return strings.Contains(shell(t, "crictl logs "+id), "lost") })
		c.kill(t, id)
		c.waitUntilGone(t, name)
	})

	step("FinishedJobRunsAgainOnContainerdUntilTheDoctorsAdvice", func(t *testing.T) {
		c.create(t, "steady", container("app", "exec pause"))
		c.createJobAndService(t, "job-1", "service-1")
		ready["steady"] = c.waitUntilReady(t, "steady", 0).app()
		stepClockBack()
		c.crash(t, "service-1")
		c.crash(t, "job-1")
		waitForNotes(t, "job-1", 3)
		obeyDoctor(t, "kubectl describe pod job-1", "clock-stepped", "job-1")
		c.waitUntilSucceeded(t, "job-1")
	})

	step("Install", func(t *testing.T) {
		startProxy(t)
		if kubeletUsesProxy(t) {
			t.Error("the page takes a kubelet on containerd for one on the proxy")
		}
		restartProxy(t, "-report-only")
		followPage(t, "Point the kubelet at it")
		waitUntilKubeletUsesProxy(t)
		waitForConflicts(t, 1)
		c.wantUndisturbed(t, ready)
	})

	// The kubelet has cached the uncorrected times, and this proxy does not make it
	// read them again.
	step("StaleKubeletRecoversOnTheDoctorsAdvice", func(t *testing.T) {
		restartProxy(t, "-disable-status-refresh")
		waitForConflicts(t, conflicts(t)+1)
		obeyDoctor(t, kubeletLog+" | grep 'is reserved'; crictl -r unix://"+proxySocket+" ps -a -o json", "holder-listed", "service-1")
		ready["service-1"] = c.waitUntilReady(t, "service-1", 1).app()
	})

	step("RestartWhileAPodTerminates", func(t *testing.T) {
		preStop := `lifecycle: {preStop: {exec: {command: [sh, -c, "echo preStop >>` + notes + `/$POD"]}}}`
		// It drains until its hook has run twice.
		script := `trap 'note stopping' TERM; note start; pause & wait; until [ $(grep -c preStop ` + notes + `/$POD) = 2 ]; do sleep 2; done`
		c.create(t, "draining", container("app", script, preStop), "terminationGracePeriodSeconds: 600")
		waitForNotes(t, "draining", 1)
		c.delete(t, "draining")
		waitForNotes(t, "draining", 3)
		restartProxy(t, "-min-age-at-stop 25s")
		t.Log(shell(t, "journalctl -o short-monotonic -n 12 -u crikit-proxy | cut -c-120"))
		c.waitUntilGone(t, "draining")
		if got, want := notesOf("draining"), []string{"start", "preStop", "stopping", "preStop"}; !slices.Equal(got, want) {
			t.Errorf("the pod noted %q, want %q", got, want)
		}
		c.wantUndisturbed(t, ready)
	})

	step("FinishedJobStaysFinishedBehindTheProxy", func(t *testing.T) {
		c.createJobAndService(t, "job-2", "service-2")
		stepClockBack()
		c.crash(t, "service-2")
		c.crash(t, "job-2")
		c.waitUntilSucceeded(t, "job-2")
		ready["service-2"] = c.waitUntilReady(t, "service-2", 1).app()
	})

	step("PodDeletedAsItIsCreatedEndsEarly", func(t *testing.T) {
		name, _ := c.deleteAsItStarts(t, "early")
		c.waitUntilGone(t, name)
	})

	step("OrdinaryPodBehindTheProxy", func(t *testing.T) { c.wantAnOrdinaryLife(t, "proxied") })

	step("RollBack", func(t *testing.T) {
		followPage(t, "Roll back")
		if state := shell(t, "systemctl is-active crikit-proxy || true"); state != "inactive" {
			t.Fatalf("the proxy is %s", state)
		}
		// By the time that a new pod is ready, the kubelet has synced the others.
		c.create(t, "afterwards", container("app", "exec pause"))
		c.waitUntilReady(t, "afterwards", 0)
		c.wantUndisturbed(t, ready)
		if n := conflicts(t); n > 0 {
			t.Errorf("the kubelet has met %d name conflicts", n)
		}
		if runs := len(notesOf("job-2")); runs != 2 {
			t.Errorf("the job that finished on its second run has run %d times", runs)
		}
	})
}

// deleteAsItStarts plays Red Hat bug 2076297: a pod is deleted 0.4 s after its
// creation, and its container starts all the same. The program catches a signal that
// comes as it starts, and forgets it. Its grace period is far longer than any wait
// here. A kubelet that hears of the creation and the deletion at once starts
// nothing, so this may take several pods.
func (c *cluster) deleteAsItStarts(t *testing.T, prefix string) (name, id string) {
	t.Helper()
	// It has no volume, since a deletion cancels the kubelet's wait for one.
	const app = `{name: app, image: ` + guest.Image + `, command: [sh, -c, "trap 'echo lost' TERM; sleep 12; exec pause"]}`
	for try := range 5 {
		name = fmt.Sprint(prefix, "-", try)
		c.createWithSpec(t, name, "containers: ["+app+"]", "terminationGracePeriodSeconds: 3600")
		time.Sleep(400 * time.Millisecond)
		c.delete(t, name)
		guest.Eventually(t, name+" to start or be gone", node.Patience, func() bool {
			id = c.runningContainer(t, name)
			return id != "" || c.isGone(t, name)
		})
		if id != "" {
			return name, id
		}
	}
	t.Fatal("the kubelet started none of the deleted pods")
	return "", ""
}

// createJobAndService adds two pods whose first attempts run until they are
// killed. The job's later attempts succeed at once.
func (c *cluster) createJobAndService(t *testing.T, job, service string) {
	t.Helper()
	c.create(t, job, container("app", `note run; [ $(wc -l <`+notes+`/$POD) -gt 1 ] || exec pause`), "restartPolicy: OnFailure")
	c.create(t, service, container("app", "exec pause"))
	c.waitUntilReady(t, job, 0)
	c.waitUntilReady(t, service, 0)
	waitForNotes(t, job, 1)
}

func (c *cluster) waitUntilSucceeded(t *testing.T, name string) {
	t.Helper()
	c.waitFor(t, name, "Succeeded", func(s podStatus) bool { return s.Phase == "Succeeded" })
}

// wantUndisturbed requires that each pod is ready, on the container that it had.
func (c *cluster) wantUndisturbed(t *testing.T, pods map[string]containerStatus) {
	t.Helper()
	for name, want := range pods {
		if got := c.status(t, name).app(); got != want {
			t.Errorf("%s went from %+v to %+v", name, want, got)
		}
	}
}

// kubeletLog is a script that prints what the kubelet has logged since it started.
const kubeletLog = `journalctl -o cat _SYSTEMD_INVOCATION_ID=$(systemctl show --value -p InvocationID kubelet)`

// conflicts counts the syncs of the running kubelet that failed on a name conflict.
func conflicts(t *testing.T) int {
	t.Helper()
	return strings.Count(shell(t, kubeletLog+" | grep 'is reserved' || true"), "Error syncing pod")
}

func waitForConflicts(t *testing.T, count int) {
	t.Helper()
	guest.Eventually(t, "a name conflict", node.Patience, func() bool { return conflicts(t) >= count })
}
