package lifecycle

import (
	"context"

	"github.com/crikit/crikit/internal/liveness"
)

// CgroupAlive asks the kernel whether any process is in the cgroup of the
// container id, or in a cgroup below it. A runtime can list a live container as
// exited, so remove one only after false and a nil error.
//
// An error means "cannot tell". A running container of gVisor or Kata Containers
// has an empty cgroup or none, so false also takes evidence that the sandbox is an
// ordinary one: it runs a pause process alone, or CRI-O has dropped its infra
// container, or no process on the node names it any longer. The last shows only in
// the runtime's PID namespace. The answer is an error too where the pod is outside
// the caller's cgroup namespace, for an ID that is not 64 hexadecimal digits,
// without Linux, and after two seconds.
//
// For a sandbox, pass its ID twice; the answer is about its infra process, not
// its containers. cgroupParent is the pod's, as in its sandbox's configuration.
// If it is empty or wrong, all of /sys/fs/cgroup is searched.
func CgroupAlive(ctx context.Context, id, sandboxID, cgroupParent string) (bool, error) {
	return liveness.Cgroups{}.Alive(ctx, id, sandboxID, cgroupParent)
}
