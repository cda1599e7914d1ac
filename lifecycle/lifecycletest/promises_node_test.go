//go:build go1.25

package lifecycletest_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// bug is a flaw, the promise that must catch it, and part of what that must say.
type bug struct {
	name, promise, says string
	flaw                flaw
}

// wantCaught checks each bug with the default pod and timeout.
func wantCaught(t *testing.T, bugs []bug) {
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, _ := subject(t, lifecycletest.Strict, b.flaw)
				s.Pod, s.Timeout = lifecycletest.Pod{}, 0
				p := promise(b.promise)
				err := p.Check(t.Context(), s)
				if err == nil || !strings.HasPrefix(err.Error(), p.Name+" is broken. "+p.Rule) || !strings.Contains(err.Error(), b.says) {
					t.Errorf("got %v\nwant %s broken, and %q", err, p.Name, b.says)
				}
			})
		})
	}
}

// incoming is a call on its way to a flawed runtime.
type incoming[Req any] struct {
	*lifecycletest.Runtime
	ctx  context.Context
	req  *Req
	next grpc.UnaryHandler
}

type (
	runCall           = incoming[runtimeapi.RunPodSandboxRequest]
	stopSandboxCall   = incoming[runtimeapi.StopPodSandboxRequest]
	removeSandboxCall = incoming[runtimeapi.RemovePodSandboxRequest]
	createCall        = incoming[runtimeapi.CreateContainerRequest]
	startCall         = incoming[runtimeapi.StartContainerRequest]
	stopCall          = incoming[runtimeapi.StopContainerRequest]
	removeCall        = incoming[runtimeapi.RemoveContainerRequest]
)

func (c incoming[Req]) pass() (any, error) { return c.next(c.ctx, c.req) }

func (c incoming[Req]) stateOf(id string) runtimeapi.ContainerState {
	resp, _ := c.ContainerStatus(c.ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
	return resp.GetStatus().GetState()
}

func (c incoming[Req]) containers() []*runtimeapi.Container {
	resp, _ := c.ListContainers(c.ctx, nil)
	return resp.GetContainers()
}

func (c incoming[Req]) removeContainers() {
	for _, other := range c.containers() {
		_, _ = c.RemoveContainer(c.ctx, &runtimeapi.RemoveContainerRequest{ContainerId: other.Id})
	}
}

func (c incoming[Req]) killAll() {
	for _, id := range c.Live() {
		_ = c.Exit(id, 137)
	}
}

// instead replaces the handling of one type of request.
func instead[Req any](handle func(incoming[Req]) (any, error)) flaw {
	return on(func(ctx context.Context, r *lifecycletest.Runtime, req *Req, next grpc.UnaryHandler) (any, error) {
		return handle(incoming[Req]{r, ctx, req, next})
	})
}

// first does something before the runtime gets the call, and then after it.
func first[Req any](do func(incoming[Req])) flaw {
	return instead(func(c incoming[Req]) (any, error) { do(c); return c.pass() })
}

func then[Req any](do func(incoming[Req])) flaw {
	return instead(func(c incoming[Req]) (any, error) { defer do(c); return c.pass() })
}

// answering replaces the errors of a method that have a code. With a nil error
// they become empty replies.
func answering(method string, code codes.Code, with error) flaw {
	return func(*lifecycletest.Runtime, *lifecycletest.Hooks) grpc.UnaryServerInterceptor {
		return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			resp, err := next(ctx, req)
			if path.Base(info.FullMethod) == method && status.Code(err) == code {
				return &runtimeapi.StartContainerResponse{}, with // an empty message reads as any other
			}
			return resp, err
		}
	}
}

func injecting(fault lifecycletest.Fault) flaw {
	return func(r *lifecycletest.Runtime, _ *lifecycletest.Hooks) grpc.UnaryServerInterceptor {
		r.Inject(fault)
		return nil
	}
}

// both puts one flaw in front of another.
func both(outer, inner flaw) flaw {
	return func(r *lifecycletest.Runtime, h *lifecycletest.Hooks) grpc.UnaryServerInterceptor {
		a, b := outer(r, h), inner(r, h)
		if a == nil {
			return b
		}
		if b == nil {
			return a
		}
		return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			return a(ctx, req, info, func(ctx context.Context, req any) (any, error) { return b(ctx, req, info, next) })
		}
	}
}

// when applies a flaw once the flag is set.
func when(flag *atomic.Bool, f flaw) flaw {
	return func(r *lifecycletest.Runtime, h *lifecycletest.Hooks) grpc.UnaryServerInterceptor {
		flawed := f(r, h)
		return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			if flag.Load() {
				return flawed(ctx, req, info, next)
			}
			return next(ctx, req)
		}
	}
}

// after applies a flaw once there has been a request of one type.
func after[Req any](f flaw) flaw {
	var seen atomic.Bool
	return both(then(func(incoming[Req]) { seen.Store(true) }), when(&seen, f))
}

func afterRestart(f flaw) flaw {
	return func(r *lifecycletest.Runtime, h *lifecycletest.Hooks) grpc.UnaryServerInterceptor {
		var restarted atomic.Bool
		h.Restart = func() error { r.Restart(); restarted.Store(true); return nil }
		return when(&restarted, f)(r, h)
	}
}

// wait reports whether d passed before the caller left.
func wait(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// leakingOnTimeout has a creation take two steps, and keeps the name for ever if
// the caller leaves during the second.
func leakingOnTimeout[Req any](safe, leaky time.Duration, name func(*Req) fmt.Stringer) flaw {
	var leaked sync.Map
	return instead(func(c incoming[Req]) (any, error) {
		if _, ok := leaked.Load(name(c.req).String()); ok {
			return nil, errors.New("name is reserved")
		}
		if wait(c.ctx, safe) && !wait(c.ctx, leaky) {
			leaked.Store(name(c.req).String(), true)
		}
		return c.pass()
	})
}

func containerName(r *runtimeapi.CreateContainerRequest) fmt.Stringer { return r.Config.Metadata }
func sandboxName(r *runtimeapi.RunPodSandboxRequest) fmt.Stringer     { return r.Config.Metadata }

// neverFreeing refuses every name that has been asked for before.
func neverFreeing[Req any](name func(*Req) fmt.Stringer) flaw {
	var used sync.Map
	return instead(func(c incoming[Req]) (any, error) {
		if _, again := used.LoadOrStore(name(c.req).String(), true); again {
			return nil, errors.New("name is reserved")
		}
		return c.pass()
	})
}

// The name of a sandbox, and of a container, includes the pod's namespace. These
// get a second object past the runtime's own check by giving it another.
func freshNamespace(c runCall)    { c.req.Config.Metadata.Namespace = fmt.Sprint(rand.Uint64()) }
func freshContainer(c createCall) { c.req.Config.Metadata.Name = fmt.Sprint(rand.Uint64()) }

// alone refuses a request while another of its type is under way.
func alone[Req any]() flaw {
	var busy atomic.Bool
	return instead(func(c incoming[Req]) (any, error) {
		wasBusy := busy.Swap(true)
		if wasBusy {
			return nil, errors.New("busy")
		}
		defer busy.Store(false)
		time.Sleep(time.Millisecond)
		return c.pass()
	})
}

// stuckOnTimeout refuses every request of a type once a caller has left during one.
func stuckOnTimeout[Req any]() flaw {
	var stuck atomic.Bool
	return instead(func(c incoming[Req]) (any, error) {
		if stuck.Load() || !wait(c.ctx, 10*time.Millisecond) {
			stuck.Store(true)
			return nil, errors.New("already in progress")
		}
		return c.pass()
	})
}

func TestBugsInCreationAndStartAreCaught(t *testing.T) {
	const ms = time.Millisecond
	var refusals atomic.Int32
	wantCaught(t, []bug{
		{"a container that times out leaks its name", "TimedOutContainerIsRetried", "name is reserved", leakingOnTimeout(0, 5*ms, containerName)},
		{"a container that times out halfway leaks its name", "TimedOutContainerIsRetried", "name is reserved", leakingOnTimeout(40*ms, 60*ms, containerName)},
		{"a container that times out in its last step leaks its name", "TimedOutContainerIsRetried", "name is reserved", leakingOnTimeout(4*time.Second, time.Second, containerName)},
		{"a sandbox that times out leaks its name", "TimedOutSandboxIsRetried", "name is reserved", leakingOnTimeout(0, 5*ms, sandboxName)},
		{"a sandbox that times out in its last step leaks its name", "TimedOutSandboxIsRetried", "name is reserved", leakingOnTimeout(80*ms, 20*ms, sandboxName)},
		{"a container that times out in its first step leaks its name", "TimedOutContainerIsRetried", "name is reserved", leakingOnTimeout(0, 100*time.Microsecond, containerName)},
		{"a container that times out frees its name and is made anyway", "TimedOutContainerIsRetried", "attempt 0 is listed twice", instead(func(c createCall) (any, error) {
			freshContainer(c)
			time.Sleep(50 * ms)
			return c.next(context.WithoutCancel(c.ctx), c.req)
		})},
		{"a sandbox that times out frees its name and is made anyway", "TimedOutSandboxIsRetried", "attempt 0 is listed twice", instead(func(c runCall) (any, error) {
			freshNamespace(c)
			time.Sleep(50 * ms)
			return c.next(context.WithoutCancel(c.ctx), c.req)
		})},
		{"a creation returns a container that was rolled back", "TimedOutContainerIsRetried", "status of c1", then(createCall.removeContainers)},

		{"sandboxes race past the check of the name", "ConcurrentSandboxesMakeOne", "was created under the name of", instead(func(c runCall) (any, error) {
			if listed, _ := c.ListPodSandbox(c.ctx, nil); len(listed.GetItems()) > 0 {
				return nil, errors.New("name is reserved")
			}
			time.Sleep(ms)
			freshNamespace(c)
			return c.pass()
		})},
		{"a refused sandbox frees the holder's name", "ConcurrentSandboxesMakeOne", "was created under the name of", first(func(c runCall) {
			if refusals.Add(1) == 6 {
				freshNamespace(c)
			}
		})},
		{"no sandbox wins the race", "ConcurrentSandboxesMakeOne", "every request failed", instead(func(runCall) (any, error) { return nil, errBusy })},

		{"a second pod is refused while one is starting", "PodsRunInParallel", "busy", alone[runtimeapi.RunPodSandboxRequest]()},
		{"a second creation is refused during one in any pod", "PodsRunInParallel", "busy", alone[runtimeapi.CreateContainerRequest]()},
		{"starts race past the check of the state", "ContainerStartsOnce", "at once both succeeded", instead(func(c startCall) (any, error) {
			if c.stateOf(c.req.ContainerId) != created {
				return c.pass()
			}
			time.Sleep(ms)
			_, _ = c.pass()
			return &runtimeapi.StartContainerResponse{}, nil
		})},
		{"a second start succeeds", "ContainerStartsOnce", "a second start of the running c1 succeeded", answering("StartContainer", codes.Unknown, nil)},
		{"a refused start kills the container", "ContainerStartsOnce", "after a second start, the status of c1 says CONTAINER_EXITED", first(startCall.killAll)},
		{"a start returns before the container runs", "ContainerStartsOnce", "when its start returned, the status of c1 says CONTAINER_CREATED", instead(func(c startCall) (any, error) {
			time.AfterFunc(ms, func() { _, _ = c.StartContainer(context.Background(), c.req) })
			return &runtimeapi.StartContainerResponse{}, nil
		})},
		{"the process ends soon after the call that started it", "ContainerStartsOnce", "says CONTAINER_EXITED", then(func(c startCall) { time.AfterFunc(ms, c.killAll) })},
		{"a start of an exited container succeeds", "ExitIsFinal", "a start of the exited c1 succeeded", answering("StartContainer", codes.Unknown, nil)},
		{"a start of a missing container succeeds", "RemovedContainerIsGone", "a start of the removed c3 succeeded", answering("StartContainer", codes.NotFound, nil)},
		{"a start in a stopped sandbox succeeds", "SandboxStopKillsEveryContainer", "c3 was started in a stopped sandbox", answering("StartContainer", codes.Unknown, nil)},
		{"a creation in a missing sandbox succeeds", "RemovedSandboxIsGone", "was created in the removed sandbox", answering("CreateContainer", codes.NotFound, nil)},
		{"a name ignores the container's own", "OtherContainersAreLeftAlone", "create sibling attempt 0", first(func(c createCall) { c.req.Config.Metadata.Name = "app" })},
		{"a new attempt removes the last", "OtherContainersAreLeftAlone", "after the start of the next attempt: status of c1", first(func(c createCall) {
			if c.req.Config.Metadata.Attempt == 1 {
				_, _ = c.RemoveContainer(c.ctx, &runtimeapi.RemoveContainerRequest{ContainerId: "c1"})
			}
		})},
	})
}

// grace is a flaw in how a stop's timeout is read.
func grace(edit func(seconds int64) int64) flaw {
	return first(func(c stopCall) { c.req.Timeout = edit(c.req.Timeout) })
}

// locking makes the calls of a method, or all calls, wait for a stop under way.
func locking(method string) flaw {
	return func(*lifecycletest.Runtime, *lifecycletest.Hooks) grpc.UnaryServerInterceptor {
		lock := make(chan struct{}, 1) // a wait for a sync.Mutex would stop the bubble's clock
		return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			stop, _ := req.(*runtimeapi.StopContainerRequest)
			if method == "" || path.Base(info.FullMethod) == method || stop.GetTimeout() > 0 {
				select {
				case lock <- struct{}{}:
					defer func() { <-lock }()
				case <-ctx.Done():
					return nil, ctx.Err()
				}
			}
			return next(ctx, req)
		}
	}
}

// whileStopping handles a stop that comes during another of the same container.
func whileStopping(second func(stopCall) (any, error)) flaw {
	var stopping sync.Map
	return instead(func(c stopCall) (any, error) {
		if _, again := stopping.LoadOrStore(c.req.ContainerId, true); again {
			return second(c)
		}
		defer stopping.Delete(c.req.ContainerId)
		return c.pass()
	})
}

// byWallClock ends a grace period by the runtime's wall clock, which it polls.
func byWallClock(late func(start, now time.Time, grace time.Duration) bool) flaw {
	return func(r *lifecycletest.Runtime, h *lifecycletest.Hooks) grpc.UnaryServerInterceptor {
		var offset atomic.Int64
		h.StepClock = func(d time.Duration) error { offset.Add(int64(d)); return nil }
		now := func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
		return instead(func(c stopCall) (any, error) {
			for start := now(); !late(start, now(), time.Duration(c.req.Timeout)*time.Second); {
				if !wait(c.ctx, 100*time.Millisecond) {
					return nil, c.ctx.Err()
				}
			}
			c.req.Timeout = 0
			return c.pass()
		})(r, h)
	}
}

func TestBugsInStopsAreCaught(t *testing.T) {
	stopped := &runtimeapi.StopContainerResponse{}
	wantCaught(t, []bug{
		{"the stop signal is never sent", "StopSignalIsSent", "did not succeed within 10s", first(func(c stopCall) { _ = c.IgnoreSignals(c.req.ContainerId) })},
		{"the stop signal is SIGKILL", "StopSignalIsSent", "has the exit code of SIGKILL", first(stopCall.killAll)},
		{"a stop waits out the grace period of a process that has exited", "StopSignalIsSent", "did not succeed within 10s", then(func(c stopCall) {
			wait(c.ctx, time.Duration(c.req.Timeout)*time.Second)
		})},
		{"a stop returns before the exit is recorded", "StopSignalIsSent", "when its stop returned, c1 is listed as CONTAINER_RUNNING", inListing(func(c *runtimeapi.Container) { c.State = running })},

		{"a stop looks for the exit only once", "StopSignalIsSent", "after the process exited in its grace period", instead(func(c stopCall) (any, error) {
			start := time.Now()
			resp, err := c.pass()
			if time.Since(start) > 0 {
				wait(c.ctx, time.Duration(c.req.Timeout)*time.Second)
			}
			return resp, err
		})},
		{"a stop hides the exit code of the process", "StopSignalIsSent", "exited with 200 and has the exit code 143", after[runtimeapi.StopContainerRequest](
			inStatus(func(s *runtimeapi.ContainerStatus) { s.ExitCode, s.Reason = 143, "" }))},
		{"a stop of an exited container waits out the grace period", "ExitIsFinal", "which has no process", first(func(c stopCall) {
			if c.stateOf(c.req.ContainerId) == exited {
				wait(c.ctx, time.Duration(c.req.Timeout)*time.Second)
			}
		})},
		{"the timer of a stop kills the next attempt", "OtherContainersAreLeftAlone", "the status of c3 says CONTAINER_EXITED", then(func(c stopCall) {
			time.AfterFunc(time.Duration(c.req.Timeout)*time.Second, func() { _ = c.Exit("c3", 137) })
		})},
		{"a stop that was given up leaves no grace for the next", "AbandonedStopIsRetried", "returned after 0s", after[runtimeapi.StopContainerRequest](grace(func(int64) int64 { return 0 }))},
		{"a stop that was given up counts as done", "AbandonedStopIsRetried", "its process lives", after[runtimeapi.StopContainerRequest](instead(func(stopCall) (any, error) { return stopped, nil }))},

		{"SIGKILL comes after ten times the grace period", "KillComesOnTime", "DeadlineExceeded", grace(func(s int64) int64 { return 10 * s })},
		{"SIGKILL comes after twice the grace period", "KillComesOnTime", "of 3s returned after 6s", grace(func(s int64) int64 { return 2 * s })},
		{"SIGKILL comes two seconds late", "KillComesOnTime", "returned after 2s", grace(func(s int64) int64 { return s + 2 })},
		{"SIGKILL comes a second early", "KillComesOnTime", "of 3s returned after 2s", grace(func(s int64) int64 { return max(s-1, 0) })},
		{"the grace period is at most two seconds", "KillComesOnTime", "of 3s returned after 2s", grace(func(s int64) int64 { return min(s, 2) })},
		{"the grace period is at most two minutes", "KillComesOnTime", "of 10m0s returned after 2m0s", grace(func(s int64) int64 { return min(s, 120) })},
		{"the grace period is at least two seconds", "KillComesOnTime", "of 0s returned after 2s", grace(func(s int64) int64 { return max(s, 2) })},
		{"SIGKILL never comes", "KillComesOnTime", "succeeded and its process lives", instead(func(stopCall) (any, error) { return stopped, nil })},

		{"a second stop succeeds at once", "ShortestGraceWins", "succeeded and its process lives", whileStopping(func(stopCall) (any, error) { return stopped, nil })},
		{"a second stop is refused", "ShortestGraceWins", "already stopping", whileStopping(func(stopCall) (any, error) { return nil, errors.New("already stopping") })},
		{"a second stop kills at once", "ShortestGraceWins", "of 1s returned after 0s", whileStopping(func(c stopCall) (any, error) { c.killAll(); return c.pass() })},
		{"a second stop waits for the first", "ShortestGraceWins", "DeadlineExceeded", locking("StopContainer")},
		{"a stop does not notice that another has killed", "ShortestGraceWins", "did not return", then(func(c stopCall) {
			if c.req.Timeout > 1 {
				wait(c.ctx, time.Minute)
			}
		})},

		{"a stop holds the runtime's one lock", "StopHoldsUpNoOtherCall", "status of c1: rpc error: code = DeadlineExceeded", locking("")},
		{"a stop holds up listings", "StopHoldsUpNoOtherCall", "list containers", locking("ListContainers")},
		{"a stop holds up creations", "StopHoldsUpNoOtherCall", "create sibling", locking("CreateContainer")},
		{"a stop holds up other stops", "StopHoldsUpNoOtherCall", "stop c2", locking("StopContainer")},
		{"a stop holds up stats", "StopHoldsUpNoStats", "ListContainerStats", locking("ListContainerStats")},
		{"a stop holds up probes", "StopHoldsUpNoOtherCall", "ExecSync in c2", locking("ExecSync")},
		{"a stop holds up the stop of its sandbox", "SandboxStopEndsGrace", "stop the sandbox", locking("StopPodSandbox")},
		{"a stop holds up other pods", "StopHoldsUpNoOtherCall", "run a sandbox", locking("RunPodSandbox")},
		{"a container is exited as soon as its stop begins", "StopHoldsUpNoOtherCall", "during its grace period, the status of c1 says CONTAINER_EXITED", first(func(c stopCall) {
			_ = c.MisreportExit(c.req.ContainerId)
		})},

		{"a step forward ends the grace period", "ClockStepChangesNothing", "after the clock stepped forward", byWallClock(func(start, now time.Time, grace time.Duration) bool {
			return now.Sub(start) >= grace
		})},
		{"a step back prolongs the grace period", "ClockStepChangesNothing", "after the clock stepped back, the stop of c1", byWallClock(func(start, now time.Time, grace time.Duration) bool {
			return grace == time.Second && now.Sub(start) >= grace
		})},

		{"a stop passes over an unknown container", "UnknownCanBeStopped", "the stop of c1 succeeded and its process lives", instead(func(c stopCall) (any, error) {
			if c.stateOf(c.req.ContainerId) == unknown {
				return stopped, nil
			}
			return c.pass()
		})},
		{"a sandbox's stop passes over an unknown container", "UnknownCanBeStopped", "the process of c2 lives", instead(func(stopSandboxCall) (any, error) {
			return &runtimeapi.StopPodSandboxResponse{}, nil
		})},
		{"an unknown container is not listed", "UnknownCanBeStopped", "c1 is not listed", reply(func(r *runtimeapi.ListContainersResponse) {
			r.Containers = slices.DeleteFunc(r.Containers, func(c *runtimeapi.Container) bool { return c.State == unknown })
		})},
		{"a stop of a created container fails", "RemovedContainerIsGone", "not running", instead(func(c stopCall) (any, error) {
			if c.stateOf(c.req.ContainerId) == created {
				return nil, errors.New("not running")
			}
			return c.pass()
		})},
		{"a stop kills the whole pod", "OtherContainersAreLeftAlone", "after the stop of c1, the status of c2 says CONTAINER_EXITED", then(stopCall.killAll)},
		{"a sandbox ends with its last container", "OtherContainersAreLeftAlone", "of s1 changed", then(func(c stopCall) {
			if len(c.Live()) == 0 {
				_ = c.MakeNotReady("s1")
			}
		})},

		{"a sandbox's stop kills only one container", "SandboxStopKillsEveryContainer", "the process of c2 lives", instead(func(c stopSandboxCall) (any, error) {
			_ = c.Exit("c1", 137)
			return &runtimeapi.StopPodSandboxResponse{}, nil
		})},
		{"a sandbox's stop grants a grace period", "SandboxStopKillsEveryContainer", "stop the sandbox: rpc error: code = DeadlineExceeded", first(func(c stopSandboxCall) {
			_, _ = c.StopContainer(c.ctx, &runtimeapi.StopContainerRequest{ContainerId: "c1", Timeout: 30})
		})},
		{"a sandbox's stop removes its containers", "SandboxStopKillsEveryContainer", "status of c1: rpc error: code = NotFound", then(stopSandboxCall.removeContainers)},
		{"a sandbox's stop kills the pods of its name", "OtherSandboxesAreLeftAlone", "says CONTAINER_EXITED", then(stopSandboxCall.killAll)},
		{"a sandbox's stop stops its successor", "OtherSandboxesAreLeftAlone", "of s3 changed", then(func(c stopSandboxCall) { _ = c.MakeNotReady("s3") })},
	})
}

func TestBugsInExitsAreCaught(t *testing.T) {
	type container = runtimeapi.ContainerStatus
	onceExited := func(edit func(*container)) flaw {
		return inStatus(func(s *container) {
			if s.State == exited {
				edit(s)
			}
		})
	}
	wantCaught(t, []bug{
		{"an exit is missed", "ExitIsNoticed", "it is not listed as exited", inListing(func(c *runtimeapi.Container) { c.State = running })},
		{"an exit is only in the listing", "ExitIsNoticed", "the status of c1 says CONTAINER_RUNNING", inStatus(func(s *container) { s.State = running })},
		{"every failure has the exit code 1", "ExitIsNoticed", "exited with 200 and has the exit code 1", inStatus(func(s *container) { s.ExitCode = min(s.ExitCode, 1) })},
		{"the exit code is a signed byte", "ExitIsNoticed", "has the exit code -56", inStatus(func(s *container) { s.ExitCode = int32(int8(s.ExitCode)) })},
		{"an exit ends the sandbox", "ExitIsNoticed", "of s1 changed", func(r *lifecycletest.Runtime, h *lifecycletest.Hooks) grpc.UnaryServerInterceptor {
			h.Exit = func(id string, code int) error {
				if code == 0 {
					_ = r.MakeNotReady("s1")
				}
				return r.Exit(id, code)
			}
			return nil
		}},
		{"an exit is dated in seconds", "ExitIsNoticed", "is before its CreatedAt", onceExited(func(s *container) { s.FinishedAt /= 1e9 })},
		{"a sandbox's stop leaves no time of exit", "SandboxStopKillsEveryContainer", "has no FinishedAt", onceExited(func(s *container) { s.FinishedAt = 0 })},
		{"the exit is dated in another time zone", "TimesAreRecorded", "the pod lived for 1h", onceExited(func(s *container) { s.FinishedAt += int64(time.Hour) })},
		{"every exit is an error", "ExitIsNoticed", `the exit code 0 and the reason "Error"`, onceExited(func(s *container) { s.Reason = "Error" })},
		{"an exit has no time", "ExitIsNoticed", "has no FinishedAt", inStatus(func(s *container) { s.FinishedAt = 0 })},
		{"every exit code is 0", "KillIsReported", "has the exit code 0, want 137", inStatus(func(s *container) { s.ExitCode, s.Reason = 0, "" })},
		{"the exit code is the signal's number", "KillIsReported", "has the exit code 9", inStatus(func(s *container) { s.ExitCode &= 127 })},
		{"every exit code is 137", "StopSignalIsSent", "has the exit code of SIGKILL", onceExited(func(s *container) { s.ExitCode = 137 })},
		{"every exit is completed", "KillIsReported", `the reason "Completed"`, onceExited(func(s *container) { s.Reason = "Completed" })},
		{"every kill is for want of memory", "KillIsReported", `the reason "OOMKilled"`, onceExited(func(s *container) { s.Reason = "OOMKilled" })},

		{"a sandbox's stop overwrites the exit code", "LaterStopsChangeNothing", "the ExitCode of c1 changed", after[runtimeapi.StopPodSandboxRequest](inStatus(func(s *container) { s.ExitCode = 137 }))},
		{"the time of an exit is always now", "ExitIsFinal", "the FinishedAt of c1 changed", onceExited(func(s *container) { s.FinishedAt = time.Now().UnixNano() })},
		{"a probe of an exited container passes", "ExitIsFinal", "ExecSync in the exited c1 succeeded", answering("ExecSync", codes.Unknown, nil)},

		{"times are in seconds", "TimesAreRecorded", "is not after the sandbox's CreatedAt", inStatus(func(s *container) { s.CreatedAt /= 1e9 })},
		{"a sandbox's time is in microseconds", "TimesAreRecorded", "is not after 1971", inSandboxStatus(func(s *runtimeapi.PodSandboxStatus) { s.CreatedAt /= 1e3 })},
		{"a listing's time is in seconds", "TimesAreRecorded", "c1 is listed with the CreatedAt", inListing(func(c *runtimeapi.Container) { c.CreatedAt /= 1e9 })},
		{"a start overwrites the creation time", "TimesAreRecorded", "CreatedAt changed", inStatus(func(s *container) { s.CreatedAt = max(s.CreatedAt, s.StartedAt) })},
		{"the start is dated at the creation", "TimesAreRecorded", "is not after CreatedAt", inStatus(func(s *container) { s.StartedAt = min(s.CreatedAt, s.StartedAt) })},
		{"the exit is dated at the start", "TimesAreRecorded", "is not after StartedAt", onceExited(func(s *container) { s.FinishedAt = s.StartedAt })},
		{"an exit clears the start time", "TimesAreRecorded", "StartedAt changed", onceExited(func(s *container) { s.StartedAt = 0 })},
		{"an unset time is Go's zero time", "TimesAreRecorded", "has a FinishedAt before its start", inStatus(func(s *container) {
			if s.FinishedAt == 0 {
				s.FinishedAt = time.Time{}.UnixNano()
			}
		})},
	})
}

func TestBugsInRemovalsAreCaught(t *testing.T) {
	removed := &runtimeapi.RemoveContainerResponse{}
	wantCaught(t, []bug{
		{"RemoveContainer removes nothing", "RemovedContainerIsGone", "c1 was removed and its process lives", instead(func(removeCall) (any, error) { return removed, nil })},
		{"RemoveContainer only kills", "RemovedContainerIsGone", "c1 is still listed", instead(func(c removeCall) (any, error) { c.killAll(); return removed, nil })},
		{"a running container cannot be removed", "RemovedContainerIsGone", "still running", instead(func(c removeCall) (any, error) {
			if c.stateOf(c.req.ContainerId) == running {
				return nil, errors.New("still running")
			}
			return c.pass()
		})},
		{"a removed container keeps its name", "RemovedContainerIsGone", "name is reserved", neverFreeing(containerName)},
		{"the status of a removed container is not NotFound", "RemovedContainerIsGone", "has the code Unknown, want NotFound", answering("ContainerStatus", codes.NotFound, errors.New("no such container"))},
		{"the status of a removed container is empty", "RemovedContainerIsGone", "has the code OK, want NotFound", answering("ContainerStatus", codes.NotFound, nil)},
		{"a removal takes the other attempts too", "OtherContainersAreLeftAlone", "status of c3", then(removeCall.removeContainers)},

		{"a probe of a removed container passes", "RemovedContainerIsGone", "ExecSync in the removed", answering("ExecSync", codes.NotFound, nil)},
		{"a container whose start times out stays in a starting state", "TimedOutStartIsReplaced", "and its removal still fails", first(func(c startCall) {
			if !wait(c.ctx, time.Second) {
				c.Inject(lifecycletest.Fault{Method: "RemoveContainer", ID: c.req.ContainerId, Err: errBusy})
			}
		})},
		{"a container in a stopped sandbox cannot be removed", "SandboxStopKillsEveryContainer", "remove c1", after[runtimeapi.StopPodSandboxRequest](answering("RemoveContainer", codes.OK, errBusy))},
		{"a stop that times out blocks its retry", "TimedOutTeardownIsRetried", "StopContainer was given", stuckOnTimeout[runtimeapi.StopContainerRequest]()},
		{"a removal that times out blocks its retry", "TimedOutTeardownIsRetried", "RemoveContainer was given", stuckOnTimeout[runtimeapi.RemoveContainerRequest]()},
		{"a sandbox's stop that times out blocks its retry", "TimedOutTeardownIsRetried", "StopPodSandbox was given", stuckOnTimeout[runtimeapi.StopPodSandboxRequest]()},
		{"a sandbox's removal that times out blocks its retry", "TimedOutTeardownIsRetried", "RemovePodSandbox was given", stuckOnTimeout[runtimeapi.RemovePodSandboxRequest]()},

		{"RemovePodSandbox removes nothing", "RemovedSandboxIsGone", "the process of c1 lives", instead(func(removeSandboxCall) (any, error) { return removed, nil })},
		{"RemovePodSandbox only stops", "RemovedSandboxIsGone", "the sandbox s1 is still listed", instead(func(c removeSandboxCall) (any, error) { c.killAll(); return removed, nil })},
		{"a removed sandbox's containers stay listed", "RemovedSandboxIsGone", "c2 is still listed", after[runtimeapi.RemovePodSandboxRequest](reply(func(r *runtimeapi.ListContainersResponse) {
			r.Containers = append(r.Containers, &runtimeapi.Container{Id: "c2"})
		}))},
		{"a removed sandbox keeps its name", "RemovedSandboxIsGone", "run a sandbox: rpc error: code = Unknown desc = name is reserved", neverFreeing(sandboxName)},
		{"a removed sandbox's containers keep their names", "RemovedSandboxIsGone", "create attempt 0: rpc error: code = Unknown desc = name is reserved", neverFreeing(containerName)},
		{"the status of a removed sandbox is not NotFound", "RemovedSandboxIsGone", "has the code Unknown, want NotFound", answering("PodSandboxStatus", codes.NotFound, errors.New("no such sandbox"))},
		{"a second removal of a sandbox fails", "RemovedSandboxIsGone", "remove the sandbox s1", after[runtimeapi.RemovePodSandboxRequest](instead(func(removeSandboxCall) (any, error) {
			return nil, status.Error(codes.NotFound, "no such sandbox")
		}))},
		{"a stop of a removed sandbox fails", "RemovedSandboxIsGone", "neither success nor NotFound", instead(func(stopSandboxCall) (any, error) { return nil, errBusy })},
		{"a sandbox's removal takes the pod's other containers", "OtherSandboxesAreLeftAlone", "status of c3", then(removeSandboxCall.removeContainers)},
	})
}

func TestBugsInReportsAreCaught(t *testing.T) {
	type stats = runtimeapi.ListContainerStatsResponse
	inStats := func(edit func(*runtimeapi.ContainerStats)) flaw {
		return reply(func(r *stats) {
			for _, s := range r.Stats {
				edit(s)
			}
		})
	}
	wantCaught(t, []bug{
		{"a sandbox loses its annotations", "AnnotationsAreKept", "the status of s1 lacks the annotation", inSandboxStatus(func(s *runtimeapi.PodSandboxStatus) { s.Annotations = nil })},
		{"an empty label is dropped", "AnnotationsAreKept", `lacks the label "example.com/empty"`, inListing(func(c *runtimeapi.Container) { delete(c.Labels, "example.com/empty") })},
		{"an annotation is trimmed", "AnnotationsAreKept", "has altered the annotation", inStatus(func(s *runtimeapi.ContainerStatus) {
			for key, value := range s.Annotations {
				s.Annotations[key] = strings.TrimSpace(value)
			}
		})},
		{"the log path is relative", "LogPathIsReported", `has the LogPath "app_0.log"`, inStatus(func(s *runtimeapi.ContainerStatus) { s.LogPath = path.Base(s.LogPath) })},

		{"a filter by ID ignores the rest", "FiltersAreCombined", "ListContainers by ID and another state", request(func(r *runtimeapi.ListContainersRequest) {
			if id := r.GetFilter().GetId(); id != "" {
				r.Filter = &runtimeapi.ContainerFilter{Id: id}
			}
		})},
		{"a sandbox filter by ID ignores the rest", "FiltersAreCombined", "ListPodSandbox by ID and another state", request(func(r *runtimeapi.ListPodSandboxRequest) {
			if id := r.GetFilter().GetId(); id != "" {
				r.Filter = &runtimeapi.PodSandboxFilter{Id: id}
			}
		})},

		{"stats fail", "StatsCountEachContainerOnce", "ListContainerStats: rpc error", answering("ListContainerStats", codes.OK, errBusy)},
		{"stats are empty", "StatsCountEachContainerOnce", "the stats of the running c1", reply(func(r *stats) { r.Stats = nil })},
		{"stats have a container twice", "StatsCountEachContainerOnce", "c3 has 2 entries", reply(func(r *stats) { r.Stats = append(r.Stats, r.Stats...) })},
		{"stats have no labels", "StatsCountEachContainerOnce", "have the labels map[]", inStats(func(s *runtimeapi.ContainerStats) { s.Attributes.Labels = nil })},
		{"an exited container keeps its figures", "StatsCountEachContainerOnce", "the exited c1 to use no CPU or memory", inStats(func(s *runtimeapi.ContainerStats) {
			s.Memory = &runtimeapi.MemoryUsage{Timestamp: 1, WorkingSetBytes: &runtimeapi.UInt64Value{Value: 1}}
		})},
		{"a removed container keeps its stats", "StatsCountEachContainerOnce", "the removed c1 to leave the stats", reply(func(r *stats) {
			r.Stats = append(r.Stats, &runtimeapi.ContainerStats{Attributes: &runtimeapi.ContainerAttributes{Id: "c1"}})
		})},

		{"stats have no time", "StatsCountEachContainerOnce", "have no Timestamp", inStats(func(s *runtimeapi.ContainerStats) { s.Cpu = &runtimeapi.CpuUsage{} })},
		{"stats have a sandbox twice", "StatsCountEachContainerOnce", "s1 has 2 entries", reply(func(r *runtimeapi.ListPodSandboxStatsResponse) { r.Stats = append(r.Stats, r.Stats...) })},
		{"a removed container has empty stats", "StatsCountEachContainerOnce", "ContainerStats of the removed c1", answering("ContainerStats", codes.NotFound, nil)},
		{"stats ignore their filter", "StatsFiltersAreApplied", "by ID has c2", request(func(r *runtimeapi.ListContainerStatsRequest) { r.Filter = nil })},
		{"a stopped sandbox fails the node's stats", "StatsFiltersAreApplied", "ListContainerStats: rpc error", after[runtimeapi.StopPodSandboxRequest](answering("ListContainerStats", codes.OK, errBusy))},

		{"an annotation is added", "AnnotationsAreKept", `has added the annotation "mine"`, inStatus(func(s *runtimeapi.ContainerStatus) { s.Annotations["mine"] = "1" })},
		{"a log is not reopened", "LogIsReopened", "a new log file of c1", instead(func(incoming[runtimeapi.ReopenContainerLogRequest]) (any, error) {
			return &runtimeapi.ReopenContainerLogResponse{}, nil
		})},
		{"a sandbox's status has stale containers", "EventsReportStartAndExit", "do not have c1 as CONTAINER_EXITED", reply(func(r *runtimeapi.PodSandboxStatusResponse) {
			for _, s := range r.ContainersStatuses {
				s.State = running
			}
		})},
		{"no event is sent", "EventsReportStartAndExit", "sent no CONTAINER_STARTED_EVENT", injecting(lifecycletest.Fault{Method: "GetContainerEvents", Delay: time.Hour})},

		{"a resize leaves the memory limit out", "ResizeIsReported", "after a resize, the status of c1 has the resources", request(func(r *runtimeapi.UpdateContainerResourcesRequest) { r.Linux.MemoryLimitInBytes = 0 })},
		{"a resize of a removed container succeeds", "ResizeIsReported", "a resize of the removed c1", answering("UpdateContainerResources", codes.NotFound, nil)},

		{"an absent image is an error", "MissingImageIsNoError", "NotFound", answering("ImageStatus", codes.OK, status.Error(codes.NotFound, "no such image"))},
		{"an absent image is an empty one", "MissingImageIsNoError", "want none", reply(func(r *runtimeapi.ImageStatusResponse) { r.Image = &runtimeapi.Image{} })},
		{"the removal of an absent image fails", "MissingImageIsNoError", "RemoveImage", answering("RemoveImage", codes.OK, status.Error(codes.NotFound, "no such image"))},
		{"a pull returns no reference", "ImageIsKnownByID", "returned no ImageRef", reply(func(r *runtimeapi.PullImageResponse) { r.ImageRef = "" })},
		{"images are not listed", "ImageIsKnownByID", "ListImages lacks", reply(func(r *runtimeapi.ListImagesResponse) { r.Images = nil })},
		{"a creation takes an image only by name", "ImageIsKnownByID", "no such image", instead(func(c createCall) (any, error) {
			if strings.HasPrefix(c.req.Config.Image.Image, "sha256:") {
				return nil, errors.New("no such image")
			}
			return c.pass()
		})},
	})
}

func TestBugsInRestartsAreCaught(t *testing.T) {
	type (
		container = runtimeapi.ContainerStatus
		sandbox   = runtimeapi.PodSandboxStatus
	)
	forgets := func(field string, f flaw) bug {
		return bug{"a restart forgets the " + field, "RestartKeepsRecords", "after a restart, the " + field, afterRestart(f)}
	}
	wantCaught(t, []bug{
		forgets("ExitCode of c3", inStatus(func(s *container) { s.ExitCode = 0 })),
		forgets("FinishedAt of c3", inStatus(func(s *container) { s.FinishedAt = 0 })),
		forgets("StartedAt of c2", inStatus(func(s *container) { s.StartedAt = 0 })),
		forgets("CreatedAt of c1", inStatus(func(s *container) { s.CreatedAt = time.Now().UnixNano() })),
		forgets("Metadata of c1", inStatus(func(s *container) { s.Metadata.Attempt = 0 })),
		forgets("Annotations of c1", inStatus(func(s *container) { s.Annotations = nil })),
		forgets("LogPath of c1", inStatus(func(s *container) { s.LogPath = "" })),
		forgets("State of c1", inStatus(func(s *container) { s.State = running })),
		forgets("listed Labels of c1", inListing(func(c *runtimeapi.Container) { c.Labels = nil })),
		forgets("listed PodSandboxId of c1", inListing(func(c *runtimeapi.Container) { c.PodSandboxId = "" })),
		forgets("IP of s3", inSandboxStatus(func(s *sandbox) { s.Network = nil })),
		forgets("State of s1", inSandboxStatus(func(s *sandbox) { s.State = 0 })),
		{"a restart forgets exited containers", "RestartKeepsRecords", "after a restart: c3 is not listed", afterRestart(reply(func(r *runtimeapi.ListContainersResponse) {
			r.Containers = slices.DeleteFunc(r.Containers, func(c *runtimeapi.Container) bool { return c.State == exited })
		}))},
		{"a restart forgets sandboxes", "RestartKeepsRecords", "s1 is not listed", afterRestart(reply(func(r *runtimeapi.ListPodSandboxResponse) { r.Items = nil }))},
		{"a restart brings back a removed container", "RestartKeepsRecords", "c4 is still listed", afterRestart(reply(func(r *runtimeapi.ListContainersResponse) {
			r.Containers = append(r.Containers, &runtimeapi.Container{Id: "c4"})
		}))},

		{"a restart loses the index of labels", "RestartKeepsRecords", "c1 is not listed", afterRestart(request(func(r *runtimeapi.ListContainersRequest) {
			if r.GetFilter().GetLabelSelector() != nil {
				r.Filter.Id = "none"
			}
		}))},
		{"a restart stops the watch for exits", "RestartKeepsWatching", "it is not listed as exited", afterRestart(inListing(func(c *runtimeapi.Container) { c.State = running }))},
		{"a restart loses later exit codes", "RestartKeepsWatching", "has the exit code 255", afterRestart(inStatus(func(s *container) { s.ExitCode = 255 }))},

		{"a restart undoes a resize", "RestartKeepsResize", "after a resize and a restart", afterRestart(inStatus(func(s *container) { s.Resources.Linux.Reset() }))},
		{"a restart frees sandbox names", "RestartKeepsControl", "was created under the name of s1", afterRestart(first(freshNamespace))},
		{"a restart frees the names of created containers", "RestartKeepsControl", "was created under the name of c1", afterRestart(first(freshContainer))},
		{"a restart counts IDs from the start", "RestartKeepsControl", "got the ID c1", afterRestart(reply(func(r *runtimeapi.CreateContainerResponse) { r.ContainerId = "c1" }))},
		{"a restart loses the way to signal", "RestartKeepsControl", "did not succeed within 10s", afterRestart(first(func(c stopCall) { _ = c.IgnoreSignals(c.req.ContainerId) }))},
		{"a restart parts containers from their sandbox", "RestartKeepsControl", "the process of c1 lives", afterRestart(instead(func(stopSandboxCall) (any, error) {
			return &runtimeapi.StopPodSandboxResponse{}, nil
		}))},
	})
}
