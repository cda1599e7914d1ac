//go:build linux

package contract

import (
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/internal/e2e/node"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// daemon is what an interview does to a runtime other than through the CRI.
type daemon interface {
	holdSandbox() hold
	holdContainer(*runtimeapi.CreateContainerRequest) hold
	// unlisted returns what the runtime has made and does not list.
	unlisted() []string
	// restart and kill both start the runtime again, and release the creation on
	// the way. The first stops it gracefully.
	restart(hold)
	kill(hold)
	// disableNRI is for containerd, and lasts until the test ends.
	disableNRI()
}

// hold keeps a creation under way. See [guest.Hold].
type hold interface {
	Await()
	Release()
}

type realDaemon struct {
	t       *testing.T
	runtime *guest.Runtime
}

func (d realDaemon) holdSandbox() hold { return guest.HoldRunc(d.t) }

func (d realDaemon) holdContainer(req *runtimeapi.CreateContainerRequest) hold {
	return guest.HoldContainer(d.t, req)
}

func (d realDaemon) unlisted() []string { return d.runtime.Unlisted(d.t) }

// A job to stop CRI-O's unit would keep runc from starting the container's scope.
func (d realDaemon) restart(h hold) {
	guest.Run(d.t, "systemctl", "kill", d.runtime.Unit)
	time.Sleep(moment)
	h.Release()
	d.runtime.AwaitExit(d.t)
	d.runtime.Restart(d.t, nil)
}

func (d realDaemon) kill(h hold) {
	guest.Run(d.t, "systemctl", "kill", "-s", "KILL", d.runtime.Unit)
	d.runtime.AwaitExit(d.t)
	h.Release()
	time.Sleep(3 * moment) // for runc to go on alone
	d.runtime.Restart(d.t, nil)
	for _, id := range d.unlisted() {
		d.t.Cleanup(func() { guest.Run(d.t, "runc", "delete", "--force", id) })
	}
}

func (d realDaemon) disableNRI() {
	const path = "/etc/containerd/config.toml"
	use := func(config string) {
		d.runtime.Restart(d.t, func() { node.WriteFile(d.t, path, config+"\n", 0o644) })
	}
	config := guest.Run(d.t, "cat", path)
	use(config + "\n" + `[plugins."io.containerd.nri.v1.nri"]` + "\ndisable = true")
	d.t.Cleanup(func() { use(config) })
}

type fakeDaemon struct {
	t       *testing.T
	runtime *lifecycletest.Runtime
	server  *lifecycletest.Server
}

// fakeDelay stands for a hold. It outlasts whatever is asked meanwhile.
const fakeDelay = 3 * moment

func (d fakeDaemon) holdSandbox() hold {
	d.runtime.Inject(lifecycletest.Fault{Method: "RunPodSandbox", Times: 1, Delay: fakeDelay})
	return &fakeHold{daemon: d}
}

// containerd is held after the last step that looks at the call's context.
func (d fakeDaemon) holdContainer(*runtimeapi.CreateContainerRequest) hold {
	d.runtime.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: fakeDelay, IgnoreCancel: !guest.OnCRIO()})
	return &fakeHold{daemon: d}
}

func (d fakeDaemon) unlisted() []string { return d.runtime.Unlisted() }

func (d fakeDaemon) restart(hold) {
	if err := d.server.Restart(d.runtime, lifecycletest.ServerOptions{}); err != nil {
		d.t.Fatal(err)
	}
	d.runtime.Restart()
}

func (d fakeDaemon) kill(hold) { d.runtime.Restart() }

func (fakeDaemon) disableNRI() {}

type fakeHold struct {
	daemon fakeDaemon
	began  time.Time
}

func (h *fakeHold) Await() {
	guest.Eventually(h.daemon.t, "the creation to begin", guest.Patience, func() bool { return len(h.daemon.unlisted()) > 0 })
	h.began = time.Now()
}

func (h *fakeHold) Release() { time.Sleep(fakeDelay - time.Since(h.began)) }
