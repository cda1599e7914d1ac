package lifecycletest

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// requireGone requires NotFound because the kubelet passes over that error when a
// container vanishes between a listing and its status, and fails on any other.
func (tr *trial) requireGone(when, id string) {
	tr.require(!slices.Contains(idsOf(tr.list(nil)), id), "%s, %s is still listed", when, id)
	_, err := try(tr, tr.Client.ContainerStatus, &runtimeapi.ContainerStatusRequest{ContainerId: id})
	tr.require(status.Code(err) == codes.NotFound, "%s, the status of %s has the code %s, want NotFound", when, id, status.Code(err))
}

func (tr *trial) requireSandboxGone(when, id string) {
	tr.require(!slices.Contains(idsOf(tr.listSandboxes(nil)), id), "%s, the sandbox %s is still listed", when, id)
	_, err := try(tr, tr.Client.PodSandboxStatus, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: id})
	tr.require(status.Code(err) == codes.NotFound, "%s, the status of the sandbox %s has the code %s, want NotFound", when, id, status.Code(err))
}

// ignoreSignalsIfPossible makes a removal that only signals the process fail.
func (tr *trial) ignoreSignalsIfPossible(id string) {
	if tr.Hooks.IgnoreSignals != nil {
		tr.ignoreSignals(id)
	}
}

// removedContainerIsGone gives each container the name that the last one freed.
func removedContainerIsGone(tr *trial) {
	id := tr.run(0)
	tr.ignoreSignalsIfPossible(id)
	force(tr, "remove "+id, tr.Client.RemoveContainer, &runtimeapi.RemoveContainerRequest{ContainerId: id})
	tr.require(!tr.alive(id), "%s was removed and its process lives", id)
	tr.requireGone("after its removal while it ran", id)

	id = tr.run(0)
	tr.kill(id)
	tr.remove(id)
	tr.requireGone("after its exit and removal", id)

	id = tr.create(0)
	tr.stopAtOnce(id)
	tr.remove(id)
	tr.requireGone("after its removal before any start", id)
	tr.require(tr.tryStart(id) != nil, "a start of the removed %s succeeded", id)
	probe, err := try(tr, tr.Client.ExecSync, &runtimeapi.ExecSyncRequest{ContainerId: id, Cmd: []string{"true"}, Timeout: 1})
	tr.require(err != nil || probe.GetExitCode() != 0, "ExecSync in the removed %s succeeded", id)

	// The kubelet does not stop a container that never started.
	id = tr.create(0)
	tr.remove(id)
	tr.requireGone("after its removal with no start and no stop", id)
}

func removedSandboxIsGone(tr *trial) {
	first, live, idle := tr.sandboxID, tr.run(0), tr.createNamed("idle")
	tr.ignoreSignalsIfPossible(live)
	force(tr, "remove the sandbox "+first, tr.Client.RemovePodSandbox, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: first})
	tr.require(!tr.alive(live), "the sandbox was removed and the process of %s lives", live)
	tr.requireSandboxGone("after its removal while it was ready", first)
	tr.requireGone("after the removal of its sandbox", live)
	tr.requireGone("after the removal of its sandbox", idle)
	orphan, err := tr.tryCreate(1)
	tr.require(err != nil, "%s was created in the removed sandbox %s", orphan, first)

	// The names are free, and calls for the old sandbox do not free them again.
	tr.sandboxID = tr.runSandbox(tr.Pod.RunRequest(0))
	tr.require(tr.sandboxID != first, "RunPodSandbox returned the removed sandbox %s", first)
	id := tr.create(0)
	_, err = try(tr, tr.Client.StopPodSandbox, &runtimeapi.StopPodSandboxRequest{PodSandboxId: first})
	tr.require(ignoreNotFound(err) == nil, "stopping the removed sandbox %s gave neither success nor NotFound: %w", first, err)
	tr.removeSandbox(first)
	tr.requireSandboxHolds(tr.sandboxID, 0)
	tr.requireHolds(id, created)

	tr.stopSandbox(tr.sandboxID)
	tr.removeSandbox(tr.sandboxID)
	tr.requireSandboxGone("after its stop and removal", tr.sandboxID)
	tr.requireGone("after the stop and removal of its sandbox", id)
}

func otherContainersAreLeftAlone(tr *trial) {
	sandbox := tr.sandboxRecord(tr.sandboxID)
	old, sibling := tr.run(0), tr.runNamed("sibling")
	siblingRecord := tr.record(sibling)
	tr.stopWithin(old, 1)
	tr.waitFor(old, exited)
	tr.requireRunning("after the stop of "+old, sibling)

	// The kubelet reads the last termination state from the previous attempt.
	oldRecord := tr.record(old)
	next := tr.run(1)
	// The grace period of the earlier stop ends, and its timer must kill nothing.
	tr.pause(time.Second + moment)
	tr.requireUnchanged("after the start of the next attempt", oldRecord)
	tr.kill(old)
	tr.remove(old)
	tr.requireRunning("after the removal of "+old, next)
	tr.requireRunning("after the removal of "+old, sibling)
	tr.requireUnchanged("after the removal of "+old, siblingRecord)
	again, err := tr.tryCreate(1)
	tr.requireRefused(next, again, err)

	for _, id := range []string{next, sibling} {
		tr.kill(id)
		tr.remove(id)
	}
	tr.requireUnchanged("after the removal of its last container", sandbox)
}

func otherSandboxesAreLeftAlone(tr *trial) {
	old, twinSandbox := tr.sandboxID, tr.runSandbox(tr.twin().RunRequest(0))
	ofTwin := tr.createIn(tr.twin(), twinSandbox)
	tr.start(ofTwin)
	twin := tr.sandboxRecord(twinSandbox)
	ofOld := tr.create(0)
	tr.stopSandbox(old)

	tr.sandboxID = tr.runSandbox(tr.Pod.RunRequest(1))
	id := tr.createFrom(tr.Pod.createRequest(tr.sandboxID, 1, "app", 1))
	tr.start(id)
	tr.requireOnly(id)
	tr.requireListed("containers of the earlier sandbox", &runtimeapi.ContainerFilter{PodSandboxId: old}, ofOld)
	current := tr.sandboxRecord(tr.sandboxID)

	// The kubelet's garbage collector stops an old sandbox again before it removes it.
	tr.stopSandbox(old)
	tr.removeSandbox(old)
	when := "after the stop and removal of the sandbox " + old
	tr.requireUnchanged(when, current, twin)
	tr.requireRunning(when, id)
	tr.requireRunning(when, ofTwin)
	tr.requireSandboxHolds(tr.sandboxID, 1)
}
