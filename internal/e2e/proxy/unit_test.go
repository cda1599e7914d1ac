//go:build linux

// Package proxy tests examples/proxy between a real kubelet and containerd.
package proxy

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/crikit/crikit/internal/e2e/guest"
)

// As the shipped unit has them.
const (
	proxyUnit   = "crikit-proxy"
	proxySocket = "/run/crikit-proxy/cri.sock"
)

// write puts a file in place at once, since the kubelet watches its manifests.
func write(t *testing.T, path, text string, mode os.FileMode) {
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

// installProxy installs the proxy with its own unit until the test ends.
func installProxy(t *testing.T) {
	t.Helper()
	const unitFile, program = "/etc/systemd/system/" + proxyUnit + ".service", "/usr/local/bin/crikit-proxy"
	guest.Run(t, "ln", "-sf", "proxy", program)
	write(t, unitFile, guest.Run(t, program, "-print-unit")+"\n", 0o644)
	guest.Run(t, "systemctl", "daemon-reload")
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the proxy's log:\n%s", guest.Run(t, "journalctl", "-o", "cat", "-n", "30", "-u", proxyUnit))
		}
		guest.Run(t, "systemctl", "stop", proxyUnit)
		if _, err := os.Stat(proxySocket); err == nil {
			t.Error("the proxy left its socket behind")
		}
		guest.Run(t, "rm", "-f", unitFile, program, "/etc/default/"+proxyUnit)
	})
}

// startProxy starts or restarts the proxy with flags besides its sockets.
func startProxy(t *testing.T, flags string) {
	t.Helper()
	write(t, "/etc/default/"+proxyUnit, "FLAGS="+flags+"\n", 0o644)
	guest.Run(t, "systemctl", "restart", proxyUnit)
}

func proxyProperty(t *testing.T, name string) string {
	t.Helper()
	return guest.Run(t, "systemctl", "show", "--value", "-p", name, proxyUnit)
}

// logged counts the lines from the running proxy that have all the parts.
func logged(t *testing.T, parts ...string) int {
	t.Helper()
	guest.Run(t, "journalctl", "--sync")
	return countLines(guest.Run(t, "journalctl", "-o", "cat", "_SYSTEMD_INVOCATION_ID="+proxyProperty(t, "InvocationID")), parts...)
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
