package lifecycle

import (
	"cmp"
	"slices"
)

// NewestFirst returns a comparator for [slices.SortFunc] that puts the latest
// instance first: by highest attempt, then latest creation time, then highest
// ID. State plays no part, or an abandoned instance that reads as created or
// unknown would hide every later attempt.
//
// The order is total, so a slice may mix container names, and each name's
// instances come out in the right order. Between two names, or two pod UIDs,
// it says nothing about age.
func NewestFirst[T any](view func(T) Instance) func(a, b T) int {
	return func(a, b T) int {
		x, y := view(a), view(b)
		if x.Attempt != y.Attempt {
			return cmp.Compare(y.Attempt, x.Attempt)
		}
		// Round drops the monotonic reading. Were it used for some pairs and
		// not for others, the order would not be transitive.
		return cmp.Or(y.CreatedAt.Round(0).Compare(x.CreatedAt.Round(0)), cmp.Compare(y.ID, x.ID))
	}
}

// Latest returns the instance that [NewestFirst] puts first, or false if the
// history is empty.
func Latest[T any](history []T, view func(T) Instance) (latest T, ok bool) {
	if len(history) == 0 {
		return latest, false
	}
	return slices.MinFunc(history, NewestFirst(view)), true
}

// NextAttempt returns the lowest attempt that is above all in the history, at
// least floor, and not negative. The floor stands for attempts that the runtime
// no longer lists; the kubelet reads one from the names of log files.
func NextAttempt[T any](history []T, view func(T) Instance, floor int) int {
	next := max(floor, 0)
	for _, item := range history {
		next = max(next, view(item).Attempt+1)
	}
	return next
}
