//go:build linux

package terminate_test

import (
	"math"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crikit/crikit/internal/e2e/guest"
	e2enode "github.com/crikit/crikit/internal/e2e/node"
)

// front is the proxy in front of the runtime.
type front struct {
	*e2enode.Proxy
	client *guest.Runtime
}

func startFront(t *testing.T, flags ...string) front {
	f := front{Proxy: e2enode.InstallProxy(t)}
	f.Start(t, flags...)
	f.client = guest.Dial(t, f.Socket)
	return f
}

func (f front) held(t *testing.T, c *container) bool { return f.Logged(t, "stop_held", c.id) > 0 }

// stopLate stops a program that installs its handler during the hold, and
// returns the time from then to its exit. A starved VM can make the proxy's
// lookups time out, and it then rightly holds nothing, so there are three tries.
func (f front) stopLate(t *testing.T, n *node, command ...string) time.Duration {
	for range 3 {
		c, held := n.start(t, command...), false
		exit := c.exitTime(func() {
			done := make(chan struct{})
			go func() {
				defer close(done)
				c.stopThrough(f.client, time.Minute)
			}()
			defer func() { <-done }()
			for start := time.Now(); !held && time.Since(start) < 15*time.Second; held = f.held(t, c) {
				time.Sleep(200 * time.Millisecond)
			}
			if held {
				c.prepare()
			} else {
				c.signal(unix.SIGKILL)
			}
		})
		if held {
			c.expect(ending{exitCode: 0, signalsSeen: 1})
			return exit - c.preparedAt()
		}
	}
	t.Fatal("the stop was never held")
	return 0
}

// addsAtMost compares the best times of two ways to do a thing. Emulation on a
// busy machine only ever adds time, so a round that misses is played again.
func addsAtMost(t *testing.T, limit time.Duration, direct, proxied func() time.Duration) {
	t.Helper()
	bestDirect, bestProxied := time.Duration(math.MaxInt64), time.Duration(math.MaxInt64)
	for range 8 {
		bestDirect, bestProxied = min(bestDirect, direct()), min(bestProxied, proxied())
		t.Logf("at best %v directly and %v through the proxy", bestDirect, bestProxied)
		if bestProxied-bestDirect <= limit || t.Failed() {
			return
		}
	}
	t.Errorf("the proxy adds more than %v", limit)
}

func TestProxyHoldsEarlyStops(t *testing.T) {
	n := newNode(t)
	f := startFront(t, "-hold-early-stops")

	// Under emulation the runtime's own "runc kill" can take longer than the
	// target, so the time that it takes for a prepared program is set against it.
	t.Run("late handler", func(t *testing.T) {
		addsAtMost(t, 200*time.Millisecond, func() time.Duration {
			c := n.start(t, "signals", "quick")
			start := monotonic()
			return c.exitTime(func() { c.stopThrough(c.runtime, time.Minute) }) - start
		}, func() time.Duration { return f.stopLate(t, n, "signals", "late", "quick") })
	})
	t.Run("late handler that aborts on a second signal", func(t *testing.T) { f.stopLate(t, n, "signals", "late", "handler") })

	// The handler comes in mid-second, so a grace that was only rounded
	// up would end late, and one rounded down would end early.
	const grace = 3 * time.Second
	for name, handlerAt := range map[string]time.Duration{"never a handler": time.Hour, "late handler that hangs": 1750 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			killedAfter := func(client *guest.Runtime) func() time.Duration {
				return func() time.Duration {
					c := n.start(t, "signals", "late", "forget")
					defer time.AfterFunc(handlerAt, c.prepare).Stop()
					start := monotonic()
					took := c.exitTime(func() { c.stopThrough(client, grace) }) - start
					if took < grace {
						t.Errorf("killed after %v, within the grace of %v", took, grace)
					}
					return took
				}
			}
			addsAtMost(t, 200*time.Millisecond, killedAfter(n.runtime), killedAfter(f.client))
		})
	}

	// These are not held, so the runtime gets the very call that it would have.
	for _, tc := range []struct {
		name    string
		command []string
		ending  ending
	}{
		{"Go before signal.Notify", []string{"unnotified"}, ending{2, 0}},
		{"shell with a trap and a child", []string{"sh", "-c", `trap 'echo got; exit 0' TERM; sh -c 'echo ready; exec sleep 1000'; exit 9`}, ending{killedCode, 0}},
		{"signalfd", []string{"signals", "signalfd"}, ending{0, 1}},
		{"blocked", []string{"signals", "block"}, ending{killedCode, 0}},
		{"sigwait", []string{"signals", "sigwait"}, ending{0, 1}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			grace := time.Minute
			if tc.ending.exitCode == killedCode {
				grace = 2 * time.Second
			}
			for _, client := range []*guest.Runtime{n.runtime, f.client} {
				c := n.start(t, tc.command...)
				if tc.name == "sigwait" {
					until("awaited")(c)
				}
				t.Logf("%s: stopped in %v", client.Socket, c.stopThrough(client, grace))
				c.expect(tc.ending)
				if client == f.client && f.held(t, c) {
					t.Error("the stop was held")
				}
			}
		})
	}
}

func TestProxyHoldsEarlyStopsUnderCrun(t *testing.T) {
	n := newNodeOn(t, guest.Start(t).UnderCrun(t))
	startFront(t, "-hold-early-stops").stopLate(t, n, "signals", "late", "handler")
}

// Where the pause process is PID 1, a container's first process is an ordinary one.
// Without a handler SIGTERM ends it, and is lost only if it is being ignored.
func TestProxyHoldsEarlyStopsInASharedPIDNamespace(t *testing.T) {
	n := newNodeOn(t, guest.Start(t).SharingPIDs())
	f := startFront(t, "-hold-early-stops")

	c := n.start(t, "signals", "late", "handler")
	c.stopThrough(f.client, time.Minute)
	c.expect(ending{exitCode: 128 + int(unix.SIGTERM), signalsSeen: 0})
	if f.held(t, c) {
		t.Error("the stop of a process that SIGTERM ends was held")
	}

	f.stopLate(t, n, "sh", "-c", `trap "" TERM; exec signals late handler`)
}
