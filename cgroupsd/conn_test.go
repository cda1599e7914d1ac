//go:build linux && go1.25

package cgroupsd_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/opencontainers/cgroups"

	"github.com/crikit/crikit/cgroupsd"
	"github.com/crikit/crikit/cgroupsd/cgroupsdtest"
)

type faults = cgroupsdtest.Faults

// inBubble runs a test on a fake clock. It also fails if a goroutine outlives
// Close.
func inBubble(t *testing.T, test func(*testing.T, *node), adjust ...func(*cgroupsd.Options)) {
	synctest.Test(t, func(t *testing.T) { test(t, newNode(t, v2, adjust...)) })
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// takes checks how long f takes, give or take the pings of a handshake.
func takes(t *testing.T, want time.Duration, f func()) {
	t.Helper()
	start := time.Now()
	f()
	wantEqual(t, "the time taken", time.Since(start).Truncate(time.Second), want)
}

// many is more than the calls that can be in flight.
func many() int {
	if os.Getenv("CRIKIT_FULL") != "" {
		return 200
	}
	return 40
}

func (n *node) ensureMany(ctx context.Context) []error {
	errs := make([]error, many())
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { _, errs[i] = n.Ensure(ctx, cgroupsd.Name{"kubepods", fmt.Sprint("many", i)}, limits) })
	}
	wg.Wait()
	return errs
}

// kubernetes/kubernetes#120103
func TestSlowJobIsWaitedFor(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{JobDelay: 45 * time.Second})
		takes(t, 45*time.Second, func() {
			outcome, err := n.Ensure(within(t, time.Minute), pod, limits)
			must(t, err)
			wantEqual(t, "outcome", outcome, cgroupsd.Created)
		})
	})
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{JobDelay: 45 * time.Second})
		takes(t, 10*time.Second, func() {
			_, err := n.Ensure(within(t, 10*time.Second), pod, limits)
			wantError(t, err, context.DeadlineExceeded, pod.String())
		})
		time.Sleep(40 * time.Second)
		_, err := n.Ensure(t.Context(), pod, limits)
		must(t, err)
		n.wantFile("memory.max", "268435456")
	})
}

func TestManyWaitersOnOneJob(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{JobDelay: 45 * time.Second})
		n.startTransient(pod.String()) // someone else's job, with no limits
		other := cgroupsd.New(n.systemd.ManagerOptions())
		defer other.Close()
		var wg sync.WaitGroup
		for i := range 20 {
			m, patience := []*cgroupsd.Manager{n.Manager, other}[i%2], time.Duration(i)*10*time.Second
			wg.Go(func() {
				_, err := m.Ensure(within(t, patience), pod, limits)
				if early := patience < 45*time.Second; early != errors.Is(err, context.DeadlineExceeded) || !early && err != nil {
					t.Errorf("with %v to wait: %v", patience, err)
				}
			})
		}
		takes(t, 45*time.Second, wg.Wait)
		n.wantFile("memory.max", "268435456")
		wantEqual(t, "start calls", n.systemd.Calls("StartTransientUnit")+n.systemd.Calls("StartUnit"), 1)
	})
}

// opencontainers/runc#1754
func TestLostSignalIsNoHang(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{LoseSignals: 100})
		takes(t, time.Second, func() { n.ensure(limits, cgroupsd.Created) })
		takes(t, time.Second, func() { must(t, n.Remove(t.Context(), pod, cgroupsd.RemoveOptions{})) })
		wantEqual(t, "calls that change a unit", n.changes(), 2)
	})
}

func TestSignalsArriveOnTheBus(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{NoPrivateSocket: true})
		takes(t, 0, func() { n.ensure(limits, cgroupsd.Created) })
	})
}

// systemd/systemd#34884
func TestConnectionLostDuringAJob(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{JobDelay: time.Second})
		time.AfterFunc(time.Second/2, func() {
			n.systemd.SetFaults(faults{RefuseDials: true})
			n.systemd.Reexec()
			time.Sleep(2 * time.Second)
			n.systemd.SetFaults(faults{})
		})
		outcome, err := n.Ensure(within(t, 30*time.Second), pod, limits)
		must(t, err)
		wantEqual(t, "outcome", outcome, cgroupsd.Created)
		n.wantFile("memory.max", "268435456")
		wantEqual(t, "connections", n.systemd.Connections(), 1)
		if e := n.events[0]; e.Kind != cgroupsd.EventRetrying || !strings.HasPrefix(e.String(), "slice kubepods-pod1.slice: retrying: systemd is unavailable") {
			t.Errorf("the first event is %v", e)
		}
	})
}

func TestLostRepliesAreMadeUpFor(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{DropConnections: 3})
		n.ensure(nil, cgroupsd.Created)
		n.ensure(limits, cgroupsd.Updated)
		must(t, n.Remove(t.Context(), pod, cgroupsd.RemoveOptions{}))
		wantEqual(t, "retries", len(n.events), 3)
	})
}

func TestOneRedialServesAll(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{NoPrivateSocket: true, JobDelay: time.Minute})
		time.AfterFunc(time.Second, n.systemd.RestartBus)
		must(t, errors.Join(n.ensureMany(t.Context())...))
		wantEqual(t, "handshakes", n.systemd.Calls("Hello"), 2)
		if polls := n.systemd.Calls("ListJobs"); polls > 60 {
			t.Errorf("%d polls in a minute", polls)
		}
	})
}

// cri-o/cri-o#3808
func TestBusThatTimesOutIsNotNeeded(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{BusTimesOut: true})
		must(t, errors.Join(n.ensureMany(t.Context())...))
		wantEqual(t, "connections", n.systemd.Connections(), 1)
		wantEqual(t, "handshakes", n.systemd.Calls("Hello"), 1)
	})
}

func TestFailingBusIsLeftForThePrivateSocket(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{NoPrivateSocket: true})
		n.ensure(nil, cgroupsd.Created)
		n.systemd.SetFaults(faults{BusTimesOut: true})
		n.ensure(limits, cgroupsd.Updated)
		synctest.Wait()
		wantEqual(t, "connections", n.systemd.Connections(), 1)
	})
}

func TestCallsInFlightAreBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.ensure(nil, cgroupsd.Created)
		n.systemd.SetFaults(faults{Hang: true})
		takes(t, 5*time.Second, func() {
			for _, err := range n.ensureMany(within(t, 5*time.Second)) {
				wantError(t, err, context.DeadlineExceeded)
			}
		})
		wantEqual(t, "calls sent", n.changes()-1, 32)

		// They are never answered, so the connection is replaced.
		n.systemd.SetFaults(faults{})
		takes(t, 25*time.Second, func() { n.ensure(limits, cgroupsd.Updated) })
	})
}

func TestAbandonedCallBlocksNoOther(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.ensure(nil, cgroupsd.Created)
		n.systemd.SetFaults(faults{Hang: true})
		_, err := n.Ensure(within(t, time.Second), pod, limits)
		wantError(t, err, context.DeadlineExceeded)
		n.systemd.SetFaults(faults{})
		takes(t, 0, func() { n.ensure(limits, cgroupsd.Updated) })
	})
}

// clogged is a socket whose buffer can be full.
type clogged struct {
	net.Conn
	full   *atomic.Bool
	closed context.Context
	close  context.CancelFunc
}

func (c clogged) Write(p []byte) (int, error) {
	if c.full.Load() {
		<-c.closed.Done()
	}
	return c.Conn.Write(p)
}

func (c clogged) Close() error {
	c.close()
	return c.Conn.Close()
}

func TestContextEndsABlockedWriteAndAuthentication(t *testing.T) {
	for _, connected := range []bool{true, false} {
		var full atomic.Bool
		inBubble(t, func(t *testing.T, n *node) {
			if connected {
				n.ensure(nil, cgroupsd.Created)
			}
			full.Store(true)
			for range 2 {
				takes(t, time.Second, func() {
					_, err := n.Get(within(t, time.Second), pod)
					wantError(t, err, context.DeadlineExceeded, pod.String())
				})
			}
			takes(t, 0, func() { must(t, n.Close()) })
		}, wrapConn(func(c net.Conn) net.Conn {
			closed, cancel := context.WithCancel(context.Background())
			return clogged{c, &full, closed, cancel}
		}))
	}
}

func TestNoSystemd(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		takes(t, 0, func() {
			_, err := n.Ensure(t.Context(), pod, limits)
			wantError(t, err, cgroupsd.ErrUnavailable, "no such file", pod.String())
		})
	}, func(opts *cgroupsd.Options) {
		opts.Dial = func(context.Context, string) (net.Conn, error) { return nil, syscall.ENOENT }
	})
	inBubble(t, func(t *testing.T, n *node) {
		_, ensureErr := n.Ensure(t.Context(), pod, limits)
		_, listErr := n.List(t.Context(), pod)
		_, forErr := n.For(&cgroups.Cgroup{Systemd: true, Name: pod.String()})
		for _, err := range []error{ensureErr, listErr, forErr} {
			wantError(t, err, cgroupsd.ErrUnavailable, "no cgroup tree", pod.String())
		}
	}, func(opts *cgroupsd.Options) { opts.CgroupRoot += "/nothing" })
}

func TestRetriesEnd(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{RefuseDials: true})
		_, err := n.Ensure(within(t, time.Second), pod, limits)
		wantError(t, err, context.DeadlineExceeded, "connection refused")
		takes(t, 59*time.Second, func() {
			_, err = n.Ensure(t.Context(), pod, limits)
			wantError(t, err, cgroupsd.ErrUnavailable, "connection refused", pod.String())
		})
	})
}

// A frozen systemd still accepts connections.
func TestFrozenSystemdIsUnavailableAfterAMinute(t *testing.T) {
	slices := map[string]func(caller int) cgroupsd.Name{
		"one slice":   func(int) cgroupsd.Name { return pod },
		"many slices": func(caller int) cgroupsd.Name { return cgroupsd.Name{"kubepods", fmt.Sprint("many", caller)} },
	}
	for what, nameFor := range slices {
		for _, connected := range []bool{false, true} {
			inBubble(t, func(t *testing.T, n *node) {
				if connected {
					n.ensure(nil, cgroupsd.Created)
				}
				n.systemd.SetFaults(faults{Hang: true})
				var callers sync.WaitGroup
				for i := range many() {
					callers.Go(func() {
						time.Sleep(time.Duration(i/2) * 7 * time.Second) // they come in pairs
						began := time.Now()
						_, err := n.Ensure(t.Context(), nameFor(i), limits)
						took := time.Since(began)
						if !errors.Is(err, cgroupsd.ErrUnavailable) || took < 58*time.Second || took > 62*time.Second {
							t.Errorf("%s, connected %t: caller %d got %v after %v", what, connected, i, err, took)
						}
					})
				}
				callers.Wait()
				n.systemd.SetFaults(faults{})
				_, err := n.Ensure(t.Context(), pod, limits)
				must(t, err)
			})
		}
	}
}

func TestWaitForAJobIsNoOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{JobDelay: 5 * time.Minute})
		for minute := range 4 {
			time.AfterFunc(time.Duration(minute+1)*time.Minute, n.systemd.Reexec)
		}
		takes(t, 5*time.Minute, func() { n.ensure(limits, cgroupsd.Created) })
	})
}

func TestIdleConnectionIsClosed(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{JobDelay: time.Minute})
		n.ensure(limits, cgroupsd.Created)
		for range 10 {
			time.Sleep(9 * time.Second)
			n.ensure(limits, cgroupsd.Unchanged)
		}
		wantEqual(t, "handshakes while in use", n.systemd.Calls("Hello"), 1)

		time.Sleep(11 * time.Second)
		synctest.Wait()
		wantEqual(t, "connections when idle", n.systemd.Connections(), 0)
		n.events = nil
		takes(t, 0, func() { n.ensure(limits, cgroupsd.Unchanged) })
		wantEqual(t, "events of the next call", len(n.events), 0)
	})
}

func TestNoPermission(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{NoPrivateSocket: true, Deny: true})
		_, err := n.Ensure(t.Context(), pod, limits)
		wantError(t, err, fs.ErrPermission, pod.String())
		wantEqual(t, "tries", n.changes(), 1)
	})
}

// kubernetes/kubernetes#123766
func TestRemoveOfAnUnkillableProcess(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.ensure(limits, cgroupsd.Created)
		n.startScope()
		wantError(t, n.Remove(t.Context(), pod, cgroupsd.RemoveOptions{}), cgroupsd.ErrPopulated, pod.String())
		wantEqual(t, "stop calls", n.systemd.Calls("StopUnit"), 0)
		takes(t, 5*time.Second, func() {
			wantError(t, n.Remove(within(t, 5*time.Second), pod, cgroupsd.RemoveOptions{Force: true}), context.DeadlineExceeded, pod.String())
		})
	})
}

func TestRemoveWhoseJobIsReplacedStopsAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.ensure(limits, cgroupsd.Created)
		n.systemd.SetFaults(faults{JobDelay: 10 * time.Second})
		time.AfterFunc(time.Second, func() { n.call("StartUnit", pod.String(), "replace") })
		must(t, n.Remove(t.Context(), pod, cgroupsd.RemoveOptions{}))
		time.Sleep(time.Minute)
		_, err := n.Get(t.Context(), pod)
		wantError(t, err, cgroupsd.ErrNotFound)
	})
}

func TestChangesToOneSliceTakeTurns(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.ensure(limits, cgroupsd.Created)
		n.systemd.SetFaults(faults{JobDelay: 10 * time.Second})
		removed := make(chan error)
		go func() { removed <- n.Remove(t.Context(), pod, cgroupsd.RemoveOptions{}) }()
		synctest.Wait()
		takes(t, 0, func() {
			s, err := n.Get(t.Context(), pod)
			must(t, err)
			wantEqual(t, "state", s.State, cgroupsd.Stopping)
		})
		takes(t, 20*time.Second, func() { n.ensure(limits, cgroupsd.Created) })
		must(t, <-removed)
	})
}

func TestAdapterTimesOut(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{JobDelay: time.Hour})
		adapter, err := n.For(&cgroups.Cgroup{Systemd: true, Name: pod.String()})
		must(t, err)
		takes(t, 6*time.Minute, func() {
			for _, err := range []error{adapter.Apply(-1), adapter.Set(limits), adapter.Destroy()} {
				wantError(t, err, context.DeadlineExceeded, pod.String())
			}
		})
	})
}

func TestCloseEndsCalls(t *testing.T) {
	for _, f := range []faults{{JobDelay: time.Hour}, {Hang: true}, {RefuseDials: true}} {
		inBubble(t, func(t *testing.T, n *node) {
			n.systemd.SetFaults(f)
			time.AfterFunc(time.Second, func() { _ = n.Close() })
			takes(t, time.Second, func() {
				for range 2 {
					_, err := n.Ensure(t.Context(), pod, limits)
					wantError(t, err, cgroupsd.ErrClosed, pod.String())
				}
			})
			synctest.Wait()
			wantEqual(t, "connections", n.systemd.Connections(), 0)
		})
	}
}

func TestHookGetsTheCallersContextAndNoLock(t *testing.T) {
	type key struct{}
	var hook func(context.Context)
	inBubble(t, func(t *testing.T, n *node) {
		var got []any
		hook = func(ctx context.Context) {
			got = append(got, ctx.Value(key{}))
			n.ensure(nil, cgroupsd.Updated)
		}
		n.systemd.SetFaults(faults{DropConnections: 1})
		_, err := n.Ensure(context.WithValue(t.Context(), key{}, "mine"), pod, limits)
		must(t, err)
		wantEqual(t, "the hook's values", fmt.Sprint(got), "[mine]")
	}, func(opts *cgroupsd.Options) {
		opts.OnEvent = func(ctx context.Context, _ cgroupsd.Event) { hook(ctx) }
	})
}
