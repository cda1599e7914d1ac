//go:build linux

package proxy

import (
	"context"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/crikit/crikit/internal/e2e/guest"
)

var background = context.Background()

// The steps follow cri-o/cri-o#8884: an attempt exits after the clock stepped
// back, so the next looks the older. They share a kubelet, which is slow to
// start, and each goes on from the one before.
func TestKubelet(t *testing.T) {
	guest.Containerd(t)
	installProxy(t)
	n := newNode(t)
	step := func(name string, run func(*testing.T)) {
		if !t.Run(name, run) {
			t.FailNow()
		}
	}
	// A step of the clock must outlast the subtest that makes it.
	stepClockBack := func() { guest.StepClock(t, -time.Hour) }
	attempts := map[string]int{} // of the pods that should be ready

	step("SticksOnBareContainerdAfterAClockStep", func(t *testing.T) {
		n.addPods(t, "stuck-running", "stuck-exited")
		n.startKubelet(t, guest.Socket)
		n.wantReady(t, "stuck-running", 0)
		n.wantReady(t, "stuck-exited", 0)
		stepClockBack()
		n.crash(t, 0, "stuck-running", "stuck-exited")
		n.wantStuck(t, "stuck-running", "stuck-exited")
	})

	step("IsCuredWhenMovedToTheProxy", func(t *testing.T) {
		holder := processes("stuck-running")
		guest.Run(t, "systemctl", "stop", "kubelet")
		n.crash(t, 1, "stuck-exited")
		startProxy(t, "")
		if info, err := os.Stat(proxySocket); err != nil || info.Mode().Perm() != 0o600 {
			t.Fatalf("the socket: %v, %v; want mode 0600", info, err)
		}
		n.addPods(t, "holder-runs", "holder-exits", "reported")
		n.startKubelet(t, proxySocket)
		if pid := n.wantReady(t, "stuck-running", 1); !slices.Equal(holder, []int{pid}) {
			t.Errorf("the holder's process went from %v to %d", holder, pid)
		}
		n.wantReady(t, "stuck-exited", 2)
		attempts["stuck-running"], attempts["stuck-exited"] = 1, 2
	})

	step("SurvivesAClockStepBehindTheProxy", func(t *testing.T) {
		first := n.running(t, "holder-runs", 0)
		for _, pod := range []string{"holder-runs", "holder-exits", "reported"} {
			n.wantReady(t, pod, 0)
		}
		stepClockBack()
		n.crash(t, 0, "holder-runs", "holder-exits")
		n.crash(t, 1, "holder-exits")
		n.wantReady(t, "holder-runs", 1)
		n.wantReady(t, "holder-exits", 2)
		attempts["holder-runs"], attempts["holder-exits"] = 1, 2

		if n.containerd.StatusOf(t, first).CreatedAt <= n.containerd.StatusOf(t, n.running(t, "holder-runs", 1)).CreatedAt {
			t.Error("containerd's own times agree with the attempts, so there was nothing to cure")
		}
		if got := conflicts(t, "holder-runs") + conflicts(t, "holder-exits"); got != 0 {
			t.Errorf("the kubelet met %d name conflicts", got)
		}
		if got := logged(t, "time corrected", first); got != 1 {
			t.Errorf("the correction of %s was logged %d times, want once", first, got)
		}
	})

	step("SticksBehindAProxyThatOnlyReports", func(t *testing.T) {
		startProxy(t, "-report-only")
		n.crash(t, 0, "reported")
		n.wantStuck(t, "reported")
		if got := logged(t, "time corrected", `"reported" attempt 0`, "report only"); got != 1 {
			t.Errorf("the correction was reported %d times, want once", got)
		}
	})

	step("IsCuredWithoutItsOwnRestart", func(t *testing.T) {
		startProxy(t, "")
		n.wantReady(t, "reported", 1)
		attempts["reported"] = 1
	})

	step("RestartsNoContainerWhenProxyAndContainerdDie", func(t *testing.T) {
		pids := func() map[string]int {
			pids := map[string]int{}
			for pod, attempt := range attempts {
				pids[pod] = n.wantReady(t, pod, attempt)
			}
			return pids
		}
		before, killed := pids(), proxyProperty(t, "MainPID")
		guest.Run(t, "systemctl", "kill", "-s", "KILL", proxyUnit)
		var restarted string
		guest.Eventually(t, "systemd to restart the proxy", patience, func() bool {
			restarted = proxyProperty(t, "MainPID")
			return restarted != killed && restarted != "0" && proxyProperty(t, "ActiveState") == "active"
		})
		n.containerd.Restart(t, func() { time.Sleep(3 * time.Second) }) // for the kubelet to notice

		// A new pod shows that the kubelet is at work again.
		n.addPods(t, "afterwards")
		n.wantReady(t, "afterwards", 0)
		if after := pids(); !maps.Equal(before, after) {
			t.Errorf("the processes went from %v to %v", before, after)
		}
		if got := proxyProperty(t, "MainPID"); got != restarted {
			t.Errorf("the proxy did not outlive containerd: PID %s, then %s", restarted, got)
		}
	})
}
