package lifecycletest

import (
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Manners selects which runtime a [Runtime] imitates where runtimes differ.
type Manners int

const (
	// Containerd is containerd 2. A name conflict is FailedPrecondition and
	// reads `name "N" is reserved for "ID"`. Stopping a missing container
	// succeeds. An unknown container lists a creation time of zero.
	Containerd Manners = iota
	// Containerd16 is containerd 1.6. It differs from Containerd in that a
	// conflict has the code Unknown, stopping a missing container is NotFound,
	// a stopped sandbox fails ListPodSandboxStats, and sandbox metrics are
	// Unimplemented.
	Containerd16
	// CRIO is CRI-O. A name conflict has the code Unknown and reads "name is
	// reserved", without the holder. Stopping a missing container succeeds.
	CRIO
	// Strict keeps every promise that Contract checks, which the others do
	// not: an exited holder gives up its name, an unknown container is stopped
	// before a sibling is created, and creation times agree with attempts.
	Strict
)

// String returns the name of the imitated runtime.
func (m Manners) String() string {
	return enumName("Manners", int(m), "containerd", "containerd-1.6", "cri-o", "strict")
}

func (m Manners) isContainerd() bool { return m == Containerd || m == Containerd16 }

// name is the reserved name of an attempt of a container, or of a sandbox if
// container is empty.
func (m Manners) name(pod *runtimeapi.PodSandboxMetadata, container string, attempt uint32) string {
	name := fmt.Sprintf("%s_%s_%s_%d", pod.GetName(), pod.GetNamespace(), pod.GetUid(), attempt)
	if container != "" {
		name = container + "_" + name
	}
	if m == CRIO {
		return "k8s_" + name
	}
	return name
}

// conflict is the error for id when holder has its name. kind is "container"
// or "sandbox".
func (m Manners) conflict(kind, name, id, holder string) error {
	if m == CRIO {
		short := map[string]string{"container": "ctr", "sandbox": "pod"}[kind]
		return status.Errorf(codes.Unknown, "error reserving %s name %s for id %s: name is reserved", short, name, id)
	}
	code := codes.FailedPrecondition
	if m == Containerd16 {
		code = codes.Unknown
	}
	return status.Errorf(code, "failed to reserve %s name %q: name %q is reserved for %q", kind, name, name, holder)
}

func notFound(kind, id string) error {
	return status.Errorf(codes.NotFound, "%s %q not found", kind, id)
}
