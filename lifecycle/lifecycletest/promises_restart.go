package lifecycletest

import (
	"slices"
	"time"
)

// restart returns at the runtime's first answer, which the kubelet believes. An
// empty listing from a runtime that is still loading makes it start every pod anew.
func (tr *trial) restart() {
	tr.hook("Restart", tr.Hooks.Restart)
	tr.awaitAnswer()
}

func restartKeepsRecords(tr *trial) {
	stopped := tr.sandboxID
	tr.stopSandbox(stopped)
	removedSandbox := tr.runSandbox(tr.twin().RunRequest(0))
	tr.stopSandbox(removedSandbox)
	tr.removeSandbox(removedSandbox)

	// Attempt 1, so that a runtime that forgets the number is seen to.
	tr.sandboxID = tr.runSandbox(tr.Pod.RunRequest(1))
	create := func(name string) string { return tr.createFrom(tr.Pod.createRequest(tr.sandboxID, 1, name, 1)) }
	idle, live, killed, removed := create("idle"), create("live"), create("killed"), create("removed")
	tr.start(live)
	tr.start(killed)
	tr.ignoreSignalsIfPossible(killed)
	tr.kill(killed)
	tr.remove(removed)
	before := []record{tr.sandboxRecord(stopped), tr.sandboxRecord(tr.sandboxID), tr.record(idle), tr.record(live), tr.record(killed)}

	// The pause shows up a time that is taken anew when the state is loaded.
	tr.pause(time.Second)
	// The second restart shows up a state that is loaded and then saved wrongly.
	for _, when := range []string{"after a restart", "after a second restart"} {
		tr.restart()
		tr.requireUnchanged(when, before...)
		tr.requireRunning(when, live)
		tr.requireGone(when+" that followed its removal", removed)
		tr.requireSandboxGone(when+" that followed its removal", removedSandbox)
	}
	create("removed")
	late, err := try(tr, tr.Client.CreateContainer, tr.Pod.CreateRequest(stopped, "late", 0))
	tr.require(err != nil || tr.tryStart(late.GetContainerId()) != nil, "after a restart, a container was started in the stopped sandbox %s", stopped)
}

// restartKeepsWatching takes either of two courses without Hooks.Exit: the process
// exits while the runtime is down, or after it is back.
func restartKeepsWatching(tr *trial) {
	id := tr.startExiting(failureCode, 2)
	tr.restart()
	tr.requireExitNoticed(id, failureCode)
}

func restartKeepsControl(tr *trial) {
	idle := tr.create(0)
	var live string
	startup := timed(func() { live = tr.runNamed("live") })
	stubborn := tr.runNamed("stubborn")
	tr.restart()

	tr.requireSandboxHolds(tr.sandboxID, 0)
	again, err := tr.tryCreate(0)
	tr.requireRefused(idle, again, err)
	fresh := tr.createNamed("fresh")
	tr.require(!slices.Contains([]string{idle, live, stubborn}, fresh), "a new container got the ID %s, which is in use", fresh)
	twin := tr.runSandbox(tr.twin().RunRequest(0))
	tr.require(twin != tr.sandboxID, "a new sandbox got the ID %s, which is in use", twin)

	tr.start(idle)
	tr.requireStopsBySignal(live, startup)
	tr.remove(live)
	tr.requireGone("after a restart and its removal", live)
	tr.createNamed("live")
	if tr.Hooks.IgnoreSignals != nil {
		tr.ignoreSignals(stubborn)
		took := timed(func() { tr.stopWithin(stubborn, 1) })
		tr.require(took >= time.Second, "after a restart, a stop with a grace period of 1s returned after %v", took)
		tr.requireKilled("after a restart and its grace period", stubborn)
	}
	tr.stopSandbox(tr.sandboxID)
	tr.requireExited("after a restart and the stop of its sandbox", idle)
}

func restartKeepsResize(tr *trial) {
	requireResized := tr.resize(tr.run(0))
	tr.restart()
	requireResized("after a resize and a restart")
}
