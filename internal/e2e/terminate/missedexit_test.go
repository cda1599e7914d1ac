//go:build linux

package terminate_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
)

// freezeShim suspends the container's shim, which is how containerd learns of an
// exit. In the test VM each container has a shim of its own.
func (c *container) freezeShim() (thaw func()) {
	shim, err := strconv.Atoi(guest.Run(c.t, "sed", "-n", `s/^PPid:\t//p`, fmt.Sprintf("/proc/%d/status", c.pid)))
	if err != nil || shim <= 1 {
		c.t.Fatalf("the container's parent is %d: %v", shim, err)
	}
	if err := unix.Kill(shim, unix.SIGSTOP); err != nil {
		c.t.Fatal(err)
	}
	return func() { _ = unix.Kill(shim, unix.SIGCONT) }
}

// Both containers are listed as running, and both stops time out. Only the one whose
// process is gone has missed its exit.
func TestMissedExitIsReported(t *testing.T) {
	n := newNodeOn(t, guest.Containerd(t))
	f := startFront(t)
	alive, dead := n.start(t, "signals", "ignore"), n.start(t, "signals", "ignore")
	defer alive.freezeShim()()
	defer dead.freezeShim()()
	dead.exitTime(func() { dead.signal(unix.SIGKILL) })

	for _, c := range []*container{alive, dead} {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		_, err := f.client.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: c.id, Timeout: 1})
		cancel()
		if err == nil {
			t.Fatalf("the stop of %s succeeded, so the fault did not show", c.name)
		}
	}
	guest.Eventually(t, "the event exit_missed", 30*time.Second, func() bool {
		return f.Logged(t, "exit_missed", dead.id, "restart the runtime") > 0
	})
	if f.Logged(t, "exit_missed", alive.id) > 0 {
		t.Error("a live container was reported")
	}
	if state := f.client.StatusOf(t, dead.id).State; state != runtimeapi.ContainerState_CONTAINER_RUNNING {
		t.Errorf("the proxy answers %v, want the runtime's own answer", state)
	}
}
