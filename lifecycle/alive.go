package lifecycle

import (
	"context"

	"github.com/crikit/crikit/internal/liveness"
)

// CgroupAlive asks the kernel whether any process is in the cgroup of the container
// id, or in a cgroup below it. A runtime can list a live container as exited, so
// remove a container only if the result is false with a nil error.
//
// An error means "cannot tell". A running container of gVisor or Kata Containers
// has an empty cgroup or none, so an empty cgroup is not enough for false. There
// must also be evidence that the container cannot be running inside its sandbox:
// the sandbox runs only a pause process, or CRI-O runs it without an infra
// container, or no process on the node has its ID in its command line. The last can
// be seen only from the runtime's PID namespace.
//
// The result is also an error if the pod is outside the caller's cgroup namespace,
// if an ID is not 64 hexadecimal digits, on other systems than Linux, and after two
// seconds.
//
// For a sandbox, pass its ID twice. The answer is then about its infra process, not
// its containers. cgroupParent is the pod's, as in its sandbox's configuration. If
// it is empty or wrong, all of /sys/fs/cgroup is searched.
func CgroupAlive(ctx context.Context, id, sandboxID, cgroupParent string) (bool, error) {
	return liveness.Cgroups{}.Alive(ctx, id, sandboxID, cgroupParent)
}
