package evidence

import (
	"strings"
	"time"
)

// SignKind says what a log line, an event or a metric shows.
type SignKind int

// The kinds of sign. Those from TimedOut on are no fault by themselves, but
// decide the cause of one, or the way out.
const (
	NameConflict      SignKind = iota // ID holds the name that a creation asked for
	HolderReturned                    // CRI-O answered a creation with the holder, ID, whose state is Detail
	DuplicateRecords                  // containerd exits, since ID and another record have one name
	SpannedClockStep                  // ID, the last attempt of a waiting container, finished before it started
	FutureBackOff                     // a pod that does not run has a time in the future
	RunAgain                          // a container was started several times as one attempt, or again before its first start
	UnknownState                      // ID is in unknown state
	NotLoaded                         // containerd started without ID
	ProcessGone                       // ID, or a container of the pod, has no process
	StillTerminating                  // a container that was signalled as it started has not stopped; Detail tells the story
	GraceWaitedOut                    // the same, but it has been killed
	MaybeDraining                     // the same, or a container that ran for a while and is draining
	SliceExists                       // Detail is the unit
	SliceTimedOut                     // systemd's job for the unit in Detail did not end in time
	SliceMissing                      // systemd does not have the unit in Detail
	RootCgroupMissing                 // the kubelet exits, since it takes kubepods for missing
	CgroupFailed                      // a pod's cgroup could not be set up, for any reason
	BusClosed                         // Program has lost D-Bus
	BusUnavailable                    // D-Bus, or systemd behind it, does not answer
	SeriesRepeated                    // one scrape has a series twice
	CgroupsNested                     // one container has a series for each of several cgroups

	TimedOut       // a creation timed out, at the stage in Detail
	TeardownFailed // the network of ID cannot be torn down; Detail is the CNI plugin
	StopFailed     // ID, or a container of the pod, cannot be stopped
	RemoveFailed   // ID cannot be removed

	// SignKinds is the number of kinds.
	SignKinds
)

// NoAttempt is the Attempt of a sign that does not give one.
const NoAttempt = -1

// Sign is one thing that the input says outside a listing. What it does not
// say is zero.
type Sign struct {
	Kind      SignKind
	Pod       Pod
	Container string
	IsSandbox bool
	Attempt   int
	ID        string
	Sandbox   string // the ID of the container's sandbox
	Program   string // the systemd unit of the runtime or the kubelet
	Detail    string
	// Block numbers the files, and the lists of events in each. An event that
	// names no pod is about the same pod as the rest of its list.
	Block int
	// First and Last are when a name conflict was logged. Lasted is for how long an
	// event says that its message has been repeated, and Age how long ago it last was.
	First, Last time.Time
	Lasted, Age time.Duration
}

// Duration returns for how long the sign is known to have held.
func (s Sign) Duration() time.Duration { return max(s.Lasted, s.Last.Sub(s.First)) }

// extend makes s span another sighting of itself.
func (s *Sign) extend(again Sign) {
	if s.First.IsZero() || !again.First.IsZero() && again.First.Before(s.First) {
		s.First = again.First
	}
	if s.Last.IsZero() || !again.Last.IsZero() && again.Last.After(s.Last) {
		s.Last = again.Last
	}
	s.Lasted = max(s.Lasted, again.Lasted)
	if s.Age == 0 || again.Age != 0 && again.Age < s.Age {
		s.Age = again.Age
	}
}

// detached returns s with strings of its own, so that it keeps no line alive.
func (s Sign) detached() Sign {
	for _, field := range []*string{&s.Pod.Namespace, &s.Pod.Name, &s.Pod.UID, &s.Container, &s.ID, &s.Sandbox, &s.Detail} {
		*field = Detach(*field)
	}
	return s
}

// Detach copies a name from a line, cut to [MaxName].
func Detach(name string) string { return strings.Clone(name[:min(len(name), MaxName)]) }
