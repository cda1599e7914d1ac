//go:build go1.25

package lifecycletest_test

import (
	"context"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/testing/toy"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// flaw breaks a runtime, from in front of it or through its hooks.
type flaw func(*lifecycletest.Runtime, *lifecycletest.Hooks) grpc.UnaryServerInterceptor

func subject(t *testing.T, flavor lifecycletest.Flavor, f flaw) (lifecycletest.Subject, *lifecycletest.Runtime) {
	r := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: flavor, LogFiles: true})
	s := lifecycletest.Subject{Hooks: r.Hooks(), Pod: lifecycletest.Pod{Grace: time.Hour}, Timeout: time.Second}
	var opts lifecycletest.ServerOptions
	if f != nil {
		if interceptor := f(r, &s.Hooks); interceptor != nil {
			opts.Unary = append(opts.Unary, interceptor)
		}
	}
	server := lifecycletest.Start(t, r, opts)
	s.Client, s.Images = server.Client, server.Images
	return s, r
}

func promise(name string) lifecycletest.Promise {
	all := lifecycletest.AllPromises()
	return all[slices.IndexFunc(all, func(p lifecycletest.Promise) bool { return p.Name == name })]
}

func TestStrictRuntimeKeepsTheContract(t *testing.T) {
	opts := lifecycletest.ContractOptions{Extra: lifecycletest.AllPromises(), FailOnSkip: true, Wrap: synctest.Test}
	lifecycletest.Contract(t, opts, func(t *testing.T) lifecycletest.Subject {
		s, _ := subject(t, lifecycletest.Strict, nil)
		return s
	})
}

func TestImitationsBreakWhatTheRealOnesBreak(t *testing.T) {
	for _, flavor := range []lifecycletest.Flavor{lifecycletest.Containerd, lifecycletest.Containerd16, lifecycletest.CRIO} {
		want := []string{"ExitedHolderGivesUpName", "TimesAgreeWithAttempts", "UnknownIsStoppedBeforeCreate", "SandboxTimesAgreeWithAttempts"}
		if flavor == lifecycletest.CRIO {
			want = append(want, "ExitedMeansProcessEnded")
		}
		synctest.Test(t, func(t *testing.T) {
			s, r := subject(t, flavor, nil)
			var broken []string
			for _, p := range lifecycletest.AllPromises() {
				if p.Check(t.Context(), s) != nil {
					broken = append(broken, p.Name)
				}
			}
			if !slices.Equal(broken, want) {
				t.Errorf("%s breaks %v, want %v", flavor, broken, want)
			}
			wantIDs(t, node{Runtime: r, t: t}.sandboxes(nil))
		})
	}
}

// on is a flaw in the handling of one type of request.
func on[Req any](handle func(context.Context, *lifecycletest.Runtime, *Req, grpc.UnaryHandler) (any, error)) flaw {
	return func(r *lifecycletest.Runtime, _ *lifecycletest.Hooks) grpc.UnaryServerInterceptor {
		return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			if req, ok := req.(*Req); ok {
				return handle(ctx, r, req, next)
			}
			return next(ctx, req)
		}
	}
}

func TestBrokenRuntimesFail(t *testing.T) {
	type (
		ctx     = context.Context
		runtime = *lifecycletest.Runtime
		handler = grpc.UnaryHandler
	)
	var serial atomic.Uint32
	noReservation := on(func(ctx ctx, _ runtime, req *runtimeapi.CreateContainerRequest, next handler) (any, error) {
		req.Config.Metadata.Attempt = serial.Add(1)
		return next(ctx, req)
	})
	removeAll := func(ctx ctx, r runtime) {
		all, _ := r.ListContainers(ctx, nil)
		for _, c := range all.Containers {
			_, _ = r.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: c.Id})
		}
	}
	hooked := func(edit func(runtime, *lifecycletest.Hooks)) flaw {
		return func(r runtime, h *lifecycletest.Hooks) grpc.UnaryServerInterceptor { edit(r, h); return nil }
	}
	for _, tc := range []struct {
		promise, says string
		flaw          flaw
	}{
		{"LiveHolderKeepsName", "c2 was created under the name of c1", noReservation},
		{"LiveHolderKeepsName", "NotFound", on(func(ctx ctx, _ runtime, req *runtimeapi.CreateContainerRequest, next handler) (any, error) {
			if resp, err := next(ctx, req); err == nil {
				return resp, nil
			}
			return nil, status.Error(codes.NotFound, "no free name")
		})},
		{"ReadySandboxKeepsName", "s2 was created under the name of s1", on(func(ctx ctx, _ runtime, req *runtimeapi.RunPodSandboxRequest, next handler) (any, error) {
			req.Config.Metadata.Attempt = serial.Add(1)
			return next(ctx, req)
		})},
		{"ConcurrentCreatesMakeOne", "was created under the name", noReservation},
		{"ConcurrentCreatesMakeOne", "every creation failed", hooked(func(r runtime, _ *lifecycletest.Hooks) {
			r.Inject(lifecycletest.Fault{Method: "CreateContainer", Err: errBusy})
		})},
		{"ExitedHolderGivesUpName", "listed [c1 c2], want [c2]", noReservation},
		{"RemovalFreesOnlyItsOwnName", "c3 was created under the name of c2", on(func(ctx ctx, r runtime, req *runtimeapi.RemoveContainerRequest, next handler) (any, error) {
			removeAll(ctx, r) // by name
			return next(ctx, req)
		})},
		{"PodsAreToldApartByUID", "is reserved", on(func(ctx ctx, _ runtime, req *runtimeapi.RunPodSandboxRequest, next handler) (any, error) {
			req.Config.Metadata.Uid = ""
			return next(ctx, req)
		})},
		{"PodsAreToldApartByUID", "listed [c1 c2]", on(func(ctx ctx, _ runtime, _ *runtimeapi.ListContainersRequest, next handler) (any, error) {
			return next(ctx, &runtimeapi.ListContainersRequest{})
		})},
		{"TimesAgreeWithAttempts", "by listings of one container each", on(func(ctx ctx, r runtime, req *runtimeapi.ListContainersRequest, _ handler) (any, error) {
			resp, err := r.ListContainers(ctx, req)
			if req.Filter.Id == "c1" {
				resp.Containers[0].CreatedAt += int64(time.Hour)
			}
			return resp, err
		})},
		{"UnknownIsStoppedBeforeRemove", "c1 was removed and its process lives", on(func(ctx, runtime, *runtimeapi.RemoveContainerRequest, handler) (any, error) {
			return &runtimeapi.RemoveContainerResponse{}, nil
		})},
		{"StopEndsTheProcess", "succeeded and its process lives", on(func(ctx, runtime, *runtimeapi.StopContainerRequest, handler) (any, error) {
			return &runtimeapi.StopContainerResponse{}, nil
		})},
		{"GraceIsKept", "returned after 59m59s", on(func(ctx ctx, _ runtime, req *runtimeapi.StopContainerRequest, next handler) (any, error) {
			req.Timeout--
			return next(ctx, req)
		})},
		{"GraceIsKept", "DeadlineExceeded", on(func(ctx ctx, _ runtime, req *runtimeapi.StopContainerRequest, next handler) (any, error) {
			req.Timeout *= 2
			return next(ctx, req)
		})},
		{"AbandonedStopKillsNothing", "c1 was killed when the caller left", on(func(ctx ctx, r runtime, req *runtimeapi.StopContainerRequest, next handler) (any, error) {
			defer func() { _ = r.Exit(req.ContainerId, 137) }()
			return next(ctx, req)
		})},
		{"StoppedSandboxRunsNothing", "c2 was started in a stopped sandbox", on(func(_ ctx, r runtime, _ *runtimeapi.StopPodSandboxRequest, _ handler) (any, error) {
			_ = r.Exit("c1", 137)
			return &runtimeapi.StopPodSandboxResponse{}, nil
		})},
		{"RestartKeepsContainers", "timed out waiting for c1 to be CONTAINER_RUNNING", hooked(func(r runtime, h *lifecycletest.Hooks) {
			h.Restart = func() error { removeAll(context.Background(), r); return nil }
		})},
		{"TimesAgreeWithAttempts", "Hooks.StepClock: rpc error", hooked(func(_ runtime, h *lifecycletest.Hooks) {
			h.StepClock = func(time.Duration) error { return errBusy }
		})},
		{"LiveHolderKeepsName", "clean up: stop sandbox s1", hooked(func(r runtime, _ *lifecycletest.Hooks) {
			r.Inject(lifecycletest.Fault{Method: "ListContainers", Err: errBusy})
			r.Inject(lifecycletest.Fault{Method: "StopPodSandbox", Err: errBusy})
		})},
	} {
		t.Run(tc.promise, func(t *testing.T) { wantBroken(t, tc.promise, tc.says, tc.flaw) })
	}
}

// wantBroken requires that a flaw in the strict runtime breaks a promise, and
// that the failure says why.
func wantBroken(t *testing.T, name, says string, f flaw) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := subject(t, lifecycletest.Strict, f)
		p := promise(name)
		err := p.Check(t.Context(), s)
		if err == nil || !strings.HasPrefix(err.Error(), p.Name+" is broken. "+p.Rule) || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v\nwant the promise, and %q", err, says)
		}
	})
}

func TestRuntimeThatDoesNothingKeepsNoPromise(t *testing.T) {
	s, r := subject(t, lifecycletest.Strict, nil)
	r.Inject(lifecycletest.Fault{Err: errBusy})
	for _, p := range lifecycletest.AllPromises() {
		if err := p.Check(t.Context(), s); status.Code(err) != codes.Internal {
			t.Errorf("%s: %v", p.Name, err)
		}
	}
}

func TestCheckRefusesWhatItCannotTry(t *testing.T) {
	s, _ := subject(t, lifecycletest.Strict, nil)
	s.Hooks.Alive = nil
	if err := promise("UnknownIsStoppedBeforeCreate").Check(t.Context(), s); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("without a hook: %v", err)
	}
	for _, err := range []error{lifecycletest.Promise{}.Check(t.Context(), s), promise("GraceIsKept").Check(t.Context(), lifecycletest.Subject{})} {
		if !errors.Is(err, lifecycletest.ErrInvalid) {
			t.Errorf("got %v, want ErrInvalid", err)
		}
	}
}

// The suite fails a real test here, so that test runs in a process of its own.
func TestContractReportsToGoTest(t *testing.T) {
	if flag.Arg(0) == "child" {
		opts := lifecycletest.ContractOptions{
			Wrap: synctest.Test, Extra: lifecycletest.KubeletPromises(), Skip: []string{"ExitedMeansProcessEnded", "NoSuchPromise"},
		}
		lifecycletest.Contract(t, opts, func(t *testing.T) lifecycletest.Subject {
			switch path.Base(t.Name()) {
			case "GraceIsKept":
				t.Skip()
			case "StoppedSandboxRunsNothing":
				return lifecycletest.Subject{Client: lifecycletest.Start(t, panicky{toy.New()}, lifecycletest.ServerOptions{}).Client}
			}
			s, _ := subject(t, lifecycletest.CRIO, nil)
			s.Hooks.StepClock = nil
			return s
		})
		return
	}
	out, err := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$", "child").CombinedOutput()
	for _, want := range []string{
		"--- PASS: " + t.Name() + "/LiveHolderKeepsName",
		"--- FAIL: " + t.Name() + "/ExitedHolderGivesUpName", "c1 attempt 0 CONTAINER_EXITED",
		"--- SKIP: " + t.Name() + "/TimesAgreeWithAttempts", "needs Hooks.StepClock",
		"--- SKIP: " + t.Name() + "/GraceIsKept",
		"--- SKIP: " + t.Name() + "/ExitedMeansProcessEnded", `Skip has "NoSuchPromise"`,
		"--- FAIL: " + t.Name() + "/StoppedSandboxRunsNothing", "panicky.CreateContainer",
		"--- PASS: " + t.Name() + "/VersionIsAccepted",
	} {
		if err == nil || !strings.Contains(string(out), want) {
			t.Fatalf("want a failure with %q; got %v:\n%s", want, err, out)
		}
	}
}
