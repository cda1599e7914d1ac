package lifecycletest

import (
	"context"
	"errors"
	"slices"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Promises returns the contract that every runtime is checked against. It does
// not grow, so a test that passes keeps passing; [AllPromises] has more.
//
// Most of it is what the CRI or the kubelet already expects. Three promises go
// further, and neither containerd nor CRI-O keeps them by itself:
// ExitedHolderGivesUpName, UnknownIsStoppedBeforeCreate and TimesAgreeWithAttempts.
func Promises() []Promise {
	return []Promise{
		{"LiveHolderKeepsName", "A created or running container keeps its name, and the refusal is never NotFound.", nil, inPod(liveHolderKeepsName)},
		{"ReadySandboxKeepsName", "A ready sandbox keeps its name, and the refusal is never NotFound.", nil, inPod(readySandboxKeepsName)},
		{"ConcurrentCreatesMakeOne", "Creations that race for one name make one container.", nil, inPod(concurrentCreatesMakeOne)},
		{"ExitedHolderGivesUpName", "A container that has exited gives its name to a new one, which is then the only one listed under it.", nil, inPod(exitedHolderGivesUpName)},
		{"RemovalFreesOnlyItsOwnName", "Removing a container frees its name, and removing it again succeeds without freeing its successor's.", nil, inPod(removalFreesOnlyItsOwnName)},
		{"PodsAreToldApartByUID", "Pods of one name and different UIDs share no names, and filters tell their containers apart.", nil, inPod(podsAreToldApartByUID)},
		{"TimesAgreeWithAttempts", "A later attempt has a later creation time, in listings and statuses, even if the clock stepped back.", []string{"StepClock"}, inPod(timesAgreeWithAttempts)},
		{"UnknownIsStoppedBeforeCreate", "No container is created while another attempt of it is in unknown state and alive.", []string{"MakeUnknown", "Alive"}, inPod(unknownIsStoppedBeforeCreate)},
		{"UnknownIsStoppedBeforeRemove", "No container in unknown state is removed while its process lives.", []string{"MakeUnknown", "Alive"}, inPod(unknownIsStoppedBeforeRemove)},
		{"StopEndsTheProcess", "A stop succeeds only when the process has ended, and can be repeated.", nil, inPod(stopEndsTheProcess)},
		{"GraceIsKept", "A process that ignores its stop signal is killed when the grace ends, and not before.", []string{"IgnoreSignals"}, inPod(graceIsKept)},
		{"AbandonedStopKillsNothing", "A caller that gives up on a stop kills nothing, and a later stop with less grace wins.", []string{"IgnoreSignals"}, inPod(abandonedStopKillsNothing)},
		{"StoppedSandboxRunsNothing", "Stopping a sandbox ends its containers, and none starts in it afterwards.", nil, inPod(stoppedSandboxRunsNothing)},
		{"RestartKeepsContainers", "After the runtime restarts, a running container still runs and holds its name.", []string{"Restart"}, inPod(restartKeepsContainers)},
	}
}

func liveHolderKeepsName(tr *trial) {
	id := tr.create(0)
	tr.requireHolds(id, created)
	tr.start(id)
	tr.requireHolds(id, running)
}

func readySandboxKeepsName(tr *trial) {
	id, err := tr.tryRunSandbox(tr.Pod.RunRequest(0))
	tr.requireRefused(tr.sandboxID, id, err)
	listed := tr.listSandboxes(&runtimeapi.PodSandboxFilter{LabelSelector: tr.podLabels()})
	tr.require(len(listed) == 1 && listed[0].Id == tr.sandboxID && listed[0].State == sandboxReady, "listed %v, want only %s, ready", listed, tr.sandboxID)
}

func concurrentCreatesMakeOne(tr *trial) {
	if tr.err != nil {
		return
	}
	ids := make([]string, 4)
	errs := concurrently(len(ids), func(i int) error {
		resp, err := call(tr.ctx, tr.Timeout, tr.Client.CreateContainer, tr.createRequest(0))
		ids[i] = resp.GetContainerId()
		return err
	})
	winner := slices.Index(errs, nil)
	if winner < 0 {
		tr.require(false, "every creation failed: %w", errors.Join(errs...))
		return
	}
	for i := range ids {
		tr.requireNoPanic(errs[i])
		tr.requireRefused(ids[winner], ids[i], errs[i])
	}
	tr.requireOnly(ids[winner])
}

func exitedHolderGivesUpName(tr *trial) {
	old := tr.run(0)
	tr.kill(old)
	id := tr.create(0)
	tr.require(id != old, "the creation returned the exited container %s, which cannot be started", old)
	tr.requireOnly(id)
	tr.start(id)
}

func removalFreesOnlyItsOwnName(tr *trial) {
	old := tr.create(0)
	tr.remove(old)
	id := tr.create(0)
	tr.require(id != old, "the creation returned the removed container %s", old)
	tr.remove(old)
	tr.requireHolds(id, created)
}

func podsAreToldApartByUID(tr *trial) {
	first := tr.create(0)
	twin := tr.twin()
	sandboxID := tr.runSandbox(twin.RunRequest(0))
	second := tr.createIn(twin, sandboxID)
	tr.requireListed("by the first pod's UID label", &runtimeapi.ContainerFilter{LabelSelector: tr.podLabels()}, first)
	tr.requireListed("by the second pod's sandbox", &runtimeapi.ContainerFilter{PodSandboxId: sandboxID}, second)
}

func timesAgreeWithAttempts(tr *trial) {
	first := tr.run(0)
	tr.kill(first)
	defer tr.stepClock(-time.Hour)()
	second := tr.create(1)
	tr.requireOrdered("by their statuses", first, second, func(id string) int64 { return tr.status(id).GetCreatedAt() })
	tr.requireOrdered("by the pod's listing", first, second, func(id string) int64 {
		return tr.listed(id, &runtimeapi.ContainerFilter{LabelSelector: tr.podLabels()}).GetCreatedAt()
	})
	tr.requireOrdered("by listings of one container each", first, second, func(id string) int64 {
		return tr.listed(id, &runtimeapi.ContainerFilter{Id: id}).GetCreatedAt()
	})
}

func (tr *trial) runUnknown() string {
	id := tr.run(0)
	tr.makeUnknown(id)
	return id
}

func (tr *trial) makeUnknown(id string) {
	tr.hook("MakeUnknown", func() error { return tr.Hooks.MakeUnknown(id) })
	tr.waitFor(id, unknown)
	tr.require(tr.alive(id), "Hooks.MakeUnknown ended the process of %s", id)
}

func unknownIsStoppedBeforeCreate(tr *trial) {
	old := tr.runUnknown()
	tr.Timeout += tr.Pod.Grace
	id, err := tr.tryCreate(1) // refusing is one way to keep the promise
	tr.require(err != nil || !tr.alive(old), "%s was created while the process of %s lived", id, old)
}

func unknownIsStoppedBeforeRemove(tr *trial) {
	id := tr.runUnknown()
	tr.Timeout += tr.Pod.Grace
	_, err := try(tr, tr.Client.RemoveContainer, &runtimeapi.RemoveContainerRequest{ContainerId: id})
	tr.require(err != nil || !tr.alive(id), "%s was removed and its process lives", id)
}

// stop stops a container with the pod's grace, and requires that it has ended.
func (tr *trial) stop(id string) {
	tr.stopWithin(id, tr.Pod.graceSeconds())
}

func (tr *trial) stopWithin(id string, grace int64) {
	if tr.err == nil {
		_, err := call(tr.ctx, tr.Timeout+seconds(grace), tr.Client.StopContainer, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: grace})
		tr.require(err == nil, "stop %s with a grace of %v: %w", id, seconds(grace), err)
	}
	tr.require(!tr.alive(id), "the stop of %s succeeded and its process lives", id)
}

func stopEndsTheProcess(tr *trial) {
	id := tr.run(0)
	tr.stop(id)
	tr.waitFor(id, exited)
	tr.stop(id)
	tr.remove(id)
	_, err := try(tr, tr.Client.StopContainer, &runtimeapi.StopContainerRequest{ContainerId: id})
	tr.require(ignoreNotFound(err) == nil, "stopping the removed %s gave neither success nor NotFound: %w", id, err)
}

func (tr *trial) runDeaf() string {
	id := tr.run(0)
	tr.ignoreSignals(id)
	return id
}

func (tr *trial) ignoreSignals(id string) {
	tr.hook("IgnoreSignals", func() error { return tr.Hooks.IgnoreSignals(id) })
}

func graceIsKept(tr *trial) {
	id := tr.runDeaf()
	start := time.Now()
	tr.stop(id)
	took, grace := time.Since(start), seconds(tr.Pod.graceSeconds())
	tr.require(took >= grace, "a stop with a grace of %v returned after %v", grace, took)
	tr.waitFor(id, exited)
}

func abandonedStopKillsNothing(tr *trial) {
	id := tr.runDeaf()
	if tr.err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(tr.ctx, moment)
	defer cancel()
	_, err := tr.Client.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: 3600})
	tr.requireNoPanic(err)
	tr.require(err != nil, "a stop with an hour of grace returned at once")
	tr.pause(moment)
	state := tr.status(id).GetState()
	tr.require(state == running && (tr.Hooks.Alive == nil || tr.alive(id)), "%s was killed when the caller left", id)
	tr.kill(id)
}

func stoppedSandboxRunsNothing(tr *trial) {
	id := tr.run(0)
	for range 2 {
		tr.stopSandbox(tr.sandboxID)
		tr.require(!tr.alive(id), "the sandbox was stopped and the process of %s lives", id)
	}
	tr.waitFor(id, exited)
	next, err := tr.tryCreate(1)
	if err == nil {
		err = tr.tryStart(next)
	}
	tr.require(err != nil, "%s was started in a stopped sandbox", next)
}

func restartKeepsContainers(tr *trial) {
	id := tr.run(0)
	tr.hook("Restart", tr.Hooks.Restart)
	tr.waitFor(id, running)
	tr.require(tr.Hooks.Alive == nil || tr.alive(id), "the process of %s ended", id)
	tr.requireHolds(id, running)
}
