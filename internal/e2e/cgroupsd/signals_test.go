//go:build linux

package cgroupsd_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/crikit/crikit/cgroupsd"
	"github.com/crikit/crikit/internal/e2e/guest"
)

// BenchmarkSystemdCPU measures the CPU time of PID 1. Under "churn" an operation is
// another program's slice, started and stopped while no, or ten, idle connections
// are open: the cost of one would be lost in the noise. Under "get" it is one call,
// on a new connection or on one that is open. The result is the median round.
func BenchmarkSystemdCPU(b *testing.B) {
	guest.Require(b)
	const count = 10
	other, ctx := newManager(b, cgroupsd.Options{Dial: busOnly}, "churn"), patient(b)
	churn := func() {
		_, err := other.Ensure(ctx, cgroupsd.Name{"churn"}, nil)
		must(b, err)
		must(b, other.Remove(ctx, cgroupsd.Name{"churn"}, cgroupsd.RemoveOptions{}))
	}
	get := func(m *cgroupsd.Manager) {
		_, err := m.Get(ctx, cgroupsd.Name{"system"})
		must(b, err)
	}
	getOnce := func(opts cgroupsd.Options) {
		m := cgroupsd.New(opts)
		get(m)
		must(b, m.Close())
	}
	churn()

	samples := map[string][]float64{}
	sample := func(name string, f func()) { samples[name] = append(samples[name], systemdCPU(b, count, f)) }
	for range benchRounds {
		sample("churn/no-connection", churn)
		for name, dial := range map[string]dialer{"churn/ten-private": dialUnix, "churn/ten-on-bus": busOnly} {
			open, closeAll := context.WithCancel(ctx)
			for range count {
				getOnce(cgroupsd.Options{Dial: leaveOpen(open, dial)})
			}
			sample(name, churn)
			closeAll()
		}
		m := cgroupsd.New(cgroupsd.Options{})
		get(m)
		sample("get/connected", func() { get(m) })
		must(b, m.Close())
		sample("get/connecting", func() { getOnce(cgroupsd.Options{}) })
	}
	for _, name := range slices.Sorted(maps.Keys(samples)) {
		b.Run(name, func(b *testing.B) {
			rounds := slices.Sorted(slices.Values(samples[name]))
			b.ReportMetric(rounds[len(rounds)/2], "ns/op")
			b.ReportMetric(rounds[len(rounds)-1]/rounds[0], "slowest/fastest")
		})
	}
}

type dialer = func(context.Context, string) (net.Conn, error)

// leaveOpen keeps a manager's socket open and read after the manager has closed,
// until the context ends.
func leaveOpen(until context.Context, dial dialer) dialer {
	return func(ctx context.Context, socket string) (net.Conn, error) {
		outer, err := dial(ctx, socket)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(until, func() { _ = outer.Close() })
		managers, inner := net.Pipe()
		go func() { _, _ = io.Copy(outer, inner) }()
		go func() {
			_, _ = io.Copy(inner, outer)
			_, _ = io.Copy(io.Discard, outer)
		}()
		return managers, nil
	}
}

// systemdCPU calls f n times, and returns the nanoseconds for which PID 1 ran for
// each.
func systemdCPU(b *testing.B, n int, f func()) float64 {
	read := func() (ns float64) {
		time.Sleep(500 * time.Millisecond) // systemd puts off some of its work
		text, err := os.ReadFile("/proc/1/schedstat")
		must(b, err)
		_, err = fmt.Sscan(string(text), &ns)
		must(b, err)
		return ns
	}
	before := read()
	for range n {
		f()
	}
	return (read() - before) / float64(n)
}
