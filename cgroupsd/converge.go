//go:build linux

package cgroupsd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/crikit/crikit/internal/systemdapi"
)

// maxRounds bounds how often one attempt looks and acts. Four rounds do from
// any state; more are needed only while someone else changes the slice.
const maxRounds = 12

// convergence is one Ensure or Update, across all its attempts.
type convergence struct {
	asked   *request
	create  bool
	outcome Outcome
	// limits is fixed at the first look, since it can depend on what the files
	// held before any change.
	limits []limit

	*attempt
	progress
}

// progress is what the present attempt has done.
type progress struct {
	triedTransient bool
	// sent means that systemd has been given the properties, and setActive
	// that it was given them while the slice was active.
	sent, setActive bool
}

func (c *convergence) changed(o Outcome) {
	if c.outcome != Created {
		c.outcome = o
	}
}

// run looks at the slice and takes one step, until none is needed.
func (c *convergence) run(ctx context.Context, a *attempt) (err error) {
	c.attempt, c.progress = a, progress{}
	if c.limits == nil {
		if c.limits, err = c.asked.limits(c.tree, c.path); err != nil {
			return err
		}
	}
	unsettled := errors.New("something else keeps changing it")
	// A slice that has left no trace is simply started: one call, not two.
	state, guessed := Unknown, c.create && !c.tree.exists(c.path)
	if guessed {
		state = Inactive
	}
	for round := range maxRounds {
		if state == Unknown {
			status, err := c.status(ctx, c.unit)
			if err != nil {
				return err
			}
			if status.JobID != 0 && status.JobType != "stop" {
				if err := c.joinJob(ctx, c.unit); err != nil {
					return err
				}
				continue
			}
			state = stateOf(status)
		}
		config, err := readConfig(c.unitPath, c.unit)
		if err != nil {
			return err
		}
		if round == 0 && guessed && config.fragment != "" {
			state = Unknown
			continue
		}
		if state == Masked {
			return ErrMasked
		}
		if state != Active && !c.create {
			return c.notFound(state, config)
		}

		if stale := c.stale(config); state != Active || len(stale) > 0 || !c.tree.exists(c.path) {
			if state, err = c.tellSystemd(ctx, state, config, stale); err != nil {
				return err
			}
			continue
		}
		err = c.mendFiles()
		if !errors.As(err, new(*unsettledError)) {
			return err
		}
		unsettled, state = err, Unknown
	}
	return unsettled
}

// notFound ends an Update. If the slice was stopped between the look at it and
// the change, systemd has kept the change, and that is taken back.
func (c *convergence) notFound(state State, config *unitConfig) error {
	err := fmt.Errorf("%w: the unit is %s", ErrNotFound, state)
	if c.outcome == Unchanged || state != Inactive {
		return err
	}
	return errors.Join(err, c.clearLeftovers(config, c.allProperties()), c.tree.remove(c.path))
}

// allProperties returns the asked properties that this systemd has.
func (c *convergence) allProperties() []property {
	var all []property
	for _, l := range c.limits {
		all = append(all, c.supported(l.properties)...)
	}
	return all
}

func (c *convergence) supported(properties []property) []property {
	return slices.DeleteFunc(slices.Clone(properties), func(p property) bool {
		_, known := c.properties[p.name]
		return p.recent && !known
	})
}

// stale returns the properties that systemd must be given: those that a reload
// would change, and those that it has evidently not applied.
func (c *convergence) stale(config *unitConfig) []property {
	var stale []property
	for i := range c.limits {
		l := &c.limits[i]
		properties := c.supported(l.properties)
		if len(properties) == 0 {
			continue
		}
		drifted := false
		if !c.sent {
			l.seen, _ = c.tree.holds(c.path, l)
			drifted = !l.seen
		}
		for _, p := range properties {
			// Unit files that cannot be read or understood are no reason to
			// set a property for ever.
			if same, certain := config.agrees(p); drifted || !same && (certain || !c.setActive) {
				stale = append(stale, p)
			}
		}
	}
	return stale
}

// tellSystemd starts the slice or sets its properties. It returns the state
// that follows, if that is known.
func (c *convergence) tellSystemd(ctx context.Context, state State, config *unitConfig, stale []property) (State, error) {
	all := c.allProperties()
	for _, p := range all {
		if err := config.override(p); err != nil {
			return Unknown, err
		}
	}
	before := c.outcome
	if state == Inactive {
		c.changed(Created)
	} else {
		c.changed(Updated)
	}
	c.sent = true
	for i := range c.limits {
		c.limits[i].seen = false
	}

	// This also adopts a slice that systemd made as another unit's parent, so
	// that its settings go when it does.
	if c.create && config.fragment == "" && !c.triedTransient {
		c.triedTransient = true
		initial := append(wire(all), accounting(c.tree.v2)...)
		initial = append(initial, systemdapi.NewProperty("DefaultDependencies", false))
		done, err := c.runJob(ctx, "StartTransientUnit", c.unit, initial, []systemdapi.AuxiliaryUnit{})
		if systemdapi.ErrorName(err) == systemdapi.Service+".UnitExists" {
			c.outcome, c.sent = before, false
			return Unknown, nil
		}
		if done {
			return Active, nil
		}
		return Unknown, err
	}

	// Setting any property also brings back a directory that is gone.
	whole := state != Active || !c.tree.exists(c.path)
	var extra []systemdapi.Property
	if whole {
		stale, extra = all, accounting(c.tree.v2)
	}
	if config.transient {
		if err := c.clearLeftovers(config, stale); err != nil {
			return Unknown, err
		}
	}
	if err := c.call(ctx, "SetUnitProperties", c.unit, true, append(wire(stale), extra...)).Err; err != nil {
		return Unknown, err
	}
	if c.setActive = state == Active; c.setActive {
		return Unknown, nil
	}
	_, err := c.runJob(ctx, "StartUnit", c.unit)
	return Unknown, err
}

func (c *convergence) clearLeftovers(config *unitConfig, properties []property) error {
	for _, p := range properties {
		path, err := config.clearLeftover(p)
		if err != nil {
			return err
		}
		if path != "" {
			c.report(EventDropInCleared, path)
		}
	}
	return nil
}
