package lifecycletest

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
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

// timedOutTeardownIsRetried finds a mark such as "being removed" that a call leaves
// behind when its caller gives up. The first pod tells how long each call takes.
func timedOutTeardownIsRetried(tr *trial) {
	tr.pullImage()
	usual := map[string]time.Duration{}
	for attempt := range 2 {
		tr.sandboxID = tr.runSandbox(tr.Pod.RunRequest(attempt))
		id := tr.createFrom(tr.Pod.createRequest(tr.sandboxID, attempt, "app", attempt))
		tr.start(id)
		timeOutAndRetry(tr, usual, "StopContainer", tr.Client.StopContainer, &runtimeapi.StopContainerRequest{ContainerId: id})
		// containerd answers a retry at once if the first call has killed the process.
		tr.waitFor(id, exited)
		tr.requireExited("after its stop", id)
		timeOutAndRetry(tr, usual, "RemoveContainer", tr.Client.RemoveContainer, &runtimeapi.RemoveContainerRequest{ContainerId: id})
		tr.requireGone("after its removal", id)
		timeOutAndRetry(tr, usual, "StopPodSandbox", tr.Client.StopPodSandbox, &runtimeapi.StopPodSandboxRequest{PodSandboxId: tr.sandboxID})
		// The kubelet stops a sandbox again for as long as it is ready.
		tr.eventually("repeated stops to make "+tr.sandboxID+" not ready", func() bool {
			_, _ = try(tr, tr.Client.StopPodSandbox, &runtimeapi.StopPodSandboxRequest{PodSandboxId: tr.sandboxID})
			return tr.sandboxStatus(tr.sandboxID).GetState() == sandboxNotReady
		})
		timeOutAndRetry(tr, usual, "RemovePodSandbox", tr.Client.RemovePodSandbox, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: tr.sandboxID})
		tr.requireSandboxGone("after its removal", tr.sandboxID)
	}
}

// timedOutStartIsReplaced does what the kubelet does with a container whose start
// failed, whatever became of it. The first attempt tells how long a start takes.
func timedOutStartIsReplaced(tr *trial) {
	first := tr.create(0)
	usual := timed(func() {
		must(tr, "start "+first, tr.Client.StartContainer, &runtimeapi.StartContainerRequest{ContainerId: first})
	})
	tr.kill(first)
	id, limit := tr.create(1), shortDeadline(0.5, usual)
	_, _ = tryWithin(tr, limit, tr.Client.StartContainer, &runtimeapi.StartContainerRequest{ContainerId: id})
	tr.pause(usual + moment)
	what := fmt.Sprintf("the start of %s was given %v", id, limit)
	retry(tr, what+", and its stop", tr.Client.StopContainer, &runtimeapi.StopContainerRequest{ContainerId: id})
	retry(tr, what+", and its removal", tr.Client.RemoveContainer, &runtimeapi.RemoveContainerRequest{ContainerId: id})
	tr.requireGone("after its removal", id)
	tr.run(2)
}

// retry repeats a stop or a removal until it succeeds.
func retry[Req, Resp any](tr *trial, what string, method func(context.Context, Req, ...grpc.CallOption) (*Resp, error), req Req) {
	var err error
	succeeded := tr.poll(func() bool {
		_, err = try(tr, method, req)
		return ignoreNotFound(err) == nil
	})
	tr.require(succeeded, "%s still fails after %v: %w", what, tr.Timeout, err)
}

// timeOutAndRetry times the first call of a method. It gives the next half of that
// time, and then repeats it until it succeeds.
func timeOutAndRetry[Req, Resp any](tr *trial, usual map[string]time.Duration, name string, method func(context.Context, Req, ...grpc.CallOption) (*Resp, error), req Req) {
	took, known := usual[name]
	if !known {
		usual[name] = timed(func() { must(tr, name, method, req) })
		return
	}
	limit := shortDeadline(0.5, took)
	_, err := tryWithin(tr, limit, method, req)
	if err == nil {
		return
	}
	// The pause lets the first call end, since a runtime may refuse two at once.
	tr.pause(moment)
	retry(tr, fmt.Sprintf("%s was given %v, and its retry", name, limit), method, req)
}
