package proc

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// ContainerPID returns the PID in verboseInfo, which is Info["info"] of a verbose
// ContainerStatus. It is 0 if the runtime gives none.
func ContainerPID(verboseInfo string) (int, error) {
	if verboseInfo == "" {
		return 0, errors.New("the status is not verbose")
	}
	var info struct {
		PID int `json:"pid"`
	}
	if err := json.Unmarshal([]byte(verboseInfo), &info); err != nil {
		return 0, fmt.Errorf("verbose status: %w", err)
	}
	return info.PID, nil
}

// FindInContainer returns the first process of the container id, from
// Info["info"] of its verbose ContainerStatus. After an error the container may
// be alive.
//
// The PID in a status can be stale, or be that of a virtual machine, so the
// process must also be in a cgroup whose path has the container's ID.
func FindInContainer(id, verboseInfo string) (Process, error) {
	pid, err := ContainerPID(verboseInfo)
	if err != nil {
		return Process{}, err
	}
	p, err := Find(pid, 0)
	if err != nil {
		return Process{}, err
	}
	cgroups, err := p.read("cgroup")
	if err != nil {
		return Process{}, fmt.Errorf("PID %d has just exited or is not in this PID namespace: %w", pid, err)
	}
	// The start time was taken before the cgroup was read. If it is still the same,
	// both are of one process.
	again, err := Find(pid, 0)
	sameProcess := err == nil && again == p
	inContainer := id != "" && strings.Contains(cgroups, id)
	if !sameProcess || !inContainer {
		return Process{}, fmt.Errorf("PID %d is not in the container's cgroup", pid)
	}
	return p, nil
}
