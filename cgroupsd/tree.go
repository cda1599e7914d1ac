//go:build linux

package cgroupsd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// tree is cgroupfs, or plain files that stand in for it. Its methods take a
// slice's path below the root.
type tree struct {
	root string
	v2   bool
	// controllers are the host's. On v1 they are the hierarchies' directories.
	controllers []string
}

func openTree(root string) (*tree, error) {
	t := &tree{root: root}
	text, err := readFile(root + "/cgroup.controllers")
	if err == nil {
		t.v2, t.controllers = true, strings.Fields(text)
		return t, nil
	}
	for _, name := range strings.Fields("blkio cpu cpuacct cpuset devices freezer hugetlb memory misc net_cls net_prio perf_event pids rdma systemd unified") {
		if exists(root + "/" + name) {
			t.controllers = append(t.controllers, name)
		}
	}
	if !slices.Contains(t.controllers, "systemd") {
		return nil, fmt.Errorf("%w: %s holds no cgroup tree of systemd's: %w", ErrUnavailable, root, err)
	}
	return t, nil
}

func (t *tree) dir(path, controller string) string {
	if t.v2 {
		return t.root + path
	}
	return t.root + "/" + controller + path
}

// dirs returns the slice's directory in each hierarchy.
func (t *tree) dirs(path string) []string {
	if t.v2 {
		return []string{t.root + path}
	}
	dirs := make([]string, len(t.controllers))
	for i, controller := range t.controllers {
		dirs[i] = t.dir(path, controller)
	}
	return dirs
}

func controllerOf(file string) string {
	controller, _, _ := strings.Cut(file, ".")
	return controller
}

func (t *tree) file(path, file string) string {
	return t.dir(path, controllerOf(file)) + "/" + file
}

// exists looks in the hierarchy by which systemd tracks processes.
func (t *tree) exists(path string) bool { return exists(t.dir(path, "systemd")) }

func (t *tree) anywhere(path string) bool { return slices.ContainsFunc(t.dirs(path), exists) }

func (t *tree) holds(path string, l *limit) (bool, error) {
	text, err := readFile(t.file(path, l.file))
	if err != nil {
		if l.optional && gone(err) {
			return true, nil
		}
		return false, err
	}
	return l.holds(text), nil
}

// bandwidth reads the CPU quota and period.
func (t *tree) bandwidth(path string) (quota, period uint64, ok bool) {
	var q, p string
	if t.v2 {
		text, _ := readFile(t.file(path, "cpu.max"))
		q, p, _ = strings.Cut(text, " ")
	} else {
		q, _ = readFile(t.file(path, "cpu.cfs_quota_us"))
		p, _ = readFile(t.file(path, "cpu.cfs_period_us"))
	}
	quota, quotaOK := parseAmount(q)
	period, periodOK := parseAmount(p)
	return quota, period, quotaOK && periodOK
}

func (t *tree) hugePageSizes(path, suffix string) []string {
	var sizes []string
	entries, _ := os.ReadDir(t.dir(path, "hugetlb"))
	for _, e := range entries {
		if parts := strings.SplitN(e.Name(), ".", 3); len(parts) == 3 && parts[0] == "hugetlb" && "."+parts[2] == suffix {
			sizes = append(sizes, parts[1])
		}
	}
	return sizes
}

// children returns the names of the directories directly below the slice.
func (t *tree) children(path string) ([]string, error) {
	var names []string
	for _, dir := range t.dirs(path) {
		below, err := subdirs(dir)
		if err != nil {
			return nil, err
		}
		names = append(names, below...)
	}
	return names, nil
}

func (t *tree) populated(path string) (bool, error) {
	if t.v2 {
		text, err := readFile(t.file(path, "cgroup.events"))
		if gone(err) {
			return false, nil
		}
		return strings.Contains(text, "populated 1"), err
	}
	for queue := t.dirs(path); len(queue) > 0; queue = queue[1:] {
		text, err := readFile(queue[0] + "/cgroup.procs")
		if text != "" || err != nil && !gone(err) {
			return text != "", err
		}
		below, err := subdirs(queue[0])
		if err != nil {
			return false, err
		}
		for _, name := range below {
			queue = append(queue, queue[0]+"/"+name)
		}
	}
	return false, nil
}

// remove removes the slice's directories. The kernel refuses those in use.
func (t *tree) remove(path string) error {
	for _, dir := range t.dirs(path) {
		if err := removeDir(dir); err != nil {
			return err
		}
	}
	return nil
}

func removeDir(dir string) error {
	err := unix.Rmdir(dir)
	if errors.Is(err, unix.ENOTEMPTY) {
		return os.RemoveAll(dir) // plain files: cgroupfs never says this
	}
	if errors.Is(err, unix.EBUSY) {
		below, _ := subdirs(dir)
		for _, name := range below {
			if err := removeDir(filepath.Join(dir, name)); err != nil {
				return err
			}
		}
		err = unix.Rmdir(dir)
	}
	if err == nil || gone(err) {
		return nil
	}
	return &fs.PathError{Op: "rmdir", Path: dir, Err: err}
}
