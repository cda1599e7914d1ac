//go:build linux

package guest

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Patience is how long to wait for something that takes a moment on real
// hardware.
const Patience = 2 * time.Minute

// Runtime is a CRI client. Its own methods fail the test on an error.
type Runtime struct {
	runtimeapi.RuntimeServiceClient
	Conn   *grpc.ClientConn
	Socket string
	// Unit is the runtime's systemd service, whose journal has its log. It is
	// empty for a client from Dial.
	Unit string
}

// Start returns a client of the VM's runtime, which it starts and gives the
// test image if no earlier test has.
func Start(t testing.TB) *Runtime {
	t.Helper()
	Require(t)
	socket, unit, install := Socket, "containerd", installContainerd
	if OnCRIO() {
		socket, unit, install = crioSocket, "crio", installCRIO
	}
	const prepared = "/run/crikit-runtime"
	if _, err := os.Stat(prepared); err != nil {
		writeFile(t, "/etc/crictl.yaml", "runtime-endpoint: unix://"+socket+"\ntimeout: 60\n")
		writeFile(t, faultyRuncPath, faultyRunc)
		install(t)
		writeFile(t, prepared, "")
	}
	r := Dial(t, socket)
	r.Unit = unit
	images := runtimeapi.NewImageServiceClient(r.Conn)
	for _, name := range []string{Image, pauseImage} {
		Eventually(t, unit+" to list "+name, Patience, func() bool {
			resp, _ := images.ImageStatus(t.Context(), &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: name}})
			return resp.GetImage() != nil
		})
	}
	return r
}

// Dial returns a client of the CRI server at a socket, such as a proxy in
// front of the runtime. It is closed when the test ends.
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
	return &Runtime{RuntimeServiceClient: runtimeapi.NewRuntimeServiceClient(conn), Conn: conn, Socket: socket}
}

// Restart stops the runtime, calls whileDown if it is not nil, and starts the
// runtime again. Containers keep running.
func (r *Runtime) Restart(t testing.TB, whileDown func()) {
	t.Helper()
	Run(t, "systemctl", "stop", r.Unit)
	if whileDown != nil {
		whileDown()
	}
	Run(t, "systemctl", "start", r.Unit)
	Eventually(t, r.Unit+" to answer", Patience, func() bool {
		_, err := r.ListContainers(context.Background(), &runtimeapi.ListContainersRequest{})
		return err == nil
	})
}

// Exited reports whether the runtime's process has gone.
func (r *Runtime) Exited(t testing.TB) bool {
	t.Helper()
	return Run(t, "systemctl", "show", "--value", "-p", "MainPID", r.Unit) == "0"
}

// AwaitExit waits until a runtime that was told to stop has done so.
func (r *Runtime) AwaitExit(t testing.TB) {
	t.Helper()
	Eventually(t, r.Unit+" to exit", Patience, func() bool { return r.Exited(t) })
}

// MakeUnknown has the runtime report the containers as unknown while their
// processes live. containerd is restarted with their status files empty, and
// CRI-O with a runc that gives a state which it does not know.
func (r *Runtime) MakeUnknown(t testing.TB, ids ...string) {
	t.Helper()
	r.Restart(t, func() {
		for _, id := range ids {
			if OnCRIO() {
				RuncFault(t, "unknown-"+id, "")
			} else {
				writeFile(t, "/var/lib/containerd/io.containerd.grpc.v1.cri/containers/"+id+"/status", "")
			}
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
	mode := os.FileMode(0o644)
	if strings.HasPrefix(text, "#!") {
		mode = 0o755
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), mode)); err != nil {
		t.Fatal(err)
	}
}
