//go:build go1.25

package lifecycletest_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// inChild runs a test that is meant to fail, or to skip, in a process of its own.
// In the parent it returns the output. In the child it does not return.
func inChild(t *testing.T, test func(*testing.T)) string {
	if flag.Arg(0) == "child" {
		test(t)
		t.SkipNow()
	}
	out, _ := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$", "child").CombinedOutput()
	return string(out)
}

func wantOutput(t *testing.T, out string, counts map[string]int) {
	t.Helper()
	for text, want := range counts {
		if got := strings.Count(out, text); got != want {
			t.Fatalf("%q is there %d times, want %d:\n%s", text, got, want, out)
		}
	}
}

func TestFailOnSkipFailsEverySkipThatWasNotAskedFor(t *testing.T) {
	out := inChild(t, func(t *testing.T) {
		opts := lifecycletest.ContractOptions{Extra: lifecycletest.AllPromises(), FailOnSkip: true, Skip: []string{"RestartKeepsRecords"}, Wrap: synctest.Test}
		lifecycletest.Contract(t, opts, func(t *testing.T) lifecycletest.Subject {
			if filepath.Base(t.Name()) == "GraceIsKept" {
				t.Skip()
			}
			s, _ := subject(t, lifecycletest.Strict, lacking("ListContainerStats"))
			s.Hooks.Restart, s.Hooks.Exit = nil, nil
			s.Hooks.MakeUnknown = func(string) error { t.Skip(); return nil }
			return s
		})
	})
	wantOutput(t, out, map[string]int{
		"    --- FAIL":        12,
		"    --- SKIP":        1,
		"    --- PASS":        len(lifecycletest.AllPromises()) - 13,
		"FailOnSkip is set":   12,
		"needs Hooks.Restart": 4,
		"needs Hooks.Exit":    1,
		"needs ListContainerStats, which the runtime does not implement": 3,
	})
}

func TestRuntimeThatCannotRunThePodGetsOneMessage(t *testing.T) {
	for name, tc := range map[string]struct {
		fails    []string
		noImages bool
		parallel bool
		says     string
	}{
		"sandbox":  {fails: []string{"RunPodSandbox"}, says: "Subject.Pod.EditSandbox"},
		"nothing":  {fails: []string{""}, says: "Subject.Client must reach"},
		"image":    {fails: []string{"CreateContainer"}, noImages: true, says: "Set Subject.Images"},
		"pull":     {fails: []string{"CreateContainer", "ImageStatus", "PullImage"}, says: "could not be pulled"},
		"start":    {fails: []string{"StartContainer"}, says: "Set an image and a command"},
		"parallel": {fails: []string{"CreateContainer"}, parallel: true, says: `the image "localhost/test:1"`},
	} {
		t.Run(name, func(t *testing.T) {
			out := inChild(t, func(t *testing.T) {
				opts := lifecycletest.ContractOptions{Extra: lifecycletest.KubeletPromises(), FailOnSkip: true}
				lifecycletest.Contract(t, opts, func(t *testing.T) lifecycletest.Subject {
					if tc.parallel {
						t.Parallel()
					}
					s, r := subject(t, lifecycletest.Strict, nil)
					s.Timeout = time.Minute
					for _, method := range tc.fails {
						r.Inject(lifecycletest.Fault{Method: method, Err: errBusy})
					}
					if tc.noImages {
						s.Images = nil
					}
					return s
				})
			})
			wantOutput(t, out, map[string]int{"        --- FAIL": 1, "cannot run the test pod, so": 1, tc.says: 1, "is broken": 0})
		})
	}
}

func TestContainerThatExitsByItselfGetsOneMessage(t *testing.T) {
	out := inChild(t, func(t *testing.T) {
		lifecycletest.Contract(t, lifecycletest.ContractOptions{Wrap: synctest.Test}, func(t *testing.T) lifecycletest.Subject {
			s, _ := subject(t, lifecycletest.Strict, then(func(c startCall) { time.AfterFunc(time.Millisecond, c.killAll) }))
			return s
		})
	})
	wantOutput(t, out, map[string]int{"    --- FAIL": 1, "exited without being stopped": 1, "is broken": 0})
}

func TestRuntimeThatACheckWrecksIsNotBlamedOnTheSetUp(t *testing.T) {
	out := inChild(t, func(t *testing.T) {
		lifecycletest.Contract(t, lifecycletest.ContractOptions{Wrap: synctest.Test}, func(t *testing.T) lifecycletest.Subject {
			s, _ := subject(t, lifecycletest.Strict, then(func(c stopCall) { c.Inject(lifecycletest.Fault{Err: errBusy}) }))
			return s
		})
	})
	wantOutput(t, out, map[string]int{"StopEndsTheProcess is broken": 1, "cannot run the test pod": 0})
}

func TestFailureOfAHookOrACleanUpIsNoSkip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, r := subject(t, lifecycletest.Strict, nil)
		s.Hooks.StepClock = func(time.Duration) error { return syscall.ENOSYS }
		s.Hooks.Exit = nil
		r.Inject(lifecycletest.Fault{Method: "RemovePodSandbox", ID: "s2", Err: errBusy})
		for _, tc := range [][2]string{{"TimesAgreeWithAttempts", "Hooks.StepClock: "}, {"ExitIsNoticed", "clean up: remove sandbox s2"}} {
			err := promise(tc[0]).Check(t.Context(), s)
			if err == nil || errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), tc[1]) {
				t.Errorf("%s: got %v, want a failure with %q", tc[0], err, tc[1])
			}
		}
	})
}

// The runtime here insists on what the kubelet gives it, and has no host network.
func TestDefaultPodSuitsADemandingRuntime(t *testing.T) {
	const image = "example.com/app:1"
	sandboxes := instead(func(c runCall) (any, error) {
		config := c.req.Config
		_, statErr := os.Stat(config.LogDirectory)
		onHostNetwork := config.Linux.SecurityContext.NamespaceOptions.Network == runtimeapi.NamespaceMode_NODE
		if statErr != nil || !filepath.IsAbs(config.LogDirectory) || config.Hostname == "" || onHostNetwork {
			return nil, fmt.Errorf("cannot run %v", config)
		}
		return c.pass()
	})
	containers := instead(func(c createCall) (any, error) {
		found, _ := c.ImageStatus(c.ctx, &runtimeapi.ImageStatusRequest{Image: c.req.Config.Image})
		if found.GetImage() == nil || c.req.Config.LogPath == "" {
			return nil, fmt.Errorf("cannot create %v", c.req.Config)
		}
		return c.pass()
	})
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	opts := lifecycletest.ContractOptions{Extra: lifecycletest.AllPromises(), FailOnSkip: true, Wrap: synctest.Test}
	lifecycletest.Contract(t, opts, func(t *testing.T) lifecycletest.Subject {
		s, _ := subject(t, lifecycletest.Strict, both(sandboxes, containers))
		s.Pod.EditContainer = func(c *runtimeapi.ContainerConfig) { c.Image.Image = image }
		return s
	})
	if left, err := os.ReadDir(tmp); len(left) > 0 || err != nil {
		t.Errorf("left behind: %v, %v", left, err)
	}
	if dir := web.RunRequest(0).Config.LogDirectory; filepath.Dir(dir) != tmp {
		t.Errorf("outside the contract the log directory is %q, want one in %s", dir, tmp)
	}
}

func TestChecksLeaveOtherPodsAloneEvenIfFiltersAreIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, r := subject(t, lifecycletest.Strict, both(
			request(func(r *runtimeapi.ListPodSandboxRequest) { r.Filter = nil }),
			request(func(r *runtimeapi.ListContainersRequest) { r.Filter = nil })))
		n := node{r, t, lifecycletest.StartKubelet(t, r, lifecycletest.KubeletOptions{})}
		n.sync(web)
		for _, p := range lifecycletest.AllPromises() {
			_ = p.Check(t.Context(), s) // many are broken
		}
		n.wantLive("c1")
		wantIDs(t, n.sandboxes(nil), "s1")
	})
}

func TestOwnPromiseIsKeptBrokenOrSkipped(t *testing.T) {
	s, r := subject(t, lifecycletest.Strict, nil)
	check := func(result error) error {
		return lifecycletest.NewPromise("Mine", "It is so.", func(ctx context.Context, s lifecycletest.Subject, sandboxID string) error {
			_, createErr := s.Client.CreateContainer(ctx, s.Pod.CreateRequest(sandboxID, "app", 0))
			_, runErr := s.Client.RunPodSandbox(ctx, s.Pod.RunRequest(1))
			return errors.Join(createErr, runErr, result)
		}).Check(t.Context(), s)
	}
	if err := check(nil); err != nil {
		t.Errorf("kept: %v", err)
	}
	if err := check(errBusy); !errors.Is(err, errBusy) || !strings.HasPrefix(err.Error(), "Mine is broken. It is so.") {
		t.Errorf("broken: %v", err)
	}
	if err := check(fmt.Errorf("%w: no GPU", errors.ErrUnsupported)); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "no GPU") {
		t.Errorf("skipped: %v", err)
	}
	if err := lifecycletest.NewPromise("Mine", "It is so.", nil).Check(t.Context(), s); !errors.Is(err, lifecycletest.ErrInvalid) {
		t.Errorf("with no check: %v", err)
	}
	wantIDs(t, node{Runtime: r, t: t}.sandboxes(nil))
}
