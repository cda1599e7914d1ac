package kubelet_test

import (
	"slices"
	"strings"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// A pod may fare worse with the interceptor only for a price in the table of
// docs/interceptor.md, or for a fault of the host's own that the changed timing
// exposes. Each exception looks for its evidence in the record of the run.

var harmExceptions = []struct {
	cause   string
	kinds   []harmKind
	applies func(*outcome, harm) bool
}{
	{"price: after CRI-O has failed three times, a retry gets an earlier attempt", []harmKind{otherLogPath}, steppedInOnCRIO},
	{"price: a crash of the interceptor shows what it hid", []harmKind{turnedUp}, crashedWhileHiding},
	{"price: a sandbox that is carried on can be ready after its pod has finished", []harmKind{idleSandbox}, readyAfterCallerLeft},
	{"host: CRI-O answers a changed request with an earlier one's container", []harmKind{staleEnv, staleLimits, resizeLost}, crioHandedOver},
	{"host: every creation is slow, and a switch turns the fix off", []harmKind{downAtEnd}, slowCreationUnfixed},
	{"host: a clock step misdates an attempt, and a switch turns the fix off", []harmKind{downAtEnd, ranAgain, twoInstances, killed, resizeLost}, misdatedUnfixed},
}

// delayExceptions give the times in which a container or a deletion had to wait.
var delayExceptions = []struct {
	cause string
	spans func(*outcome, *podWait) []span
}{
	{"price: a slow or hung creation is carried on", carriedOn},
	{"price: refused retries lengthen the crash-loop back-off", backOffAfter(refusedRetries)},
	{"price: on CRI-O, a container that an earlier request may have made is made again", madeAgain},
	{"price: an unknown container is stopped first", unknownStopped},
	{"price: MinAgeAtStop holds a stop", stopHeld},
	{"host: the runtime goes on with a creation that was cancelled", notCancelled},
	{"host: the runtime holds the pod's one worker", workerInRuntime},
	{"host: a back-off runs from a time that a clock step put in the future", backOffAfter(clockStep)},
	{"host: a back-off follows the container's exits and the runtime's failures", backOffAfter(ownFailures)},
	{"host: an unknown state does not wake the pod's worker", unknownUnnoticed},
	{"host: the kubelet is not running", kubeletDown},
	{"host: a clock step misdates an attempt, and a switch turns the fix off", whileMisdated},
}

// steppedInOnCRIO requires three time-outs since the last success, and the event.
func steppedInOnCRIO(o *outcome, h harm) bool {
	unanswered := 0
	for _, c := range o.kubeletCalls {
		if c.isCreation() && c.subject == h.subject && c.to < h.at {
			if c.err == nil {
				unanswered = 0
			} else if c.callerLeft() {
				unanswered++
			}
		}
	}
	return o.history.flavor == lifecycletest.CRIO && unanswered >= 3 && o.wasReported(crikit.EventLogLinkLost, h.id)
}

// crashedWhileHiding requires a crash since the container's creation began.
func crashedWhileHiding(o *outcome, h harm) bool {
	made := slices.IndexFunc(o.runtimeCalls, func(c *call) bool { return c.isCreation() && c.id == h.id })
	return made >= 0 && slices.ContainsFunc(o.history.events, func(e event) bool {
		return e.kind == interceptorCrashes && e.at > o.runtimeCalls[made].from && e.at < h.at
	})
}

// readyAfterCallerLeft cannot be avoided. The kubelet stops the pod's older sandboxes
// before each retry too, and uses a ready sandbox without asking for it.
func readyAfterCallerLeft(o *outcome, h harm) bool {
	return !o.wasTold(h.id) && slices.ContainsFunc(o.runtimeCalls, func(c *call) bool {
		return c.isCreation() && c.id == h.id && c.caller.to < c.to
	})
}

// crioHandedOver requires that CRI-O gave this ID for the kubelet's latest request,
// and at once. A later call that collected it would be the interceptor's doing.
func crioHandedOver(o *outcome, h harm) bool {
	asked := o.lastCreation(h.subject, h.at)
	return o.history.flavor == lifecycletest.CRIO && slices.ContainsFunc(o.runtimeCalls, func(c *call) bool {
		return c.isCreation() && c.id == h.id && c.caller == asked && c.to == asked.from
	})
}

// differsFrom reports whether two creations of a container ask for another
// sandbox, environment or limits.
func (c *call) differsFrom(other *call) bool {
	a, isContainer := c.req.(*runtimeapi.CreateContainerRequest)
	b, _ := other.req.(*runtimeapi.CreateContainerRequest)
	return isContainer && (a.PodSandboxId != b.PodSandboxId || !sameEnv(a.Config, b.Config) || !sameLimits(a.Config, b.Config))
}

// needs reports whether a wait can depend on a creation. A start depends on the
// container's own and, in a new sandbox, on that of the sandbox and of each init
// container or sidecar before it. A restart depends on those too if no regular
// container runs, since the kubelet then takes the pod to be initializing. No
// other sibling's restart is excused by a price of slow creations, nor is a deletion.
func (o *outcome) needs(waiter *podWait, other subject) bool {
	if waiter.container == "" || waiter.pod != other.pod {
		return false
	}
	if waiter.subject == other {
		return true
	}
	if !waiter.inNewSandbox && !waiter.podWasIdle {
		return false
	}
	added := slices.IndexFunc(o.history.events, func(e event) bool { return e.kind == podAdded && e.pod == waiter.pod })
	order := o.history.events[added].shape.containers
	return !other.isRegular() && slices.Index(order, other.container) < slices.Index(order, waiter.container)
}

// nextSync returns when the kubelet has tried again after a failure.
func (o *outcome) nextSync(after time.Duration) time.Duration {
	return after + o.history.retryPeriod + time.Second
}

// slowCreations returns those that a container's start can depend on.
func (o *outcome) slowCreations(waiter *podWait) []*call {
	return slices.DeleteFunc(slices.Clone(o.runtimeCalls), func(c *call) bool {
		return c.slowedBy == nil || c.caller == nil || !o.needs(waiter, c.subject)
	})
}

// worstCase returns until when, by the manual, a creation may hold up its pod.
// That is ten minutes past the outage for a sandbox that hangs. Otherwise it is a
// limit of nine minutes, which each earlier time-out has doubled, up to 72.
func (o *outcome) worstCase(c *call) time.Duration {
	if e := c.slowedBy; e.slowness.takes == forever && c.container == "" {
		return max(c.from, e.at+e.slowness.lasts) + 10*time.Minute
	}
	limit := 9 * time.Minute
	for _, e := range o.reported {
		isSame := e.UID == string(c.pod) && e.Container == c.container
		if e.Kind == crikit.EventCreationTimedOut && isSame && e.at <= c.from {
			limit = min(2*limit, 72*time.Minute)
		}
	}
	return o.nextSync(c.from + limit)
}

// wasCarriedOn reports whether a slow creation's context outlived its caller.
func (c *call) wasCarriedOn() bool {
	return c.slowedBy != nil && min(c.to, c.cancelled) > c.caller.to
}

// carriedOn lasts until the creation ends, or the kubelet no longer wants it.
func carriedOn(o *outcome, waiter *podWait) (spans []span) {
	for _, c := range o.slowCreations(waiter) {
		end := min(c.to, c.cancelled)
		for _, later := range o.kubeletCalls {
			stopsSandbox := later.method == "StopPodSandbox" && later.id == c.sandbox
			replaces := later.isCreation() && later.subject == c.subject && later.differsFrom(c)
			if later.from > c.from && (stopsSandbox || replaces) {
				end = min(end, later.from)
			}
		}
		if c.wasCarriedOn() {
			spans = append(spans, span{c.from, min(o.nextSync(end), o.worstCase(c))})
		}
	}
	return spans
}

// madeAgain is the one creation that follows such a removal. The interceptor asks
// CRI-O for a result every 30 seconds, so it may wait that long before and after.
func madeAgain(o *outcome, waiter *podWait) (spans []span) {
	for _, e := range o.reported {
		if e.Kind != crikit.EventCreationDiscarded || !strings.Contains(e.Detail, "an earlier request") {
			continue
		}
		for _, c := range o.slowCreations(waiter) {
			if c.container == e.Container && c.from == e.at {
				spans = append(spans, span{c.from - 30*time.Second, o.nextSync(c.to + 30*time.Second)})
			}
		}
	}
	return spans
}

// notCancelled is the time for which a creation kept its name after its context ended.
func notCancelled(o *outcome, waiter *podWait) (spans []span) {
	for _, c := range o.slowCreations(waiter) {
		end := o.nextSync(c.to)
		if c.slowedBy.slowness.takes == forever {
			end = min(end, o.worstCase(c)) // CRI-O's wait for the CNI goes by our deadline.
		}
		if c.cancelled < c.to {
			spans = append(spans, span{c.cancelled, end})
		}
	}
	return spans
}

// workerInRuntime is the time for which the runtime worked on the very call that
// the kubelet made, while the kubelet waited. A stock node has such calls too,
// but at other times.
func workerInRuntime(o *outcome, waiter *podWait) (spans []span) {
	for _, c := range o.runtimeCalls {
		if c.pod != waiter.pod || c.caller == nil || c.caller.method != c.method {
			continue
		}
		if c.wasCarriedOn() && o.needs(waiter, c.subject) {
			continue // That is a price of ours.
		}
		end := min(c.to, c.caller.to)
		if c.method == "StopPodSandbox" {
			// CRI-O's stop waits for a creation. It must not wait for other calls of ours.
			end = min(end, o.lastSlowCreationEnd(c.id))
		}
		if end <= c.from {
			continue
		}
		if c.caller.err != nil {
			end = o.nextSync(end)
		}
		spans = append(spans, span{c.from, end})
	}
	return spans
}

func (o *outcome) lastSlowCreationEnd(sandbox string) (end time.Duration) {
	for _, c := range o.runtimeCalls {
		if c.slowedBy != nil && c.sandbox == sandbox {
			end = max(end, c.to)
		}
	}
	return end
}

// unknownStopped is the time of the interceptor's own stops in the pod.
func unknownStopped(o *outcome, waiter *podWait) (spans []span) {
	for _, c := range o.runtimeCalls {
		isOurs := c.method == "StopContainer" && c.caller != nil && c.caller.method != c.method
		if isOurs && c.pod == waiter.pod && o.doomed[c.id] {
			spans = append(spans, c.span)
		}
	}
	return spans
}

type backOffCause int

const (
	ownFailures backOffCause = iota
	refusedRetries
	clockStep
	otherRefusal // has no exception
)

// backOffAfter gives the time from each sync that a back-off made fail to the next.
func backOffAfter(cause backOffCause) func(*outcome, *podWait) []span {
	return func(o *outcome, waiter *podWait) (spans []span) {
		for _, b := range o.backOffs {
			if o.needs(waiter, b.subject) && o.causeOf(b) == cause {
				spans = append(spans, span{b.at, o.nextSync(b.at)})
			}
		}
		return spans
	}
}

// causeOf says why a back-off is as long as it is. Each failed creation doubles it.
func (o *outcome) causeOf(b backOff) backOffCause {
	if b.finishedAt > b.at {
		return clockStep
	}
	cause := ownFailures
	for _, c := range o.kubeletCalls {
		if !c.isCreation() || c.subject != b.subject || c.to > b.at || c.err == nil || o.reachedRuntime(c) {
			continue
		}
		if !slices.ContainsFunc(o.runtimeCalls, func(other *call) bool {
			return other.isCreation() && other.subject == c.subject && other.from < c.from && other.to > c.from
		}) {
			return otherRefusal
		}
		cause = refusedRetries
	}
	return cause
}

func (o *outcome) reachedRuntime(c *call) bool {
	return slices.ContainsFunc(o.runtimeCalls, func(other *call) bool { return other.caller == c && other.method == c.method })
}

// unknownUnnoticed lasts until the pod's next periodic sync. Without corrected
// times, the garbage collector may remove the container sooner by mistake.
func unknownUnnoticed(o *outcome, waiter *podWait) (spans []span) {
	for _, e := range o.history.events {
		if e.kind == containerUnknown && e.subject == waiter.subject {
			spans = append(spans, span{e.at, e.at + resyncPeriod + 2*time.Second})
		}
	}
	return spans
}

func kubeletDown(o *outcome, _ *podWait) (spans []span) {
	for _, e := range o.history.events {
		switch e.kind {
		case kubeletStops:
			spans = append(spans, span{e.at, forever})
		case kubeletStarts:
			spans[len(spans)-1].to = e.at + 2*time.Second // for its first relist
		}
	}
	return spans
}
