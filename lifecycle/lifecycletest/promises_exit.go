package lifecycletest

import (
	"fmt"
	"strings"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// failureCode does not fit a signed byte, and is no signal's code.
const failureCode = 200

func exitIsNoticed(tr *trial) {
	sandbox := tr.sandboxRecord(tr.sandboxID)
	// A runtime may lose failures, or report every exit that it did not ask for as one.
	for _, code := range []int{failureCode, 0} {
		id := tr.startExiting(code, 0)
		tr.requireExitNoticed(id, code)
		// Restarting it is the kubelet's business, and so is removing it.
		before := tr.record(id)
		tr.pause(moment)
		tr.requireUnchanged("a moment after its exit", before)
		tr.stopAtOnce(id)
		got := tr.status(id).GetExitCode()
		tr.require(int(got) == code, "%s exited with %d, and after a stop has the exit code %d", id, code, got)
	}
	tr.requireUnchanged("after its containers exited", sandbox)
}

// startExiting starts a container whose process will exit without being stopped:
// by Hooks.Exit in requireExitNoticed, or else by its command, after some seconds.
func (tr *trial) startExiting(code, after int) string {
	name := fmt.Sprintf("exit-%d", code)
	if tr.Hooks.Exit != nil {
		return tr.runNamed(name)
	}
	script := fmt.Sprintf("exit %d", code)
	if after > 0 {
		script = fmt.Sprintf("sleep %d; %s", after, script)
	}
	req := tr.Pod.CreateRequest(tr.sandboxID, name, 0)
	req.Config.Command, req.Config.Args = []string{"sh", "-c", script}, nil
	resp, err := try(tr, tr.Client.CreateContainer, req)
	if err == nil {
		err = tr.tryStart(resp.GetContainerId())
	}
	if err != nil {
		tr.skipWithoutShell()
	}
	tr.require(err == nil, "run a container with the command %q: %w", req.Config.Command, err)
	return resp.GetContainerId()
}

func (tr *trial) requireExitNoticed(id string, code int) {
	if tr.Hooks.Exit != nil {
		tr.hook("Exit", func() error { return tr.Hooks.Exit(id, code) })
	}
	// The kubelet asks for no status until a listing has changed.
	noticed := tr.poll(func() bool { return tr.listed(id, nil).GetState() == exited })
	if tr.Hooks.Exit == nil && !tr.ranCommand(id) {
		tr.skipWithoutShell()
	}
	tr.require(noticed, "the process of %s exited, and after %v it is not listed as exited", id, tr.Timeout)
	// This is not requireExited, since Hooks.Alive may never have seen the process.
	tr.requireState("after its process exited", id, exited)
	status := tr.status(id)
	tr.require(int(status.GetExitCode()) == code, "%s exited with %d and has the exit code %d", id, code, status.GetExitCode())
	tr.require(status.GetStartedAt() != 0, "the status of the exited %s has no StartedAt", id)
	tr.requireFinishedAt(status)
	tr.requireReason(status)
}

// ranCommand reports whether there is proof that a container's shell ran and ended.
func (tr *trial) ranCommand(id string) bool {
	const cannotExecute, notFound = 126, 127
	status := tr.status(id)
	if status.GetState() == exited {
		return status.GetExitCode() != cannotExecute && status.GetExitCode() != notFound
	}
	return status.GetState() == running && tr.Hooks.Alive != nil && !tr.alive(id)
}

// skipWithoutShell tells a runtime that runs no commands from one that misses exits.
func (tr *trial) skipWithoutShell() {
	resp, _ := try(tr, tr.Client.ExecSync, &runtimeapi.ExecSyncRequest{ContainerId: tr.runNamed("shell"), Cmd: []string{"sh", "-c", "echo $((6*7))"}})
	if strings.TrimSpace(string(resp.GetStdout())) != "42" {
		tr.skip("Hooks.Exit, since the pod's container runs no shell")
	}
}

// requireFinishedAt does not compare with StartedAt, which containerd takes after
// a short process may have exited. The second of slack is for a runtime that moves
// creation times forward to keep them in order.
func (tr *trial) requireFinishedAt(status *runtimeapi.ContainerStatus) {
	tr.require(status.GetFinishedAt() != 0, "the status of the exited %s has no FinishedAt", status.GetId())
	tr.require(status.GetFinishedAt() >= status.GetCreatedAt()-int64(time.Second), "the FinishedAt of %s is before its CreatedAt", status.GetId())
}

// requireReason requires that the reason, which is optional, does not contradict
// what happened. Operators and Job policies act on it.
func (tr *trial) requireReason(status *runtimeapi.ContainerStatus) {
	contrary := "Completed"
	if status.GetExitCode() == 0 {
		contrary = "Error"
	}
	reason := status.GetReason()
	tr.require(reason != contrary && reason != "OOMKilled", "%s has the exit code %d and the reason %q", status.GetId(), status.GetExitCode(), reason)
}

// requireKilled requires the status of a process that SIGKILL has ended.
func (tr *trial) requireKilled(when, id string) {
	tr.requireExited(when, id)
	status := tr.status(id)
	tr.require(status.GetExitCode() == exitKilled, "%s, %s has the exit code %d, want %d", when, id, status.GetExitCode(), exitKilled)
	tr.requireReason(status)
}

func killIsReported(tr *trial) {
	id := tr.runDeaf()
	tr.kill(id)
	tr.requireKilled("after a stop with no grace period", id)
}

func exitIsFinal(tr *trial) {
	id := tr.run(0)
	tr.stop(id)
	tr.waitFor(id, exited)
	before := tr.record(id)

	tr.require(tr.tryStart(id) != nil, "a start of the exited %s succeeded", id)
	tr.requireExited("after a second start", id)
	probe, err := try(tr, tr.Client.ExecSync, &runtimeapi.ExecSyncRequest{ContainerId: id, Cmd: []string{"true"}, Timeout: 1})
	tr.require(err != nil || probe.GetExitCode() != 0, "ExecSync in the exited %s succeeded", id)
	tr.pause(moment)
	tr.requireUnchanged("after a second start", before)
	tr.stopAtOnce(id)
}

func laterStopsChangeNothing(tr *trial) {
	id := tr.run(0)
	tr.stop(id)
	tr.waitFor(id, exited)
	before := tr.record(id)
	tr.pause(time.Second)
	tr.stop(id)
	tr.kill(id)
	tr.requireUnchanged("after a second stop", before)
	tr.stopSandbox(tr.sandboxID)
	tr.requireUnchanged("after the stop of its sandbox", before)
}

func timesAreRecorded(tr *trial) {
	// Each pause makes the next time later, even on a clock that counts whole seconds.
	const tick = time.Second
	start := time.Now()
	tr.pullImage()
	tr.sandboxID = tr.runSandbox(tr.Pod.RunRequest(0))
	sandboxTime := tr.sandboxStatus(tr.sandboxID).GetCreatedAt()
	tr.pause(tick)
	id := tr.create(0)
	whenCreated := tr.status(id)
	tr.require(whenCreated.GetFinishedAt() == 0, "%s has a FinishedAt before its start", id)
	tr.require(whenCreated.GetStartedAt() == 0, "%s has a StartedAt before its start", id)
	tr.pause(tick)
	tr.start(id)
	whenRunning := tr.status(id)
	tr.require(whenRunning.GetFinishedAt() == 0, "%s has a FinishedAt while it runs", id)
	tr.pause(tick)
	tr.kill(id)
	tr.stopSandbox(tr.sandboxID)
	final := tr.status(id)

	// The runtime's clock need not be the test's, so only the scale is checked.
	// Today in microseconds, read as nanoseconds, is still in January 1970.
	previous, previousName := time.Date(1971, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano(), "1971"
	for _, t := range []struct {
		name        string
		first, last int64
	}{
		{"the sandbox's CreatedAt", sandboxTime, tr.sandboxStatus(tr.sandboxID).GetCreatedAt()},
		{"CreatedAt", whenCreated.GetCreatedAt(), final.GetCreatedAt()},
		{"StartedAt", whenRunning.GetStartedAt(), final.GetStartedAt()},
		{"FinishedAt", final.GetFinishedAt(), tr.status(id).GetFinishedAt()},
	} {
		tr.require(t.first > previous, "%s is %d, which in nanoseconds is not after %s (%d)", t.name, t.first, previousName, previous)
		tr.require(t.first == t.last, "%s changed from %d to %d", t.name, t.first, t.last)
		previous, previousName = t.first, t.name
	}
	span, elapsed := time.Duration(final.GetFinishedAt()-sandboxTime), time.Since(start)
	tr.require(span < elapsed+tr.Timeout, "by its times the pod lived for %v, and the check took %v", span, elapsed)

	requireAgree := func(id string, listed, status int64) {
		tr.require(time.Duration(listed-status).Abs() < tick, "%s is listed with the CreatedAt %d, and its status has %d", id, listed, status)
	}
	requireAgree(id, tr.listed(id, nil).GetCreatedAt(), final.GetCreatedAt())
	requireAgree(tr.sandboxID, tr.listedSandbox(tr.sandboxID).GetCreatedAt(), sandboxTime)
}
