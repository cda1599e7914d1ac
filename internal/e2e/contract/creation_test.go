//go:build linux

package contract

import (
	"context"
	"os"
	"path/filepath"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// These questions are about what happens while a creation is under way.

// moment is long enough for a runtime to act on a call that has nothing to wait for.
const moment = 2 * time.Second

// call is one that runs in the background.
type call struct {
	cancel context.CancelFunc
	done   chan struct{}
	id     string
	err    error
}

func (v *interview) begin(send func(context.Context) (string, error)) *call {
	ctx, cancel := context.WithTimeout(v.Context(), guest.Patience)
	c := &call{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		defer cancel()
		c.id, c.err = send(ctx)
	}()
	return c
}

func (c *call) wait() error {
	<-c.done
	return c.err
}

// leave gives the call up, and lets the runtime notice.
func (c *call) leave() {
	c.cancel()
	<-c.done
	time.Sleep(moment / 2)
}

// waits reports whether the call is still under way after a moment.
func (c *call) waits() bool {
	select {
	case <-c.done:
		return false
	case <-time.After(moment):
		return true
	}
}

// beginHeld returns once the container "app" is being created and is held.
func (v *interview) beginHeld(sandbox string) (*call, hold) {
	req := v.pod.CreateRequest(sandbox, "app", 0)
	held := v.daemon.holdContainer(req)
	c := v.begin(func(ctx context.Context) (string, error) {
		resp, err := v.CreateContainer(ctx, req)
		return resp.GetContainerId(), err
	})
	held.Await()
	return c, held
}

// awaitHidden returns the ID of what CRI-O has made for a caller who left.
func (v *interview) awaitHidden() string {
	guest.Eventually(v, "the creation to reach runc", guest.Patience, func() bool { return len(v.daemon.unlisted()) == 1 })
	time.Sleep(3 * moment) // Nothing shows that it has finished, except a retry.
	return v.daemon.unlisted()[0]
}

// retryUntilAnswered repeats a creation for as long as it is refused or stalled.
func (v *interview) retryUntilAnswered(send func(context.Context) (string, error)) (id string) {
	guest.Eventually(v, "a retry to get an ID", guest.Patience, func() bool {
		ctx, cancel := context.WithTimeout(v.Context(), guest.Patience/4)
		defer cancel()
		var err error
		id, err = send(ctx)
		return err == nil
	})
	return id
}

func (v *interview) createApp(sandbox string) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		resp, err := v.CreateContainer(ctx, v.pod.CreateRequest(sandbox, "app", 0))
		return resp.GetContainerId(), err
	}
}

func (v *interview) hasLogFile(name string) bool {
	req := v.pod.CreateRequest("", name, 0)
	return errOf(os.Stat(filepath.Join(req.SandboxConfig.LogDirectory, req.Config.LogPath))) == nil
}

func (v *interview) countIn(sandbox string) int {
	n := 0
	// A filter would match nothing once the sandbox has gone.
	for _, c := range v.list(nil) {
		if c.PodSandboxId == sandbox {
			n++
		}
	}
	return n
}

func abandonedSandbox(v *interview) {
	req := v.pod.RunRequest(0)
	// CRI-O runs runc for a sandbox only if it needs a process.
	req.Config.Linux.SecurityContext.NamespaceOptions.Pid = runtimeapi.NamespaceMode_POD
	run := func(ctx context.Context) (string, error) { return v.tryRun(ctx, req) }
	held := v.daemon.holdSandbox()
	first := v.begin(run)
	held.Await()
	if v.flavor != lifecycletest.CRIO {
		v.result("run a sandbox that is being created", v.begin(run).wait())
	}
	first.leave()
	held.Release()

	var hidden string
	if v.flavor == lifecycletest.CRIO {
		hidden = v.awaitHidden()
		v.result("status of a hidden sandbox", errOf(v.PodSandboxStatus(v.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: hidden})))
	}
	id := v.retryUntilAnswered(run)
	defer v.remove(id)
	v.note("the retry gets the abandoned sandbox", id == hidden)
	listed, err := v.ListPodSandbox(v.Context(), &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{LabelSelector: req.Config.Labels}})
	v.result("sandboxes listed after the retry", err, len(listed.GetItems()))
}

func abandonedContainer(v *interview) {
	sandbox, remove := v.run(v.pod.RunRequest(0))
	defer remove()
	first, held := v.beginHeld(sandbox)
	v.note("a container that is being created has its log file", v.hasLogFile("app"))
	if v.flavor != lifecycletest.CRIO {
		v.result("create a container that is being created", v.begin(v.createApp(sandbox)).wait())
		first.leave()
		held.Release()
		guest.Eventually(v, "the creation to finish without its caller", guest.Patience, func() bool { return v.countIn(sandbox) == 1 })
		v.result("retry a creation that has finished", v.begin(v.createApp(sandbox)).wait())
		return
	}
	first.leave()
	held.Release()
	hidden := v.awaitHidden()
	v.note("containers listed before the retry", v.countIn(sandbox))
	v.result("status of a hidden container", errOf(v.ContainerStatus(v.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: hidden})))
	v.result("start a hidden container", v.start(hidden))
	v.note("the retry gets the abandoned container", v.retryUntilAnswered(v.createApp(sandbox)) == hidden)
	v.note("containers listed after the retry", v.countIn(sandbox))
}

func podDeletedDuringACreation(v *interview) {
	if v.flavor == lifecycletest.Containerd {
		// For NRI, containerd 2 looks the sandbox up once more, just after the hold.
		v.daemon.disableNRI()
	}
	sandbox, remove := v.run(v.pod.RunRequest(0))
	creation, held := v.beginHeld(sandbox)
	if v.flavor == lifecycletest.CRIO {
		stop := v.begin(func(context.Context) (string, error) { return "", v.stopSandbox(sandbox) })
		v.note("the sandbox's stop waits for the creation", stop.waits())
		held.Release()
		v.ok(stop.wait())
		remove()
	} else {
		remove()
		held.Release()
	}
	v.result("a creation whose pod was deleted", creation.wait())
	v.note("containers listed without their sandbox", v.countIn(sandbox))
	if creation.err == nil {
		v.result("remove its container", errOf(v.RemoveContainer(v.Context(), &runtimeapi.RemoveContainerRequest{ContainerId: creation.id})))
	}
}

// The rest are about CRI-O alone.

func stalledRetry(v *interview) {
	sandbox, remove := v.run(v.pod.RunRequest(0))
	defer remove()
	first, held := v.beginHeld(sandbox)
	first.leave()
	retry := v.begin(v.createApp(sandbox))
	v.note("a retry stalls during the creation", retry.waits())
	held.Release()
	hidden := v.awaitHidden()
	v.note("it stalls past the creation's end", retry.waits())

	stop := v.begin(func(context.Context) (string, error) { return "", v.stopSandbox(sandbox) })
	v.note("the sandbox's stop waits for the retry", stop.waits())
	retry.leave()
	v.ok(stop.wait())

	next, removeNext := v.run(v.pod.RunRequest(1))
	defer removeNext()
	id := v.mustCreate(next, "app")
	v.note("the next sandbox gets the container of the last", id == hidden, v.status(id).State)
}

func nobodyCollects(v *interview) {
	sandbox, remove := v.run(v.pod.RunRequest(0))
	defer remove()
	first, held := v.beginHeld(sandbox)
	first.leave()
	held.Release()
	began := time.Now()
	hidden := v.awaitHidden()
	guest.Eventually(v, "the creation to be undone", 3*time.Minute, func() bool { return len(v.daemon.unlisted()) == 0 })
	v.note("an uncollected container is kept for about a minute or more", time.Since(began) > time.Minute-moment)
	v.note("its log file stays", v.hasLogFile("app"))
	v.note("a late retry gets it", v.retryUntilAnswered(v.createApp(sandbox)) == hidden)
}

func restartDuringACreation(v *interview, restart func(hold)) {
	sandbox, remove := v.run(v.pod.RunRequest(0))
	defer remove()
	first, held := v.beginHeld(sandbox)
	first.leave()
	restart(held)
	v.note("containers listed after the restart", v.countIn(sandbox))
	v.note("containers unlisted after the restart", len(v.daemon.unlisted()))
}
