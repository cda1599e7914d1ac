//go:build linux

package cluster

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/internal/e2e/node"
)

const proxySocket = "/run/crikit-proxy/cri.sock"

// stepsOfPage returns the commands under a heading of docs/proxy.md, which
// internal/e2e/run puts beside the test.
func stepsOfPage(t *testing.T, heading string) string {
	t.Helper()
	page, err := os.ReadFile("proxy.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## "+heading)
	section, _, _ = strings.Cut(section, "\n## ")
	_, block, _ := strings.Cut(section, "```sh\n")
	script, _, found := strings.Cut(block, "```")
	if !found {
		t.Fatalf("docs/proxy.md has no commands under %q", heading)
	}
	return script
}

func followPage(t *testing.T, heading string) {
	t.Helper()
	t.Logf("%s: %s", heading, shell(t, stepsOfPage(t, heading)))
}

func startProxy(t *testing.T) {
	t.Helper()
	shell(t, "ln -sf proxy /usr/local/bin/crikit-proxy")
	followPage(t, "Start the proxy")
}

func restartProxy(t *testing.T, flags string) {
	t.Helper()
	shell(t, `sed -i 's/^FLAGS=.*/FLAGS="-metrics-listen 127.0.0.1:9464 `+flags+`"/' /etc/default/crikit-proxy`)
	followPage(t, "Restart it")
}

func kubeletUsesProxy(t *testing.T) bool {
	t.Helper()
	return exec.Command("sh", "-c", stepsOfPage(t, "See that the kubelet uses it")).Run() == nil
}

func waitUntilKubeletUsesProxy(t *testing.T) {
	t.Helper()
	guest.Eventually(t, "the kubelet to use the proxy", node.Patience, func() bool { return kubeletUsesProxy(t) })
}

type finding struct {
	Kind, Pod string
	Commands  []string
}

// obeyDoctor gives the doctor the output of a script until it has a way out of a
// kind of finding in a pod, and runs that. A stuck pod's status changes with each
// of the kubelet's tries, and not every status shows the cause.
func obeyDoctor(t *testing.T, script, kind, pod string) {
	t.Helper()
	var commands []string
	guest.Eventually(t, "a way out of "+kind, node.Patience, func() bool {
		// With findings its status is 1.
		out := shell(t, "{ "+script+"; } | doctor -json - 2>/dev/null || true")
		var report struct{ Findings []finding }
		if err := json.Unmarshal([]byte(out), &report); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		t.Logf("the doctor finds %q", report.Findings)
		for _, f := range report.Findings {
			if f.Kind == kind && f.Pod == pod {
				commands = f.Commands
			}
		}
		return len(commands) > 0
	})
	shell(t, strings.Join(commands, "\n"))
}
