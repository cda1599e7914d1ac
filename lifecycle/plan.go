package lifecycle

import "slices"

// PlanOptions holds what only the host knows.
type PlanOptions[T any] struct {
	// Restart says whether the latest instance should be replaced. It is not
	// asked about a running one: to replace that, stop it and plan again.
	// Nil means never.
	Restart func(latest T) bool

	// Floor is the lowest attempt that may be started; see [NextAttempt].
	Floor int
}

// Actions is the next step for one container, to be taken in the order of its
// fields. Each list is newest first.
type Actions[T any] struct {
	// Discard holds the stopped instances that still read as created. Each must
	// be removed successfully before the start: containerd takes their stop for
	// a no-op, so a start that once timed out could yet bring them to life.
	Discard []T

	// Stop holds the instances that may be alive and should not be: earlier
	// attempts, and the latest if it is to be replaced. Stop each through the
	// [StopGuard], read the history again, and plan again.
	Stop []T

	// Start says to create and start an instance numbered Attempt. It is never
	// set together with Stop.
	Start bool

	// Attempt is the next attempt, whether or not Start is set.
	Attempt int

	// Remove holds the earlier attempts that are known to be dead. The host
	// may keep as many as it likes, and a failed removal holds nothing up. The
	// latest is never among them: it carries the attempt and the exit status.
	Remove []T
}

// Plan works out the next step from one container's history, or from one pod's
// sandboxes. It has no effects and leaves the history as it is. An empty history
// calls for a start.
//
// stopped says whether an instance that reads as unknown or created has been
// stopped successfully: pass [StopGuard.Stopped]. With nil, only an exited
// instance counts as dead, and one that stays unknown holds up its successor
// for ever.
func Plan[T any](history []T, view func(T) Instance, stopped func(Instance) bool, opts PlanOptions[T]) Actions[T] {
	actions := Actions[T]{Attempt: NextAttempt(history, view, opts.Floor)}
	if len(history) == 0 {
		actions.Start = true
		return actions
	}
	dead := func(item T) bool {
		in := view(item)
		return in.State == Exited || in.State != Running && stopped != nil && stopped(in)
	}
	sorted := slices.Clone(history)
	slices.SortFunc(sorted, NewestFirst(view))

	latest := sorted[0]
	replace := view(latest).State != Running && opts.Restart != nil && opts.Restart(latest)
	if replace && !dead(latest) {
		actions.Stop = append(actions.Stop, latest)
	}
	for _, earlier := range sorted[1:] {
		switch {
		case !dead(earlier):
			actions.Stop = append(actions.Stop, earlier)
		case view(earlier).State == Created:
			actions.Discard = append(actions.Discard, earlier)
		default:
			actions.Remove = append(actions.Remove, earlier)
		}
	}
	actions.Start = replace && len(actions.Stop) == 0
	// The latest goes only in the step that uses the attempt it stands for.
	if actions.Start && view(latest).State == Created {
		actions.Discard = slices.Insert(actions.Discard, 0, latest)
	}
	return actions
}
