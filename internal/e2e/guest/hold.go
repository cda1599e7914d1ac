//go:build linux

package guest

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// allowAll is a seccomp profile.
const allowAll = `{"defaultAction":"SCMP_ACT_ALLOW"}`

// Hold stops one creation half way, for as long as a test likes. The creation
// reads a named pipe, which stands for a slow disk.
type Hold struct {
	t      testing.TB
	path   string
	writer *os.File // set while the creation is held
}

// HoldRunc holds the next "runc create". See [RuncFault] for the calls that run it.
func HoldRunc(t testing.TB) *Hold {
	t.Helper()
	return newHold(t, faultDir+"hold-create")
}

// HoldContainer holds the creation that a request is about to ask for. containerd
// runs no runc for that, so there the request gets a seccomp profile to wait for.
func HoldContainer(t testing.TB, req *runtimeapi.CreateContainerRequest) *Hold {
	t.Helper()
	if OnCRIO() {
		return HoldRunc(t)
	}
	h := newHold(t, filepath.Join(t.TempDir(), "profile"))
	req.Config.Linux.SecurityContext.Seccomp = &runtimeapi.SecurityProfile{
		ProfileType: runtimeapi.SecurityProfile_Localhost, LocalhostRef: h.path,
	}
	return h
}

func newHold(t testing.TB, path string) *Hold {
	t.Helper()
	Require(t)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(path), syscall.Mkfifo(path, 0o600)); err != nil {
		t.Fatal(err)
	}
	h := &Hold{t: t, path: path}
	t.Cleanup(func() {
		h.Release()
		_ = os.Remove(path)
	})
	return h
}

// Await returns once a creation is held. Later ones find an ordinary file.
func (h *Hold) Await() {
	h.t.Helper()
	Eventually(h.t, "a creation to read "+h.path, 2*Patience, func() bool {
		// This fails for as long as the pipe has no reader.
		h.writer, _ = os.OpenFile(h.path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return h.writer != nil
	})
	if err := os.Remove(h.path); err != nil {
		h.t.Fatal(err)
	}
	writeFile(h.t, h.path, allowAll)
}

// Release lets the creation go on, if it is still there.
func (h *Hold) Release() {
	if h.writer != nil {
		_, _ = h.writer.WriteString(allowAll)
		_ = h.writer.Close()
		h.writer = nil
	}
}
