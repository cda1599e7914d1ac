//go:build go1.25

package crikit_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// serveAsAHost returns a gRPC server that the test stops itself.
func (n *node) serveAsAHost(inner ...grpc.UnaryServerInterceptor) (*grpc.Server, runtimeapi.RuntimeServiceClient) {
	var err error
	n.interceptor, err = crikit.NewServerInterceptor(crikit.Options{})
	n.must(err)
	server := grpc.NewServer(grpc.UnaryInterceptor(n.interceptor.UnaryServerInterceptor()), grpc.ChainUnaryInterceptor(inner...))
	runtimeapi.RegisterRuntimeServiceServer(server, n.rt)
	listener := bufconn.Listen(1 << 16)
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient("passthrough:///", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	n.must(err)
	n.Cleanup(func() { _ = conn.Close() })
	return server, runtimeapi.NewRuntimeServiceClient(conn)
}

// A host defers Close, so it comes after GracefulStop.
func TestAbandonedCreationDoesNotHoldUpTheShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := bareNode(t, lifecycletest.Containerd)
		server, client := n.serveAsAHost()
		n.rt.Inject(lifecycletest.Fault{Method: "RunPodSandbox", Delay: hang})
		n.wantError(errOf(client.RunPodSandbox(n.ctx(), web.RunRequest(0))), codes.DeadlineExceeded, "")
		n.wantWithin(time.Second, "the shutdown", func() error {
			server.GracefulStop()
			if n.rt.Calls("RunPodSandbox")[0].Err != nil {
				return errors.New("the creation ended with its caller")
			}
			return n.interceptor.Close()
		})
		n.wantError(n.rt.Calls("RunPodSandbox")[0].Err, codes.Canceled, "")
	})
}

// CRI-O relies on GracefulStop to wait for a handler whose caller has left.
func TestStoppingCRIOLetsASlowCreationFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := bareNode(t, lifecycletest.CRIO)
		var returned atomic.Bool
		server, client := n.serveAsAHost(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			defer returned.Store(true)
			return handler(ctx, req)
		})
		n.rt.Inject(lifecycletest.Fault{Method: "RunPodSandbox", Delay: patience + time.Minute, IgnoreCancel: true})
		n.wantError(errOf(client.RunPodSandbox(n.ctx(), web.RunRequest(0))), codes.DeadlineExceeded, "")
		server.GracefulStop()
		n.must(n.interceptor.Close())
		if !returned.Load() {
			t.Error("main would now return, with the creation half done")
		}
	})
}

func TestShutdownWaitsForACreation(t *testing.T) {
	for delay, want := range map[time.Duration]time.Duration{patience + time.Second: time.Second, hang: patience} {
		onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
			n.abandon(lifecycletest.Fault{Delay: delay})
			if took := timed(func() { n.must(n.interceptor.Shutdown(n.ctx())) }); took != want {
				n.Errorf("Shutdown took %v, want %v", took, want)
			}
			if left := n.existing(); len(left) > 0 {
				n.Errorf("%v is left behind", left)
			}
		})
	}
}

func TestCloseFailsNoCreationWhoseCallerWaits(t *testing.T) {
	for waitsFor, arrange := range map[string]func(*node){
		"the runtime": func(n *node) {
			n.Sandbox(web, 0)
			n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: time.Minute})
		},
		"an earlier try": func(n *node) { n.abandon(lifecycletest.Fault{Delay: patience + retryWait - 1}) },
		"the stop of an unknown container": func(n *node) {
			n.StartUnknown(n.Sandbox(web, 0), "app", 1)
			n.rt.Inject(lifecycletest.Fault{Method: "StopContainer", Delay: time.Minute})
		},
	} {
		onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
			arrange(n)
			time.AfterFunc(time.Second, func() { n.must(n.interceptor.Close()) })
			id, err := n.create(0)
			time.Sleep(time.Minute)
			if n.list()[id] == nil {
				n.Errorf("the call waited for %s, and got %q, %v", waitsFor, id, err)
			}
		})
	}
}

func TestCreationEndsWithItsCallerAfterClose(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		time.AfterFunc(time.Second, func() { n.must(n.interceptor.Close()) })
		n.abandon(lifecycletest.Fault{Delay: hang})
		n.wantError(n.rt.Calls("CreateContainer")[0].Err, codes.Canceled, "")
	})
}

func TestCloseIsBoundedAndLaterCallsPassThrough(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.abandon(lifecycletest.Fault{Delay: hang / 2, IgnoreCancel: true})
		var err error
		if took := timed(func() { err = n.interceptor.Close() }); err == nil || took != lookupLimit {
			n.Errorf("Close: %v after %v, want an error after %v", err, took, lookupLimit)
		}
		if calls := n.callsDuring(func() { n.must(errOf(n.create(2))) }); calls != 1 {
			n.Errorf("a creation after Close made %d calls", calls)
		}
	})
}

func TestCloseKnowsOfACheckForALiveProcessThatHangs(t *testing.T) {
	isAlive := func(context.Context, string) (bool, error) {
		time.Sleep(time.Hour)
		return false, nil
	}
	onNode(t, lifecycletest.Containerd, crikit.Options{IsAlive: isAlive}, func(n *node) {
		n.StartExited(n.Sandbox(web, 0), "app", 0)
		n.wantWithin(lookupLimit, "the creation", func() error { return errOf(n.create(1)) })
		if n.interceptor.Close() == nil {
			n.Error("Close succeeded")
		}
	})
}
