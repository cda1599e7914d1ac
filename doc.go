// Package crikit is a set of four libraries for people who maintain Kubernetes
// container runtimes and kubelets. Each ends a fault that keeps returning on
// real nodes, and none imports another.
//
//   - [github.com/crikit/crikit/reservation] knows who holds a
//     container's name, so that a name does not stay reserved for ever.
//   - [github.com/crikit/crikit/lifecycle] says what to do with a
//     container: which instance is the latest, what to stop before the next
//     one starts, and how to stop it without losing the signal.
//   - [github.com/crikit/crikit/cgroupsd] makes a systemd slice exist
//     with the asked limits, from any state and through restarts of D-Bus.
//   - [github.com/crikit/crikit/statskey] keeps one stats entry for
//     each container, so that a scrape has no duplicate series.
//
// The four share their conventions. Options are a struct, and a zero field
// means the default. Every blocking call ends with its context. Whatever owns
// a goroutine has a Close method. Errors work with [errors.Is] and
// [errors.As], and their text carries the facts. Events reach the host through
// one OnEvent hook, which gets the caller's context and never runs under a
// lock. Nothing is stored on disk: state is rebuilt from the runtime's records.
//
// This package holds no code.
package crikit
