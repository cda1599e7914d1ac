package lifecyclecri

import (
	"fmt"
	"os"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/localproc"
	"github.com/crikit/crikit/internal/proc"
	"github.com/crikit/crikit/lifecycle"
)

// FindProcess returns the first process of a container, from the answer to a
// verbose ContainerStatus call. It needs Linux and the runtime's PID namespace.
// The result is a [github.com/crikit/crikit/lifecycle/terminate.LocalProcess].
//
// The PID in a status can be stale, or be that of a virtual machine, so the
// process must also be in a cgroup whose path has the container's ID, as under
// containerd and CRI-O. The error wraps [os.ErrProcessDone] only if the status
// says that the container has exited; after any other error it may be alive.
func FindProcess(resp *runtimeapi.ContainerStatusResponse) (*localproc.LocalProcess, error) {
	in := ContainerStatus(resp.GetStatus())
	if in.ID == "" {
		return nil, fmt.Errorf("%w: the status names no container", lifecycle.ErrInvalid)
	}
	p, err := findProcess(in, resp.GetInfo()["info"])
	if err != nil {
		return nil, fmt.Errorf("find the process of container %s: %w", in.ID, err)
	}
	return localproc.New(p), nil
}

func findProcess(in lifecycle.Instance, verbose string) (proc.Process, error) {
	if in.State == lifecycle.Exited {
		return proc.Process{}, os.ErrProcessDone
	}
	pid, err := proc.ContainerPID(verbose)
	if err != nil {
		return proc.Process{}, fmt.Errorf("%w: %w", lifecycle.ErrInvalid, err)
	}
	if pid <= 1 {
		return proc.Process{}, fmt.Errorf("%w: it is %v, with PID %d", lifecycle.ErrInvalid, in.State, pid)
	}
	return proc.FindInContainer(in.ID, verbose)
}
