//go:build linux

package cgroupsd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/opencontainers/cgroups"
)

// maxRounds bounds how often one attempt looks and acts. Three rounds do from
// any state; more are needed only while someone else changes the slice.
const maxRounds = 12

// Outcome says what a successful call did. It is zero beside an error.
type Outcome int

const (
	// Unchanged means that everything held already, and nothing was written.
	Unchanged Outcome = iota + 1
	// Created means that the slice was not active before.
	Created
	// Updated means that the slice was active, and something was changed.
	Updated
)

func (o Outcome) String() string { return enumString(int(o), "unchanged", "created", "updated") }

// Ensure makes the slice exist, active, with the resources asked, whatever its
// state was. Unset fields are left alone, -1 lifts a limit, and nil asks for
// no limit. A field that cannot be applied is refused with [ErrInvalid].
//
// A masked unit gives [ErrMasked], and an administrator's drop-in that would
// undo a limit an [*OverrideError], before anything is changed. After another
// error some of the work may have been done, or may still be done by systemd;
// calling again is always safe.
func (m *Manager) Ensure(ctx context.Context, name Name, r *cgroups.Resources) (Outcome, error) {
	outcome, err := m.converge(ctx, name, r, true)
	return outcome, describe("ensure", name, err)
}

// Update is [Manager.Ensure] for a slice that is active. It never creates or
// starts one: a slice that is absent, inactive or stopping gives [ErrNotFound].
func (m *Manager) Update(ctx context.Context, name Name, r *cgroups.Resources) (Outcome, error) {
	outcome, err := m.converge(ctx, name, r, false)
	return outcome, describe("update", name, err)
}

func (m *Manager) converge(ctx context.Context, name Name, r *cgroups.Resources, create bool) (Outcome, error) {
	if err := name.validate(); err != nil {
		return 0, err
	}
	t, err := m.cgroups()
	if err != nil {
		return 0, err
	}
	asked, err := newRequest(t, r)
	if err != nil {
		return 0, err
	}
	c := &convergence{asked: asked, create: create, outcome: Unchanged}
	if err := m.do(ctx, name, changing, c.run); err != nil {
		return 0, err
	}
	return c.outcome, nil
}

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
	state := Unknown
	for range maxRounds {
		config, err := readConfig(c.unitPath, c.unit)
		if err != nil {
			return err
		}
		// A slice that has left no trace is simply started: one call, not two.
		if c.create && !c.triedTransient && config.fragment == "" && !c.tree.exists(c.path) {
			state = Inactive
		}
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
			state = status.state()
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
		initial = append(initial, newWireProperty("DefaultDependencies", false))
		done, err := c.runJob(ctx, "StartTransientUnit", c.unit, initial, []auxiliaryUnit{})
		if errorName(err) == systemdName+".UnitExists" {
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
	var extra []wireProperty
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
			c.report(DropInCleared, path)
		}
	}
	return nil
}

// unsettledError is a failure that systemd, at work on the same files, may have
// caused.
type unsettledError struct{ error }

func (e *unsettledError) Unwrap() error { return e.error }

// mendFiles enables the controllers, writes the limits that do not hold yet,
// and reads them back.
func (c *convergence) mendFiles() error {
	wrote, err := c.tree.enable(c.name, c.limits, c.outcome != Unchanged)
	if wrote {
		c.changed(Updated)
	}
	if err != nil {
		return unsettledIfGone(err)
	}
	// The kernel checks memory against swap, and quota against period, so a
	// write that it refuses gets a second turn after the others.
	var refused []*limit
	for i := range c.limits {
		if l := &c.limits[i]; !l.seen && c.mend(l) != nil {
			refused = append(refused, l)
		}
	}
	for _, l := range refused {
		if err := c.mend(l); err != nil {
			return unsettledIfGone(err)
		}
	}
	return nil
}

func (c *convergence) mend(l *limit) error {
	if ok, err := c.tree.holds(c.path, l); ok || err != nil {
		return l.explain(err)
	}
	file := c.tree.file(c.path, l.file)
	if err := writeLines(file, l.value); err != nil {
		return l.explain(err)
	}
	c.changed(Updated)
	c.report(FileWritten, file)
	text, err := readFile(file)
	if err == nil && !l.holds(text) {
		return &unsettledError{invalidf("%s: %s reads %q after %q was written", l.field, l.file, text, l.value)}
	}
	return l.explain(err)
}

func unsettledIfGone(err error) error {
	if gone(err) {
		return &unsettledError{err}
	}
	return err
}
