package names

import (
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/conflict"
	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/fix/creation"
)

// SandboxHolders turns a listing into records for Restore and Reconcile. A
// ready sandbox is Created. One that is not ready is Unknown, because a listing
// does not say whether it was stopped: the host observes Exited when it was.
//
// What exists is named as the runtime named it, even where Sandbox would refuse
// the metadata. A sandbox with no metadata gets an empty name, so the registry
// reports it and leaves its ID alone.
func (s Style) SandboxHolders(sandboxes []*runtimeapi.PodSandbox) []conflict.Holder {
	holders := make([]conflict.Holder, len(sandboxes))
	for i, sandbox := range sandboxes {
		holders[i] = s.sandboxHolder(sandbox)
	}
	return holders
}

// ContainerHolders is SandboxHolders for containers, whose names need their
// sandboxes' metadata. List the containers first, so that a new one's sandbox
// is not missed. A container whose sandbox is missing gets an empty name.
func (s Style) ContainerHolders(containers []*runtimeapi.Container, sandboxes []*runtimeapi.PodSandbox) []conflict.Holder {
	pods := make(map[string]*runtimeapi.PodSandboxMetadata, len(sandboxes))
	for _, sandbox := range sandboxes {
		pods[sandbox.GetId()] = sandbox.GetMetadata()
	}
	holders := make([]conflict.Holder, len(containers))
	for i, c := range containers {
		holders[i] = s.containerHolder(c, pods[c.GetPodSandboxId()])
	}
	return holders
}

func (s Style) sandboxHolder(sandbox *runtimeapi.PodSandbox) conflict.Holder {
	h := creation.Describe("", cri.Sandbox(sandbox))
	if pod := sandbox.GetMetadata(); pod != nil {
		h.Name = Join(s, "", pod, pod.GetAttempt())
	}
	return h
}

func (s Style) containerHolder(c *runtimeapi.Container, pod *runtimeapi.PodSandboxMetadata) conflict.Holder {
	h := creation.Describe("", cri.Container(c))
	if meta := c.GetMetadata(); pod != nil && meta.GetName() != "" {
		h.Name = Join(s, meta.GetName(), pod, meta.GetAttempt())
	}
	return h
}
