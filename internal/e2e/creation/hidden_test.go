//go:build linux

// Package creation tests what becomes of a slow creation on the real runtimes.
package creation

import (
	"context"
	"slices"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/internal/e2e/node"
)

// abandoned is a container's creation on containerd whose caller has left.
type abandoned struct {
	*testing.T
	*guest.Hold
	runtime, front *guest.Runtime
	sandbox        string
}

func abandon(t *testing.T, proxy *node.Proxy, uid string) *abandoned {
	proxy.Start(t)
	runtime := guest.Containerd(t)
	pod := runtime.RunPod(t, "slow", uid)
	req := pod.Request("app", 0)
	a := &abandoned{t, guest.HoldContainer(t, req), runtime, guest.Dial(t, proxy.Socket), pod.ID}

	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	go func() { _, _ = a.front.CreateContainer(ctx, req) }()
	a.Await()
	return a
}

// finish lets the creation go on, and waits until containerd has logged its end.
// No call would tell that a cancelled creation is over.
func (a *abandoned) finish() {
	a.Release()
	guest.Eventually(a, "containerd to end the creation", guest.Patience, func() bool {
		for line := range strings.Lines(guest.Run(a, "journalctl", "-o", "cat", "-u", a.runtime.Unit)) {
			ended := strings.Contains(line, "returns container id") || strings.Contains(line, " failed")
			if ended && strings.Contains(line, `CreateContainer within sandbox \"`+a.sandbox) {
				return true
			}
		}
		return false
	})
}

// listedBy returns the containers of the sandbox, which may have gone.
func (a *abandoned) listedBy(r *guest.Runtime) (ids []string) {
	resp, err := r.ListContainers(a.Context(), &runtimeapi.ListContainersRequest{})
	if err != nil {
		a.Fatal(err)
	}
	for _, c := range resp.Containers {
		if c.PodSandboxId == a.sandbox {
			ids = append(ids, c.Id)
		}
	}
	return ids
}

func (a *abandoned) wantHidden() {
	if exist, shown := a.listedBy(a.runtime), a.listedBy(a.front); len(exist) != 1 || len(shown) != 0 {
		a.Fatalf("%q exist and %q are listed, want one that is hidden", exist, shown)
	}
}

// wantAllListed is for a creation that was cancelled. containerd finishes one that is
// held this late all the same, with or without the proxy, and tells nobody its ID.
func (a *abandoned) wantAllListed() {
	exist, shown := a.listedBy(a.runtime), a.listedBy(a.front)
	if !slices.Equal(exist, shown) {
		a.Errorf("%q exist, and %q are listed", exist, shown)
	}
	for _, id := range exist {
		if _, err := a.front.RemoveContainer(a.Context(), &runtimeapi.RemoveContainerRequest{ContainerId: id}); err != nil {
			a.Error(err)
		}
	}
}

// The kubelet's garbage collector removes only what it is shown, and containerd 2.0
// fails the stats of the whole node while a container has no sandbox.
func TestDeletedPodLeavesNoHiddenContainer(t *testing.T) {
	guest.Containerd(t)
	proxy := node.InstallProxy(t)

	t.Run("DuringTheCreation", func(t *testing.T) {
		a := abandon(t, proxy, "during")
		a.front.RemovePod(t, a.sandbox)
		a.finish()
		a.wantAllListed()
	})
	t.Run("WhileItIsHidden", func(t *testing.T) {
		a := abandon(t, proxy, "hidden")
		a.finish()
		a.wantHidden()
		// The removal of the sandbox would take the container with it in any case.
		if _, err := a.front.StopPodSandbox(t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: a.sandbox}); err != nil {
			t.Fatal(err)
		}
		guest.Eventually(t, "the container to be removed", guest.Patience, func() bool { return len(a.listedBy(a.runtime)) == 0 })
	})
}

func TestShutdownRemovesAHiddenContainer(t *testing.T) {
	guest.Containerd(t)
	a := abandon(t, node.InstallProxy(t), "shutdown")
	a.finish()
	a.wantHidden()
	guest.Run(t, "systemctl", "stop", node.ProxyUnit)
	if exist := a.listedBy(a.runtime); len(exist) > 0 {
		t.Errorf("%q are left behind", exist)
	}
}
