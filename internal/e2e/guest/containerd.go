//go:build linux

package guest

import (
	"context"
	"encoding/json"
	"os"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Socket is containerd's.
const Socket = "/run/containerd/containerd.sock"

// Patience is how long to wait for something that takes a moment on real
// hardware.
const Patience = 2 * time.Minute

// Under emulation a shim can miss the default time-outs of a few seconds, and
// containerd then gives its sandbox up after a restart.
const containerdConfig = `version = 2
[timeouts]
  "io.containerd.timeout.shim.load" = "2m"
  "io.containerd.timeout.task.state" = "2m"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + pauseImage + `"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  SystemdCgroup = true
`

// shimPath hides the real shim. Debian's containerd ignores runtime_path.
const shimPath = "/usr/local/sbin/containerd-shim-runc-v2"

// shim gives each container a shim of its own. containerd 1.6 allows 100 ms to
// reach a pod's shared one, and then starts a second on the same socket. After
// its next restart it finds no sandbox there, and the kubelet restarts the pod.
const shim = `#!/bin/sh
case "$*" in *" start")
	sed -i "s|\"annotations\":{|&\"io.containerd.runc.v2.group\":\"${PWD##*/}\",|" config.json
esac
PATH=/usr/local/bin:/usr/sbin:/usr/bin
exec containerd-shim-runc-v2 "$@"
`

// Runtime is a CRI client. Its own methods fail the test on an error.
type Runtime struct {
	runtimeapi.RuntimeServiceClient
	Conn *grpc.ClientConn
}

// Containerd returns a client of the guest's containerd, which it starts and
// gives the test image if no earlier test has.
func Containerd(t testing.TB) *Runtime {
	t.Helper()
	Require(t)
	const prepared = "/run/crikit-containerd"
	if _, err := os.Stat(prepared); err != nil {
		writeFile(t, "/etc/containerd/config.toml", containerdConfig)
		Run(t, "install", "-D", "/dev/null", shimPath)
		writeFile(t, shimPath, shim)
		writeFile(t, "/etc/crictl.yaml", "runtime-endpoint: unix://"+Socket+"\ntimeout: 60\n")
		Run(t, "systemctl", "start", "containerd")
		importImage(t)
		writeFile(t, prepared, "")
	}
	r := Dial(t, Socket)
	images := runtimeapi.NewImageServiceClient(r.Conn)
	for _, name := range []string{Image, pauseImage} {
		Eventually(t, "containerd to list "+name, Patience, func() bool {
			resp, _ := images.ImageStatus(t.Context(), &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: name}})
			return resp.GetImage() != nil
		})
	}
	return r
}

// Dial returns a client of the CRI server at a socket, such as a proxy in
// front of containerd. It is closed when the test ends.
func Dial(t testing.TB, socket string) *Runtime {
	t.Helper()
	Require(t)
	conn, err := grpc.NewClient("unix://"+socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 200 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second},
			MinConnectTimeout: Patience,
		}))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return &Runtime{runtimeapi.NewRuntimeServiceClient(conn), conn}
}

// Restart stops containerd, calls whileDown if it is not nil, and starts
// containerd again. Containers keep running.
func (r *Runtime) Restart(t testing.TB, whileDown func()) {
	t.Helper()
	Run(t, "systemctl", "stop", "containerd")
	if whileDown != nil {
		whileDown()
	}
	Run(t, "systemctl", "start", "containerd")
	Eventually(t, "containerd to answer", Patience, func() bool {
		_, err := r.ListContainers(context.Background(), &runtimeapi.ListContainersRequest{})
		return err == nil
	})
}

// MakeUnknown has containerd report the containers as unknown while their
// processes live, by restarting it with their status files empty.
func (r *Runtime) MakeUnknown(t testing.TB, ids ...string) {
	t.Helper()
	r.Restart(t, func() {
		for _, id := range ids {
			writeFile(t, "/var/lib/containerd/io.containerd.grpc.v1.cri/containers/"+id+"/status", "")
		}
	})
	for _, id := range ids {
		r.WaitFor(t, id, runtimeapi.ContainerState_CONTAINER_UNKNOWN)
	}
}

func (r *Runtime) status(t testing.TB, id string, verbose bool) *runtimeapi.ContainerStatusResponse {
	t.Helper()
	resp, err := r.ContainerStatus(context.Background(), &runtimeapi.ContainerStatusRequest{ContainerId: id, Verbose: verbose})
	if err != nil {
		t.Fatalf("status of %s: %v", id, err)
	}
	return resp
}

// StatusOf returns a container's status.
func (r *Runtime) StatusOf(t testing.TB, id string) *runtimeapi.ContainerStatus {
	t.Helper()
	return r.status(t, id, false).GetStatus()
}

// WaitFor waits for a container to reach a state, and returns its status.
func (r *Runtime) WaitFor(t testing.TB, id string, state runtimeapi.ContainerState) (status *runtimeapi.ContainerStatus) {
	t.Helper()
	Eventually(t, id+" to be "+state.String(), Patience, func() bool {
		status = r.StatusOf(t, id)
		return status.GetState() == state
	})
	return status
}

// PID returns the PID of a running container's first process.
func (r *Runtime) PID(t testing.TB, id string) int {
	t.Helper()
	var info struct{ PID int }
	if err := json.Unmarshal([]byte(r.status(t, id, true).GetInfo()["info"]), &info); err != nil || info.PID <= 0 {
		t.Fatalf("PID of %s: got %d, %v", id, info.PID, err)
	}
	return info.PID
}

func writeFile(t testing.TB, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}
