//go:build go1.25

package crikit_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation/reservationcri"
)

var removals = []string{"RemoveContainer", "RemovePodSandbox"}

// withHook puts an interceptor in front whose IsAlive tells the truth.
func (n *node) withHook(opts crikit.Options) {
	opts.IsAlive = func(_ context.Context, id string) (bool, error) { return slices.Contains(n.rt.Live(), id), nil }
	n.intercept(n.rt, opts)
}

func TestRemovalReportsWhatIsLost(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{RemoveExited: true}, func(n *node) {
		n.sync(web)
		n.must(n.rt.Exit("c1", 42))
		n.must(errOf(n.create(0)))
		if got := n.wantEvents("exited_removed c1")[0].Detail; !strings.HasPrefix(got, `exit code 42, reason "Error", finished 2000-01-01T00:00:00Z, log `) {
			n.Errorf("detail = %s", got)
		}
		n.must(n.kubelet.Kill(n.Context(), web))
		n.must(errOf(n.Client.RunPodSandbox(n.ctx(), web.RunRequest(0))))
		n.wantEvents("exited_removed s1", "exited_removed c2")
	})
}

// CRI-O lists a live container as exited after one failed query of its state.
func TestNothingThatMayBeAliveIsRemoved(t *testing.T) {
	for text, arrange := range map[string]func(*node){
		"it has a live process": func(n *node) { n.withHook(crikit.Options{RemoveExited: true}) },
		"it may be alive":       func(*node) {},
		"it may be alive: ": func(n *node) {
			n.intercept(n.rt, crikit.Options{RemoveExited: true, IsAlive: func(context.Context, string) (bool, error) {
				return false, errors.New("cannot tell")
			}})
		},
		"it may be alive: the": func(n *node) {
			n.chain(lifecyclecri.Options{}, reservationcri.Options{Evict: true}) // deprecated, but it must stay safe
		},
	} {
		onNode(t, lifecycletest.CRIO, crikit.Options{RemoveExited: true}, func(n *node) {
			arrange(n)
			n.sync(web)
			n.must(n.rt.MisreportExit("c1"))
			n.wantError(errOf(n.create(0)), codes.AlreadyExists, text)
			n.must(n.rt.MakeNotReady("s1"))
			n.wantError(errOf(n.Client.RunPodSandbox(n.ctx(), web.RunRequest(0))), codes.AlreadyExists, `container "c1": `+text)
			n.wantCalls(0, removals...)
		})
	}
}

func TestProofOfAnExit(t *testing.T) {
	for _, tc := range []struct {
		name        string
		hook        bool
		exitCode    int
		fault       string // a method that fails
		wantRemoved bool
	}{
		{"a collected exit code", false, 1, "", true},
		{"the code of a lost process", false, 255, "", false},
		{"that code, but the host knows", true, 255, "", true},
		{"no status", false, 1, "ContainerStatus", false},
		{"no status, but the host knows", true, 1, "ContainerStatus", true},
		{"no word on the sandbox", true, 1, "ListPodSandbox", false},
	} {
		onNode(t, lifecycletest.Containerd, crikit.Options{RemoveExited: true}, func(n *node) {
			if n.sync(web); tc.hook {
				n.withHook(crikit.Options{RemoveExited: true})
			}
			n.must(n.rt.Exit("c1", tc.exitCode))
			if tc.fault != "" {
				n.rt.Inject(lifecycletest.Fault{Method: tc.fault, Err: errors.New("down")})
			}
			if _, err := n.create(0); (err == nil) != tc.wantRemoved || (len(n.rt.Calls(removals...)) > 0) != tc.wantRemoved {
				n.Errorf("%s: error %v, removals %v", tc.name, err, n.rt.Calls(removals...))
			}
		})
	}
}

func TestClockStepRemovesNothingAndRefreshesTheKubelet(t *testing.T) {
	for _, chained := range []bool{false, true} {
		onNode(t, lifecycletest.Containerd, crikit.Options{RemoveExited: true}, func(n *node) {
			if chained {
				n.chain(lifecyclecri.Options{}, reservationcri.Options{Evict: true}) // deprecated, but it must stay safe
			}
			n.misdate()
			n.must(n.rt.Exit("c2", 1))
			n.wantError(errOf(n.create(1)), codes.AlreadyExists, "the clock may have stepped back")
			if state := n.list()["c1"].State; state != runtimeapi.ContainerState_CONTAINER_CREATED {
				n.Errorf("c1 is listed as %v", state)
			}
			if got := n.sync(web).Containers["app"].Metadata.Attempt; got != 2 {
				n.Errorf("attempt %d runs, want 2", got)
			}
			n.wantCalls(0, removals...)
		})
	}
}

func TestKubeletStuckOnASandboxIsRefreshed(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{RemoveExited: true}, func(n *node) {
		n.sync(web)
		n.must(n.kubelet.Kill(n.Context(), web))
		n.rt.StepClock(-time.Hour)
		n.must(errOf(n.rt.RunPodSandbox(n.Context(), web.RunRequest(1))))
		n.must(n.rt.MakeNotReady("s2"))
		n.wantError(errOf(n.Client.RunPodSandbox(n.ctx(), web.RunRequest(1))), codes.AlreadyExists, "the clock may have stepped back")
		n.wantEvents("status_refreshed c1", "name_conflict s2")
		n.wantCalls(0, removals...)
	})
}

func TestExitedHolderIsForTheRuntimeToFree(t *testing.T) {
	for flavor, want := range map[lifecycletest.Flavor]bool{lifecycletest.Strict: true, lifecycletest.Containerd: false, lifecycletest.CRIO: false} {
		onNode(t, flavor, crikit.Options{}, func(n *node) {
			n.sync(web)
			n.must(n.rt.Exit("c1", 1))
			if _, err := n.create(0); want {
				n.must(err)
			} else {
				n.wantError(err, codes.AlreadyExists, `is held by "c1" (exited`)
				n.wantEvents("name_conflict c1")
			}
		})
	}
	// A runtime that frees names is not asked for one whose holder lives.
	onNode(t, lifecycletest.Strict, crikit.Options{}, func(n *node) {
		n.withHook(crikit.Options{})
		n.sync(web)
		n.must(n.rt.MisreportExit("c1"))
		n.wantError(errOf(n.create(0)), codes.AlreadyExists, "it has a live process")
	})
}

func TestNameTakenSinceTheRelistIsStillExplained(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.must(errOf(n.Client.RunPodSandbox(n.ctx(), web.RunRequest(0))))
		n.list()
		n.must(errOf(lifecycletest.StartKubelet(n, n.rt, lifecycletest.KubeletOptions{}).Sync(n.Context(), web)))
		n.wantError(errOf(n.create(0)), codes.AlreadyExists, `is held by "c1" (running`)
	})
}

func TestCreationBesideALiveAttempt(t *testing.T) {
	for sign, arrange := range map[string]func(*node){
		"is still running": func(*node) {},
		"is listed as exited, but has a live process": func(n *node) { n.must(n.rt.MisreportExit("c1")) },
	} {
		onNode(t, lifecycletest.CRIO, crikit.Options{}, func(n *node) {
			n.sync(web)
			arrange(n)
			n.withHook(crikit.Options{RefuseDuplicates: true})
			n.wantError(errOf(n.create(1)), codes.Unavailable, `container "app" not created: its attempt 0, c1, `+sign)
			n.wantEvents("duplicate_refused c1")
			n.withHook(crikit.Options{})
			n.must(errOf(n.create(1)))
			n.wantEvents("duplicate_found c1")
		})
	}
}

func TestReportOnlyTellsAHolderFromTheCreationItself(t *testing.T) {
	for _, flavor := range []lifecycletest.Flavor{lifecycletest.Containerd, lifecycletest.CRIO} {
		onNode(t, flavor, crikit.Options{ReportOnly: true}, func(n *node) {
			n.sync(web)
			n.must(n.rt.Exit("c1", 1))
			n.rt.Inject(lifecycletest.Fault{Method: "ListContainers", Delay: time.Second}) // the lookup comes second
			n.sync(web)
			time.Sleep(time.Second)
			n.wantEvents()
			_, _ = n.create(1)
			time.Sleep(2 * time.Second)
			if e := n.wantEvents("name_conflict c2")[0]; !e.ReportOnly {
				n.Errorf("event = %v", e)
			}
		})
	}
}

func TestAHealthyRestartCorrectsNoTime(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.sync(web)
		n.must(n.rt.Exit("c1", 1))
		n.list()
		n.must(errOf(n.create(1)))
		n.createdAt("c1") // before any listing has shown the new attempt's time
		n.wantEvents()
	})
}

func TestRequestThatMakesNoNameIsLeftToTheRuntime(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.must(errOf(n.CreateContainer(n.Request(n.Sandbox(web, 0), "under_score", 0))))
		_, createErr := n.CreateContainer(&runtimeapi.CreateContainerRequest{})
		_, runErr := n.RunPodSandbox(&runtimeapi.RunPodSandboxRequest{})
		if createErr == nil || runErr == nil {
			n.Error("a request without metadata succeeded")
		}
		n.wantCalls(2, "CreateContainer")
		n.wantCalls(0, "ListPodSandbox")
	})
}

func TestSandboxUnderAnotherRuntimeHandlerIsAConflict(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{RemoveExited: true}, func(n *node) {
		n.Sandbox(web, 0)
		req := web.RunRequest(0)
		req.RuntimeHandler = "kata"
		n.wantError(errOf(n.RunPodSandbox(req)), codes.AlreadyExists, `is held by "s1" (created`)
		n.wantEvents("name_conflict s1")
	})
}
