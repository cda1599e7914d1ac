package liveness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// proveGone returns nil if a container whose cgroup is empty or absent cannot be
// running elsewhere. Sandboxed runtimes run their containers inside the sandbox's
// own processes, which may be in the sandbox's cgroup, the pod's, the runtime's or
// /kata_overhead, or on another machine. Their layouts are too many to list, so
// one of three signs of an ordinary sandbox is required instead.
func (s *Snapshot) proveGone(ctx context.Context, id, sandboxID string) error {
	if s.runsOnlyPause(ctx, sandboxID) || s.droppedInfra(sandboxID) {
		return nil
	}
	inSight := s.covered || len(s.dirs[id]) > 0 || len(s.dirs[sandboxID]) > 0
	if !inSight {
		return fmt.Errorf("%s shows only a part of the hierarchy, as in a cgroup namespace, and the pod is not in it", s.root)
	}
	if err := s.sandboxHasEnded(id, sandboxID); err != nil {
		return fmt.Errorf("its sandbox may be a virtual machine: %w", err)
	}
	return nil
}

// runsOnlyPause reports whether the sandbox's cgroup holds one process of one
// thread, as the pause program is. A hypervisor, a shim and gVisor's kernel all
// have many threads. Kata may keep the thread of one virtual CPU alone there, but
// its ID is not that of its process.
func (s *Snapshot) runsOnlyPause(ctx context.Context, sandboxID string) bool {
	var processes, threads []string
	for _, root := range s.dirs[sandboxID] {
		err := walk(ctx, root, func(dir string) error {
			p, t, err := s.members(dir)
			processes, threads = append(processes, p...), append(threads, t...)
			return err
		})
		if err != nil {
			return false
		}
	}
	return len(processes) == 1 && slices.Equal(processes, threads)
}

// droppedInfra reports whether CRI-O runs the sandbox without an infra container,
// which it never does for a virtual machine. It then makes the empty cgroup crio-ID
// itself. A sandboxed runtime that leaves such a cgroup empty has its processes in
// the pod's, or in a second one with the sandbox's ID.
func (s *Snapshot) droppedInfra(sandboxID string) bool {
	dirs := s.dirs[sandboxID]
	if len(dirs) != 1 || filepath.Base(dirs[0]) != "crio-"+sandboxID {
		return false
	}
	inSandbox, sandboxErr := s.populated(dirs)
	inPod, _, podErr := s.members(filepath.Dir(dirs[0]))
	// On cgroup v1 the processes of the pod's cgroup may be out of sight, but then
	// so is the runtime.
	if s.v1 && podErr == nil {
		_, podErr = s.commandLines()
	}
	return !inSandbox && len(inPod) == 0 && cmp.Or(sandboxErr, podErr) == nil
}

// sandboxHasEnded returns nil if nothing of the sandbox is left on this machine.
// Wherever a sandboxed runtime's containers run, its shim or monitor runs here for
// as long as they do, and has the sandbox's ID in its command line.
func (s *Snapshot) sandboxHasEnded(id, sandboxID string) error {
	populated, err := s.populated(s.dirs[sandboxID])
	if err != nil {
		return err
	}
	if populated {
		return errors.New("what runs in its cgroup is not seen to be a pause process alone")
	}
	pids, err := s.commandLines()
	if err != nil {
		return err
	}
	if pid := cmp.Or(pids[sandboxID], pids[id]); pid != "" {
		return fmt.Errorf("process %s names it, and may be its shim", pid)
	}
	return nil
}

// pidsByID has, for each ID that is in a command line, one such process.
type pidsByID map[string]string

// readCommandLines fails unless it finds the runtime, whose shims and monitors are
// in its PID namespace and are hidden from the same users.
func readCommandLines(proc string) (pidsByID, error) {
	dirs, err := subdirectories(proc)
	if err != nil {
		return nil, err
	}
	pids, runtimeSeen := pidsByID{}, false
	for _, dir := range dirs {
		pid := filepath.Base(dir)
		if strings.Trim(pid, "0123456789") != "" {
			continue
		}
		text, err := read(dir, "cmdline")
		if err := unlessRemoved(dir, err); err != nil {
			return nil, err
		}
		program, _, _ := strings.Cut(text, "\x00")
		program = filepath.Base(program)
		runtimeSeen = runtimeSeen || program == "containerd" || program == "crio"
		for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return !strings.ContainsRune(hexDigits, r) }) {
			if IsID(word) {
				pids[strings.Clone(word)] = pid
			}
		}
	}
	if !runtimeSeen {
		return nil, fmt.Errorf("%s shows neither containerd nor crio, so the runtime's processes are not in this PID namespace", proc)
	}
	return pids, nil
}
