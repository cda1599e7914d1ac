//go:build linux

package cgroupsd

import (
	"context"

	"github.com/opencontainers/cgroups"

	"github.com/crikit/crikit/cgroupsd/internal/hostfs"
	"github.com/crikit/crikit/cgroupsd/internal/limits"
	"github.com/crikit/crikit/internal/enum"
)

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

func (o Outcome) String() string { return enum.NameOrUnknown(o, "", "unchanged", "created", "updated") }

// Ensure makes the slice exist, active, with the resources asked, whatever its
// state was. Unset fields are left alone, -1 lifts a limit, and nil asks for
// no limit. A field that cannot be applied is refused with [ErrInvalid].
//
// A masked unit gives [ErrMasked], and an administrator's drop-in that would
// undo a limit an [*OverrideError], before anything is changed. After another
// error some of the work may have been done, or may still be done by systemd;
// calling again is always safe.
func (m *Manager) Ensure(ctx context.Context, name Name, r *cgroups.Resources) (Outcome, error) {
	outcome, err := m.converge(ctx, name, r, ensure)
	return outcome, describe("ensure", name, err)
}

// Update is [Manager.Ensure] for a slice that is active. It never creates or
// starts one: a slice that is absent, inactive or stopping gives [ErrNotFound].
func (m *Manager) Update(ctx context.Context, name Name, r *cgroups.Resources) (Outcome, error) {
	outcome, err := m.converge(ctx, name, r, update)
	return outcome, describe("update", name, err)
}

func (m *Manager) converge(ctx context.Context, name Name, r *cgroups.Resources, v verb) (Outcome, error) {
	translate := func(t *hostfs.Tree) *limits.Request { return limits.Translate(r, t.V2, t.Controllers) }
	return m.convergeOn(ctx, name, translate, v)
}

func (m *Manager) convergeOn(ctx context.Context, name Name, translate func(*hostfs.Tree) *limits.Request, v verb) (Outcome, error) {
	if err := name.validate(); err != nil {
		return 0, err
	}
	t, err := m.cgroups()
	if err != nil {
		return 0, err
	}
	c := &convergence{verb: v, asked: translate(t), outcome: Unchanged}
	if !c.lenient() && len(c.asked.Refusals) > 0 {
		return 0, refusalError(c.asked.Refusals...)
	}
	if err := m.do(ctx, name, changing, c.run); err != nil {
		return 0, err
	}
	if v == set && c.failure != nil {
		return 0, c.failure
	}
	return c.outcome, nil
}
