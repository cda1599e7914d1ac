package lifecycletest

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// shortDeadline is a share of the time that a call usually takes. No hook slows the
// runtime down, so this is how a check makes a call time out at a chosen stage.
func shortDeadline(share float64, usual time.Duration) time.Duration {
	if usual == 0 {
		return time.Millisecond
	}
	return time.Duration(share * float64(usual))
}

// timeOutCreations makes four creations, each with too little time at first, and
// returns their IDs. The first tells how long a creation takes.
func (tr *trial) timeOutCreations(create creator) (ids []string) {
	var usual time.Duration
	for _, share := range []float64{0, 0.25, 0.625, 0.9375} {
		limit := shortDeadline(share, usual)
		id, took, err := create(limit)
		if err != nil {
			id, took = tr.retryCreation(limit, usual, create)
		}
		// A retry may only have collected the result, in next to no time.
		ids, usual = append(ids, id), max(usual, took)
	}
	return ids
}

// creator asks for the next attempt of a container or a sandbox within a limit.
type creator func(limit time.Duration) (id string, took time.Duration, err error)

// retryCreation repeats a creation that failed within limit, as the kubelet does,
// and returns how long the call that succeeded took. The retries begin with a
// short deadline, because CRI-O stalls one that comes too soon until its deadline.
func (tr *trial) retryCreation(limit, usual time.Duration, create creator) (id string, took time.Duration) {
	start := time.Now()
	for patience := max(2*usual, time.Second); tr.err == nil; patience = min(2*patience, tr.Timeout) {
		var err error
		id, took, err = create(patience)
		if err == nil {
			break
		}
		tr.require(time.Since(start) < 2*tr.Timeout, "a creation was given %v, and its retries still fail after %v: %w", limit, 2*tr.Timeout, err)
		tr.pause(moment)
	}
	return id, took
}

// nextAttempt is the attempt that the kubelet asks for after a listing. It
// requires that the listing has no attempt twice.
func nextAttempt[M interface{ GetAttempt() uint32 }, T interface{ GetMetadata() M }](tr *trial, listed []T) int {
	next, seen := 0, map[uint32]bool{}
	for _, item := range listed {
		attempt := item.GetMetadata().GetAttempt()
		tr.require(!seen[attempt], "attempt %d is listed twice", attempt)
		next, seen[attempt] = max(next, int(attempt)+1), true
	}
	return next
}

func timedOutContainerIsRetried(tr *trial) {
	inSandbox := &runtimeapi.ContainerFilter{PodSandboxId: tr.sandboxID}
	ids := tr.timeOutCreations(func(limit time.Duration) (string, time.Duration, error) {
		req := tr.createRequest(nextAttempt(tr, tr.list(inSandbox)))
		start := time.Now()
		resp, err := tryWithin(tr, limit, tr.Client.CreateContainer, req)
		return resp.GetContainerId(), time.Since(start), err
	})
	for _, id := range ids {
		tr.requireState("after a creation succeeded", id, created)
	}
	tr.start(ids[len(ids)-1])
	listed := tr.list(inSandbox)
	nextAttempt(tr, listed)
	// One container without a status fails the kubelet's reading of the whole pod.
	for _, c := range listed {
		tr.status(c.Id)
	}
}

func timedOutSandboxIsRetried(tr *trial) {
	ids := tr.timeOutCreations(func(limit time.Duration) (string, time.Duration, error) {
		listed := tr.ownSandboxes()
		for _, s := range listed {
			if s.State == sandboxReady {
				tr.stopSandbox(s.Id)
			}
		}
		start := time.Now()
		resp, err := tryWithin(tr, limit, tr.Client.RunPodSandbox, tr.Pod.RunRequest(nextAttempt(tr, listed)))
		tr.own(resp.GetPodSandboxId())
		return resp.GetPodSandboxId(), time.Since(start), err
	})
	last := ids[len(ids)-1]
	tr.require(tr.listedSandbox(last).GetState() == sandboxReady, "RunPodSandbox returned %s, which is not ready", last)
	listed := tr.ownSandboxes()
	nextAttempt(tr, listed)
	for _, id := range append(ids, idsOf(listed)...) {
		tr.sandboxStatus(id)
	}
}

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
