package lifecycletest

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func concurrentSandboxesMakeOne(tr *trial) {
	ids := make([]string, 4)
	errs := tr.race(len(ids), func(ctx context.Context, i int) error {
		resp, err := tr.Client.RunPodSandbox(ctx, tr.Pod.RunRequest(0))
		ids[i] = resp.GetPodSandboxId()
		return err
	})
	winner := slices.Index(errs, nil)
	if winner < 0 {
		tr.require(false, "every request failed: %w", errors.Join(errs...))
		return
	}
	for i := range ids {
		tr.own(ids[i])
		tr.requireNoPanic(errs[i])
		tr.requireRefused(ids[winner], ids[i], errs[i])
	}
	// A refusal that releases the holder's name shows only in the next request.
	for range 2 {
		tr.requireSandboxHolds(ids[winner], 0)
	}
	tr.requireIDs("sandboxes of the pod", idsOf(tr.ownSandboxes()), []string{ids[winner]})
}

// race makes n calls at once. When one succeeds the others get as long again as it
// took, and are then cancelled, because CRI-O stalls them until their deadline.
func (tr *trial) race(n int, do func(ctx context.Context, i int) error) []error {
	ctx, cancel := context.WithTimeout(tr.ctx, tr.Timeout)
	defer cancel()
	start, timers := time.Now(), make([]*time.Timer, n)
	errs := concurrently(n, func(i int) error {
		err := do(ctx, i)
		if err == nil {
			timers[i] = time.AfterFunc(time.Since(start)+moment, cancel)
		}
		return err
	})
	for _, timer := range timers {
		if timer != nil {
			timer.Stop()
		}
	}
	return errs
}

// requireSandboxHolds requires that a sandbox keeps the name of its attempt.
func (tr *trial) requireSandboxHolds(id string, attempt int) {
	second, err := tr.tryRunSandbox(tr.Pod.RunRequest(attempt))
	tr.requireRefused(id, second, err)
}

// podsRunInParallel does what the kubelet's pod workers do when a node starts.
func podsRunInParallel(tr *trial) {
	tr.pullImage()
	if tr.err != nil {
		return
	}
	pods, ids := make([]trial, 3), make([]string, 3)
	for i := range pods {
		pods[i] = *tr
		pods[i].Pod.UID += strconv.Itoa(i)
		// A hook need not be safe for concurrent use.
		pods[i].Hooks = Hooks{}
	}
	inParallel := func(steps func(pod *trial, i int)) {
		for _, err := range concurrently(len(pods), func(i int) error { steps(&pods[i], i); return pods[i].err }) {
			tr.require(err == nil, "%w", err)
		}
	}
	inParallel(func(pod *trial, i int) {
		pod.sandboxID = pod.runSandbox(pod.Pod.RunRequest(0))
		ids[i] = pod.run(0)
	})
	inParallel(func(pod *trial, i int) {
		pod.requireListed("containers of one pod", &runtimeapi.ContainerFilter{LabelSelector: pod.podLabels()}, ids[i])
		pod.requireOnly(ids[i])
		pod.kill(ids[i])
		pod.stopSandbox(pod.sandboxID)
		pod.removeSandbox(pod.sandboxID)
	})
	tr.requireIDs("sandboxes after their removal", idsOf(tr.ownSandboxes()), nil)
}

func containerStartsOnce(tr *trial) {
	id := tr.create(0)
	err := tr.tryStart(id)
	tr.require(err == nil, "start %s: %w", id, err)
	// The kubelet replaces a container that it finds still in created state.
	tr.requireRunning("when its start returned", id)
	before := tr.record(id)
	tr.require(tr.tryStart(id) != nil, "a second start of the running %s succeeded", id)
	// A process that is tied to the context of its start ends about now.
	tr.pause(moment)
	tr.requireRunning("after a second start", id)
	tr.requireUnchanged("after a second start", before)

	id = tr.createNamed("raced")
	if tr.err != nil {
		return
	}
	errs := concurrently(2, func(int) error {
		_, err := call(tr.ctx, tr.Timeout, tr.Client.StartContainer, &runtimeapi.StartContainerRequest{ContainerId: id})
		return err
	})
	tr.requireNoPanic(errs[0])
	tr.requireNoPanic(errs[1])
	tr.require(errs[0] != nil || errs[1] != nil, "two starts of %s at once both succeeded", id)
}
