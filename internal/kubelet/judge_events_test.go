package kubelet_test

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// apply makes an event happen. Its index names the waits that it begins.
func (n *timedNode) apply(index int, e event) {
	n.mu.Lock()
	n.logf(n.now(), "== %v", e)
	n.mu.Unlock()
	switch e.kind {
	case kubeletStops, kubeletStarts, interceptorCrashes, interceptorReplaced:
		n.restart(e.kind)
	default:
		n.change(index, e)
	}
	n.kubelet.Load().requestRelists(1)
}

func (n *timedNode) restart(kind eventKind) {
	switch kind {
	case kubeletStops:
		n.kubelet.Load().stop()
	case kubeletStarts:
		n.kubelet.Store(n.startKubelet())
		for _, p := range n.pods {
			n.startWorker(p)
		}
	case interceptorCrashes:
		old := n.startServer()
		old.crash()
		if !n.proxy {
			n.runtime.Restart()
		}
		n.goroutines.Go(old.close)
	case interceptorReplaced:
		n.goroutines.Go(n.startServer().close)
	}
}

func (n *timedNode) startWorker(p *timedPod) {
	if k := n.kubelet.Load(); !p.terminated.Load() {
		n.goroutines.Go(func() { k.runWorker(p) })
	}
}

func (n *timedNode) change(index int, e event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.pods[e.pod]
	switch e.kind {
	case podAdded:
		n.addPod(index, e)
	case podDeleted:
		n.deletePod(index, p, e.subject)
	case podResized:
		p.spec.Store(withMemory(p.spec.Load(), memoryOf(p.spec.Load())+64<<20))
		notify(p.wake)
	case secretChanged:
		n.secretVersion.Add(1)
	case containerExits, containerUnknown:
		n.breakContainer(index, e)
	case sandboxLost:
		n.loseSandbox(index, p, e.subject)
	case creationsSlow:
		n.slow[e.subject] = e
	case clockSteps:
		n.runtime.StepClock(e.step)
		n.clockOffset.Add(int64(e.step))
	}
}

func memoryOf(pod *v1.Pod) int64 { return pod.Spec.Containers[0].Resources.Limits.Memory().Value() }

func (n *timedNode) addPod(index int, e event) {
	pod := withMemory(newPod(e.shape.containers...), 128<<20)
	pod.UID, pod.Spec.RestartPolicy = e.pod, e.shape.policy
	for _, list := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			list[i].TerminationMessagePath = v1.TerminationMessagePathDefault
		}
	}
	p := &timedPod{podShape: e.shape, index: len(n.pods), wake: make(chan struct{}, 1)}
	p.spec.Store(pod)
	n.pods[e.pod] = p
	n.awaitStarts(index, p, e.subject)
	n.startWorker(p)
}

// awaitStarts begins a wait for each container that should run in a new sandbox.
func (n *timedNode) awaitStarts(index int, p *timedPod, pod subject) {
	for _, name := range p.containers {
		if c := (subject{pod.pod, name}); !c.isInit() && !n.finished[c] {
			n.beginWait(podWait{event: index, subject: c, inNewSandbox: true}, n.now())
		}
	}
}

func (n *timedNode) deletePod(index int, p *timedPod, pod subject) {
	if p.deleted.Swap(true) {
		return
	}
	n.abandonWaits(pod, n.now())
	if p.terminated.Load() {
		n.podWorkers.deleted.Store(pod.pod, true)
		return
	}
	n.beginWait(podWait{event: index, subject: pod}, n.now())
	notify(p.wake)
}

// podTerminated is called when the pod's worker has stopped it for good.
func (n *timedNode) podTerminated(p *timedPod) {
	n.mu.Lock()
	defer n.mu.Unlock()
	pod := subject{pod: p.spec.Load().UID}
	n.logf(n.now(), "%v has terminated", pod)
	p.terminated.Store(true)
	n.endWait(pod, n.now())
	n.abandonWaits(pod, n.now())
	if p.deleted.Load() {
		n.podWorkers.deleted.Store(pod.pod, true)
	}
}

func (n *timedNode) breakContainer(index int, e event) {
	containers := n.containers()
	i := slices.IndexFunc(containers, func(c *runtimeapi.Container) bool {
		return subjectOf(c) == e.subject && c.State == runtimeapi.ContainerState_CONTAINER_RUNNING
	})
	if i < 0 {
		return
	}
	id, inLostSandbox := containers[i].Id, n.doomed[containers[i].PodSandboxId]
	if e.kind == containerUnknown {
		must(n.t, n.runtime.MakeUnknown(id, lifecycletest.UnknownOptions{Persist: e.persists}))
		n.doomed[id] = true
	} else {
		must(n.t, n.runtime.Exit(id, e.exitCode))
		n.noteExit(id)
		// In a lost sandbox, the kubelet may have chosen to restart it already.
		n.workDone[e.subject] = n.finished[e.subject] && !inLostSandbox
	}
	if !n.finished[e.subject] {
		n.beginWait(podWait{event: index, subject: e.subject, inNewSandbox: inLostSandbox}, n.now())
	}
	n.noteIfIdle(e.pod)
}

// noteIfIdle marks a pod's waits if none of its regular containers is listed as running.
func (n *timedNode) noteIfIdle(pod types.UID) {
	runs := slices.ContainsFunc(n.containers(), func(c *runtimeapi.Container) bool {
		return subjectOf(c).pod == pod && subjectOf(c).isRegular() && c.State == runtimeapi.ContainerState_CONTAINER_RUNNING
	})
	for _, w := range n.waits {
		if !runs && w.pod == pod && w.to == forever {
			w.podWasIdle = true
		}
	}
}

func (n *timedNode) loseSandbox(index int, p *timedPod, pod subject) {
	for _, s := range n.sandboxes() {
		if s.Metadata.Uid != string(pod.pod) || s.State != runtimeapi.PodSandboxState_SANDBOX_READY {
			continue
		}
		must(n.t, n.runtime.MakeNotReady(s.Id))
		n.doomed[s.Id] = true
		n.abandonWaits(pod, n.now())
		// The kubelet gives such a pod no second sandbox once it has a container.
		if p.policy != v1.RestartPolicyNever {
			n.awaitStarts(index, p, pod)
		}
	}
}
