//go:build go1.25

package lifecycletest_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func (n node) slowOnce(method string, d time.Duration) {
	n.Inject(lifecycletest.Fault{Method: method, Times: 1, Delay: d})
}

func (n node) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(n.t.Context(), d)
	n.t.Cleanup(cancel)
	return ctx
}

func (n node) stopSandbox() error {
	return errOf(n.StopPodSandbox(n.t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: "s1"}))
}

func (n node) removeSandbox() error {
	return errOf(n.RemovePodSandbox(n.t.Context(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: "s1"}))
}

func (n node) wantUnlisted(want ...string) {
	n.t.Helper()
	if got := n.Unlisted(); !slices.Equal(got, want) {
		n.t.Errorf("unlisted: %v, want %v", got, want)
	}
}

// inBackground returns once the call has ended or has to wait.
func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func TestCreationWhoseCallerLeaves(t *testing.T) {
	const deadline = 2 * time.Minute
	for name, tc := range map[string]struct {
		flavor       lifecycletest.Flavor
		method       string
		delay, takes time.Duration
		unlisted     []string
	}{
		"containerd rolls a container back": {lifecycletest.Containerd, "CreateContainer", 3 * time.Minute, deadline, nil},
		"containerd rolls a sandbox back":   {lifecycletest.Containerd, "RunPodSandbox", 3 * time.Minute, deadline, nil},
		"CRI-O finishes a container":        {lifecycletest.CRIO, "CreateContainer", 3 * time.Minute, 3 * time.Minute, []string{"c2"}},
		"CRI-O finishes a sandbox":          {lifecycletest.CRIO, "RunPodSandbox", 6 * time.Minute, 6 * time.Minute, []string{"s2"}},
		"CRI-O gives up on the OCI runtime": {lifecycletest.CRIO, "CreateContainer", time.Hour, 4 * time.Minute, nil},
		"CRI-O gives up on the CNI":         {lifecycletest.CRIO, "RunPodSandbox", time.Hour, deadline + 5*time.Minute, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n, began := withWeb(t, tc.flavor), time.Now()
				n.slowOnce(tc.method, tc.delay)
				if tc.method == "RunPodSandbox" {
					wantError(t, errOf(n.RunPodSandbox(n.within(deadline), web.RunRequest(1))), codes.DeadlineExceeded, "")
				} else {
					wantError(t, errOf(n.CreateContainer(n.within(deadline), web.CreateRequest("s1", "app", 1))), codes.DeadlineExceeded, "")
				}
				if took := time.Since(began); took != tc.takes {
					t.Errorf("the handler returned after %v, want %v", took, tc.takes)
				}
				wantIDs(t, n.list(nil), "c1")
				wantIDs(t, n.sandboxes(nil), "s1")
				n.wantUnlisted(tc.unlisted...)
				time.Sleep(2 * time.Minute)
				n.wantUnlisted()
			})
		})
	}
}

func TestContainerdMakesAContainerInASandboxThatHasGone(t *testing.T) {
	for _, flavor := range []lifecycletest.Flavor{lifecycletest.Containerd, lifecycletest.Containerd16} {
		synctest.Test(t, func(t *testing.T) {
			n := withWeb(t, flavor)
			n.slowOnce("CreateContainer", time.Minute)
			slow := inBackground(func() error { return errOf(n.create(1)) })
			n.ok(n.stopSandbox())
			n.ok(n.removeSandbox())
			n.wantUnlisted("c2")
			n.ok(<-slow)
			wantIDs(t, n.list(nil), "c2")
			wantIDs(t, n.sandboxes(nil))
		})
	}
}

func TestCRIOStopsASandboxOnlyAfterItsCreationsAndTheirRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, began := withWeb(t, lifecycletest.CRIO), time.Now()
		n.slowOnce("CreateContainer", 150*time.Second)
		wantError(t, errOf(n.createWithin(time.Minute)), codes.DeadlineExceeded, "")
		retry := inBackground(func() error { return errOf(n.createWithin(2 * time.Minute)) })
		stop := inBackground(n.stopSandbox)
		sibling := inBackground(func() error { return errOf(n.CreateContainer(t.Context(), web.CreateRequest("s1", "side", 0))) })

		n.ok(<-stop)
		if took := time.Since(began); took != 3*time.Minute {
			t.Errorf("the stop ended after %v, want the retry's deadline", took)
		}
		wantError(t, <-retry, codes.DeadlineExceeded, "")
		wantError(t, <-sibling, codes.Unknown, "stopped")

		// The name does not depend on the sandbox, so the next one collects it.
		n.ok(errOf(n.RunPodSandbox(t.Context(), web.RunRequest(1))))
		resp, err := n.CreateContainer(t.Context(), web.CreateRequest("s2", "app", 1))
		if n.ok(err); resp.ContainerId != "c2" || n.status("c2").State != exited {
			t.Errorf("the next sandbox got %v, want c2 as the stop left it", n.status(resp.ContainerId))
		}
	})
}

func TestCRIORemovesWhatItHidesWithItsSandbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := withWeb(t, lifecycletest.CRIO)
		n.slowOnce("CreateContainer", time.Minute)
		wantError(t, errOf(n.CreateContainer(n.within(time.Second), web.CreateRequest("s1", "app", 1))), codes.DeadlineExceeded, "")
		wantError(t, errOf(n.StartContainer(t.Context(), &runtimeapi.StartContainerRequest{ContainerId: "c2"})), codes.NotFound, "")
		n.wantUnlisted("c2")
		n.ok(n.removeSandbox())
		n.wantUnlisted()
	})
}

func TestCRIOLeavesAProcessUnlessItsStopWaitsForACreation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := withWeb(t, lifecycletest.CRIO)
		server := lifecycletest.Start(t, n, lifecycletest.ServerOptions{})
		n.slowOnce("CreateContainer", time.Minute)
		wantError(t, errOf(server.Client.CreateContainer(n.within(time.Second), web.CreateRequest("s1", "app", 1))), codes.DeadlineExceeded, "")
		n.ok(server.Restart(n, lifecycletest.ServerOptions{}))
		n.Restart()
		wantIDs(t, n.list(nil), "c1", "c2")
		n.wantUnlisted()

		n.slowOnce("CreateContainer", time.Minute)
		slow := inBackground(func() error { return errOf(n.create(2)) })
		stop := inBackground(n.stopSandbox)
		queued := inBackground(func() error { return errOf(n.create(3)) })
		n.Restart()
		wantError(t, <-slow, codes.Unavailable, "restarted")
		wantError(t, <-stop, codes.Unavailable, "restarted")
		wantError(t, <-queued, codes.Unavailable, "restarted")
		wantIDs(t, n.list(nil), "c1", "c2")
		n.wantUnlisted("c3")
	})
}

func TestOnlyCRIOWritesToARequest(t *testing.T) {
	for flavor, want := range map[lifecycletest.Flavor]string{lifecycletest.Containerd: "", lifecycletest.CRIO: "POD"} {
		n, req := newNode(t, flavor, lifecycletest.KubeletOptions{}), web.RunRequest(0)
		n.ok(errOf(n.RunPodSandbox(t.Context(), req)))
		if got := req.Config.Labels["io.kubernetes.container.name"]; got != want {
			t.Errorf("%s left the container name %q in the request, want %q", flavor, got, want)
		}
	}
}

func TestLogFiles(t *testing.T) {
	for flavor, early := range map[lifecycletest.Flavor]bool{lifecycletest.Containerd: false, lifecycletest.CRIO: true} {
		synctest.Test(t, func(t *testing.T) {
			dir, logPath := t.TempDir(), "0.log"
			exists := func() bool { return errOf(os.Stat(filepath.Join(dir, "0.log"))) == nil }
			pod := lifecycletest.Pod{
				Name:          "web",
				EditSandbox:   func(c *runtimeapi.PodSandboxConfig) { c.LogDirectory = dir },
				EditContainer: func(c *runtimeapi.ContainerConfig) { c.LogPath = logPath },
			}
			r := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: flavor, LogFiles: true})
			n := node{r, t, lifecycletest.StartKubelet(t, r, lifecycletest.KubeletOptions{})}
			sync := func() error { return errOf(n.kubelet.Sync(t.Context(), pod)) }

			n.slowOnce("CreateContainer", time.Minute)
			synced := inBackground(sync)
			if exists() != early {
				t.Errorf("%s: the log file exists during the creation: %t", flavor, exists())
			}
			if n.ok(<-synced); !exists() {
				t.Errorf("%s: a running container has no log file", flavor)
			}

			n.ok(n.Exit("c1", 1))
			logPath = "missing/1.log"
			wantError(t, sync(), codes.Unknown, "log file")
		})
	}
}
