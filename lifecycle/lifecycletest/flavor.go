package lifecycletest

import (
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/enum"
)

// Flavor selects which runtime a [Runtime] imitates where runtimes differ.
type Flavor int

// Manners is the earlier name of [Flavor].
//
// Deprecated: Use [Flavor].
type Manners = Flavor

const (
	// Containerd is containerd 2. A name conflict is FailedPrecondition and
	// reads `name "N" is reserved for "ID"`. Stopping a missing container
	// succeeds. A container that has been in unknown state lists a creation time
	// of zero. A sandbox that is not ready lists no stats.
	//
	// A creation is rolled back when its caller leaves, unless it is past the
	// last step that would notice (see [Fault.IgnoreCancel]). It checks the
	// sandbox only as it begins, so its container can outlast the sandbox.
	// That is so with NRI disabled. With NRI, the real one looks again near the
	// end, and fails if the sandbox has been removed by then.
	Containerd Flavor = iota
	// Containerd16 is containerd 1.6. It differs from Containerd in that a
	// conflict has the code Unknown, stopping a missing container is NotFound,
	// as is a creation in a stopped sandbox, such a sandbox fails an unfiltered
	// ListPodSandboxStats, and RuntimeConfig and sandbox metrics are Unimplemented.
	Containerd16
	// CRIO is CRI-O since 1.25.1. A request for a name that is held gets the
	// holder's ID, whatever its state. If the holder is still being created, the
	// request stalls until its deadline.
	//
	// A creation goes on when its caller leaves. Unless it has
	// [Fault.IgnoreCancel], it then fails at CRI-O's own limit: four minutes
	// after a container's began, and five minutes past the deadline of a
	// sandbox's. Its result is in no listing until a retry collects the ID, and is
	// undone if none comes within a minute; the real one takes one to two. The
	// stop of a sandbox waits for the creations in it, and for stalled retries.
	// RunPodSandbox writes to the labels of its request.
	//
	// It reports no runtime handler, and lists no stats of an exited container.
	// Stopping a sandbox whose infra process has died leaves its containers
	// running.
	CRIO
	// Strict keeps every promise that Contract checks, which the others do
	// not: an exited holder gives up its name, an unknown container is stopped
	// before a sibling is created, and creation times agree with attempts.
	Strict
)

// String returns the name of the imitated runtime.
func (f Flavor) String() string {
	return enum.Name(f, "containerd", "containerd-1.6", "cri-o", "strict")
}

func (f Flavor) isContainerd() bool { return f == Containerd || f == Containerd16 }

// version returns the runtime's name and a version that the kubelet can parse.
func (f Flavor) version() (name, version string) {
	switch f {
	case Containerd:
		return "containerd", "2.2.10+fake"
	case Containerd16:
		return "containerd", "1.6.20+fake"
	case CRIO:
		return "cri-o", "1.37.0+fake"
	default:
		return f.String(), "1.0.0+fake"
	}
}

// name is the reserved name of an attempt of a container, or of a sandbox if
// container is empty.
func (f Flavor) name(pod *runtimeapi.PodSandboxMetadata, container string, attempt uint32) string {
	name := fmt.Sprintf("%s_%s_%s_%d", pod.GetName(), pod.GetNamespace(), pod.GetUid(), attempt)
	if container != "" {
		name = container + "_" + name
	}
	if f == CRIO {
		return "k8s_" + name
	}
	return name
}

// conflict is the error for c when holder has its name.
func (f Flavor) conflict(c, holder *creation) error {
	if f == CRIO {
		short := map[string]string{"container": "ctr", "sandbox": "pod"}[c.kind]
		return status.Errorf(codes.Unknown, "error reserving %s name %s for id %s: name is reserved", short, c.name, c.id)
	}
	code := codes.FailedPrecondition
	if f == Containerd16 {
		code = codes.Unknown
	}
	return status.Errorf(code, "failed to reserve %s name %q: name %q is reserved for %q", c.kind, c.name, c.name, holder.id)
}

// cannotStart is the error for starting a container that is not in created state.
func (f Flavor) cannotStart(c *container) error {
	if f == CRIO {
		state := map[runtimeapi.ContainerState]string{running: "running", exited: "stopped", unknown: "unknown"}[c.state]
		return status.Errorf(codes.Unknown, "container %s is not in created state: %s", c.id, state)
	}
	return status.Errorf(codes.Unknown, "container %q is in %s state", c.id, c.state)
}

func notFound(kind, id string) error {
	return status.Errorf(codes.NotFound, "%s %q not found", kind, id)
}
