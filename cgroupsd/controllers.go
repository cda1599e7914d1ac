//go:build linux

package cgroupsd

import (
	"os"
	"slices"
	"strings"
)

// missing returns the host's controllers that the slice lacks, of those that
// the kubelet checks for and those that the limits need.
func (t *tree) missing(path string, limits []limit) ([]string, error) {
	wanted := []string{"cpu", "cpuset", "hugetlb", "memory", "pids"}
	for _, l := range limits {
		if c := controllerOf(l.file); !slices.Contains(wanted, c) {
			wanted = append(wanted, c)
		}
	}
	has := func(controller string) bool {
		if controller == "cpuset" {
			// It takes no process until it has both CPUs and memory nodes.
			cpus, _ := readFile(t.file(path, "cpuset.cpus"))
			mems, _ := readFile(t.file(path, "cpuset.mems"))
			return cpus != "" && mems != ""
		}
		return exists(t.dir(path, controller))
	}
	if t.v2 {
		enabled, err := readControllers(t.file(path, "cgroup.controllers"))
		if err != nil && !gone(err) {
			return nil, err
		}
		has = func(controller string) bool { return slices.Contains(enabled, controller) }
	}
	var missing []string
	for _, c := range wanted {
		if slices.Contains(t.controllers, c) && !has(c) {
			missing = append(missing, c)
		}
	}
	return missing, nil
}

// readControllers allows for a plain file, which keeps the signs written to it.
func readControllers(file string) ([]string, error) {
	text, err := readFile(file)
	return strings.Fields(strings.ReplaceAll(text, "+", "")), err
}

// enable gives the slice every controller of the host, if one that matters is
// missing or the slice is being changed anyway. systemd alone leaves out cpuset
// and hugetlb, and on v1 several hierarchies.
func (t *tree) enable(name Name, limits []limit, changing bool) (wrote bool, err error) {
	if t.v2 || !changing {
		if missing, err := t.missing(name.path(), limits); len(missing) == 0 {
			return false, err
		}
	}
	if !t.v2 {
		return true, t.joinHierarchies(name)
	}
	var refusal error
	for i := range name {
		file := t.file(name[:i].path(), "cgroup.subtree_control")
		enabled, err := readControllers(file)
		if err != nil {
			return true, err
		}
		if len(enabled) == len(t.controllers) || writeLines(file, "+"+strings.Join(t.controllers, " +")) == nil {
			continue
		}
		// One controller that cannot be enabled fails the whole write.
		for _, c := range t.controllers {
			if err := writeLines(file, "+"+c); refusal == nil {
				refusal = err
			}
		}
	}
	if missing, err := t.missing(name.path(), limits); refusal == nil || len(missing) == 0 {
		return true, err
	}
	return true, refusal
}

func (t *tree) joinHierarchies(name Name) error {
	for _, controller := range t.controllers {
		if controller == "systemd" || controller == "unified" {
			continue
		}
		if err := os.MkdirAll(t.dir(name.path(), controller), 0o755); err != nil {
			return err
		}
	}
	if !slices.Contains(t.controllers, "cpuset") {
		return nil
	}
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		var inherited string
		for i := range len(name) + 1 {
			path := t.file(name[:i].path(), file)
			own, err := readFile(path)
			if err == nil && own == "" {
				own, err = inherited, writeLines(path, inherited)
			}
			if err != nil {
				return err
			}
			inherited = own
		}
	}
	return nil
}
