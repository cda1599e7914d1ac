// Package crikit fixes faults that keep returning on Kubernetes nodes. Its
// [Interceptor] goes into a container runtime's gRPC server, or into a proxy in
// front of one, and fixes these:
//
//   - A container's name stays reserved and its pod never restarts, because the
//     clock stepped back, or because its creation takes longer than the kubelet waits.
//   - A container in unknown state is recreated while it still runs.
//   - A stop signal comes while a container starts, and the pod waits out its
//     whole grace period. These fixes are opt-in.
//   - Dead duplicates in the runtime's stats break the kubelet's metrics.
//
// It also reports a container that is listed as running although its process is
// gone. [Options] has a switch for each fix, and docs/interceptor.md has its price.
//
// A host can also call the four packages behind it directly. None imports another.
//
//   - [github.com/crikit/crikit/reservation] knows who holds a
//     container's name, so that a name does not stay reserved for ever.
//   - [github.com/crikit/crikit/lifecycle] says which attempt of a
//     container is the latest and what to stop before the next one starts. Its
//     package terminate stops a container without losing the signal.
//   - [github.com/crikit/crikit/cgroupsd] makes a systemd slice exist
//     with the asked limits, from any state and through restarts of D-Bus.
//     Slices do not cross the CRI, so the interceptor does not use it.
//   - [github.com/crikit/crikit/statskey] keeps one stats entry for
//     each container, so that a scrape has no duplicate series.
//
// They share their conventions. Options are a struct, and a zero field means
// the default. A call that waits returns when its context ends, unless it is
// running a function of the caller's, which must return first; work that goes
// on after its caller has left is documented where it starts. Whatever owns a
// goroutine has a Close method. Errors work with [errors.Is] and [errors.As].
// Events reach the host through an OnEvent hook. Nothing is stored on disk:
// state is rebuilt from the runtime's records.
package crikit
