//go:build linux

package terminate_test

import (
	"context"
	"fmt"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/lifecycle/terminate"
)

// logLag is how far a container's log can lag behind its exit.
const logLag = 10 * time.Second

// node is the runtime with one pod.
type node struct {
	runtime *guest.Runtime
	pod     *guest.Pod
	started atomic.Int64
}

func newNode(t testing.TB) *node { return newNodeOn(t, guest.Start(t)) }

func newNodeOn(t testing.TB, runtime *guest.Runtime) *node {
	name := strings.ToLower(path.Base(t.Name()))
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

// launch returns as soon as the runtime has started the container.
func (n *node) launch(t testing.TB, command ...string) *container {
	t.Helper()
	c := &container{node: n, t: t, name: "c" + strconv.FormatInt(n.started.Add(1), 10)}
	c.id = n.pod.Start(t, c.name, 0, command...)
	return c
}

// start returns once the program has printed "ready".
func (n *node) start(t testing.TB, command ...string) *container {
	t.Helper()
	c := n.launch(t, command...)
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
	root := "/run/containerd/runc/k8s.io"
	if guest.OnCRIO() {
		root = "/run/runc"
	}
	args = append([]string{"--root", root, command, c.id}, args...)
	if out, err := exec.CommandContext(ctx, "runc", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("runc %s: %w: %s", command, err, out)
	}
	return nil
}

// ending is what the runtime and the program's own output say of a stop.
type ending struct{ exitCode, signalsSeen int }

func (c *container) expect(want ending) {
	c.t.Helper()
	status := c.runtime.WaitFor(c.t, c.id, runtimeapi.ContainerState_CONTAINER_EXITED)
	var got ending
	for start := time.Now(); time.Since(start) < logLag; time.Sleep(100 * time.Millisecond) {
		got = ending{int(status.GetExitCode()), strings.Count(strings.Join(c.log(), "\n"), "got")}
		if got.signalsSeen >= want.signalsSeen {
			break
		}
	}
	if got != want {
		c.t.Errorf("the container ended as %+v, want %+v", got, want)
	}
}

// stopThrough calls StopContainer on the runtime or a proxy, and returns how
// long it took.
func (c *container) stopThrough(client *guest.Runtime, grace time.Duration) time.Duration {
	c.t.Helper()
	start := time.Now()
	req := &runtimeapi.StopContainerRequest{ContainerId: c.id, Timeout: int64(grace / time.Second)}
	if _, err := client.StopContainer(c.t.Context(), req); err != nil {
		c.t.Error(err)
	}
	return time.Since(start)
}

// monotonic reads the clock that the programs print.
func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}

// exitTime runs stop, and returns when the process exited. The runtime learns
// of that later.
func (c *container) exitTime(stop func()) time.Duration {
	exited := make(chan time.Duration, 1)
	go func() {
		if err := c.local.Wait(c.t.Context()); err != nil {
			c.t.Error(err)
		}
		exited <- monotonic()
	}()
	stop()
	return <-exited
}

// preparedAt returns when a late program installed its handler.
func (c *container) preparedAt() (at time.Duration) {
	c.t.Helper()
	for start := time.Now(); time.Since(start) < logLag; time.Sleep(100 * time.Millisecond) {
		for _, line := range c.log() {
			if _, err := fmt.Sscanf(line, "prepared %d", &at); err == nil {
				return at
			}
		}
	}
	c.t.Fatalf("the program did not install its handler; its log is %q", c.log())
	return 0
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
