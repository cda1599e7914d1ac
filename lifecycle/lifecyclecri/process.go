package lifecyclecri

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/terminate"
)

// FindProcess returns the first process of a container, from the answer to a
// verbose ContainerStatus call. It needs Linux and the runtime's PID namespace.
//
// The PID in a status can be stale, or be that of a virtual machine, so the
// process must also be in a cgroup whose path has the container's ID, as under
// containerd and CRI-O. The error wraps [os.ErrProcessDone] only if the status
// says that the container has exited; after any other error it may be alive.
func FindProcess(resp *runtimeapi.ContainerStatusResponse) (*terminate.LocalProcess, error) {
	in := ContainerStatus(resp.GetStatus())
	if in.ID == "" {
		return nil, fmt.Errorf("%w: the status names no container", lifecycle.ErrInvalid)
	}
	p, err := findProcess(in, resp.GetInfo()["info"])
	if err != nil {
		return nil, fmt.Errorf("find the process of container %s: %w", in.ID, err)
	}
	return p, nil
}

func findProcess(in lifecycle.Instance, verbose string) (*terminate.LocalProcess, error) {
	if in.State == lifecycle.Exited {
		return nil, os.ErrProcessDone
	}
	if verbose == "" {
		return nil, fmt.Errorf("%w: the status is not verbose", lifecycle.ErrInvalid)
	}
	var info struct {
		PID int `json:"pid"`
	}
	if err := json.Unmarshal([]byte(verbose), &info); err != nil {
		return nil, fmt.Errorf("%w: verbose status: %w", lifecycle.ErrInvalid, err)
	}
	if info.PID <= 1 {
		return nil, fmt.Errorf("%w: it is %v, with PID %d", lifecycle.ErrInvalid, in.State, info.PID)
	}
	// The start time is taken before the cgroup is read, and compared after, so
	// that both are of one process.
	p, err := terminate.FindProcess(info.PID, 0)
	if err != nil {
		return nil, err
	}
	cgroups, err := os.ReadFile("/proc/" + strconv.Itoa(info.PID) + "/cgroup")
	if err != nil {
		return nil, fmt.Errorf("PID %d has just exited or is not in this PID namespace: %w", info.PID, err)
	}
	again, err := terminate.FindProcess(info.PID, 0)
	if err != nil || again.StartTime() != p.StartTime() || !strings.Contains(string(cgroups), in.ID) {
		return nil, fmt.Errorf("PID %d is not in the container's cgroup", info.PID)
	}
	return p, nil
}
