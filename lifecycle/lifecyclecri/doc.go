// Package lifecyclecri connects package lifecycle to the Container Runtime
// Interface.
//
// [Container], [ContainerStatus], [Sandbox] and [SandboxStatus] are views of
// CRI messages, for a host that calls lifecycle itself. [FindProcess] gives
// package terminate the process of a container.
//
// [WrapRuntime] protects a kubelet that does not call lifecycle. It goes around
// the kubelet's CRI client, and does three things:
//
//   - Before a container is created, it stops those of the same pod UID and name
//     that are in unknown state; before one in unknown state is removed, it
//     stops that one. If the stop fails, so does the call.
//   - It makes reported creation times agree with attempts, for containers and
//     sandboxes, in listings, statuses, streams and events. An earlier attempt
//     that is not dated before its successor is reported as one nanosecond
//     older than it. The latest attempt keeps its time.
//   - When a kubelet asks for an attempt that exists, because it cached its
//     statuses before the times were corrected, it forces the kubelet to read
//     them again: the next three unfiltered listings show the misdated, exited
//     container as created, which is not true.
//
// In a runtime's gRPC server or a proxy, the interceptor of package crikit does
// the same and more.
//
// Each answer is worked out from the runtime's own records, so nothing has to
// survive a restart. Pods are recognised by the kubelet's io.kubernetes.pod.uid
// label; the times of records without it are left alone.
package lifecyclecri
