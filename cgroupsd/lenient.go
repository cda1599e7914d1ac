//go:build linux

package cgroupsd

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/crikit/crikit/cgroupsd/internal/hostfs"
	"github.com/crikit/crikit/cgroupsd/internal/systemd"
)

// lenient reports whether the call is the kubelet's. The kubelet exits on most of
// the adapter's errors, so such a call goes on wherever opencontainers/cgroups
// would, and reports what it left out as events.
func (c *convergence) lenient() bool { return c.verb != ensure && c.verb != update }

// settleLeniently is settle, with cgroupfs alone where systemd will not do.
// opencontainers/cgroups sends no limit when it creates a unit, and never
// starts one that exists, so it meets neither refusal.
func (c *convergence) settleLeniently(ctx context.Context) error {
	err := c.settle(ctx)
	if refusesValue(err) {
		c.report(Event{Kind: EventSystemdBypassed, Err: err})
		for _, l := range c.limits {
			l.Properties = nil
		}
		c.progress = progress{}
		err = c.settle(ctx)
	}
	if err == nil || ctx.Err() != nil || !c.canBypass(err) {
		return err
	}
	if !errors.As(err, new(*unsettledError)) {
		c.report(Event{Kind: EventSystemdBypassed, Err: err})
		if err := c.cgroup.Create(); err != nil {
			return err
		}
		c.changed(Updated)
	}
	c.skipFailures(c.writeFiles())
	return nil
}

// canBypass reports whether opencontainers/cgroups would have succeeded in
// spite of the error.
func (c *convergence) canBypass(err error) bool {
	switch {
	case errors.As(err, new(*systemd.LostError)), errors.Is(err, fs.ErrPermission), errors.Is(err, ErrNotFound):
		return false
	case errors.Is(err, ErrMasked):
		return c.verb != set
	}
	config, _ := hostfs.ReadUnitConfig(c.searchPath, c.unit)
	return c.cgroup.Exists() || config.Fragment != "" && !config.Transient
}

// tolerate turns a failure with the unit files into an event, for the adapter.
// The limits are applied all the same, but may not outlast a reload.
func (c *convergence) tolerate(err error) error {
	if err == nil || !c.lenient() {
		return err
	}
	if !slices.ContainsFunc(c.events, func(e Event) bool { return e.Kind == EventUnitFileSkipped }) {
		c.report(Event{Kind: EventUnitFileSkipped, Err: err})
	}
	return nil
}

// skip goes on without a limit.
func (c *convergence) skip(l *limit, cause error) {
	c.limits = slices.DeleteFunc(c.limits, func(other *limit) bool { return other == l })
	c.report(Event{Kind: EventLimitNotApplied, Field: l.Field, Err: cause})
}

func (c *convergence) skipRefusals() {
	for _, r := range c.asked.Refusals {
		err := refusalError(r)
		c.report(Event{Kind: EventLimitNotApplied, Field: r.Field, Err: err})
		// Device rules confine what runs in the slice, so a mere event is too quiet.
		if r.Field == "Devices" {
			c.failure = err
		}
	}
}

func (c *convergence) skipFailures(failures []fileFailure) {
	for _, f := range failures {
		if f.limit == nil {
			c.report(Event{Kind: EventLimitNotApplied, Err: f.err})
			continue
		}
		c.skip(f.limit, f.err)
		// The kubelet must learn that the kernel refused a pod's new size.
		if !f.unsettled() {
			c.failure = cmp.Or(c.failure, f.err)
		}
	}
}
