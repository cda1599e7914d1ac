//go:build linux

// Package contract compares lifecycletest with the real runtimes and crictl.
package contract

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/internal/e2e/node"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// pod has what a real runtime needs in its requests.
func pod(t *testing.T, name string) lifecycletest.Pod {
	template := guest.PodConfig(t, name, name)
	return lifecycletest.Pod{
		Name:  name,
		Grace: 2 * time.Second,
		EditSandbox: func(c *runtimeapi.PodSandboxConfig) {
			c.Linux = template.Linux
		},
		EditContainer: func(c *runtimeapi.ContainerConfig) {
			c.Image.Image, c.LogPath = guest.Image, cmp.Or(c.LogPath, c.Metadata.Name+".log")
			c.Linux = &runtimeapi.LinuxContainerConfig{SecurityContext: &runtimeapi.LinuxContainerSecurityContext{
				NamespaceOptions: template.Linux.SecurityContext.NamespaceOptions,
			}}
		},
	}
}

// hooks has no FailNext, since a missing image or handler fails a real creation,
// and no Exit, since the image has a shell.
func hooks(t *testing.T, runtime *guest.Runtime) lifecycletest.Hooks {
	pids := map[string]int{}
	return lifecycletest.Hooks{
		Alive: func(id string) bool {
			if pids[id] == 0 {
				pids[id] = runtime.PID(t, id)
			}
			return guest.Alive(pids[id])
		},
		// A stopped process acts on no signal but SIGKILL.
		IgnoreSignals: func(id string) error { return syscall.Kill(runtime.PID(t, id), syscall.SIGSTOP) },
		MakeUnknown:   func(id string) error { runtime.MakeUnknown(t, id); return nil },
		StepClock:     func(d time.Duration) error { guest.StepClock(t, d); return nil },
		Restart:       func() error { runtime.Restart(t, nil); return nil },
		// A runtime asks for the state of each container as it starts.
		FailStateQuery: func(id string) error {
			defer guest.RuncFault(t, "fail-state-"+id, "")()
			runtime.Restart(t, nil)
			return nil
		},
	}
}

// chosen returns the promises that are wanted, or with -full all of the set, since
// each takes a pod.
func chosen(set []lifecycletest.Promise, wanted func(name string) bool) []lifecycletest.Promise {
	return slices.DeleteFunc(set, func(p lifecycletest.Promise) bool { return !wanted(p.Name) && os.Getenv("CRIKIT_FULL") == "" })
}

func isBrokenWhenBare(name string) bool { return brokenWhenBare()[name] != "" }

// checkPromises requires that the runtime, reached through a socket, breaks the
// given promises with the given texts, and keeps the others.
func checkPromises(t *testing.T, socket string, promises []lifecycletest.Promise, broken map[string]string) {
	for _, p := range promises {
		t.Run(p.Name, func(t *testing.T) {
			front := guest.Dial(t, socket)
			err := p.Check(t.Context(), lifecycletest.Subject{
				Client:  front,
				Images:  runtimeapi.NewImageServiceClient(front.Conn),
				Hooks:   hooks(t, guest.Start(t)),
				Pod:     pod(t, "contract"),
				Timeout: timeout(),
			})
			if want, ok := broken[p.Name]; !ok && err != nil {
				t.Error(err)
			} else if ok && (err == nil || !strings.Contains(err.Error(), want)) {
				t.Errorf("got %v, want a failure with %q", err, want)
			}
		})
	}
}

// timeout is shorter on CRI-O, which waits for a process that ignores its stop
// signal until the deadline of a removal, or of the stop of its sandbox.
func timeout() time.Duration {
	if guest.OnCRIO() {
		return guest.Patience / 6
	}
	return guest.Patience
}

// brokenBehindTheProxy has the faults of CRI-O that no interceptor can fix.
func brokenBehindTheProxy() map[string]string {
	if !guest.OnCRIO() {
		return nil
	}
	return map[string]string{
		"ExitedMeansProcessEnded": "after a failed query of its state",
		"SandboxStopEndsGrace":    "stop the sandbox: rpc error: code = DeadlineExceeded",
		"LaterStopsChangeNothing": "after a second stop, the FinishedAt of",
		"StopHoldsUpNoStats":      "ListContainerStats: rpc error: code = DeadlineExceeded",
		"RestartKeepsResize":      "has the resources {}",
	}
}

func brokenWhenBare() map[string]string {
	broken := map[string]string{
		"ExitedHolderGivesUpName":       "is reserved for",
		"UnknownIsStoppedBeforeCreate":  "was created while the process of",
		"TimesAgreeWithAttempts":        "attempt 1 was created 1h0m0s before attempt 0",
		"SandboxTimesAgreeWithAttempts": "attempt 1 was created 1h0m0s before attempt 0",
	}
	if guest.OnCRIO() {
		broken["ExitedHolderGivesUpName"] = "returned the exited container"
	}
	maps.Copy(broken, brokenBehindTheProxy())
	return broken
}

func TestContractOnTheBareRuntime(t *testing.T) {
	promises := append(chosen(lifecycletest.Promises(), isBrokenWhenBare), lifecycletest.KubeletPromises()...)
	checkPromises(t, guest.Start(t).Socket, promises, brokenWhenBare())
}

func TestNodePromisesOnTheBareRuntime(t *testing.T) {
	usual := []string{"StopSignalIsSent", "ExitIsNoticed", "RemovedSandboxIsGone", "AnnotationsAreKept"}
	promises := chosen(lifecycletest.NodePromises(), func(name string) bool { return slices.Contains(usual, name) })
	checkPromises(t, guest.Start(t).Socket, promises, brokenWhenBare())
}

func TestContractBehindTheProxy(t *testing.T) {
	proxy := node.InstallProxy(t)
	proxy.Start(t, "-remove-exited")
	optIn := append(lifecycletest.KubeletPromises(), lifecycletest.NodePromises()...)
	checkPromises(t, proxy.Socket, append(lifecycletest.Promises(), chosen(optIn, isBrokenWhenBare)...), brokenBehindTheProxy())
}
