//go:build go1.25

package crikit_test

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

var errBug = errors.New("a bug in the runtime")

func buggyHandler(context.Context, any) (any, error) { panic(errBug) }

func TestHandlersPanicReachesTheHostWithItsStack(t *testing.T) {
	stop := &runtimeapi.StopContainerRequest{ContainerId: "c1", Timeout: 30}
	panicsAtTheKill := func(ctx context.Context, req any) (any, error) {
		if req.(*runtimeapi.StopContainerRequest).Timeout == 0 {
			return buggyHandler(ctx, req)
		}
		time.Sleep(time.Minute)
		return &runtimeapi.StopContainerResponse{}, nil
	}
	for name, tc := range map[string]struct {
		opts    crikit.Options
		method  string
		req     any
		handler grpc.UnaryHandler
	}{
		"a sandbox's creation":    {crikit.Options{}, "RunPodSandbox", web.RunRequest(1), buggyHandler},
		"a container's creation":  {crikit.Options{}, "CreateContainer", web.CreateRequest("s1", "db", 0), buggyHandler},
		"a stop that is not held": {crikit.Options{HoldEarlyStops: true}, "StopContainer", stop, buggyHandler},
		"a held stop":             {crikit.Options{MinAgeAtStop: 1500 * time.Millisecond}, "StopContainer", stop, buggyHandler},
		"a held stop's kill":      {crikit.Options{MinAgeAtStop: 1500 * time.Millisecond}, "StopContainer", stop, panicsAtTheKill},
	} {
		onNode(t, lifecycletest.Containerd, tc.opts, func(n *node) {
			n.sync(web)
			defer func() {
				err, _ := recover().(error)
				if logged := fmt.Sprint(err, string(debug.Stack())); !errors.Is(err, errBug) || !strings.Contains(logged, "buggyHandler") {
					n.Errorf("%s: the host logs %s", name, logged)
				}
			}()
			_, _ = n.interceptor.UnaryServerInterceptor()(n.Context(), tc.req, &grpc.UnaryServerInfo{FullMethod: fakenode.Service + tc.method}, tc.handler)
		})
	}
}

func TestPanicAfterTheCallerLeftIsAnEvent(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.intercept(n.rt, crikit.Options{}, func(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
			time.Sleep(patience + time.Second)
			panic("oops")
		})
		n.wantError(errOf(n.RunPodSandbox(web.RunRequest(0))), codes.DeadlineExceeded, "")
		n.wantError(errOf(n.RunPodSandbox(web.RunRequest(0))), codes.Unknown, "creation panicked")
		if e := n.wantEvents("retry_joined", "creation_panicked")[1]; !strings.Contains(e.Detail, "panics_test.go") || e.Err.Error() != "panic: oops" {
			n.Errorf("event = %v", e)
		}
	})
}

// The slow hook keeps the first caller from leaving the creation that has failed.
func TestRequestThatComesAfterAFailureDoesNotShareIt(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		interceptor, err := crikit.NewServerInterceptor(crikit.Options{OnEvent: func(context.Context, crikit.Event) { time.Sleep(time.Second) }})
		n.must(err)
		n.Intercept(interceptor)
		go func() {
			defer func() { _ = recover() }()
			info := &grpc.UnaryServerInfo{Server: n.rt, FullMethod: fakenode.Service + "RunPodSandbox"}
			_, _ = interceptor.UnaryServerInterceptor()(n.Context(), web.RunRequest(0), info, buggyHandler)
		}()
		synctest.Wait()
		n.must(errOf(n.RunPodSandbox(web.RunRequest(0))))
	})
}

// Without the guard, the first of these panics would end the test's process.
func TestPanicInAHookHarmsNoPod(t *testing.T) {
	for _, reportOnly := range []bool{false, true} {
		onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
			interceptor, err := crikit.NewServerInterceptor(crikit.Options{
				ReportOnly: reportOnly,
				OnEvent:    func(context.Context, crikit.Event) { panic("a bug in the hook") },
				IsAlive:    func(context.Context, string) (bool, error) { panic("a bug in the hook") },
			})
			n.must(err)
			n.Intercept(interceptor)
			n.kubelet = lifecycletest.NewKubelet(n.Client, lifecycletest.KubeletOptions{SkipUnknownStop: true})
			n.sync(web)
			if errOf(n.create(0)) == nil {
				n.Error("a running container lost its name")
			}
			n.must(n.rt.MakeUnknown("c1", lifecycletest.UnknownOptions{}))
			n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: hang})
			if !n.readyWithin(10 * time.Minute) {
				n.Error("the pod is not ready")
			}
		})
	}
}
