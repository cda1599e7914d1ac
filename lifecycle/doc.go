// Package lifecycle decides what to do with the instances of a container: which is
// the latest, which to stop, and whether to start another. It works on your own
// types and needs only the standard library.
//
// The functions take a history and a view. A history is a slice of every instance
// that the runtime lists for one pod UID and container name, or of every sandbox of
// one pod UID. A view is a function that turns your type into an [Instance].
//
// # Order
//
// The clock can step back, so creation times do not say which instance is the
// latest. [NewestFirst] and [Latest] go by the attempt number instead, and
// [NextAttempt] gives the number for the next instance.
//
// # Stop before recreate or remove
//
// An instance in unknown state may still be running, and the runtime may never list
// it as exited. A [StopGuard] stops it until one stop has succeeded, and remembers
// that.
//
// [Plan] puts the two together for a program that has no such logic of its own.
// From a history it works out what to stop, start and remove. The restart policy
// stays with the caller.
//
// An instance that is listed as exited may be alive too. [CgroupAlive] asks the
// kernel.
//
// # A deleted pod starts nothing
//
// A [Gate] refuses creations and starts for a pod that was marked deleted, and
// cancels its image pulls. If a start was already under way, it tells the caller
// which container to stop.
//
// # Related packages
//
// Package terminate delivers the stop signal. Package lifecyclecri has views of CRI
// messages, and a wrapper for the kubelet's runtime service. Package lifecycletest
// has fakes for tests.
package lifecycle
