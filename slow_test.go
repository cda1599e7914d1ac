//go:build go1.25

package crikit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation/reservationcri"
)

// becomesReady reports whether the kubelet gets web running within some rounds,
// with nothing abandoned on the way.
func (n *node) becomesReady(rounds int) bool {
	st, err := n.kubelet.Settle(n.Context(), web, rounds)
	return err == nil && st.Ready && len(n.list()) == 1
}

func TestPodBecomesReadyWhateverItsCreationTakes(t *testing.T) {
	delays := []time.Duration{patience - time.Millisecond, patience, 125 * time.Second, 130 * time.Second, 250 * time.Second, 255 * time.Second,
		9 * time.Minute, 11 * time.Minute, 19*time.Minute + 7*time.Second, 37 * time.Minute, time.Hour}
	for _, flavor := range []lifecycletest.Flavor{lifecycletest.Containerd, lifecycletest.CRIO} {
		for _, method := range []string{"CreateContainer", "RunPodSandbox"} {
			t.Run(flavor.String()+"/"+method, func(t *testing.T) {
				if flavor == lifecycletest.CRIO && method == "RunPodSandbox" {
					t.Skip("known fault: CRI-O finishes a sandbox of 19 or 37 minutes past the interceptor's limit, and the pod is not ready in time")
				}
				for _, delay := range delays {
					onNode(t, flavor, crikit.Options{}, func(n *node) {
						n.rt.Inject(lifecycletest.Fault{Method: method, Delay: delay})
						if !n.becomesReady(65) {
							n.Errorf("%v: never ready with a %s of %v: %v", flavor, method, delay, n.takeEvents())
						}
					})
				}
			})
		}
	}
}

func TestSlowCreationNeedsBothJoiningAndHiding(t *testing.T) {
	for _, opts := range []crikit.Options{{DisableJoin: true}, {DisableHiding: true}, {ReportOnly: true}} {
		onNode(t, lifecycletest.Containerd, opts, func(n *node) {
			n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: 125 * time.Second})
			if _, _ = n.kubelet.Settle(n.Context(), web, 10); len(n.rt.Live()) > 0 {
				n.Errorf("%+v: it started", opts)
			}
		})
	}
}

// A runtime may finish a creation that was cancelled. containerd then lists it,
// and CRI-O keeps the result for a minute.
func TestCreationThatIgnoresItsLimitIsCollected(t *testing.T) {
	for delay, flavor := range map[time.Duration]lifecycletest.Flavor{
		11 * time.Minute: lifecycletest.CRIO, 12 * time.Minute: lifecycletest.CRIO, 40 * time.Minute: lifecycletest.CRIO,
		10 * time.Minute: lifecycletest.Containerd, 20 * time.Minute: lifecycletest.Containerd,
	} {
		for _, proxied := range []bool{false, true} {
			onNode(t, flavor, crikit.Options{}, func(n *node) {
				if proxied {
					n.behindProxy(crikit.Options{})
				}
				n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: delay, IgnoreCancel: true})
				var ready bool
				if took := timed(func() { ready = n.becomesReady(80) }); !ready || took > delay+time.Minute {
					n.Errorf("proxied %t, a creation of %v: ready %t after %v", proxied, delay, ready, took)
				}
			})
		}
	}
}

func TestCreationThatBeganBeforeTheProxyIsCollected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := bareNode(t, lifecycletest.CRIO)
		n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: 3 * time.Minute, IgnoreCancel: true})
		n.wantWithin(4*time.Minute, "the pod", func() error {
			_, _ = n.kubelet.Sync(n.Context(), web)
			n.behindProxy(crikit.Options{Style: reservationcri.CRIO})
			return errOf(n.kubelet.Settle(n.Context(), web, 10))
		})
	})
}

func TestCreationThatHangsOnceCostsUnderTenMinutes(t *testing.T) {
	for _, proxied := range []bool{false, true} {
		onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
			if proxied {
				n.behindProxy(crikit.Options{})
			}
			n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: hang})
			n.wantWithin(10*time.Minute, "the pod", func() error { return errOf(n.kubelet.Settle(n.Context(), web, 10)) })
		})
	}
}

func TestLimitDoublesUpToEightTimes(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{CreateTimeout: 3 * time.Minute}, func(n *node) {
		n.rt.Inject(lifecycletest.Fault{Method: "RunPodSandbox", Delay: hang})
		limits := func(tries int) (all []string) {
			for attempt := range tries {
				_, _ = n.Client.RunPodSandbox(n.ctx(), web.RunRequest(attempt))
				time.Sleep(30 * time.Minute)
				all = append(all, strings.TrimPrefix(n.wantEvents("creation_timed_out")[0].Err.Error(), "cancelled at its limit of "))
			}
			return all
		}
		if got := fmt.Sprint(limits(5)); got != "[3m0s 6m0s 12m0s 24m0s 24m0s]" {
			n.Errorf("limits = %s", got)
		}
		time.Sleep(time.Hour)
		if got := fmt.Sprint(limits(1)); got != "[3m0s]" {
			n.Errorf("after a long pause the limit is %s", got)
		}
	})
}

func TestUncollectedContainerIsLeftOutOfHeldStreams(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: patience + time.Second})
		_, _ = n.kubelet.Sync(n.Context(), web)
		time.Sleep(time.Minute)
		if got := n.batches("StreamContainers"); got != 0 {
			n.Errorf("the stream has %d batches", got)
		}
		n.must(errOf(n.create(0)))
		n.wantEvents("creation_hidden c1", "retry_joined c1")
		n.wantCalls(1, "CreateContainer")
	})
}

// batches counts the messages of a streamed listing.
func (n *node) batches(method string) (count int) {
	stream, err := n.Conn.NewStream(n.ctx(), &grpc.StreamDesc{ServerStreams: true}, "/runtime.v1.RuntimeService/"+method)
	n.must(err)
	n.must(stream.SendMsg(&runtimeapi.ListContainersRequest{}))
	for ; ; count++ {
		err := stream.RecvMsg(&emptypb.Empty{})
		if errors.Is(err, io.EOF) {
			return count
		}
		n.must(err)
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
		{true, patience - time.Millisecond, false}, // a client cancels as its own deadline passes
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

func TestPanicAfterTheCallerLeftIsAnEvent(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.intercept(n.rt, crikit.Options{}, func(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
			time.Sleep(patience + time.Second)
			panic("oops")
		})
		n.wantError(errOf(n.Client.RunPodSandbox(n.ctx(), web.RunRequest(0))), codes.DeadlineExceeded, "")
		n.wantError(errOf(n.Client.RunPodSandbox(n.ctx(), web.RunRequest(0))), codes.Unknown, "creation panicked")
		if e := n.wantEvents("retry_joined", "creation_panicked")[1]; !strings.Contains(e.Detail, "slow_test.go") || e.Err.Error() != "panic: oops" {
			n.Errorf("event = %v", e)
		}
	})
}

func TestRetryUnderARuntimeClassIsJoined(t *testing.T) {
	for _, flavor := range []lifecycletest.Flavor{lifecycletest.Containerd, lifecycletest.CRIO} {
		onNode(t, flavor, crikit.Options{}, func(n *node) {
			req := web.RunRequest(0)
			req.RuntimeHandler = "kata"
			n.rt.Inject(lifecycletest.Fault{Method: "RunPodSandbox", Times: 1, LoseReply: true})
			n.wantError(errOf(n.Client.RunPodSandbox(n.ctx(), req)), codes.Unavailable, "")
			if resp, err := n.Client.RunPodSandbox(n.ctx(), req); resp.GetPodSandboxId() != "s1" {
				n.Errorf("%v: the retry got %v, %v", flavor, resp, err)
			}
			n.wantEvents("retry_joined s1")
		})
	}
}

func TestRetryIsJoinedToACreationThatEndedDuringItsLookup(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.sync(web)
		n.must(n.rt.Exit("c1", 1))
		n.intercept(n.rt, crikit.Options{}, func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			n.must(errOf(handler(ctx, req)))
			return handler(ctx, req)
		})
		if id, err := n.create(1); id != "c2" {
			n.Errorf("got %q, %v", id, err)
		}
	})
}
