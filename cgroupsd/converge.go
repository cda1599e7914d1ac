//go:build linux

package cgroupsd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/crikit/crikit/cgroupsd/internal/hostfs"
	"github.com/crikit/crikit/cgroupsd/internal/limits"
	"github.com/crikit/crikit/cgroupsd/internal/systemd"
)

// maxRounds bounds how often one attempt reads the state and acts. Five rounds
// do from any state; more are needed only while someone else changes the slice.
const maxRounds = 12

// maxSends is how often systemd is given a limit before its file is written
// directly. Once is not enough: the unit that got it may have been stopped and
// started afresh, and systemd would undo the write.
const maxSends = 2

// verb is the call that a convergence serves.
type verb int

const (
	ensure verb = iota
	update
	ensurePod
	apply // the adapter's Apply
	set   // the adapter's Set
)

// convergence is one call, across all its attempts.
type convergence struct {
	verb    verb
	asked   *limits.Request
	outcome Outcome

	// These are fixed by the first attempt, since they depend on what was there
	// before any change.
	prepared bool
	mayStart bool
	limits   []*limit

	// failure is what the adapter's Set returns after it has applied the rest.
	failure error

	*attempt
	progress
}

type limit struct {
	limits.Limit
	// seen means that the file was found to hold, and nothing has changed since.
	seen bool
}

// progress is what the present attempt has done.
type progress struct {
	triedTransient bool
	// sends counts how often systemd has been given properties. setActive means
	// that the slice was active the last time.
	sends     int
	setActive bool
	// withheld means that the additive properties have yet to be sent.
	withheld bool
}

func (c *convergence) changed(o Outcome) {
	if c.outcome != Created {
		c.outcome = o
	}
}

func (c *convergence) run(ctx context.Context, a *attempt) error {
	c.attempt, c.progress = a, progress{}
	if !c.prepared {
		if err := c.prepare(); err != nil {
			return err
		}
	}
	if c.lenient() {
		return c.settleLeniently(ctx)
	}
	return c.settle(ctx)
}

func (c *convergence) prepare() error {
	c.prepared = true
	c.mayStart = c.verb == ensure || c.verb == ensurePod || c.verb == apply || c.verb == set && c.cgroup.Exists()
	for _, l := range c.asked.Limits(c.cgroup.Text) {
		c.limits = append(c.limits, &limit{Limit: l})
	}
	if !c.lenient() {
		return refusalError(c.asked.Refusals...)
	}
	c.skipRefusals()
	return nil
}

// settle reads the slice's state and takes one step, until none is needed.
func (c *convergence) settle(ctx context.Context) error {
	unsettled := errors.New("something else keeps changing it")
	// A slice that has left no trace is simply started: one call, not two.
	state, guessed := Unknown, c.mayStart && !c.cgroup.Exists()
	if guessed {
		state = Inactive
	}
	for round := range maxRounds {
		var err error
		if state == Unknown {
			if state, err = c.readState(ctx); err != nil {
				return err
			} else if state == Unknown {
				continue
			}
		}
		config, err := hostfs.ReadUnitConfig(c.searchPath, c.unit)
		if err = c.tolerate(err); err != nil {
			return err
		}
		switch {
		case round == 0 && guessed && config.Fragment != "":
			state = Unknown
			continue
		case state == Masked:
			return ErrMasked
		case state != Active && !c.mayStart:
			return c.notFound(state, config)
		}
		if c.verb == ensurePod && state == Active && c.outcome == Unchanged {
			c.keepChosenLimits()
		}
		if err := c.checkOverrides(config); err != nil {
			return err
		}

		if stale := c.stale(config); state != Active || len(stale) > 0 || !c.cgroup.Exists() {
			state, err = c.tellSystemd(ctx, state, config, stale)
			if systemd.ErrorName(err) == systemd.NoSuchUnit {
				unsettled, err = err, c.recoverNotFound(ctx)
			}
			if err != nil {
				return err
			}
			continue
		}
		if err = c.repairFiles(); !errors.As(err, new(*unsettledError)) {
			return err
		}
		unsettled, state = err, Unknown
	}
	return unsettled
}

// readState returns Unknown if it had to wait for a job.
func (c *convergence) readState(ctx context.Context) (State, error) {
	status, err := c.conn.Status(ctx, c.unit)
	if err != nil {
		return Unknown, err
	}
	state, starting := stateOf(status), status.JobId != 0 && status.JobType != "stop"
	// The start job of an active slice can wait minutes for a scope to stop.
	if mustWait := state != Active || !c.lenient(); starting && mustWait {
		return Unknown, c.conn.Join(ctx, c.unit)
	}
	return state, nil
}

// notFound ends an Update. If the slice was stopped between the read of its
// state and the change, systemd has kept the change, and that is taken back.
func (c *convergence) notFound(state State, config *hostfs.UnitConfig) error {
	err := fmt.Errorf("%w: the unit is %s", ErrNotFound, state)
	if c.outcome == Unchanged || state != Inactive {
		return err
	}
	return errors.Join(err, c.clearLeftovers(config, c.properties(c.limits...)), c.cgroup.Remove(c.rmdir))
}

// properties returns those of the limits' properties that this systemd takes.
func (c *convergence) properties(of ...*limit) []limits.Property {
	var all []limits.Property
	for _, l := range of {
		for _, p := range l.Properties {
			if p.SupportedBy(c.conn.Features) {
				all = append(all, p)
			}
		}
	}
	return all
}

// checkOverrides finds the limits that an administrator's file would undo.
func (c *convergence) checkOverrides(config *hostfs.UnitConfig) error {
	for _, l := range slices.Clone(c.limits) {
		for _, p := range c.properties(l) {
			s := config.Override(p)
			if s == nil {
				continue
			}
			err := &OverrideError{Path: s.Path, Setting: s.Key + "=" + s.Value}
			if !c.lenient() {
				return err
			}
			c.skip(l, fmt.Errorf("%s: %w", l.Field, err))
			break
		}
	}
	return nil
}

// stale returns the properties that systemd must be given: those that a reload
// would change, and those that it has evidently not applied.
func (c *convergence) stale(config *hostfs.UnitConfig) []limits.Property {
	var stale []limits.Property
	for _, l := range c.limits {
		properties := c.properties(l)
		drifted := false
		if len(properties) > 0 && c.sends < maxSends {
			l.seen, _ = c.cgroup.Holds(l.Limit)
			drifted = !l.seen
		}
		for _, p := range properties {
			// Unit files that cannot be read or understood are no reason to
			// set a property for ever.
			same, certain := config.Agrees(p)
			reloadChanges := !same && (certain || !c.setActive)
			if drifted || reloadChanges || p.Additive && c.withheld {
				stale = append(stale, p)
			}
		}
	}
	return stale
}
