//go:build linux

package guest

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const crunPath = "/usr/local/sbin/crun"

// crun finds the one library that the VM lacks beside it. Debian 12's crun refuses
// the version of the OCI specification that containerd 2 writes.
const crun = `#!/bin/sh
case " $* " in *" create "*) sed -i 's/"ociVersion":"[^"]*"/"ociVersion":"1.0.2"/' config.json ;; esac
LD_LIBRARY_PATH=/usr/local/bin exec /usr/local/bin/crun "$@"
`

const crunHandler = `
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.crun]
  runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.crun.options]
  SystemdCgroup = true
  BinaryName = "` + crunPath + `"
`

// UnderCrun returns a client that runs its pods under crun, which internal/e2e/run
// brings for the areas lifecycle and terminate. The first call in a VM restarts
// containerd. It skips the test if the VM runs CRI-O.
func (r *Runtime) UnderCrun(t testing.TB) *Runtime {
	t.Helper()
	if OnCRIO() {
		t.Skip("needs containerd: leave out -crio")
	}
	writeFile(t, crunPath, crun)
	if out, err := exec.Command(crunPath, "--version").CombinedOutput(); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatalf("crun --version: %v\n%s", err, out)
		}
		t.Skipf("needs a VM no older than the Debian that crun is taken from: %s", out)
	}
	const path = "/etc/containerd/config.toml"
	if config := Run(t, "cat", path); !strings.Contains(config, crunPath) {
		r.Restart(t, func() { writeFile(t, path, config+crunHandler) })
	}
	under := *r
	under.RuntimeServiceClient = withHandler{r.RuntimeServiceClient, "crun"}
	return &under
}

type withHandler struct {
	runtimeapi.RuntimeServiceClient
	handler string
}

func (c withHandler) RunPodSandbox(ctx context.Context, req *runtimeapi.RunPodSandboxRequest, opts ...grpc.CallOption) (*runtimeapi.RunPodSandboxResponse, error) {
	req.RuntimeHandler = c.handler
	return c.RuntimeServiceClient.RunPodSandbox(ctx, req, opts...)
}

// SharingPIDs returns a client whose pods are as with shareProcessNamespace: the
// pause process is PID 1 for all their containers.
func (r *Runtime) SharingPIDs() *Runtime {
	sharing := *r
	sharing.RuntimeServiceClient = sharedPIDs{r.RuntimeServiceClient}
	return &sharing
}

type sharedPIDs struct {
	runtimeapi.RuntimeServiceClient
}

func (c sharedPIDs) RunPodSandbox(ctx context.Context, req *runtimeapi.RunPodSandboxRequest, opts ...grpc.CallOption) (*runtimeapi.RunPodSandboxResponse, error) {
	req.Config.Linux.SecurityContext.NamespaceOptions.Pid = runtimeapi.NamespaceMode_POD
	return c.RuntimeServiceClient.RunPodSandbox(ctx, req, opts...)
}

func (c sharedPIDs) CreateContainer(ctx context.Context, req *runtimeapi.CreateContainerRequest, opts ...grpc.CallOption) (*runtimeapi.CreateContainerResponse, error) {
	req.Config.Linux.SecurityContext.NamespaceOptions.Pid = runtimeapi.NamespaceMode_POD
	return c.RuntimeServiceClient.CreateContainer(ctx, req, opts...)
}
