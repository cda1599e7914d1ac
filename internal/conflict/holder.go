// Package conflict describes the holder of a name, and the error that names it.
// Package reservation exports all of it under the same names. It lives here so that
// a host that takes only the interceptor does not vendor the registry.
package conflict

import (
	"strconv"
	"strings"
	"time"

	"github.com/crikit/crikit/internal/enum"
)

// State is what is known of a holder. Only an Exited one can lose its name.
type State int

// The states, in the order in which a holder passes through them.
const (
	// Unknown may be alive. A sandbox that is not ready is Unknown until it
	// has been stopped, since its containers may still run.
	Unknown State = iota
	// Creating has its name and may be in no listing yet.
	Creating
	// Created is as its creation left it: a container that has not been
	// started, or a sandbox that is ready.
	Created
	// Running is a container that has been started.
	Running
	// Exited is a container that has ended, or a sandbox that has been
	// stopped successfully.
	Exited
)

// String returns the state's name in lower case.
func (s State) String() string {
	return enum.Name(s, "unknown", "creating", "created", "running", "exited")
}

// Holder describes a container or sandbox that has a name.
type Holder struct {
	Name  string
	ID    string
	State State
	// Since is when it got the name. A restored record may leave it zero.
	Since time.Time
	// Stage is how far an unfinished creation has come, or empty.
	Stage string
	// Key tells a retry of its creation from another request.
	Key string
}

// String describes the holder, without the name. It has no elapsed time, so it
// stays the same for as long as the holder does.
func (h Holder) String() string {
	who, facts := strconv.Quote(h.ID), []string{h.State.String()}
	if h.ID == "" && h.State == Creating {
		who, facts = "creation in progress", nil
	}
	if !h.Since.IsZero() {
		facts = append(facts, "since "+h.Since.UTC().Format(time.RFC3339))
	}
	if h.Stage != "" {
		facts = append(facts, "at stage "+strconv.Quote(h.Stage))
	}
	if len(facts) == 0 {
		return who
	}
	return who + " (" + strings.Join(facts, ", ") + ")"
}
