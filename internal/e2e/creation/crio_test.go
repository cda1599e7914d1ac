//go:build linux

package creation

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/internal/e2e/node"
)

// requestTimeout is the kubelet's limit on a call, in place of two minutes.
const requestTimeout = 20 * time.Second

// isFork reports whether the VM's CRI-O has crikit built in.
func isFork(t *testing.T) bool {
	info, err := buildinfo.ReadFile("/usr/local/bin/crio")
	if err != nil {
		t.Fatal(err)
	}
	return slices.ContainsFunc(info.Deps, func(m *debug.Module) bool { return m.Path == "github.com/crikit/crikit" })
}

// crioNode is CRI-O under a kubelet.
type crioNode struct {
	*node.Node
}

// TestCRIO is for a CRI-O with the first step of docs/adopt-crio.md. On stock CRI-O
// it shows what the fork is compared with.
func TestCRIO(t *testing.T) {
	guest.Require(t)
	if !guest.OnCRIO() {
		t.Skip("needs a CRI-O: give -crio")
	}
	n := crioNode{node.New(t)}
	n.AddPods(t, "healthy")
	n.StartKubelet(t, n.Runtime.Socket, "runtimeRequestTimeout: "+requestTimeout.String())
	healthy := n.WantReady(t, "healthy", 0)

	t.Run("SlowOnce", n.slowOnce)
	t.Run("SlowEveryTime", n.slowEveryTime)
	// CRI-O orders each container's scope after its own unit. So while systemd has a
	// job to stop it, runc cannot finish a creation, and after a plain SIGTERM it can.
	stop, sigterm := []string{"stop", "--no-block", n.Runtime.Unit}, []string{"kill", n.Runtime.Unit}
	t.Run("StopDuringTheFirstTry", func(t *testing.T) { n.restartDuringTry(t, "first", 1, stop) })
	// The interceptor steps in at the fourth try.
	t.Run("StopDuringTheFourthTry", func(t *testing.T) { n.restartDuringTry(t, "stopped", 4, stop) })
	t.Run("SIGTERMDuringTheFourthTry", func(t *testing.T) { n.restartDuringTry(t, "signalled", 4, sigterm) })

	if now := n.WantReady(t, "healthy", 0); now != healthy {
		t.Errorf("the healthy pod's process went from %d to %d", healthy, now)
	}
}

// The first creation is still held when the pod runs, so the kubelet's retry has
// asked for the next attempt, and CRI-O has made that.
func (n crioNode) slowOnce(t *testing.T) {
	held := guest.HoldRunc(t)
	n.AddPods(t, "once")
	held.Await()
	id := n.Running(t, "once", 1)
	held.Release()
	guest.Eventually(t, "the link in /var/log/containers", node.Patience, func() bool { return logLink(id) != "" })
	if got, want := logLink(id), n.Runtime.StatusOf(t, id).LogPath; got != want {
		t.Errorf("the link leads to %q, and the container logs to %q", got, want)
	}
}

func (n crioNode) slowEveryTime(t *testing.T) {
	const pod = "always"
	guest.RuncFault(t, "slow-create", fmt.Sprint(requestTimeout.Seconds()+5))
	n.AddPods(t, pod)
	defer n.deletePod(t, pod)
	if !isFork(t) {
		n.awaitTimeouts(t, pod, 6)
		if running := n.running(t, pod); running != nil {
			t.Errorf("stock CRI-O has started %s, so there is nothing to fix", running.Id)
		}
		return
	}

	n.awaitTimeouts(t, pod, 4)
	guest.Eventually(t, "the container to run", node.Patience, func() bool { return n.running(t, pod) != nil })
	c := n.running(t, pod)
	n.WantReady(t, pod, int(c.Metadata.Attempt))
	if logLink(c.Id) == "" && !n.reported(t, "log_link_lost", c.Id) {
		t.Error("the container has no link in /var/log/containers, and no event says so")
	}
}

// restartDuringTry ends CRI-O with a systemctl command after a try at a container
// has timed out, and while that creation is still held.
func (n crioNode) restartDuringTry(t *testing.T, pod string, try int, systemctl []string) {
	held := guest.HoldRunc(t)
	n.AddPods(t, pod)
	defer n.deletePod(t, pod)
	held.Await()
	for earlier := 1; earlier < try; earlier++ {
		next := guest.HoldRunc(t) // The kubelet tries again at once.
		n.awaitTimeouts(t, pod, earlier)
		held.Release()
		held = next
		held.Await()
	}
	n.awaitTimeouts(t, pod, try)

	guest.Run(t, "systemctl", systemctl...)
	time.Sleep(10 * time.Second) // This outlasts the wait of the interceptor's Close.
	if n.Runtime.Exited(t) {
		t.Error("CRI-O has exited in the middle of the creation")
	}
	held.Release()
	n.Runtime.AwaitExit(t)
	time.Sleep(5 * time.Second) // An abandoned runc would finish meanwhile.
	n.Runtime.Restart(t, nil)

	guest.Eventually(t, "the container to run", node.Patience, func() bool { return n.running(t, pod) != nil })
	if unlisted := n.Runtime.Unlisted(t); len(unlisted) > 0 {
		t.Errorf("runc has %q, which CRI-O does not list", unlisted)
	}
}

// A time-out reaches the kubelet as its own, or as CRI-O's cancellation of the stream.
func (n crioNode) awaitTimeouts(t *testing.T, pod string, count int) {
	for want := 1; want <= count; want++ {
		guest.Eventually(t, fmt.Sprintf("time-out %d of %s", want, pod), node.Patience, func() bool {
			return n.SyncErrors(t, pod, "deadline exceeded")+n.SyncErrors(t, pod, "CANCEL") >= want
		})
	}
}

func (n crioNode) running(t *testing.T, pod string) *runtimeapi.Container {
	for _, c := range n.Attempts(t, pod) {
		if c.State == runtimeapi.ContainerState_CONTAINER_RUNNING {
			return c
		}
	}
	return nil
}

// deletePod returns once nothing of the pod runs.
func (n crioNode) deletePod(t *testing.T, pod string) {
	n.DeletePod(t, pod)
	guest.Eventually(t, "the pod's sandbox to stop", node.Patience, func() bool {
		resp, err := n.Runtime.ListPodSandbox(t.Context(), &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{
			State:         &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY},
			LabelSelector: map[string]string{"io.kubernetes.pod.name": node.PodName(pod)},
		}})
		return err == nil && len(resp.Items) == 0
	})
	if pids := node.Processes(pod); len(pids) > 0 {
		t.Errorf("the deleted pod has the processes %v", pids)
	}
}

// reported says whether CRI-O has logged an event of a kind about a container.
func (n crioNode) reported(t *testing.T, kind, id string) bool {
	guest.Run(t, "journalctl", "--sync")
	for line := range strings.Lines(guest.Run(t, "journalctl", "-o", "cat", "-u", n.Runtime.Unit)) {
		if strings.Contains(line, "crikit: ") && strings.Contains(line, kind) && strings.Contains(line, id) {
			return true
		}
	}
	return false
}

// logLink returns where a container's link in /var/log/containers leads, if it has one.
func logLink(id string) string {
	links, _ := filepath.Glob("/var/log/containers/*-" + id + ".log")
	if len(links) == 0 {
		return ""
	}
	target, _ := os.Readlink(links[0])
	return target
}
