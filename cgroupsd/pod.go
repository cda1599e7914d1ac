//go:build linux

package cgroupsd

import (
	"context"
	"slices"

	"github.com/crikit/crikit/cgroupsd/internal/hostfs"
	"github.com/crikit/crikit/cgroupsd/internal/limits"
)

// PodLimits are the limits that the kubelet gives a pod. The fields are those of
// its cm.ResourceConfig, and a nil one is left alone.
type PodLimits struct {
	// Memory is in bytes.
	Memory *int64
	// CPUShares become a weight on cgroup v2, by the kubelet's linear formula.
	CPUShares *uint64
	// CPUQuota and CPUPeriod are in microseconds. A quota of -1 is no limit.
	CPUQuota  *int64
	CPUPeriod *uint64
	// HugePageLimit maps a page size to its limit, both in bytes. The host's
	// other page sizes are limited to 0.
	HugePageLimit map[int64]int64
	// Unified is ignored on cgroup v1.
	Unified map[string]string
	// PidsLimit is the kubelet's podPidsLimit. It is left alone unless positive.
	PidsLimit int64
}

// EnsurePod is [Manager.Ensure] for the kubelet to call in each sync of a pod. It
// differs in three ways, so that it harms no pod:
//
//   - In an active slice it sets only the limits that are at the kernel's default.
//     Any other value was put there on purpose, by a resize or by another agent
//     on the node, and stays.
//   - Like the Apply of [Manager.For], it goes on past a limit that cannot be
//     applied, and reports [EventLimitNotApplied].
//   - It ends after [Options.AdapterTimeout] at the latest.
func (m *Manager) EnsurePod(ctx context.Context, name Name, pod PodLimits) (Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, m.opts.AdapterTimeout)
	defer cancel()
	translate := func(t *hostfs.Tree) *limits.Request { return limits.TranslatePod(limits.Pod(pod), t.V2, t.Controllers) }
	outcome, err := m.convergeOn(ctx, name, translate, ensurePod)
	return outcome, describe("ensure", name, err)
}

// keepChosenLimits forgets each limit for which someone has chosen another value.
func (c *convergence) keepChosenLimits() {
	c.limits = slices.DeleteFunc(c.limits, func(l *limit) bool {
		text := c.cgroup.Text(l.File)
		return !l.Holds(text) && !limits.IsDefault(l.File, text)
	})
}
