package lifecycle

import (
	"time"

	"github.com/crikit/crikit/internal/enum"
)

// Instance is one attempt at running a container or a sandbox.
type Instance struct {
	// ID is the ID of the container or sandbox.
	ID string
	// Attempt is the number in its CRI metadata, which counts restarts from 0.
	Attempt int
	// State is the state that the runtime lists.
	State State
	// CreatedAt is its creation time, or zero if the runtime gives none.
	CreatedAt time.Time
}

// State is what the runtime reports of an instance. A value other than the
// four below is treated as Unknown.
type State int

const (
	// Unknown means that the instance may be alive. It is also the state of a
	// sandbox that is not ready, whose containers may still run.
	Unknown State = iota
	// Created means that it has not started, though a start may be under way.
	Created
	// Running means that it is alive. It is also the state of a ready sandbox.
	Running
	// Exited means that it has ended and will not run again.
	Exited
)

// String returns the state's name in lower case.
func (s State) String() string {
	return enum.Name(s, "unknown", "created", "running", "exited")
}
