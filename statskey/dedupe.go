package statskey

import (
	"cmp"
	"slices"

	"github.com/crikit/crikit/internal/enum"
)

// Options say which entries are kept. The zero value keeps one UID for each pod
// name and one entry for each key, which is what a metrics collector needs.
type Options struct {
	// KeepLiveUIDs keeps every UID of a pod name that may be running, each with one
	// entry for each key, so the same key can appear twice in the result. Set it
	// for the stats that the kubelet's eviction manager reads, because it evicts a
	// pod without stats first.
	KeepLiveUIDs bool
	// PerUID keeps every UID, running or not, each with one entry for each key. Set
	// it for series that have a UID label, where two UIDs do not collide.
	PerUID bool
	// LiveOnly drops a terminated entry even if it is the only one for its key, as
	// that of a finished init container is.
	LiveOnly bool
}

// Reason says why an entry was dropped.
type Reason uint8

const (
	// Terminated means that the entry's State or PodState is Exited, and either
	// another entry was chosen or LiveOnly is set. An entry that was dropped for any
	// other reason may belong to a running container.
	Terminated Reason = iota + 1
	// OtherUID means that another UID was chosen for the pod name.
	OtherUID
	// Duplicate means that another entry with this key and UID was chosen.
	Duplicate
)

// String returns the reason in a few words.
func (r Reason) String() string {
	return enum.Name(r, "", "terminated", "other UID", "duplicate")
}

// Dropped is a value that was not kept, and the reason.
type Dropped[T any] struct {
	Value  T
	Reason Reason
}

// Dedupe splits values into those to keep and those to drop, both in the order of
// the input, which it does not change. It calls view to get each value's [Entry].
//
// First it chooses one UID for each pod name. It prefers, in this order, the best
// PodState, the best State among the UID's entries, the latest start, and the
// greatest UID. Running is the best state and Exited the worst. A UID's start is
// the earliest CreatedAt that is set among its entries.
//
// Then it chooses one of that UID's entries for each key. It prefers the best
// State, the highest Attempt, a Usage that is not zero, the latest CreatedAt, the
// greatest ID, and the greatest Usage. If the chosen entry's ID is a cgroup path
// below the ID of another entry with the same states, it keeps the outermost.
//
// The result therefore does not depend on the order of the input, unless two values
// have equal entries. Then the first is kept.
func Dedupe[T any](values []T, view func(T) Entry, opts Options) (kept []T, dropped []Dropped[T]) {
	candidates := make([]candidate, len(values))
	for i, value := range values {
		candidates[i].Entry = view(value)
	}
	choose(candidates, opts)
	kept = make([]T, 0, len(values))
	for i, value := range values {
		if reason := candidates[i].reason; reason == 0 {
			kept = append(kept, value)
		} else {
			dropped = append(dropped, Dropped[T]{value, reason})
		}
	}
	return kept, dropped
}

// DedupeMap is [Dedupe] for a map, such as cAdvisor's containers by cgroup path. Of
// two values with equal entries, it keeps the one with the lesser map key.
func DedupeMap[K cmp.Ordered, T any](values map[K]T, view func(K, T) Entry, opts Options) (kept map[K]T, dropped map[K]Dropped[T]) {
	type pair struct {
		key   K
		value T
	}
	pairs := make([]pair, 0, len(values))
	for key, value := range values {
		pairs = append(pairs, pair{key, value})
	}
	slices.SortFunc(pairs, func(a, b pair) int { return cmp.Compare(a.key, b.key) })
	keptPairs, droppedPairs := Dedupe(pairs, func(p pair) Entry { return view(p.key, p.value) }, opts)
	kept = make(map[K]T, len(keptPairs))
	for _, p := range keptPairs {
		kept[p.key] = p.value
	}
	if len(droppedPairs) > 0 {
		dropped = make(map[K]Dropped[T], len(droppedPairs))
	}
	for _, d := range droppedPairs {
		dropped[d.Value.key] = Dropped[T]{d.Value.value, d.Reason}
	}
	return kept, dropped
}
