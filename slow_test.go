//go:build go1.25

package crikit_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

const (
	retryWait   = 2 * time.Second
	retryPeriod = 10 * time.Second // the kubelet's
)

func (n *node) readyWithin(limit time.Duration) bool { return n.podReadyWithin(web, limit) }

// podReadyWithin has the kubelet sync a pod until it is ready, or the limit has passed.
// Past the first minutes it pauses for longer, which keeps hours cheap to play.
func (n *node) podReadyWithin(pod lifecycletest.Pod, limit time.Duration) bool {
	for began := time.Now(); time.Since(began) < limit; {
		if st, _ := n.kubelet.Sync(n.Context(), pod); st.Ready {
			return true
		}
		if time.Since(began) > 20*time.Minute {
			time.Sleep(4 * retryPeriod)
		}
		time.Sleep(retryPeriod)
	}
	return false
}

// abandon runs the sandbox s1, and gives up on a creation of attempt 0 in it.
func (n *node) abandon(fault lifecycletest.Fault) {
	n.Helper()
	n.Sandbox(web, 0)
	fault.Method, fault.Times = "CreateContainer", 1
	n.rt.Inject(fault)
	n.wantError(errOf(n.create(0)), codes.DeadlineExceeded, "")
	synctest.Wait()
}

func TestPodBecomesReadyWhateverItsCreationTakes(t *testing.T) {
	delays := []time.Duration{patience - time.Millisecond, patience, 125 * time.Second, 250 * time.Second,
		9 * time.Minute, 19*time.Minute + 7*time.Second, time.Hour}
	for _, flavor := range []lifecycletest.Flavor{lifecycletest.Containerd, lifecycletest.CRIO} {
		for _, method := range []string{"CreateContainer", "RunPodSandbox"} {
			for _, delay := range delays {
				if flavor == lifecycletest.CRIO && delay == patience {
					continue // CRI-O itself may then answer a caller who has just left.
				}
				onNode(t, flavor, crikit.Options{}, func(n *node) {
					n.rt.Inject(lifecycletest.Fault{Method: method, Delay: delay})
					if !n.readyWithin(4*time.Hour) || len(n.list()) != 1 {
						n.Errorf("%v, a %s of %v: %v run, and %d are listed", flavor, method, delay, n.rt.Live(), len(n.list()))
					}
				})
			}
		}
	}
}

func TestSlowCreationNeedsBothJoiningAndHiding(t *testing.T) {
	for _, opts := range []crikit.Options{{DisableJoin: true}, {DisableHiding: true}, {ReportOnly: true}} {
		onNode(t, lifecycletest.Containerd, opts, func(n *node) {
			n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: 125 * time.Second})
			if n.readyWithin(15 * time.Minute) {
				n.Errorf("%+v: it started", opts)
			}
		})
	}
}

func TestCreationThatIgnoresItsLimitIsCollected(t *testing.T) {
	for _, delay := range []time.Duration{10 * time.Minute, 19 * time.Minute} {
		onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
			n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: delay, IgnoreCancel: true})
			if !n.readyWithin(delay + time.Minute) {
				n.Errorf("a creation of %v was not collected", delay)
			}
		})
	}
}

// Behind a proxy nothing tells us that the runtime went on, so the kubelet sees and
// abandons that container. The next attempt has twice the limit.
func TestCreationThatIgnoresItsLimitBehindAProxyIsMadeAgain(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.behindProxy(crikit.Options{})
		n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: 10 * time.Minute, IgnoreCancel: true})
		if !n.readyWithin(22 * time.Minute) {
			n.Error("the pod is not ready")
		}
	})
}

func TestCreationThatHangsOnceCostsUnderTenMinutes(t *testing.T) {
	for _, proxied := range []bool{false, true} {
		onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
			if proxied {
				n.behindProxy(crikit.Options{})
			}
			n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: hang})
			if !n.readyWithin(10 * time.Minute) {
				n.Errorf("proxied %t: the pod is not ready", proxied)
			}
		})
	}
}

// During an outage, of a CNI plugin's server say, each creation that begins hangs
// until it is cancelled. One that begins afterwards succeeds at once.
func TestPodRecoversWithinTenMinutesOfAnOutage(t *testing.T) {
	for _, outage := range []time.Duration{time.Minute, 10 * time.Minute, 30 * time.Minute, 58 * time.Minute, time.Hour} {
		onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
			time.AfterFunc(outage, n.rt.Inject(lifecycletest.Fault{Method: "RunPodSandbox", Delay: hang}))
			if !n.readyWithin(outage + 10*time.Minute) {
				n.Errorf("ten minutes after an outage of %v the pod is not ready", outage)
			}
		})
	}
}

func TestLimitDoublesUpToEightTimes(t *testing.T) {
	for method, want := range map[string]string{
		"CreateContainer": "[3m0s 6m0s 12m0s 24m0s 24m0s 24m0s 24m0s]",
		"RunPodSandbox":   "[3m0s 3m0s 3m0s 6m0s 12m0s 24m0s 24m0s]", // The third ends after an hour.
	} {
		onNode(t, lifecycletest.Containerd, crikit.Options{CreateTimeout: 3 * time.Minute}, func(n *node) {
			n.Sandbox(web, 0)
			n.rt.Inject(lifecycletest.Fault{Method: method, Delay: hang})
			limits := func(tries int) (all []string) {
				for range tries {
					if method == "RunPodSandbox" {
						_, _ = n.RunPodSandbox(web.RunRequest(1))
					} else {
						_, _ = n.create(0)
					}
					time.Sleep(30 * time.Minute)
					all = append(all, strings.TrimPrefix(n.wantEvents("creation_timed_out")[0].Err.Error(), "cancelled at its limit of "))
				}
				return all
			}
			if got := fmt.Sprint(limits(7)); got != want {
				n.Errorf("%s: limits = %s", method, got)
			}
			time.Sleep(time.Hour)
			if got := fmt.Sprint(limits(1)); got != "[3m0s]" {
				n.Errorf("%s: after a long pause the limit is %s", method, got)
			}
		})
	}
}

func TestCreationOutlivesACancelUnlessAsked(t *testing.T) {
	for _, tc := range []struct {
		abort       bool
		cancelAfter time.Duration
		wantEnded   bool
	}{
		{false, time.Second, false},
		{true, time.Second, true},
		{true, patience - time.Millisecond, false}, // A client cancels as its own deadline passes.
	} {
		onNode(t, lifecycletest.Containerd, crikit.Options{AbortOnCancel: tc.abort}, func(n *node) {
			n.rt.Inject(lifecycletest.Fault{Method: "RunPodSandbox", Delay: hang})
			ctx, cancel := context.WithCancel(n.ctx())
			time.AfterFunc(tc.cancelAfter, cancel)
			n.wantError(errOf(n.Client.RunPodSandbox(ctx, web.RunRequest(0))), codes.Canceled, "")
			synctest.Wait()
			if ended := n.rt.Calls("RunPodSandbox")[0].Err != nil; ended != tc.wantEnded {
				n.Errorf("%+v: ended = %t", tc, ended)
			}
		})
	}
}

func TestFailureThatNoCallerSeesIsAnEvent(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.abandon(lifecycletest.Fault{Delay: patience + time.Second, Err: errors.New("no space left")})
		time.Sleep(retryPeriod)
		if err := n.wantEvents("creation_failed")[0].Err; !strings.Contains(err.Error(), "no space left") {
			n.Errorf("the event has the error %v", err)
		}
		n.must(errOf(n.create(0)))
	})
}
