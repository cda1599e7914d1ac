//go:build linux

package proxy

import (
	"strings"
	"syscall"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/internal/e2e/node"
)

// The runtime lists a live container as running or, on CRI-O, as exited. Under
// its unit the proxy must be able to ask the kernel, and to serve metrics.
func TestLiveContainerIsNeitherRemovedNorDuplicated(t *testing.T) {
	runtime, proxy := guest.Start(t), node.InstallProxy(t)
	pod := runtime.RunPod(t, "live", "live")
	id := pod.Start(t, "app", 0)
	pid := runtime.PID(t, id)
	if guest.OnCRIO() {
		lift := guest.RuncFault(t, "fail-state-"+id, "")
		runtime.Restart(t, nil)
		lift()
		runtime.WaitFor(t, id, runtimeapi.ContainerState_CONTAINER_EXITED)
	}
	const metrics = "127.0.0.1:9464"
	proxy.Start(t, "-remove-exited", "-refuse-duplicates", "-metrics-listen", metrics)
	front := guest.Dial(t, proxy.Socket)

	for attempt := range 2 {
		if resp, err := front.CreateContainer(t.Context(), pod.Request("app", attempt)); err == nil {
			t.Errorf("attempt %d was created as %s, beside the live %s", attempt, resp.ContainerId, id)
		}
	}
	runtime.StatusOf(t, id) // fails the test if it was removed
	if !guest.Alive(pid) {
		t.Error("the process was killed")
	}
	counts := guest.Run(t, "curl", "-sS", "http://"+metrics+"/metrics")
	isZero := func(kind string) bool { return strings.Contains(counts, `{kind="`+kind+`",report_only="false"} 0`) }
	if isZero("duplicate_refused") || !isZero("exited_removed") {
		t.Errorf("want a refusal and no removal:\n%s", counts)
	}

	// Once the process is gone, the same request removes the container.
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	guest.Eventually(t, "attempt 0 to be created anew", guest.Patience, func() bool {
		resp, err := front.CreateContainer(t.Context(), pod.Request("app", 0))
		return err == nil && resp.ContainerId != id
	})
}

func TestFirstReleasesUnitStillStarts(t *testing.T) {
	proxy := node.InstallProxy(t)
	guest.Run(t, "cp", "testdata/first-release.service", "/etc/systemd/system/"+node.ProxyUnit+".service")
	guest.Run(t, "systemctl", "daemon-reload")
	proxy.Start(t, "-evict", "-report-only")
	if _, err := guest.Dial(t, proxy.Socket).Version(t.Context(), &runtimeapi.VersionRequest{}); err != nil {
		t.Error(err)
	}
}
