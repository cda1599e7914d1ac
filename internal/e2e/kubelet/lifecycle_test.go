//go:build linux

package kubelet

import (
	"slices"
	"testing"
	"time"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/internal/e2e/node"
)

func (k *kubelet) gracefulDeletion(t *testing.T) {
	pod := k.name("graceful")
	k.deleteDuring(t, "RunPodSandbox", pod, func() {
		metadata := k.pods[pod]["metadata"].(object)
		metadata["deletionTimestamp"], metadata["deletionGracePeriodSeconds"] = time.Now().Format(time.RFC3339), 2
		k.publish(t)
	})
	k.remove(t, pod)
}

func (k *kubelet) forcedDeletion(t *testing.T) {
	pod := k.name("forced")
	k.deleteDuring(t, "CreateContainer", pod, func() { k.remove(t, pod) })
}

// deleteDuring deletes a new pod while one of its calls is under way.
func (k *kubelet) deleteDuring(t *testing.T, method, pod string, deletePod func()) {
	hold(t, method, pod)
	k.add(t, pod)
	k.awaitCall(t, method, pod)
	deletePod()
	k.awaitLog(t, "begin teardown", node.PodName(pod))
	release(t, method, pod)
	k.awaitLog(t, "Pod terminated all containers successfully", `podUID="`+pod+`"`)
	k.wantStarts(t, pod, either(k, 1, 0))
	if pids := node.Processes(pod); len(pids) != 0 {
		t.Errorf("%s has left the processes %v", pod, pids)
	}
}

// A static pod returns under the same UID, and must not be taken for deleted.
func (k *kubelet) staticPodReturns(t *testing.T) {
	pod := k.name("static")
	hold(t, "CreateContainer", pod)
	k.AddPod(t, pod, 2*time.Second, "/bin/pause")
	k.awaitCall(t, "CreateContainer", pod)
	k.DeletePod(t, pod)
	k.awaitLog(t, "begin teardown", node.PodName(pod))
	k.AddPod(t, pod, 2*time.Second, "/bin/pause")
	await(t, "the kubelet to see the pod again", func() bool { return k.Logged(t, "SyncLoop ADD", node.PodName(pod)) == 2 })
	release(t, "CreateContainer", pod)

	await(t, "the second sandbox", func() bool { return k.Logged(t, "Reached RunPodSandbox", node.PodName(pod)) >= 2 })
	await(t, "the pod to run", func() bool { return len(node.Processes(pod)) == 1 })
	k.wantStarts(t, pod, either(k, 2, 1))
	k.DeletePod(t, pod)
}

func (k *kubelet) wantStarts(t *testing.T, pod string, want int) {
	t.Helper()
	if got := k.Logged(t, "Sending StartContainer", node.PodName(pod)); got != want {
		t.Errorf("%s was started %d times, want %d", pod, got, want)
	}
}

// Kubelet 1.34 stops a container's latest attempt if that is unknown, so there it
// has no fault. It overlooks an earlier attempt, such as the one that
// duplicateSeries has left running.
func (k *kubelet) unknownContainer(t *testing.T) {
	latest, earlier := k.name("stopping"), k.name("web")
	latestID, earlierID := k.Running(t, latest, 0), k.Running(t, earlier, 0)
	latestPID, earlierPID := k.Runtime.PID(t, latestID), k.Runtime.PID(t, earlierID)
	k.Runtime.MakeUnknown(t, latestID, earlierID)

	k.Running(t, latest, 1)
	if guest.Alive(latestPID) {
		t.Error("the latest attempt was unknown, and still runs beside the next")
	}

	k.Crash(t, 1, earlier)
	k.Running(t, earlier, 2)
	if got, want := slices.Contains(node.Processes(earlier), earlierPID), !k.fixed; got != want {
		t.Errorf("an earlier attempt was unknown, and runs beside the next: %t, want %t", got, want)
	}
	k.remove(t, latest, earlier)
}

// The steps follow cri-o/cri-o#8884: an attempt exits after the clock stepped
// back, so the next looks the older.
func (k *kubelet) clockStep(t *testing.T) {
	pod := k.name("clock")
	k.AddPod(t, pod, 2*time.Second, "/bin/pause")
	k.WantReady(t, pod, 0)
	guest.StepClock(t, -time.Hour)
	k.Crash(t, 0, pod)
	if !k.fixed {
		k.WantStuck(t, pod)
		return
	}
	k.WantReady(t, pod, 1)
	if got := k.Conflicts(t, pod); got != 0 {
		t.Errorf("the kubelet met %d name conflicts", got)
	}
}
