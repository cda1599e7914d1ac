package lifecyclecri

import (
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle"
)

// Container is the view of a listed container. Like the other views it accepts
// nil, takes missing metadata for attempt 0, and takes a state that it does not
// know for unknown.
func Container(c *runtimeapi.Container) lifecycle.Instance { return containerView(c) }

// ContainerStatus is the view of a container's status.
func ContainerStatus(s *runtimeapi.ContainerStatus) lifecycle.Instance { return containerView(s) }

// Sandbox is the view of a listed sandbox. A ready one is running. One that is
// not ready is unknown, not exited, because its containers may still run.
func Sandbox(s *runtimeapi.PodSandbox) lifecycle.Instance { return sandboxView(s) }

// SandboxStatus is the view of a sandbox's status; see [Sandbox].
func SandboxStatus(s *runtimeapi.PodSandboxStatus) lifecycle.Instance { return sandboxView(s) }

// containerMessage is what a listed container and a status have in common.
type containerMessage interface {
	message
	GetMetadata() *runtimeapi.ContainerMetadata
	GetState() runtimeapi.ContainerState
}

// sandboxMessage is what a listed sandbox and a status have in common.
type sandboxMessage interface {
	message
	GetMetadata() *runtimeapi.PodSandboxMetadata
	GetState() runtimeapi.PodSandboxState
}

func containerView[M containerMessage](c M) lifecycle.Instance {
	in := instance(c, c.GetMetadata().GetAttempt())
	switch c.GetState() {
	case runtimeapi.ContainerState_CONTAINER_CREATED:
		// This is the zero value of the CRI's enum, so nil reads as created.
		if in.ID != "" {
			in.State = lifecycle.Created
		}
	case runtimeapi.ContainerState_CONTAINER_RUNNING:
		in.State = lifecycle.Running
	case runtimeapi.ContainerState_CONTAINER_EXITED:
		in.State = lifecycle.Exited
	}
	return in
}

func sandboxView[M sandboxMessage](s M) lifecycle.Instance {
	in := instance(s, s.GetMetadata().GetAttempt())
	// Ready is the zero value of the CRI's enum, so nil reads as ready.
	if s.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY && in.ID != "" {
		in.State = lifecycle.Running
	}
	return in
}

func instance[M message](m M, attempt uint32) lifecycle.Instance {
	in := lifecycle.Instance{ID: m.GetId(), Attempt: int(attempt)}
	if ns := m.GetCreatedAt(); ns > 0 {
		in.CreatedAt = time.Unix(0, ns)
	}
	return in
}
