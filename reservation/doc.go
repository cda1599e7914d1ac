// Package reservation keeps track of which container or sandbox has each name. It
// does the work of the registrars of CRI-O and containerd, and of CRI-O's resource
// store. Unlike them it knows the state of each name's holder, which is the
// container or sandbox that has the name.
//
// The common case is three calls:
//
//	displaced, err := names.Reserve(ctx, name, id) // before creating
//	names.Observe(id, reservation.Exited)          // when it exits
//	names.Release(id)                              // when it is removed
//
// A name has one holder at a time. A holder that may be alive never loses its name,
// and any other request for the name gets a [*ConflictError] that describes the
// holder. Observe and Release take an ID and not a name, so a late call about an
// old holder cannot harm a new one.
//
// # Takeovers
//
// Once a holder has exited, a new ID can take its name over. Two records under one
// name break a runtime, so [New] asks for a function that removes the old record
// first. A takeover has a cost: the old container's status is gone, and finished
// work can run again. [HoldUntilRemoved] turns takeovers off.
//
// A runtime can miss an exit, or record one that did not happen. Set
// [Options.StateOf], and the registry asks for the real state before it acts.
//
// # Restarts
//
// Nothing is stored on disk. At start-up, [Registry.Restore] loads the runtime's
// records, in any order. [Registry.Reconcile] repairs the registry if calls of
// Observe or Release were lost.
//
// # Slow creations
//
// [Registry.Create] lets a creation go on after its caller's deadline. When the
// caller retries, it gets the result of that creation. A result that no retry comes
// for is undone.
//
// Package reservationcri builds names from CRI metadata and turns errors into gRPC
// statuses. Package reservationtest checks the same rules on a registry of your
// own.
package reservation
