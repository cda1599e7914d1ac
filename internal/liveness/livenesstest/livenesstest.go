// Package livenesstest makes the files from which package liveness reads a node.
package livenesstest

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/crikit/crikit/internal/liveness"
)

// Node returns a node with cgroup v2, on which containerd runs. The containers and
// sandboxes with the given IDs are alive, and any other is gone, unless its
// sandbox is among them: that may be a virtual machine.
func Node(t testing.TB, alive ...string) liveness.Cgroups {
	t.Helper()
	node := liveness.Cgroups{Root: t.TempDir(), Proc: t.TempDir()}
	files := map[string]string{
		filepath.Join(node.Root, "cgroup.controllers"): "",
		filepath.Join(node.Proc, "7", "cmdline"):       "/usr/bin/containerd\x00",
	}
	for _, id := range alive {
		files[filepath.Join(node.Root, id, "cgroup.events")] = "populated 1\n"
	}
	for path, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return node
}
