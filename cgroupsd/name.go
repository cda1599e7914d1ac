//go:build linux

package cgroupsd

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// maxUnitLen leaves room for ".d" in a file name of 255 bytes. systemd accepts
// two bytes more, and then cannot store a changed limit.
const maxUnitLen = 253

// Name is a slice's place in the tree, as the kubelet writes it:
// {"kubepods", "burstable", "pod<uid>"}. A kubelet CgroupName converts to it.
//
// A part holds ASCII letters, digits and the characters "-.:\". In the unit
// name a part's "-" becomes "_", so a part may not hold "_" itself. The whole
// unit name may have 253 bytes.
type Name []string

// Unit returns the name of the slice's unit, such as
// "kubepods-burstable.slice". A name that is empty, too long, or would escape
// or collide is refused with [ErrInvalid].
func (n Name) Unit() (string, error) {
	if err := n.validate(); err != nil {
		return "", err
	}
	return n.unit(), nil
}

// Path returns the slice's path below the cgroup root, such as
// "/kubepods.slice/kubepods-burstable.slice". It refuses what [Name.Unit] does.
func (n Name) Path() (string, error) {
	if err := n.validate(); err != nil {
		return "", err
	}
	return n.path(), nil
}

// String returns the unit name, or the quoted parts of an invalid name.
func (n Name) String() string {
	if n.validate() != nil {
		return fmt.Sprintf("%.80q", []string(n[:min(len(n), 8)]))
	}
	return n.unit()
}

// ParseUnit is the inverse of [Name.Unit].
func ParseUnit(unit string) (Name, error) {
	stem, ok := strings.CutSuffix(unit, ".slice")
	if !ok || len(unit) > maxUnitLen {
		return nil, invalidf("%.80q is not the name of a slice of at most %d bytes", unit, maxUnitLen)
	}
	n := Name(strings.Split(stem, "-"))
	for i := range n {
		n[i] = strings.ReplaceAll(n[i], "_", "-")
	}
	if err := n.validate(); err != nil {
		return nil, fmt.Errorf("unit %q: %w", unit, err)
	}
	return n, nil
}

// ParsePath is the inverse of [Name.Path].
func ParsePath(cgroupPath string) (Name, error) {
	n, err := ParseUnit(path.Base(cgroupPath))
	if err != nil {
		return nil, err
	}
	if n.path() != cgroupPath {
		return nil, invalidf("the path of %s is %s, not %.300q", n, n.path(), cgroupPath)
	}
	return n, nil
}

func (n Name) validate() error {
	if len(n) == 0 {
		return invalidf("the name is empty")
	}
	size := len(".slice") - 1
	for _, part := range n {
		if size += len(part) + 1; size > maxUnitLen {
			return invalidf("the unit name is longer than %d bytes", maxUnitLen)
		}
		if part == "" || part == "." || part == ".." {
			return invalidf("the name has the part %q", part)
		}
		for _, r := range part {
			alnum := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
			if !alnum && !strings.ContainsRune(`-.:\`, r) {
				return invalidf("the name's part %q holds %q", part, r)
			}
		}
	}
	// systemd renames the directory of such a slice, lest it clash with one of
	// the kernel's files.
	top := n[0]
	reserved := []string{"blkio", "cgroup", "cpu", "cpuacct", "cpuset", "devices", "io", "memory", "pids"}
	if top[0] == '-' || top[0] == '.' || strings.HasPrefix(top, "cgroup.") || slices.Contains(reserved, top) {
		return invalidf("a name cannot begin with %q", top)
	}
	return nil
}

func (n Name) unit() string {
	parts := make([]string, len(n))
	for i, part := range n {
		parts[i] = strings.ReplaceAll(part, "-", "_")
	}
	return strings.Join(parts, "-") + ".slice"
}

// path is empty for the root.
func (n Name) path() string {
	var p string
	for i := range n {
		p += "/" + n[:i+1].unit()
	}
	return p
}
