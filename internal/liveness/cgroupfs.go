package liveness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// maxCgroups bounds a search. A node with 500 pods has about 3,000.
const maxCgroups = 100_000

// hierarchy is the unified one, or on cgroup v1 that of the pids controller.
// Both count the processes of nested cgroups and of other PID namespaces.
type hierarchy struct {
	root string
	v1   bool
}

func (c Cgroups) hierarchy() (hierarchy, error) {
	root := cmp.Or(c.Root, "/sys/fs/cgroup")
	switch {
	case exists(root, "cgroup.controllers"):
		return hierarchy{root: root}, nil
	case exists(root, "pids", "cgroup.procs"):
		return hierarchy{root: filepath.Join(root, "pids"), v1: true}, nil
	}
	return hierarchy{}, fmt.Errorf("%s has neither cgroup v2 nor the pids controller of cgroup v1", root)
}

// whole reports whether the mount shows the kernel's root cgroup, which has
// other files than the root of a cgroup namespace.
func (h hierarchy) whole() bool {
	if h.v1 {
		return exists(h.root, "release_agent")
	}
	return missing(h.root, "cgroup.events")
}

// scanPod adds the cgroups directly below a pod's.
func (s *Snapshot) scanPod(cgroupParent string) {
	if cgroupParent == "" {
		return
	}
	pod := filepath.Join(s.root, cgroupPath(cgroupParent))
	children, err := subdirectories(pod)
	for _, dir := range children {
		s.add(dir)
	}
	// The kubelet names the cgroup after the pod's UID, so whoever sees it has
	// the kubelet's view, even on a node that is itself a container.
	s.covered = err == nil && strings.Contains(path.Base(cgroupParent), "pod")
}

// scanAll adds every cgroup, in place of those that scanPod found.
func (s *Snapshot) scanAll(ctx context.Context) error {
	clear(s.dirs)
	s.covered = s.covered || s.whole()
	return walk(ctx, s.root, func(dir string) error {
		s.add(dir)
		return nil
	})
}

// add files a cgroup under the ID in its name, which has one of the forms ID,
// crio-ID, kata_ID, crio-ID.scope, cri-containerd-ID.scope or, where the runtime
// and the kubelet disagree on the driver, POD.slice:cri-containerd:ID.
func (s *Snapshot) add(dir string) {
	name := strings.TrimSuffix(filepath.Base(dir), ".scope")
	id := name[strings.LastIndexAny(name, "-_:")+1:]
	// CRI-O's monitor is no part of the container, and can outlive it.
	if IsID(id) && !strings.HasPrefix(name, "crio-conmon-") {
		s.dirs[id] = append(s.dirs[id], dir)
	}
}

// cgroupPath returns a path that cannot leave the hierarchy. Of a slice, the
// runtimes use only the name, which spells out its ancestors: a-b.slice is in
// a.slice.
func cgroupPath(cgroupParent string) string {
	name, isSlice := strings.CutSuffix(path.Base(cgroupParent), ".slice")
	const maxUnitName = 255
	if !isSlice || len(name) > maxUnitName {
		return path.Clean("/" + cgroupParent)
	}
	dir := "/"
	for i, r := range name + "-" {
		if r == '-' {
			dir += name[:i] + ".slice/"
		}
	}
	return dir
}

// populated reports whether a process is in or below any of the cgroups. One
// that is known to have a process outweighs one that cannot be read.
func (h hierarchy) populated(dirs []string) (bool, error) {
	file, full, empty := "cgroup.events", "populated 1\n", "populated 0\n"
	if h.v1 {
		file, full, empty = "pids.current", "", "0\n"
	}
	var failure error
	for _, dir := range dirs {
		text, err := read(dir, file)
		switch {
		case err != nil:
			failure = cmp.Or(failure, unlessRemoved(dir, err))
		case strings.HasPrefix(text, empty):
		case text != "" && strings.HasPrefix(text, full):
			return true, nil
		default:
			failure = cmp.Or(failure, fmt.Errorf("%s has the unexpected text %.32q", filepath.Join(dir, file), text))
		}
	}
	return false, failure
}

// members returns the IDs of the processes and of the threads that are in a cgroup
// itself. On cgroup v1 it misses those of other PID namespaces.
func (h hierarchy) members(dir string) (processes, threads []string, err error) {
	threadsFile := "cgroup.threads"
	if h.v1 {
		threadsFile = "tasks"
	}
	processText, processErr := read(dir, "cgroup.procs")
	threadText, threadErr := read(dir, threadsFile)
	return strings.Fields(processText), strings.Fields(threadText), cmp.Or(processErr, threadErr)
}

// walk visits a cgroup and all below it.
func walk(ctx context.Context, root string, visit func(dir string) error) error {
	queue := []string{root}
	for i := 0; i < len(queue); i++ {
		dir := queue[i]
		children, err := subdirectories(dir)
		if err := cmp.Or(ctx.Err(), unlessRemoved(dir, err), visit(dir)); err != nil {
			return err
		}
		queue = append(queue, children...)
		if len(queue) > maxCgroups {
			return fmt.Errorf("%s has more than %d cgroups", root, maxCgroups)
		}
	}
	return nil
}

func subdirectories(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var dirs []string
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(dir, entry.Name()))
		}
	}
	return dirs, err
}

// unlessRemoved drops an error that comes of the directory's removal. The kernel
// removes that of a cgroup only once it is empty, and that of a process once it
// has exited.
func unlessRemoved(dir string, err error) error {
	if err != nil && missing(dir) {
		return nil
	}
	return err
}

func read(dir, file string) (string, error) {
	data, err := os.ReadFile(filepath.Join(dir, file))
	return string(data), err
}

// exists and missing are both false for a file that cannot be examined.
func exists(elem ...string) bool {
	_, err := os.Stat(filepath.Join(elem...))
	return err == nil
}

func missing(elem ...string) bool {
	_, err := os.Stat(filepath.Join(elem...))
	return errors.Is(err, fs.ErrNotExist)
}
