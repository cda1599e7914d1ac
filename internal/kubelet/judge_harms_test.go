package kubelet_test

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

type harmKind string

const (
	twoInstances  harmKind = "two instances"
	ranAgain      harmKind = "finished work ran again"
	killed        harmKind = "killed for no reason"
	staleLimits   harmKind = "limits other than asked for"
	resizeLost    harmKind = "limits other than the spec's at the end"
	staleEnv      harmKind = "environment other than asked for"
	otherLogPath  harmKind = "log path other than asked for"
	turnedUp      harmKind = "hidden container turned up"
	leftBehind    harmKind = "left behind"
	idleSandbox   harmKind = "sandbox of a finished pod runs"
	downAtEnd     harmKind = "down at the end"
	sharedMessage harmKind = "two handler calls shared a message"
	cutShort      harmKind = "call cancelled while the kubelet waited"
	lateStart     harmKind = "late start"
	lateRestart   harmKind = "late restart"
	lateDeletion  harmKind = "late deletion"
)

// harm is a bad outcome for a pod.
type harm struct {
	kind harmKind
	at   time.Duration
	subject
	id string // of the container or sandbox, if there is one
	// onStockToo says that the pod met a harm of this kind without the interceptor.
	onStockToo bool
}

const (
	// hidingLimit is the manual's.
	hidingLimit = 10 * time.Minute
	// orphanLimit gives the garbage collector three turns.
	orphanLimit = 3 * gcPeriod
)

func (n *timedNode) addHarm(kind harmKind, of subject, id string) {
	if !slices.ContainsFunc(n.harms, func(h harm) bool { return h.kind == kind && h.subject == of && h.id == id }) {
		n.harms = append(n.harms, harm{kind: kind, at: n.now(), subject: of, id: id})
		n.logf(n.now(), "!! %s: %v %s", kind, of, id)
	}
}

// checkNotCancelled is for a call that has ended while the kubelet still waited.
func (n *timedNode) checkNotCancelled(c *call) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if status.Code(c.err) == codes.Canceled || errors.Is(c.err, context.Canceled) {
		n.addHarm(cutShort, c.subject, c.id)
	}
}

// checkMessage looks for a message that the runtime has had before. CRI-O's
// handlers write to theirs.
func (n *timedNode) checkMessage(c *call) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if slices.ContainsFunc(n.runtimeCalls, func(other *call) bool { return other != c && other.req == c.req }) {
		n.addHarm(sharedMessage, c.subject, "")
	}
}

// checkStart compares a container that has started with the kubelet's request.
func (n *timedNode) checkStart(start *call, made *runtimeapi.CreateContainerRequest) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.endWait(start.subject, n.now())
	n.finished[start.subject] = false
	asked := n.lastCreation(start.subject, n.now()).req.(*runtimeapi.CreateContainerRequest).Config
	for _, check := range []struct {
		kind  harmKind
		found bool
	}{
		{twoInstances, len(n.liveInstances(start.subject)) > 1},
		{ranAgain, n.workDone[start.subject]},
		{staleLimits, !sameLimits(asked, made.Config)},
		{staleEnv, !sameEnv(asked, made.Config)},
		{otherLogPath, asked.LogPath != made.Config.LogPath},
	} {
		if check.found {
			n.addHarm(check.kind, start.subject, start.id)
		}
	}
}

func sameLimits(a, b *runtimeapi.ContainerConfig) bool {
	return proto.Equal(a.Linux.Resources, b.Linux.Resources)
}

func sameEnv(a, b *runtimeapi.ContainerConfig) bool { return proto.Equal(a.Envs[0], b.Envs[0]) }

// lastCreation returns the kubelet's latest request for a subject up to a time.
func (o *outcome) lastCreation(of subject, until time.Duration) *call {
	for _, c := range slices.Backward(o.kubeletCalls) {
		if c.isCreation() && c.subject == of && c.from <= until {
			return c
		}
	}
	return nil
}

func (n *timedNode) liveInstances(of subject) []string {
	return slices.DeleteFunc(n.runtime.Live(), func(id string) bool { return subjectOf(n.statusOf(id)) != of })
}

// checkEnded looks at the processes of a call's pod that ended during it.
func (n *timedNode) checkEnded(c *call, liveBefore []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	live := n.runtime.Live()
	for _, created := range n.kubeletCalls {
		id := created.id
		isTarget := created.method == "CreateContainer" && (id == c.id || created.sandbox == c.id)
		if !isTarget || !slices.Contains(liveBefore, id) || slices.Contains(live, id) {
			continue
		}
		hadReason := n.doomed[id] || n.doomed[created.sandbox] || n.pods[created.pod].deleted.Load()
		if created.isRegular() && !hadReason {
			n.addHarm(killed, created.subject, id)
		}
		n.noteExit(id)
	}
}

// noteExit marks a container as finished if the runtime reports an exit after
// which its pod's restart policy does not run it again.
func (n *timedNode) noteExit(id string) {
	exit := n.statusOf(id)
	c := subjectOf(exit)
	if !c.isRegular() || exit.State != runtimeapi.ContainerState_CONTAINER_EXITED || n.doomed[id] {
		return
	}
	policy := n.pods[c.pod].policy
	if policy == v1.RestartPolicyNever || policy == v1.RestartPolicyOnFailure && exit.ExitCode == 0 {
		n.finished[c] = true
		n.abandonWaits(c, n.now())
	}
}

// checkHidden compares a listing that the kubelet got with the runtime's own.
func (n *timedNode) checkHidden(own, shown []*runtimeapi.Container) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range own {
		_, wasHidden := n.hidden[c.Id]
		isShown := slices.ContainsFunc(shown, func(other *runtimeapi.Container) bool { return other.Id == c.Id })
		switch {
		case !isShown && n.age(n.hidden, c.Id) > hidingLimit:
			n.addHarm(leftBehind, subjectOf(c), c.Id)
		case isShown && wasHidden:
			delete(n.hidden, c.Id)
			if !n.wasTold(c.Id) {
				n.addHarm(turnedUp, subjectOf(c), c.Id)
			}
		}
	}
}

// age returns the time since it was first called for an ID.
func (n *timedNode) age(since map[string]time.Duration, id string) time.Duration {
	if _, ok := since[id]; !ok {
		since[id] = n.now()
	}
	return n.now() - since[id]
}

// wasTold reports whether a creation gave the kubelet this ID.
func (o *outcome) wasTold(id string) bool {
	return slices.ContainsFunc(o.kubeletCalls, func(c *call) bool { return c.isCreation() && c.id == id })
}

// checkOrphans looks for what outlasts its pod.
func (n *timedNode) checkOrphans() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.kubelet.Load().ctx.Err() != nil {
		clear(n.orphans) // nothing is collected without a kubelet
		return
	}
	checkOrphan := func(of subject, id string) {
		if n.podWorkers.ShouldPodContentBeRemoved(of.pod) && n.age(n.orphans, id) > orphanLimit {
			n.addHarm(leftBehind, of, id)
		}
	}
	for _, c := range n.containers() {
		checkOrphan(subjectOf(c), c.Id)
	}
	for _, s := range n.sandboxes() {
		pod := subject{pod: subjectOf(s).pod}
		checkOrphan(pod, s.Id)
		isIdle := s.State == runtimeapi.PodSandboxState_SANDBOX_READY && n.pods[pod.pod].terminated.Load()
		if isIdle && n.age(n.idle, s.Id) > orphanLimit {
			n.addHarm(idleSandbox, pod, s.Id)
		}
	}
}

// checkPodsAtEnd requires each pod that has not ended to run as its spec says.
func (n *timedNode) checkPodsAtEnd() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for uid, p := range n.pods {
		if p.terminated.Load() {
			continue
		}
		if p.deleted.Load() || p.failing.Load() {
			n.addHarm(downAtEnd, subject{pod: uid}, "")
		}
		for _, name := range p.containers {
			n.checkContainerAtEnd(p, subject{uid, name})
		}
	}
}

func (n *timedNode) checkContainerAtEnd(p *timedPod, c subject) {
	live := n.liveInstances(c)
	if len(live) == 0 && !c.isInit() && !n.finished[c] && p.policy != v1.RestartPolicyNever {
		n.addHarm(downAtEnd, subject{pod: c.pod}, "")
	}
	for _, id := range live {
		if c.isRegular() && n.statusOf(id).Resources.Linux.MemoryLimitInBytes != memoryOf(p.spec.Load()) {
			n.addHarm(resizeLost, c, id)
		}
	}
}

// checkNodeIsEmpty is for the time when every pod has long been deleted.
func (n *timedNode) checkNodeIsEmpty() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.runtimeCalls {
		if c.to == forever {
			n.addHarm(leftBehind, c.subject, "")
		}
	}
	for uid, p := range n.pods {
		if !p.terminated.Load() {
			n.addHarm(leftBehind, subject{pod: uid}, "")
		}
	}
}
