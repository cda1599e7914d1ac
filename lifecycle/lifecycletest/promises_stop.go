package lifecycletest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// longGrace is a grace period, in seconds, that outlasts any call. It is no longer
// than that needs, since a faulty runtime may wait it out whatever the test does.
func (tr *trial) longGrace() int64 { return 5 * (int64(tr.Timeout/time.Second) + 1) }

// pendingStop is a StopContainer call that goes on beside the trial's steps.
type pendingStop struct {
	what   string
	cancel context.CancelFunc
	done   chan struct{}
	err    error // set before done is closed
}

// beginStop starts a stop and gives it a moment to arrive. The caller must call
// abandon.
func (tr *trial) beginStop(id string, grace int64) *pendingStop {
	ctx, cancel := context.WithCancel(tr.ctx)
	if tr.err != nil {
		cancel()
	}
	stop := &pendingStop{what: fmt.Sprintf("the stop of %s with a grace period of %v", id, seconds(grace)), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(stop.done)
		_, stop.err = tr.Client.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: grace})
	}()
	tr.pause(moment)
	return stop
}

func (s *pendingStop) abandon() {
	s.cancel()
	<-s.done
}

// awaitStop requires that a stop succeeds within a second of grace and the timeout.
func (tr *trial) awaitStop(s *pendingStop, when string) {
	if tr.err != nil {
		return
	}
	select {
	case <-s.done:
		tr.require(s.err == nil, "%s, %s failed: %w", when, s.what, s.err)
	case <-time.After(time.Second + tr.Timeout):
		tr.require(false, "%s, %s did not return", when, s.what)
	}
}

// stopAtOnce stops a container that has no process, and so no reason to wait.
func (tr *trial) stopAtOnce(id string) {
	must(tr, "stop "+id+", which has no process, with a long grace period", tr.Client.StopContainer,
		&runtimeapi.StopContainerRequest{ContainerId: id, Timeout: tr.longGrace()})
}

// force makes a call that has to kill a process that ignores its stop signal. The
// call gets extra time and one retry, because a runtime may signal first: CRI-O
// then waits until about a second before the call's deadline.
func force[Req, Resp any](tr *trial, what string, method func(context.Context, Req, ...grpc.CallOption) (*Resp, error), req Req) {
	_, err := tryWithin(tr, tr.Timeout*3/2, method, req)
	if timedOut(err) {
		_, err = try(tr, method, req)
	}
	tr.require(err == nil, "%s: %w", what, err)
}

func timedOut(err error) bool {
	return status.Code(err) == codes.DeadlineExceeded || errors.Is(err, context.DeadlineExceeded)
}

func (tr *trial) forceStopSandbox() {
	force(tr, "stop the sandbox", tr.Client.StopPodSandbox, &runtimeapi.StopPodSandboxRequest{PodSandboxId: tr.sandboxID})
}

func stopSignalIsSent(tr *trial) {
	var id string
	startup := timed(func() { id = tr.run(0) })
	tr.requireStopsBySignal(id, startup)
	if tr.Hooks.IgnoreSignals == nil || tr.Hooks.Exit == nil {
		return
	}

	// Most programs take a while to shut down.
	id = tr.runNamed("slow")
	tr.ignoreSignals(id)
	stop := tr.beginStop(id, tr.longGrace())
	defer stop.abandon()
	tr.requireRunning("during its grace period", id)
	tr.requireExitNoticed(id, failureCode)
	tr.awaitStop(stop, "after the process exited in its grace period")
	code := tr.status(id).GetExitCode()
	tr.require(code == failureCode, "%s exited with %d in its grace period, and has the exit code %d", id, failureCode, code)
}

// requireStopsBySignal first gives the process as long again as its start took,
// because a PID 1 loses a signal that comes before it has installed its handler.
func (tr *trial) requireStopsBySignal(id string, startup time.Duration) {
	tr.pause(startup + moment)
	grace := tr.longGrace()
	_, err := try(tr, tr.Client.StopContainer, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: grace})
	tr.require(err == nil, "a stop of %s with a grace period of %v did not succeed within %v: %w\n(Subject.Pod's container must exit on its stop signal.)",
		id, seconds(grace), tr.Timeout, err)
	tr.requireExited("when its stop returned", id)
	tr.require(tr.status(id).GetExitCode() != exitKilled, "%s has the exit code of SIGKILL, although its grace period had not ended", id)
}

func killComesOnTime(tr *trial) {
	tr.requireKilledAfter(0)
	// With less than three seconds, a fixed or doubled wait would pass for the right one.
	tr.requireKilledAfter(max(tr.Pod.graceSeconds(), 3))
	// Only a long grace period shows up a cap, such as ten seconds or two minutes.
	if waitsAreFree() {
		tr.requireKilledAfter(600)
	}
}

// waitsAreFree reports whether the clock is that of testing/synctest, which starts
// in the year 2000.
func waitsAreFree() bool { return time.Now().UTC().Year() == 2000 }

// requireKilledAfter times the stop of a process that ignores its signal. A busy
// machine must not break the promise, so the allowance grows with the time that
// the container took to start, and only three late kills in a row count.
func (tr *trial) requireKilledAfter(grace int64) {
	var took, allowed time.Duration
	for i := range 3 {
		var id string
		startup := timed(func() { id = tr.runNamed(fmt.Sprintf("grace-%d-try-%d", grace, i)) })
		tr.ignoreSignals(id)
		took = timed(func() { tr.stopWithin(id, grace) })
		tr.require(took >= seconds(grace), "a stop with a grace period of %v returned after %v", seconds(grace), took)
		tr.requireExited("when its stop returned", id)
		allowed = seconds(grace) + tr.Timeout/10 + 2*startup
		if took <= allowed {
			return
		}
	}
	tr.require(false, "a stop with a grace period of %v returned after %v, and may take %v", seconds(grace), took, allowed)
}

func shortestGraceWins(tr *trial) {
	id := tr.runDeaf()
	long := tr.beginStop(id, tr.longGrace())
	defer long.abandon()
	took := timed(func() { tr.stopWithin(id, 1) })
	tr.require(took >= time.Second, "a second stop with a grace period of 1s returned after %v", took)
	tr.requireKilled("after a second, shorter stop", id)
	tr.awaitStop(long, "after a shorter stop killed the process")

	id = tr.runNamed("second")
	tr.ignoreSignals(id)
	short := tr.beginStop(id, 1)
	defer short.abandon()
	later := tr.beginStop(id, tr.longGrace())
	defer later.abandon()
	tr.awaitStop(short, "when a longer stop followed it")
	tr.awaitStop(later, "after a shorter stop killed the process")
	tr.requireKilled("after a second, longer stop", id)

	id = tr.runNamed("third")
	tr.ignoreSignals(id)
	graceful := tr.beginStop(id, tr.longGrace())
	defer graceful.abandon()
	tr.kill(id)
	tr.awaitStop(graceful, "after a stop with no grace period")
}

// abandonedStopIsRetried is what a restart of the kubelet does to a terminating pod.
func abandonedStopIsRetried(tr *trial) {
	id := tr.runDeaf()
	tr.beginStop(id, tr.longGrace()).abandon()
	tr.pause(moment)
	took := timed(func() { tr.stopWithin(id, 1) })
	tr.require(took >= time.Second, "the retry, with a grace period of 1s, returned after %v", took)
	tr.requireKilled("after the retry of its stop", id)
}

func stopHoldsUpNoOtherCall(tr *trial) {
	id := tr.runDeaf()
	stop := tr.beginStop(id, tr.longGrace())
	defer stop.abandon()
	tr.requireRunning("during its grace period", id)
	must(tr, "Status", tr.Client.Status, &runtimeapi.StatusRequest{})
	tr.listedSandbox(tr.sandboxID)
	tr.sandboxStatus(tr.sandboxID)
	// A runtime need not implement these, but it has to say so in time.
	answered := func(method string, err error) { tr.require(!timedOut(err), "%s: %w", method, err) }
	_, err := try(tr, tr.Client.Version, &runtimeapi.VersionRequest{})
	answered("Version", err)

	sibling := tr.runNamed("sibling")
	_, err = try(tr, tr.Client.ExecSync, &runtimeapi.ExecSyncRequest{ContainerId: sibling, Cmd: []string{"true"}})
	answered("ExecSync in "+sibling, err)
	tr.requireRunning("after an ExecSync in it", sibling)
	tr.kill(sibling)
	tr.remove(sibling)
	other := tr.runSandbox(tr.twin().RunRequest(0))
	tr.stopSandbox(other)
	tr.removeSandbox(other)

	tr.kill(id)
}

func sandboxStopEndsGrace(tr *trial) {
	id := tr.runDeaf()
	stop := tr.beginStop(id, tr.longGrace())
	defer stop.abandon()
	// The container is killed whatever the verdict, or the clean-up would hang too.
	defer func() {
		_, _ = call(tr.ctx, tr.Timeout, tr.Client.StopContainer, &runtimeapi.StopContainerRequest{ContainerId: id})
	}()
	tr.forceStopSandbox()
	tr.awaitStop(stop, "after the sandbox was stopped")
}

func clockStepChangesNothing(tr *trial) {
	id := tr.runDeaf()
	before := tr.record(id)
	// The step forward is the undoing of a step back, so the clock is never ahead.
	stepForward := sync.OnceFunc(tr.stepClock(-time.Hour))
	defer stepForward()
	tr.requireUnchanged("after the clock stepped back", before)

	long := tr.beginStop(id, tr.longGrace())
	defer long.abandon()
	stepForward()
	tr.pause(moment)
	tr.requireRunning("after the clock stepped forward during its grace period", id)

	short := tr.beginStop(id, 1)
	defer short.abandon()
	defer tr.stepClock(-time.Hour)()
	tr.awaitStop(short, "after the clock stepped back")
}

func unknownCanBeStopped(tr *trial) {
	id := tr.runUnknown()
	tr.listed(id, nil)
	tr.listed(id, &runtimeapi.ContainerFilter{LabelSelector: tr.podLabels()})
	tr.stop(id)

	id = tr.runNamed("second")
	tr.makeUnknown(id)
	tr.stopSandbox(tr.sandboxID)
	tr.require(!tr.alive(id), "the sandbox was stopped and the process of %s lives", id)
}

func sandboxStopKillsEveryContainer(tr *trial) {
	first, second, idle := tr.runDeaf(), tr.runNamed("second"), tr.createNamed("idle")
	tr.ignoreSignals(second)
	tr.forceStopSandbox()
	for _, id := range []string{first, second} {
		tr.requireKilled("when the stop of its sandbox returned", id)
	}
	tr.require(tr.tryStart(idle) != nil, "%s was started in a stopped sandbox", idle)

	// The kubelet's garbage collector removes the containers before their sandbox.
	for _, id := range []string{first, idle} {
		tr.stopAtOnce(id)
		tr.remove(id)
		tr.requireGone("after its removal from a stopped sandbox", id)
	}
}
