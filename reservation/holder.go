package reservation

import "github.com/crikit/crikit/internal/conflict"

// State is an integer that says what is known of a holder. Only an Exited one can
// lose its name. Its String method returns the state's name in lower case.
type State = conflict.State

// The states, in the order in which a holder passes through them.
const (
	// Unknown may be alive. A sandbox that is not ready is Unknown until it
	// has been stopped, since its containers may still run.
	Unknown = conflict.Unknown
	// Creating has its name and may be in no listing yet.
	Creating = conflict.Creating
	// Created is as its creation left it: a container that has not been
	// started, or a sandbox that is ready.
	Created = conflict.Created
	// Running is a container that has been started.
	Running = conflict.Running
	// Exited is a container that has ended, or a sandbox that has been
	// stopped successfully.
	Exited = conflict.Exited
)

// Holder describes a container or sandbox that has a name. It is a struct with
// these fields:
//
//	Name  string
//	ID    string
//	State State
//	Since time.Time // When it got the name. A restored record may leave it zero.
//	Stage string    // How far an unfinished creation has come, or empty.
//	Key   string    // The Creation.Key with which it was created.
//
// Set Key in a record for Restore or Reconcile, and a retry gets the holder's ID
// while it is Created. A record whose key is empty answers no retry.
//
// Its String method describes the holder, without the name. The text has no elapsed
// time, so it stays the same for as long as the holder does.
type Holder = conflict.Holder
