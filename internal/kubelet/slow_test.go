package kubelet_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/kubernetes/pkg/kubelet/pleg"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// The kubelet's periods.
const (
	retryPeriod  = 10 * time.Second
	resyncPeriod = time.Minute
	gcPeriod     = time.Minute
)

// timeToReady runs the PLEG and the garbage collector, and acts as a pod's
// worker: it syncs on a status newer than its last sync, after a PLEG event or
// the retry period. It reports whether the pod ran within the limit.
func (n *node) timeToReady(pod *v1.Pod, limit time.Duration) (took time.Duration, ready bool) {
	n.pleg.Start()
	defer n.pleg.(interface{ Stop() }).Stop()
	go wait.Until(func() { _ = n.collectGarbage() }, gcPeriod, n.t.Context().Done())

	for start := time.Now(); time.Since(start) < limit; {
		// No time passes during a relist here, so one of this instant may be stale.
		status, err := n.cache.GetNewerThan(pod.UID, time.Now().Add(time.Nanosecond))
		if err == nil && len(status.GetRunningContainerStatuses()) == len(pod.Spec.Containers) {
			return time.Since(start), true
		}
		for len(n.pleg.Watch()) > 0 {
			<-n.pleg.Watch() // this sync answers them all
		}
		if err == nil {
			_ = n.syncPod(pod, status)
		}
		n.awaitNextSync()
	}
	return limit, false
}

func (n *node) awaitNextSync() {
	for retry := time.After(retryPeriod); ; {
		select {
		case <-retry:
			return
		case event := <-n.pleg.Watch():
			if event.Type != pleg.ContainerRemoved { // the kubelet does not sync for those
				return
			}
		}
	}
}

// creation is what is slow, on which runtime.
type creation struct {
	flavor lifecycletest.Flavor
	method string
	// isRestart matters because a first container is retried at once, on the
	// event of its sandbox, and a later one only after the retry period.
	isRestart bool
}

func eachCreation(t *testing.T, test func(*testing.T, creation)) {
	for _, flavor := range flavors {
		for name, c := range map[string]creation{
			"sandbox":   {flavor, "RunPodSandbox", false},
			"container": {flavor, "CreateContainer", false},
			"restart":   {flavor, "CreateContainer", true},
		} {
			t.Run(fmt.Sprint(flavor, "/", name), func(t *testing.T) { test(t, c) })
		}
	}
}

// run times a pod whose creation has the fault, in fake time.
func (c creation) run(t *testing.T, with integration, fault lifecycletest.Fault, limit time.Duration) (took time.Duration, ready bool) {
	synctest.Test(t, func(t *testing.T) {
		r, pod := newRuntime(c.flavor), newPod("app")
		n := newNode(t, r, nodeOptions{with: with, inMemory: true})
		defer r.Restart() // ends the creations under way
		if c.isRestart {
			n.mustSync(pod)
			must(t, r.Exit("c1", 1))
		}
		fault.Method = c.method
		r.Inject(fault)
		if took, ready = n.timeToReady(pod, limit); ready && len(r.Live()) != 1 {
			t.Errorf("live processes: %v, want one", r.Live())
		}
	})
	return took, ready
}

func TestStockKubeletNeverStartsASlowContainer(t *testing.T) {
	for _, tc := range []struct {
		flavor lifecycletest.Flavor
		delay  time.Duration
		ready  bool
	}{
		{lifecycletest.Containerd, 119 * time.Second, true},
		// It ends between two retries, and is abandoned for the next attempt.
		{lifecycletest.Containerd, 125 * time.Second, false},
		{lifecycletest.Containerd, 11 * time.Minute, false},
		// CRI-O hides the result for the retry, but only for a short while.
		{lifecycletest.CRIO, 125 * time.Second, true},
		{lifecycletest.CRIO, 11 * time.Minute, false},
	} {
		c := creation{tc.flavor, "CreateContainer", true}
		if _, ready := c.run(t, stock, lifecycletest.Fault{Delay: tc.delay, IgnoreCancel: true}, time.Hour); ready != tc.ready {
			t.Errorf("a creation of %v on %s: ready=%t within an hour, want %t", tc.delay, tc.flavor, ready, tc.ready)
		}
	}
}

func TestInterceptorStartsAPodWhateverItsCreationTakes(t *testing.T) {
	eachCreation(t, func(t *testing.T, c creation) {
		// These end just after a deadline, between two retries, and past a limit.
		delays := []time.Duration{120500 * time.Millisecond, 125 * time.Second, 245 * time.Second, 11 * time.Minute}
		if c.isRestart || full() {
			delays = append(delays, time.Hour)
		}
		random := rand.New(rand.NewPCG(1, 0))
		for range count(0, 10) {
			delays = append(delays, time.Duration(random.Int64N(int64(time.Hour))).Round(time.Millisecond))
		}
		for _, delay := range delays {
			for _, ignoreCancel := range []bool{false, true} {
				t.Run(fmt.Sprint(delay, ",ignoreCancel=", ignoreCancel), func(t *testing.T) {
					took, ready := c.run(t, intercepted, lifecycletest.Fault{Delay: delay, IgnoreCancel: ignoreCancel}, 3*time.Hour)
					if !ready {
						t.Fatalf("not ready after %v", took)
					}
					t.Logf("ready after %v", took)
				})
			}
		}
	})
}

func TestCreationThatHangsOnceCostsTenMinutesOrWhatCRIONeeds(t *testing.T) {
	eachCreation(t, func(t *testing.T, c creation) {
		hang, limit := lifecycletest.Fault{Delay: 24 * time.Hour, Times: 1}, 10*time.Minute
		if c.flavor == lifecycletest.CRIO {
			// The interceptor stands back, and CRI-O alone needs longer for a sandbox.
			limit, _ = c.run(t, stock, hang, time.Hour)
		}
		took, ready := c.run(t, intercepted, hang, time.Hour)
		if !ready || took > limit+time.Second {
			t.Fatalf("ready after %v or more, want at most %v", took, limit)
		}
		t.Logf("ready after %v", took)
	})
}
