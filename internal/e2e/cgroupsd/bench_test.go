//go:build linux

package cgroupsd_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/crikit/crikit/cgroupsd"
	"github.com/crikit/crikit/internal/e2e/guest"
)

// BenchmarkSlices times the creation of a node's pod slices, and the same call
// again with nothing to change. An operation is one slice.
func BenchmarkSlices(b *testing.B) {
	guest.Require(b)
	for _, n := range []int{110, 500} {
		for _, c := range []struct {
			name      string
			callers   int
			unchanged bool
		}{{"create", 1, false}, {"create32", 32, false}, {"unchanged", 1, true}} {
			for _, impl := range []string{"crikit", "peer"} {
				b.Run(fmt.Sprintf("%s-%d/impl=%s", c.name, n, impl), func(b *testing.B) {
					benchmark(b, impl, n, c.callers, c.unchanged)
				})
			}
		}
	}
}

func benchmark(b *testing.B, impl string, n, callers int, unchanged bool) {
	var elapsed time.Duration
	var calls float64
	for range b.N {
		messages := &meter{dial: dialUnix}
		m, ctx := newManager(b, cgroupsd.Options{Dial: messages.Dial}, "bench"), patient(b)
		create := func(i int) error {
			if impl == "peer" {
				return peerCreate(pod("bench", i), podLimits())
			}
			_, err := m.Ensure(ctx, pod("bench", i), podLimits())
			return err
		}
		// The connection and the parents are not timed.
		must(b, create(n))
		if unchanged {
			must(b, errors.Join(each(n, 32, create)...))
		}
		before, start := messages.messages.Load(), time.Now()
		errs := each(n, callers, create)
		elapsed += time.Since(start)
		must(b, errors.Join(errs...))

		calls = float64(messages.messages.Load()-before) / float64(n)
		if impl == "peer" {
			// Watching the bus slows it, so one more call is counted untimed.
			next := n + 1
			if unchanged {
				next = n
			}
			calls = countBusCalls(ctx, b, func() { must(b, create(next)) })
		}
		must(b, m.Remove(ctx, cgroupsd.Name{"bench"}, cgroupsd.RemoveOptions{}))
		must(b, m.Close())
	}
	b.ReportMetric(float64(elapsed.Nanoseconds())/float64(b.N*n), "ns/op")
	b.ReportMetric(calls, "calls/op")
}

// countBusCalls counts the calls to systemd that cross the bus during f.
func countBusCalls(ctx context.Context, b *testing.B, f func()) (calls float64) {
	connect := func() *dbus.Conn {
		conn, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
		must(b, err)
		return conn
	}
	monitor, marker := connect(), connect()
	defer monitor.Close()
	defer marker.Close()
	rules := []string{"type='method_call',destination='org.freedesktop.systemd1'"}
	must(b, monitor.BusObject().Call("org.freedesktop.DBus.Monitoring.BecomeMonitor", 0, rules, uint32(0)).Err)
	seen := make(chan *dbus.Message, 100)
	monitor.Eavesdrop(seen)
	f()
	must(b, marker.Object("org.freedesktop.systemd1", "/").Call("org.freedesktop.DBus.Peer.Ping", 0).Err)
	for msg := range seen {
		if msg.Headers[dbus.FieldMember].Value() == "Ping" {
			break
		}
		if msg.Type == dbus.TypeMethodCall {
			calls++
		}
	}
	return calls
}
