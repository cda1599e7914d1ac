//go:build linux && go1.25

package cgroupsd_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/crikit/crikit/cgroupsd"
	api "github.com/crikit/crikit/cgroupsd/internal/systemd"
)

func to[T any](value T) *T { return &value }

var guaranteedPod = cgroupsd.PodLimits{
	Memory: to[int64](256 << 20), CPUShares: to[uint64](512), CPUQuota: to[int64](25000), CPUPeriod: to[uint64](50000),
	HugePageLimit: map[int64]int64{2 << 20: 4 << 20}, Unified: map[string]string{"memory.min": "134217728"}, PidsLimit: 100,
}

func (n *node) ensurePod(limits cgroupsd.PodLimits, want cgroupsd.Outcome) {
	n.t.Helper()
	if got, err := n.EnsurePod(n.t.Context(), pod, limits); got != want {
		n.t.Fatalf("EnsurePod = %v, %v; want %v", got, err, want)
	}
}

func (n *node) wantGuaranteedPod() {
	n.t.Helper()
	files := map[string]string{
		"memory.max": "268435456", "memory.min": "134217728", "cpu.weight": "20", "cpu.max": "25000 50000",
		"hugetlb.2MB.max": "4194304", "pids.max": "100",
	}
	if n.v1 {
		files = map[string]string{
			"memory.limit_in_bytes": "268435456", "cpu.shares": "512", "cpu.cfs_quota_us": "25000", "cpu.cfs_period_us": "50000",
			"hugetlb.2MB.limit_in_bytes": "4194304", "pids.max": "100",
		}
	}
	for name, want := range files {
		n.wantFile(name, want)
	}
}

func TestEnsurePodSetsEveryLimitAndThenOnlyReads(t *testing.T) {
	for _, version := range []bool{v2, v1} {
		for _, prior := range []struct {
			prepare func(*node)
			outcome cgroupsd.Outcome
		}{
			{func(*node) {}, cgroupsd.Created},
			{func(n *node) { n.ensure(nil, cgroupsd.Created) }, cgroupsd.Updated},
		} {
			n := newNode(t, version)
			prior.prepare(n)
			n.ensurePod(guaranteedPod, prior.outcome)
			n.wantGuaranteedPod()

			changes, reads := n.changes(), n.systemd.Calls("ListUnitsByNames")
			n.events = nil
			n.ensurePod(guaranteedPod, cgroupsd.Unchanged)
			wantEqual(t, "calls that change a unit", n.changes()-changes, 0)
			wantEqual(t, "calls that read one", n.systemd.Calls("ListUnitsByNames")-reads, 1)
			wantEqual(t, "events", len(n.events), 0)
		}
	}
}

func TestEnsurePodKeepsAChosenLimitAndRestoresALostOne(t *testing.T) {
	n := newNode(t, v2)
	n.ensurePod(guaranteedPod, cgroupsd.Created)
	n.call("SetUnitProperties", pod.String(), true, []api.Property{api.NewProperty("MemoryMax", uint64(1<<30))})
	n.ensurePod(guaranteedPod, cgroupsd.Unchanged)

	must(t, os.WriteFile(n.file("pids.max"), []byte("max\n"), 0o644))
	n.ensurePod(guaranteedPod, cgroupsd.Updated)
	n.wantFile("pids.max", "100")
	n.wantFile("memory.max", "1073741824")
}

func TestEnsurePodReplacesTheLimitsOfAStoppingSlice(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.startTransient(pod.String(), api.NewProperty("MemoryMax", uint64(64<<20)))
		n.startScope()
		time.Sleep(time.Second)
		n.call("StopUnit", pod.String(), "replace")
		takes(t, 0, func() { n.ensurePod(guaranteedPod, cgroupsd.Updated) })
		time.Sleep(5 * time.Minute)
		n.wantGuaranteedPod()
	})
}

func TestEnsurePodGoesOnPastABadLimit(t *testing.T) {
	for _, bad := range []cgroupsd.PodLimits{
		{PidsLimit: 1 << 30},
		{CPUShares: to[uint64](1)},
		{HugePageLimit: map[int64]int64{0: 1}},
		{HugePageLimit: map[int64]int64{64 << 10: 1 << 20, 1 << 40: 0, 1000: 0}},
	} {
		n := newNode(t, v2)
		bad.Memory = guaranteedPod.Memory
		n.ensurePod(bad, cgroupsd.Created)
		n.wantFile("memory.max", "268435456")
		reported := false
		for _, e := range n.events {
			reported = reported || e.Kind == cgroupsd.EventLimitNotApplied
		}
		if !reported {
			t.Errorf("the events for %+v are %v", bad, n.events)
		}
	}
}

func TestEnsurePodEndsAfterTheAdapterTimeout(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.systemd.SetFaults(faults{Hang: true})
		takes(t, 10*time.Second, func() {
			_, err := n.EnsurePod(t.Context(), pod, guaranteedPod)
			wantError(t, err, context.DeadlineExceeded, pod.String())
		})
	}, func(opts *cgroupsd.Options) { opts.AdapterTimeout = 10 * time.Second })
}
