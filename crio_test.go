//go:build go1.25

package crikit_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation/reservationcri"
)

// creationLog notes how the creations reach the runtime's handler.
type creationLog struct {
	mu     sync.Mutex
	limits []time.Duration
}

func (l *creationLog) intercept(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	switch req.(type) {
	case *runtimeapi.RunPodSandboxRequest, *runtimeapi.CreateContainerRequest:
		l.mu.Lock()
		deadline, _ := ctx.Deadline()
		l.limits = append(l.limits, time.Until(deadline))
		l.mu.Unlock()
	}
	return handler(ctx, req)
}

func (n *node) logCreations(opts crikit.Options) (wantLimits func(string)) {
	log := &creationLog{}
	n.intercept(n.rt, opts, log.intercept)
	return func(want string) {
		n.Helper()
		log.mu.Lock()
		defer log.mu.Unlock()
		if got := fmt.Sprint(log.limits); got != want {
			n.Errorf("the handler's calls had the time limits %s, want %s", got, want)
		}
	}
}

func TestCRIOGetsACreationOnceAndWithItsCallersDeadline(t *testing.T) {
	for how, tc := range map[string]struct {
		opts         crikit.Options
		before       func(*node)
		versionCalls int
	}{
		"by Style":  {crikit.Options{Style: reservationcri.CRIO}, func(*node) {}, 0},
		"by asking": {crikit.Options{}, func(*node) {}, 1},
		"from a reply that passed by": {crikit.Options{}, func(n *node) {
			n.must(errOf(n.Client.Version(n.ctx(), &runtimeapi.VersionRequest{})))
		}, 1},
	} {
		t.Run(how, func(t *testing.T) {
			onNode(t, lifecycletest.CRIO, crikit.Options{}, func(n *node) {
				wantLimits := n.logCreations(tc.opts)
				tc.before(n)
				n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: 100 * time.Second})
				n.must(errOf(n.RunPodSandbox(web.RunRequest(0))))
				n.must(errOf(n.create(0)))
				wantLimits("[2m0s 2m0s]")
				n.wantCalls(tc.versionCalls, "Version")
				n.wantEvents()
			})
		})
	}
}

func TestCreationsThatComeAtOnceShareOneVersionCall(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.rt.Inject(lifecycletest.Fault{Method: "Version", Delay: time.Second})
		var wg sync.WaitGroup
		for i := range 20 {
			wg.Go(func() { n.must(errOf(n.RunPodSandbox(podNumber(i).RunRequest(0)))) })
		}
		wg.Wait()
		n.wantCalls(1, "Version")
	})
}

func TestCreationGoesOnAsItCameIfTheVersionIsNotKnown(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		wantLimits := n.logCreations(crikit.Options{})
		n.rt.Inject(lifecycletest.Fault{Method: "Version", Times: 1, Err: errors.New("down")})
		n.must(errOf(n.RunPodSandbox(web.RunRequest(0))))
		n.wantEvents("lookup_failed")
		n.must(errOf(n.create(0)))
		wantLimits("[2m0s 9m0s]")
	})
}

// The kubelet links a container into /var/log/containers only if the log file that it
// asked for exists. And CRI-O makes the next attempt at once, beside one that hangs.
func TestNextAttemptIsLeftToCRIO(t *testing.T) {
	for _, takes := range []time.Duration{patience + time.Second, hang} {
		onNode(t, lifecycletest.CRIO, crikit.Options{}, func(n *node) {
			n.abandon(lifecycletest.Fault{Delay: takes})
			var id string
			n.wantWithin(0, "attempt 1", func() (err error) {
				id, err = n.create(1)
				return err
			})
			if got := n.ContainerStatus(id).GetMetadata().GetAttempt(); got != 1 {
				n.Errorf("a request for attempt 1 got attempt %d", got)
			}
			n.wantEvents()
		})
	}
}

// stepIn has CRI-O fail three times as under a kubelet that counts its log files,
// and leaves attempt 3 finished and hidden as c4.
func (n *node) stepIn() {
	n.Helper()
	n.Sandbox(web, 0)
	n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 4, Delay: patience + time.Second})
	for attempt := range 4 {
		n.wantError(errOf(n.CreateContainer(withLogFile(attempt))), codes.DeadlineExceeded, "")
		time.Sleep(retryPeriod)
	}
}

func withLogFile(attempt int) *runtimeapi.CreateContainerRequest {
	req := web.CreateRequest("s1", "app", attempt)
	req.Config.LogPath = fmt.Sprintf("app/%d.log", attempt)
	return req
}

func TestFixStepsInOnceCRIOHasFailedThreeTimes(t *testing.T) {
	onNode(t, lifecycletest.CRIO, crikit.Options{}, func(n *node) {
		wantLimits := n.logCreations(crikit.Options{})
		n.stepIn()
		if id, err := n.CreateContainer(withLogFile(4)); id != "c4" {
			n.Errorf("the retry got %q, %v", id, err)
		}
		n.wantEvents("retry_joined c4", "log_link_lost c4")
		n.must(errOf(n.create(5)))
		// It asks CRI-O again every 30 s, and after a success it stands back again.
		wantLimits("[2m0s 2m0s 2m0s 9m0s 8m30s 8m0s 7m30s 7m0s 2m0s]")
	})
}

func TestEarlierAttemptIsAnAnswerOnlyIfItIsWhatWasAskedFor(t *testing.T) {
	type request = runtimeapi.CreateContainerRequest
	for why, change := range map[string]func(*node, *request){
		"it has started": func(n *node, _ *request) {
			n.must(errOf(n.rt.StartContainer(n.ctx(), &runtimeapi.StartContainerRequest{ContainerId: "c4"})))
			n.must(n.rt.Exit("c4", 1))
		},
		"it is in another sandbox": func(n *node, r *request) { r.PodSandboxId = n.Sandbox(web, 1) },
		"it has another image":     func(_ *node, r *request) { r.Config.Image.Image = "another" },
	} {
		onNode(t, lifecycletest.CRIO, crikit.Options{}, func(n *node) {
			n.stepIn()
			req := withLogFile(4)
			change(n, req)
			if id, err := n.CreateContainer(req); err != nil || id == "c4" {
				n.Errorf("%s, and the request got %q, %v", why, id, err)
			}
		})
	}
}

// When the fix steps in, its call can be stalled behind CRI-O's own creation.
func TestResultOfCRIOsOwnCreationIsNotMissed(t *testing.T) {
	for _, proxied := range []bool{false, true} {
		onNode(t, lifecycletest.CRIO, crikit.Options{}, func(n *node) {
			if proxied {
				n.behindProxy(crikit.Options{})
			}
			const takes = 11 * time.Minute
			n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: takes, IgnoreCancel: true})
			if !n.readyWithin(takes + time.Minute) {
				n.Errorf("proxied %t: the pod is not ready", proxied)
			}
			time.Sleep(time.Hour)
			n.wantCalls(0, "RemoveContainer")
		})
	}
}

// CRI-O hides a result for the kubelet's retry. One that a repeated call had collected
// would be listed, and the kubelet would abandon it.
func TestContainerIsLeftToCRIOIfHidingIsOff(t *testing.T) {
	onNode(t, lifecycletest.CRIO, crikit.Options{DisableHiding: true}, func(n *node) {
		n.stepIn()
		if listed := n.list(); len(listed) > 0 {
			n.Errorf("the kubelet sees %v", listed)
		}
		n.wantCalls(4, "CreateContainer")
	})
}

// CRI-O knows a creation by its name alone, so a repeated call collects whatever the
// first request made.
func TestRepeatedCallGivesNoContainerOfAnEarlierRequest(t *testing.T) {
	for changesAt := range 6 { // The fix steps in at try 3.
		onNode(t, lifecycletest.CRIO, crikit.Options{}, func(n *node) {
			n.Sandbox(web, 0)
			n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: 11 * time.Minute, IgnoreCancel: true})
			req := web.CreateRequest("s1", "app", 0)
			var id string
			for try := 0; id == "" && try < 100; try++ {
				if try == changesAt {
					req.Config.Image.Image = "another"
				}
				id, _ = n.CreateContainer(req)
				time.Sleep(retryPeriod)
			}
			if got := n.ContainerStatus(id).GetImage().GetImage(); got != "another" {
				n.Errorf("after a change at try %d, the container has the image %q", changesAt, got)
			}
			n.wantCalls(min(changesAt, 1), "RemoveContainer")
		})
	}
}

// changeAfterThreeTimeouts returns a new request for what CRI-O is creating as c1.
func (n *node) changeAfterThreeTimeouts(timeLeft time.Duration) *runtimeapi.CreateContainerRequest {
	n.Sandbox(web, 0)
	n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: 3*patience + timeLeft, IgnoreCancel: true})
	for range 3 {
		n.wantError(errOf(n.create(0)), codes.DeadlineExceeded, "")
		synctest.Wait() // The server learns of a time-out a moment after its client.
	}
	changed := web.CreateRequest("s1", "app", 0)
	changed.Config.Image.Image = "another"
	return changed
}

// A retry can reach the server before the end of the call that it repeats.
func TestChangedRequestThatOvertakesTheFirstTimeoutIsNoticed(t *testing.T) {
	onNode(t, lifecycletest.CRIO, crikit.Options{}, func(n *node) {
		n.Sandbox(web, 0)
		n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: 3*patience + time.Second, IgnoreCancel: true})
		go func() { _, _ = n.create(0) }()
		time.Sleep(patience - time.Millisecond)
		changed := web.CreateRequest("s1", "app", 0)
		changed.Config.Image.Image = "another"
		for range 2 {
			n.wantError(errOf(n.CreateContainer(changed)), codes.DeadlineExceeded, "")
			synctest.Wait()
		}
		if id, err := n.CreateContainer(changed); err != nil || id == "c1" {
			n.Errorf("got %q, %v; c1 has the first request's image", id, err)
		}
	})
}

func TestContainerOfAnEarlierRequestIsShownIfItCannotBeRemoved(t *testing.T) {
	onNode(t, lifecycletest.CRIO, crikit.Options{}, func(n *node) {
		n.rt.Inject(lifecycletest.Fault{Method: "RemoveContainer", Err: errors.New("busy")})
		n.wantError(errOf(n.CreateContainer(n.changeAfterThreeTimeouts(time.Second))), codes.Unknown, "busy")
		if n.list()["c1"] == nil {
			n.Error("the kubelet cannot see it")
		}
	})
}

func TestContainerOfAnEarlierRequestIsRemovedEvenAtTheLimit(t *testing.T) {
	onNode(t, lifecycletest.CRIO, crikit.Options{CreateTimeout: patience + time.Second}, func(n *node) {
		n.rt.Inject(lifecycletest.Fault{Method: "RemoveContainer", Delay: 2 * time.Second})
		changed := n.changeAfterThreeTimeouts(patience - time.Second)
		n.wantError(errOf(n.CreateContainer(changed)), codes.DeadlineExceeded, "")
		time.Sleep(retryPeriod)
		if id, err := n.CreateContainer(changed); err != nil || id == "c1" {
			n.Errorf("the retry got %q, %v", id, err)
		}
	})
}

// CRI-O holds a sandbox's stop lock through a creation, and through a stalled retry.
func TestStalledCallDoesNotHoldUpTheStopOfItsSandbox(t *testing.T) {
	onNode(t, lifecycletest.CRIO, crikit.Options{}, func(n *node) {
		const takes = 11 * time.Minute
		n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: takes, IgnoreCancel: true})
		if n.readyWithin(takes - time.Minute) {
			n.Fatal("the creation was not slow")
		}
		if took := timed(n.stopSandbox); took > time.Minute {
			n.Errorf("the stop took %v", took)
		}
	})
}
