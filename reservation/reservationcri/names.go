package reservationcri

import "github.com/crikit/crikit/internal/names"

// Style is a runtime's way of making names from CRI metadata. It is an integer with
// these methods, besides String:
//
//	Sandbox(pod *PodSandboxMetadata) (string, error)
//	Infra(pod *PodSandboxMetadata) (string, error)
//	Container(pod *PodSandboxMetadata, container *ContainerMetadata) (string, error)
//	Parse(name string) (*PodSandboxMetadata, *ContainerMetadata, error)
//	SandboxHolders(sandboxes []*PodSandbox) []reservation.Holder
//	ContainerHolders(containers []*Container, sandboxes []*PodSandbox) []reservation.Holder
//
// The first three return the name of a sandbox, of its infra (pause) container, and
// of a container. containerd gives the infra container the sandbox's name. Both
// runtimes join the fields with underscores and escape nothing. So these methods
// refuse a field that is empty or has an underscore, which no pod from Kubernetes
// has, and a name over [reservation.MaxLength]. Their errors wrap
// [reservation.ErrInvalid].
//
// Parse returns the metadata from which a name was made. For a sandbox's name the
// container is nil. For CRI-O's infra name the container is called POD, and both
// have the attempt. For any other container the pod's attempt is zero.
//
// The last two turn listings into records for Restore and Reconcile. List the
// containers first, so that a new one's sandbox is not missed. A ready sandbox is
// Created. One that is not ready is Unknown, because a listing does not say whether
// it was stopped. A record that lacks its pod's metadata gets an empty name, so the
// registry reports it and leaves its ID alone.
type Style = names.Style

const (
	// Containerd names a sandbox pod_namespace_uid_attempt, and a container
	// container_pod_namespace_uid_attempt.
	Containerd = names.Containerd
	// CRIO puts "k8s_" before each. It names a sandbox's infra container as if
	// that were a container called POD.
	CRIO = names.CRIO
)
