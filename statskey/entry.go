package statskey

import (
	"cmp"
	"strings"
	"time"

	"github.com/crikit/crikit/internal/enum"
)

// State says whether a container or a pod is running.
type State int

const (
	// Unknown means that it may be running. It counts as live, but Running is
	// preferred to it. Use it also for a container that has not started yet.
	Unknown State = iota
	// Running means that it is known to be running.
	Running
	// Exited means that it is known to have terminated.
	Exited
)

// String returns the state in lower case.
func (s State) String() string {
	return enum.Name(s, "unknown", "running", "exited")
}

// Entry describes one of the caller's values to [Dedupe]. Leave a field zero if you
// do not know it.
type Entry struct {
	// Key identifies the series. A value whose key lacks the namespace or the pod
	// name is not a Kubernetes container, and is always kept.
	Key Key
	// UID is the UID of the pod.
	UID string
	// ID is the ID of the container or sandbox, or the path of its cgroup. Cgroups
	// inside a container can carry its labels. Given paths, Dedupe keeps the
	// container's own cgroup and drops those below it.
	ID string
	// State is the state of the container or sandbox.
	State State
	// PodState is the state of the pod with this UID, for a caller that has a list
	// of pods. It takes precedence over State, because stats can outlive their pod
	// and still look live. Give every entry of one UID the same PodState.
	PodState State
	// Attempt is the attempt in the container's CRI metadata. It is compared only
	// within one UID, because a new pod counts from 0 again.
	Attempt int
	// CreatedAt is when the container or sandbox was created. The clock can step
	// back, so it is used only if the states, Attempt and Usage do not decide.
	CreatedAt time.Time
	// Usage is any figure that is zero for an empty cgroup, such as the memory in
	// use. It tells a container from an empty cgroup that carries its labels and its
	// ID, as that of a systemd mount unit can. It is compared only within one UID.
	Usage uint64
}

func (e *Entry) terminated() bool { return e.State == Exited || e.PodState == Exited }

// keepsPodLive reports whether e shows that its pod may still be running. A
// running pod is live even while all its containers wait for a restart.
func (e *Entry) keepsPodLive() bool { return e.PodState == Running || !e.terminated() }

// liveness is higher for an entry that is more surely live.
func (e *Entry) liveness() uint8 { return 3*e.PodState.rank() + e.State.rank() }

func (s State) rank() uint8 {
	switch s {
	case Exited:
		return 0
	case Running:
		return 2
	}
	return 1
}

// compareEntries is positive if a is the better entry for a key and UID.
func compareEntries(a, b *Entry) int {
	return cmp.Or(
		cmp.Compare(a.liveness(), b.liveness()),
		cmp.Compare(a.Attempt, b.Attempt),
		cmp.Compare(min(a.Usage, 1), min(b.Usage, 1)),
		compareTimes(a.CreatedAt, b.CreatedAt),
		strings.Compare(a.ID, b.ID),
		cmp.Compare(a.Usage, b.Usage),
	)
}

// compareTimes ignores monotonic readings: an order that used them for some
// pairs and not for others would not be transitive after a clock step.
func compareTimes(a, b time.Time) int { return a.Round(0).Compare(b.Round(0)) }
