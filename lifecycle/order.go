package lifecycle

import (
	"cmp"
	"slices"
)

// NewestFirst returns a comparator for [slices.SortFunc] that puts the latest
// instance first. It prefers the highest attempt, then the latest creation time,
// and then the highest ID. It ignores the state, because an abandoned instance that
// is listed as created or unknown would otherwise hide every later attempt.
//
// A slice may mix container names, and each name's instances still come out in the
// right order. The order between two names, or two pod UIDs, says nothing about
// their age.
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

// NextAttempt returns the attempt number for a new instance. That is the lowest
// number that is above all those in the history, at least floor, and not negative.
// Use floor for attempts that the runtime no longer lists; the kubelet derives it
// from the names of log files.
func NextAttempt[T any](history []T, view func(T) Instance, floor int) int {
	next := max(floor, 0)
	for _, item := range history {
		next = max(next, view(item).Attempt+1)
	}
	return next
}
