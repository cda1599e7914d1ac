package lifecycle

import "slices"

// PlanOptions tells [Plan] what the history cannot.
type PlanOptions[T any] struct {
	// Restart reports whether the latest instance should be replaced. It is not
	// called for a running instance: to replace one, stop it and plan again. If
	// Restart is nil, no instance is ever replaced.
	Restart func(latest T) bool

	// Floor is the lowest attempt that may be started; see [NextAttempt].
	Floor int
}

// Actions is the next step for one container. Carry out its fields in their order.
// Each list has the newest instance first.
type Actions[T any] struct {
	// Discard holds the instances that were stopped but are still listed as
	// created. Remove each successfully before the start. containerd does nothing
	// when such a container is stopped, so an earlier StartContainer that timed out
	// could still start it.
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

	// Remove holds the earlier attempts that are known to be dead. You may keep as
	// many of them as you like, and a failed removal need not delay anything. The
	// latest instance is never among them, because the next attempt number and the
	// exit status come from it.
	Remove []T
}

// Plan works out the next step from one container's history, or from one pod's
// sandboxes. It has no side effects and does not change the history. For an empty
// history it always asks for a start.
//
// The function stopped reports whether an instance that is listed as unknown or
// created has been stopped successfully. Pass [StopGuard.Stopped]. If it is nil,
// only an exited instance counts as dead, so one that stays unknown is never
// replaced.
func Plan[T any](history []T, view func(T) Instance, stopped func(Instance) bool, opts PlanOptions[T]) Actions[T] {
	actions := Actions[T]{Attempt: NextAttempt(history, view, opts.Floor)}
	if len(history) == 0 {
		actions.Start = true
		return actions
	}
	dead := func(item T) bool {
		in := view(item)
		if in.State == Exited || in.State == Running {
			return in.State == Exited
		}
		return stopped != nil && stopped(in)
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
