//go:build linux

package terminate_test

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/lifecycle/terminate"
)

// node is containerd with one pod.
type node struct {
	runtime *guest.Runtime
	pod     *guest.Pod
	started int
}

func newNode(t testing.TB) *node {
	runtime := guest.Containerd(t)
	name := strings.ToLower(t.Name())
	return &node{runtime: runtime, pod: runtime.RunPod(t, name, name+"-uid")}
}

// container runs a program as PID 1.
type container struct {
	*node
	t        testing.TB
	name, id string
	pid      int
	local    *terminate.LocalProcess
	process  terminate.Process // local, unless a test replaces it
}

// start returns once the program has printed "ready".
func (n *node) start(t testing.TB, command ...string) *container {
	t.Helper()
	n.started++
	c := &container{node: n, t: t, name: "c" + strconv.Itoa(n.started)}
	c.id = n.pod.Start(t, c.name, 0, command...)
	guest.Eventually(t, "the program to be ready", guest.Patience, func() bool { return slices.Contains(c.log(), "ready") })
	c.pid = n.runtime.PID(t, c.id)
	var err error
	if c.local, err = terminate.FindProcess(c.pid, 0); err != nil {
		t.Fatal(err)
	}
	c.process = c.local
	return c
}

func (c *container) log() []string { return c.pod.Log(c.t, c.name, 0) }

// prepare has a late program install its handler.
func (c *container) prepare() { c.signal(unix.SIGUSR1) }

func (c *container) signal(sig unix.Signal) {
	if err := c.local.Signal(context.Background(), terminate.Signal(sig)); err != nil {
		c.t.Errorf("send %v: %v", sig, err)
	}
}

// runc runs a command of the OCI runtime on the container.
func (c *container) runc(ctx context.Context, command string, args ...string) error {
	args = append([]string{"--root", "/run/containerd/runc/k8s.io", command, c.id}, args...)
	if out, err := exec.CommandContext(ctx, "runc", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("runc %s: %w: %s", command, err, out)
	}
	return nil
}

// ending is what containerd and the program's own output say of a stop.
type ending struct{ exitCode, signalsSeen int }

func (c *container) expect(want ending) {
	c.t.Helper()
	status := c.runtime.WaitFor(c.t, c.id, runtimeapi.ContainerState_CONTAINER_EXITED)
	var got ending
	// The log can lag behind the exit.
	for start := time.Now(); time.Since(start) < 10*time.Second; time.Sleep(100 * time.Millisecond) {
		got = ending{int(status.GetExitCode()), strings.Count(strings.Join(c.log(), "\n"), "got")}
		if got.signalsSeen >= want.signalsSeen {
			break
		}
	}
	if got != want {
		c.t.Errorf("the container ended as %+v, want %+v", got, want)
	}
}

// stopPlainly calls StopContainer, and returns how long it took.
func (c *container) stopPlainly(grace time.Duration) time.Duration {
	c.t.Helper()
	start := time.Now()
	req := &runtimeapi.StopContainerRequest{ContainerId: c.id, Timeout: int64(grace / time.Second)}
	if _, err := c.runtime.StopContainer(c.t.Context(), req); err != nil {
		c.t.Fatal(err)
	}
	return time.Since(start)
}

// stopped is what a Terminator did.
type stopped struct {
	outcome terminate.Outcome
	sent    string // as in "SIGTERM sent, SIGTERM re-sent"
	stall   string // the status in the first report
	took    time.Duration
}

// stop stops the container with a Terminator, and calls onStall, if it is not
// nil, at the first report of a stall.
func (c *container) stop(opts terminate.Options, sig terminate.Signal, grace time.Duration, onStall func()) stopped {
	c.t.Helper()
	var (
		mu   sync.Mutex
		sent []string
		got  stopped
	)
	opts.StallInterval = time.Second
	opts.OnEvent = func(_ context.Context, e terminate.Event) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case e.Kind != terminate.EventStalled:
			sent = append(sent, fmt.Sprint(e.Signal, e.Kind))
		case got.stall == "" && len(sent) > 0:
			got.stall = e.Status.String()
			if onStall != nil {
				onStall()
			}
		}
	}
	terminator := terminate.New(opts)
	defer terminator.Close()
	start := time.Now()
	outcome, err := terminator.Stop(c.t.Context(), c.id, c.process, sig, grace)
	if err != nil {
		c.t.Fatal(err)
	}
	got.outcome, got.sent, got.took = outcome, strings.Join(sent, ", "), time.Since(start)
	return got
}
