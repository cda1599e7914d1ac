//go:build linux

package lifecycle_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/lifecycle"
)

// Debian has runsc but not its containerd shim. So the test calls runsc as the shim
// would, with containerd's annotations and the cgroup paths of the cgroupfs driver.
const gVisorSpec = `{
	"ociVersion": "1.0.2",
	"root": {"path": "rootfs"},
	"process": {"args": ["/pause"], "cwd": "/"},
	"annotations": {"io.kubernetes.cri.container-type": %q, "io.kubernetes.cri.sandbox-id": %q},
	"linux": {"cgroupsPath": %q, "namespaces": [{"type": "pid"}, {"type": "mount"}]}
}`

// runsc writes to a file, because the sandbox would keep a pipe open for as long as
// it runs. The VM has no KVM.
func runsc(t *testing.T, args ...string) string {
	t.Helper()
	const script = `timeout 90 runsc --platform=ptrace --network=none "$@" >"$0" 2>&1 </dev/null; status=$?; cat "$0"; exit $status`
	return guest.Run(t, "sh", append([]string{"-c", script, filepath.Join(t.TempDir(), "out")}, args...)...)
}

func TestRunningContainerOfGVisorIsNotGone(t *testing.T) {
	guest.Containerd(t)
	const parent = "/podgvisor"
	sandboxID, id := strings.Repeat("5", 64), strings.Repeat("c", 64)
	run := func(containerType, id string) {
		bundle := t.TempDir()
		spec := fmt.Sprintf(gVisorSpec, containerType, sandboxID, parent+"/"+id)
		if err := os.WriteFile(filepath.Join(bundle, "config.json"), []byte(spec), 0o600); err != nil {
			t.Fatal(err)
		}
		guest.Run(t, "install", "-D", "/usr/local/programs/pause", filepath.Join(bundle, "rootfs", "pause"))
		runsc(t, "create", "--bundle", bundle, id)
		t.Cleanup(func() { runsc(t, "delete", "--force", id) })
		runsc(t, "start", id)
	}
	run("sandbox", sandboxID)
	run("container", id)

	t.Log("processes by cgroup:\n" + guest.Run(t, "sh", "-c", `find /sys/fs/cgroup -path "*$0*" -name cgroup.procs | xargs -r wc -l`, parent))
	for _, hint := range []string{parent, ""} {
		alive, err := lifecycle.CgroupAlive(t.Context(), id, sandboxID, hint)
		if err == nil || !strings.Contains(err.Error(), "virtual machine") {
			t.Errorf("parent %q: alive = %v, %v; want no answer", hint, alive, err)
		}
	}
	if state := runsc(t, "state", id); !strings.Contains(state, `"running"`) {
		t.Fatalf("the container does not run, so nothing was shown: %s", state)
	}

	runsc(t, "delete", "--force", id)
	runsc(t, "delete", "--force", sandboxID)
	waitUntilGone(t, id, sandboxID)
}

// waitUntilGone allows for a shim or a sandbox that exits a moment after the call
// that stopped it has returned. Until then the kernel cannot tell.
func waitUntilGone(t *testing.T, id, sandboxID string) {
	t.Helper()
	guest.Eventually(t, id+" to be gone", 30*time.Second, func() bool {
		alive, err := lifecycle.CgroupAlive(t.Context(), id, sandboxID, "")
		if err != nil {
			t.Log(err)
		}
		return !alive && err == nil
	})
}
