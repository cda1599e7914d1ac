// Package terminate stops a container's process. It sends the stop signal at once,
// sends it again if the kernel discarded it, and sends SIGKILL when the grace
// period ends.
//
// A runtime keeps one [Terminator] and calls [Terminator.Stop] from its
// StopContainer. Concurrent stops of one container share one signal, and the
// earliest deadline wins. A stop goes on after its caller has left, so a caller
// that gives up neither brings SIGKILL forward nor calls it off. [Terminator.Do]
// adds hooks for the moment before SIGKILL and for the end of the stop.
//
// # A signal that came too early
//
// The kernel discards a signal sent to a namespace's PID 1 that has no handler for
// it, so a container that is stopped while it starts up waits out its whole grace
// period. When /proc shows that this happened, Stop waits for a handler and sends
// the signal again, and the program sees it once. If /proc does not show what
// happened, the signal is not sent again.
//
// Other programs catch the signal during start-up, and then hang. A second signal
// ends those, but it also aborts many programs that are shutting down properly, so
// it is sent only if [Options.RepeatAfter] is set.
//
// # The process
//
// Signals go through [Process], which a runtime implements with its OCI runtime or
// its VM's agent. [FindProcess] returns one for a Linux process on this machine,
// which is safe against the reuse of its PID. If a Process does not implement
// [Inspector], it gets the stop signal only once, and SIGKILL as usual.
package terminate
