//go:build linux

package cluster

import (
	"net/http"
	"slices"
	"testing"

	"github.com/crikit/crikit/internal/e2e/guest"
)

// wantAnOrdinaryLife takes a pod through all that the kubelet does with one, and
// requires the same story of it whichever socket the kubelet uses.
func (c *cluster) wantAnOrdinaryLife(t *testing.T, name string) {
	// A job in the background lets the shell run its trap at once.
	const untilStopped = `pause & wait`
	hook := func(text string) string {
		return `{exec: {command: [sh, -c, "echo ` + text + ` >>` + notes + `/$POD"]}}`
	}
	app := container("app", `trap 'note app stops; exit' TERM; note app starts; echo hello; touch /tmp/up; `+untilStopped,
		"resources: {requests: {memory: 32Mi}, limits: {memory: 64Mi}}",
		"readinessProbe: {exec: {command: [test, -e, /tmp/up]}, periodSeconds: 10, timeoutSeconds: 60}",
		"lifecycle: {preStop: "+hook("preStop")+"}")
	sidecar := container("sidecar", `trap 'note sidecar stops; exit' TERM; note sidecar starts; touch /tmp/up; `+untilStopped,
		"restartPolicy: Always",
		"startupProbe: {exec: {command: [test, -e, /tmp/up]}, periodSeconds: 2, timeoutSeconds: 60, failureThreshold: 60}")
	c.create(t, name, app, "initContainers: ["+container("init", "note init")+", "+sidecar+"]", "terminationGracePeriodSeconds: 600")
	c.waitUntilReady(t, name, 0)

	c.mustCall(t, http.MethodPatch, podsPath+"/"+name+"/resize", `{"spec": {"containers": [{"name": "app", "resources": {"limits": {"memory": "96Mi"}}}]}}`)
	status := c.waitFor(t, name, "resized", func(s podStatus) bool { return s.app().Resources.Limits.Memory == "96Mi" })
	for _, s := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		if !s.Ready || s.RestartCount != 0 {
			t.Errorf("after the resize: %+v, want it ready with no restart", s)
		}
	}
	if got := guest.Run(t, "kubectl", "exec", name, "-c", "app", "--", "cat", "/sys/fs/cgroup/memory.max"); got != "100663296" {
		t.Errorf("kubectl exec shows a memory limit of %q, want 96 MiB", got)
	}
	if got := c.mustCall(t, http.MethodGet, podsPath+"/"+name+"/log?container=app", ""); got != "hello\n" {
		t.Errorf("the log is %q", got)
	}

	c.delete(t, name)
	c.waitUntilGone(t, name)
	want := []string{"init", "sidecar starts", "app starts", "preStop", "app stops", "sidecar stops"}
	if got := notesOf(name); !slices.Equal(got, want) {
		t.Errorf("the pod noted %q, want %q", got, want)
	}
}
