//go:build linux

package terminate_test

import (
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
)

// stopFragile starts a program that hangs if it is signalled in its first two
// seconds, and stops it 0.3 s after its start with a minute of grace. It returns
// the container's last status, and the time for which it ran.
func (f front) stopFragile(t *testing.T, n *node) (*container, *runtimeapi.ContainerStatus, time.Duration) {
	c := n.launch(t, "fragile")
	started := time.Unix(0, n.runtime.StatusOf(t, c.id).StartedAt)
	time.Sleep(time.Until(started.Add(300 * time.Millisecond)))
	t.Logf("the stop is sent at the age of %v", time.Since(started))
	c.stopThrough(f.client, time.Minute)
	status := n.runtime.WaitFor(t, c.id, runtimeapi.ContainerState_CONTAINER_EXITED)
	ran := time.Duration(status.FinishedAt - status.StartedAt)
	t.Logf("it exited with %d at the age of %v", status.ExitCode, ran)
	return c, status, ran
}

// A starved VM can deliver the signal too late to do harm, or make the proxy's
// lookup time out, so each half has three tries.
func TestMinAgeAtStop(t *testing.T) {
	n := newNodeOn(t, guest.Containerd(t))

	t.Run("off", func(t *testing.T) {
		f := startFront(t)
		for range 3 {
			c, status, ran := f.stopFragile(t, n)
			if f.held(t, c) {
				t.Fatal("the stop was held")
			}
			if int(status.ExitCode) == killedCode && ran >= time.Minute {
				return
			}
		}
		t.Error("the program never waited out its grace")
	})

	t.Run("on", func(t *testing.T) {
		const minAge = 4 * time.Second
		f := startFront(t, "-min-age-at-stop", minAge.String())
		for range 3 {
			c, _, ran := f.stopFragile(t, n)
			if !f.held(t, c) {
				continue
			}
			c.expect(ending{exitCode: 0, signalsSeen: 1})
			if ran < minAge || ran > minAge+5*time.Second {
				t.Errorf("it ran for %v, want it to exit within 5s of the age of %v", ran, minAge)
			}
			return
		}
		t.Error("the stop was never held")
	})
}
