//go:build linux

// Package node runs a standalone kubelet and examples/proxy in the test VM, on
// whichever runtime the VM has.
package node

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
)

const (
	// KubeletLog is the file that has the kubelet's log.
	KubeletLog = "/var/log/kubelet.log"
	// Patience is how long to wait for the kubelet.
	Patience = 3 * time.Minute

	manifests = "/etc/kubernetes/manifests"
)

// Node is a standalone kubelet with static pods. Each pod has one container,
// which has the pod's name.
type Node struct {
	// Runtime asks the runtime directly, whichever socket the kubelet uses.
	Runtime *guest.Runtime
	// Command is the kubelet's program, with any flags of its own.
	Command []string
}

// New starts the runtime, but no kubelet yet. When the test ends it stops the
// kubelet and removes every pod.
func New(t *testing.T) *Node {
	t.Helper()
	n := &Node{Runtime: guest.Start(t), Command: []string{"kubelet"}}
	t.Cleanup(func() {
		n.StopKubelet()
		if t.Failed() {
			n.logState(t)
		}
		pods, err := n.Runtime.ListPodSandbox(context.Background(), &runtimeapi.ListPodSandboxRequest{})
		if err != nil {
			t.Error(err)
		}
		for _, pod := range pods.GetItems() {
			n.Runtime.RemovePod(t, pod.Id)
		}
		stopUnit("kubepods.slice")
		guest.Run(t, "rm", "-rf", manifests, KubeletLog, "/var/log/pods")
	})
	return n
}

func (n *Node) logState(t *testing.T) {
	t.Logf("containers:\n%s", guest.Run(t, "sh", "-c", "crictl ps -a; crictl pods; true"))
	t.Logf("the kubelet's log ends:\n%s", guest.Run(t, "sh", "-c",
		`grep -vE 'node_status|Housekeeping|mirror pod' "$0" | tail -n 40 | cut -c-400`, KubeletLog))
	t.Logf("the runtime's warnings end:\n%s", guest.Run(t, "sh", "-c",
		`journalctl -o cat -u "$0" | grep -E 'level=(warning|error)' | tail -n 30 | cut -c-300`, n.Runtime.Unit))
}

// StartKubelet starts or restarts the kubelet on a CRI socket. Each setting is
// one more line of its configuration, such as "runtimeRequestTimeout: 20s".
func (n *Node) StartKubelet(t *testing.T, socket string, settings ...string) {
	t.Helper()
	n.StopKubelet()
	const config = "/etc/kubernetes/kubelet.yaml"
	WriteFile(t, config, `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: `+manifests+`
cgroupDriver: systemd
enableServer: false
address: 127.0.0.1
readOnlyPort: 10255
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
makeIPTablesUtilChains: false
# Under emulation, the regular stats would take most of the CPU.
localStorageCapacityIsolation: false
evictionHard: {memory.available: "0%"}
`+strings.Join(settings, "\n")+"\n", 0o644)
	guest.Run(t, "mkdir", "-p", manifests)
	// Before 1.27 the endpoint can only be given as a flag.
	flags := []string{"--config", config, "--container-runtime-endpoint=unix://" + socket, "--housekeeping-interval=1m", "-v=2"}
	unit := []string{"-q", "--collect", "-u", "kubelet", "-p", "StandardOutput=append:" + KubeletLog}
	guest.Run(t, "systemd-run", slices.Concat(unit, n.Command, flags)...)
}

// StopKubelet stops the kubelet if it is running. Containers keep running.
func (*Node) StopKubelet() { stopUnit("kubelet") }

// Logged counts the lines of the kubelet's log that have all the parts.
func (*Node) Logged(t *testing.T, parts ...string) int {
	t.Helper()
	log, err := os.ReadFile(KubeletLog)
	if err != nil {
		t.Fatal(err)
	}
	return countLines(string(log), parts...)
}

// WriteFile puts a whole file in place at once, since the kubelet watches its
// manifests.
func WriteFile(t *testing.T, path, text string, mode os.FileMode) {
	t.Helper()
	draft := filepath.Join(filepath.Dir(path), ".draft")
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(draft, []byte(text), mode); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(draft, path); err != nil {
		t.Fatal(err)
	}
}

func countLines(text string, parts ...string) (n int) {
lines:
	for line := range strings.Lines(text) {
		for _, part := range parts {
			if !strings.Contains(line, part) {
				continue lines
			}
		}
		n++
	}
	return n
}

// stopUnit stops a unit that may not exist.
func stopUnit(name string) { _ = exec.Command("systemctl", "stop", name).Run() }
