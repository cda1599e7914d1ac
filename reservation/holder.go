package reservation

import "github.com/crikit/crikit/internal/conflict"

// State is an integer that says what is known of a holder. Only a holder that is
// Exited can lose its name. Its String method returns its name in lower case.
type State = conflict.State

// A holder passes through the states from Creating to Exited in this order.
const (
	// Unknown means that the holder may be alive. A sandbox that is not ready is
	// Unknown until it has been stopped, since its containers may still run.
	Unknown = conflict.Unknown
	// Creating means that the holder has its name, but may not be listed yet.
	Creating = conflict.Creating
	// Created means a container that has not been started, or a sandbox that is ready.
	Created = conflict.Created
	// Running means a container that has been started.
	Running = conflict.Running
	// Exited means a container that has ended, or a sandbox that has been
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
// If a record for Restore or Reconcile has a Key, a retry with that key gets the
// holder's ID for as long as the holder is Created. If the key is empty, a retry gets
// a conflict.
//
// Its String method describes the holder, without the name. The text has no elapsed
// time, so it stays the same for as long as the holder does.
type Holder = conflict.Holder
