package kubelet_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubecontainer "k8s.io/kubernetes/pkg/kubelet/container"

	"github.com/crikit/crikit"
)

// outcome is the record of one run: what became of the pods, and the evidence
// that may explain it. Times count from the start of the history.
type outcome struct {
	history timedHistory
	harms   []harm
	waits   []*podWait

	kubeletCalls, runtimeCalls []*call // writes only
	backOffs                   []backOff
	reported                   []report
	trace                      []string

	requests []*runtimeapi.CreateContainerRequest // that reached the runtime
	// finished says that a container's restart policy lets it stay down, and
	// workDone that it also ended by itself, so that it must not run again.
	finished, workDone map[subject]bool
	// These go by the ID of a container or sandbox.
	doomed  map[string]bool          // the history gave a reason to stop it
	hidden  map[string]time.Duration // when a listing first left it out
	orphans map[string]time.Duration // when it was first seen to outlast its pod
	idle    map[string]time.Duration // when a sandbox was first seen ready after its pod's end
}

func newOutcome(h timedHistory) *outcome {
	return &outcome{
		history: h, finished: map[subject]bool{}, workDone: map[subject]bool{}, doomed: map[string]bool{},
		hidden: map[string]time.Duration{}, orphans: map[string]time.Duration{}, idle: map[string]time.Duration{},
	}
}

// span is a stretch of time. One that has not ended lasts forever.
type span struct{ from, to time.Duration }

// podWait runs from an event to the container's next start or, if the event is a
// deletion, to the pod's termination.
type podWait struct {
	span
	subject
	event int
	// inNewSandbox says that the container cannot start in a sandbox where it has run.
	inNewSandbox bool
	// podWasIdle says that at some point none of the pod's regular containers ran.
	podWasIdle bool
	// abandoned says that it was cut short, by the pod's end or a later event.
	abandoned bool
}

// call is a write, as the kubelet made it or as the runtime received it.
type call struct {
	span
	subject
	method  string
	req     any
	attempt uint32 // of a creation
	sandbox string // of a container's creation
	id      string // that the request names, or that a creation returned
	err     error

	caller   *call  // the kubelet's call in whose context the runtime was called
	slowedBy *event // nil unless the history made it slow
	// cancelled is when the context of a slow creation ended.
	cancelled time.Duration
}

func (c *call) callerLeft() bool {
	return status.Code(c.err) == codes.DeadlineExceeded || status.Code(c.err) == codes.Canceled
}

func (c *call) isCreation() bool { return c.method == "CreateContainer" || c.method == "RunPodSandbox" }

// report is an event of the interceptor's.
type report struct {
	at time.Duration
	crikit.Event
}

func (o *outcome) wasReported(kind crikit.EventKind, id string) bool {
	return slices.ContainsFunc(o.reported, func(e report) bool { return e.Kind == kind && e.ID == id })
}

// backOff is a sync that left a container in CrashLoopBackOff.
type backOff struct {
	at time.Duration
	subject
	finishedAt time.Duration // of the exit that it counts from, by the present clock
}

func (o *outcome) logf(at time.Duration, format string, args ...any) {
	o.trace = append(o.trace, fmt.Sprintf("%9v ", at.Truncate(time.Second))+fmt.Sprintf(format, args...))
}

func (o *outcome) String() string { return strings.Join(o.trace, "\n") }

func (o *outcome) beginWait(w podWait, now time.Duration) {
	w.span = span{now, forever}
	o.waits = append(o.waits, &w)
}

func (o *outcome) endWait(of subject, now time.Duration) {
	for _, w := range o.waits {
		if w.subject == of && w.to == forever {
			w.to = now
		}
	}
}

// abandonWaits ends the waits for a container, or for all those of a pod.
func (o *outcome) abandonWaits(of subject, now time.Duration) {
	for _, w := range o.waits {
		matches := w.subject == of || w.pod == of.pod && of.container == ""
		if matches && w.container != "" && w.to == forever {
			w.to, w.abandoned = now, true
		}
	}
}

func (n *timedNode) beginCall(to *[]*call, method string, req any, caller *call) *call {
	n.mu.Lock()
	defer n.mu.Unlock()
	c := &call{span: span{n.now(), forever}, cancelled: forever, method: method, req: req, caller: caller}
	switch req := req.(type) {
	case *runtimeapi.RunPodSandboxRequest:
		c.pod, c.attempt = types.UID(req.Config.Metadata.Uid), req.Config.Metadata.Attempt
	case *runtimeapi.CreateContainerRequest:
		c.subject, c.attempt, c.sandbox = subjectOf(req.Config), req.Config.Metadata.Attempt, req.PodSandboxId
	case interface{ GetContainerId() string }:
		c.id = req.GetContainerId()
		c.subject = subjectOf(n.statusOf(c.id))
	case interface{ GetPodSandboxId() string }:
		c.id = req.GetPodSandboxId()
		for _, s := range n.sandboxes() {
			if s.Id == c.id {
				c.pod = types.UID(s.Metadata.Uid)
			}
		}
	}
	*to = append(*to, c)
	return c
}

func (n *timedNode) endCall(side string, c *call, resp any, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	c.to, c.err = n.now(), err
	name := fmt.Sprint(c.subject)
	if c.isCreation() {
		name = fmt.Sprint(name, "#", c.attempt)
	}
	switch resp := resp.(type) {
	case *runtimeapi.RunPodSandboxResponse:
		c.id = resp.GetPodSandboxId()
	case *runtimeapi.CreateContainerResponse:
		c.id = resp.GetContainerId()
	}
	n.logf(c.to, "%s: %s %s %s, after %v: %v", side, c.method, name, c.id, (c.to - c.from).Round(time.Second), err)
	n.kubelet.Load().requestRelists(1)
}

func (n *timedNode) noteBackOff(of subject, pod *kubecontainer.PodStatus) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range pod.ContainerStatuses {
		if s.Name == of.container && s.State == kubecontainer.ContainerStateExited {
			finishedAt := s.FinishedAt.Sub(n.began) - time.Duration(n.clockOffset.Load())
			n.backOffs = append(n.backOffs, backOff{n.now(), of, finishedAt})
			n.logf(n.now(), "kubelet: %v is in back-off", of)
			return
		}
	}
}
