package kubelet_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation/reservationcri"
)

// timedHistory is a node and what happens to it. It is fixed before it is
// played, so the runs with and without the interceptor meet the same events.
type timedHistory struct {
	flavor lifecycletest.Flavor
	// proxy puts the interceptor in a process of its own. A call that it cancels
	// then returns at once, whatever the runtime goes on to do.
	proxy   bool
	options crikit.Options
	// retryPeriod follows a failed sync. The kubelet's is 10 to 15 seconds.
	retryPeriod time.Duration
	events      []event
}

// settleTime is the longest that a node runs on after the last event. It outlasts
// the back-off that clock steps can add, and all the tries of the slowest creation.
const settleTime = 4 * time.Hour

type eventKind string

const (
	podAdded         eventKind = "pod added"
	podDeleted       eventKind = "pod deleted"
	podResized       eventKind = "pod resized"
	secretChanged    eventKind = "Secret changed"
	containerExits   eventKind = "container exits"
	containerUnknown eventKind = "container turns unknown"
	sandboxLost      eventKind = "sandbox lost"
	creationsSlow    eventKind = "creations turn slow"
	clockSteps       eventKind = "clock steps"
	kubeletStops     eventKind = "kubelet stops"
	kubeletStarts    eventKind = "kubelet starts"
	// The interceptor's process is the proxy, or else the runtime. Without an
	// interceptor the same connections break.
	interceptorCrashes eventKind = "interceptor's process crashes"
	// A new interceptor takes the new calls, and the old one is closed.
	interceptorReplaced eventKind = "interceptor replaced"
)

// event has no effect if its subject is missing, as when a container that is to
// exit does not run.
type event struct {
	at   time.Duration
	kind eventKind
	subject

	shape    podShape      // of podAdded
	exitCode int           // of containerExits
	persists bool          // of containerUnknown: the state outlasts a stop
	step     time.Duration // of clockSteps
	slowness slowness      // of creationsSlow
}

// subject is a container of a pod in all its attempts or, with no container,
// the pod and its sandboxes.
type subject struct {
	pod       types.UID
	container string
}

func (s subject) String() string {
	return strings.TrimSuffix(string(s.pod)+"/"+s.container, "/")
}

func (s subject) isInit() bool    { return strings.HasPrefix(s.container, "init-") }
func (s subject) isSidecar() bool { return strings.HasPrefix(s.container, "sidecar-") }
func (s subject) isRegular() bool { return s.container != "" && !s.isInit() && !s.isSidecar() }

type podShape struct {
	containers     []string // as for newPod
	policy         v1.RestartPolicy
	ignoresSIGTERM bool
}

// slowness is how long a subject's creations take.
type slowness struct {
	takes time.Duration
	// lasts is for how long each new creation is slow. With zero only the next is.
	lasts time.Duration
	// ignoresCancel says that the slow step does not look at its context.
	ignoresCancel bool
}

// forever is longer than any history. A creation that takes it is hung.
const forever = 1000 * time.Hour

func (e event) String() string {
	text := fmt.Sprint(e.kind, " ", e.subject)
	switch e.kind {
	case podAdded:
		return fmt.Sprintf("%s %+v", text, e.shape)
	case containerExits:
		return fmt.Sprint(text, " with ", e.exitCode)
	case clockSteps:
		return fmt.Sprint(text, e.step)
	case creationsSlow:
		return fmt.Sprintf("%s: take %v, for %v, ignore a cancel: %t", text, e.slowness.takes, e.slowness.lasts, e.slowness.ignoresCancel)
	}
	return text
}

// randomHistory follows one pod at a time, and replaces it when it is deleted.
func randomHistory(seed uint64) timedHistory {
	g := &generator{rand: rand.New(rand.NewPCG(seed, 1))}
	g.flavor = choose(g.rand, lifecycletest.Containerd, lifecycletest.Containerd, lifecycletest.Containerd16, lifecycletest.CRIO, lifecycletest.CRIO)
	g.proxy = g.oneIn(2)
	if g.flavor == lifecycletest.CRIO && !g.proxy {
		g.options.Style = reservationcri.CRIO
	}
	g.retryPeriod = retryPeriod + g.seconds(0, 4)
	g.addPod()
	for range 12 {
		g.now += g.seconds(5, 150)
		g.addEvent()
	}
	slices.SortStableFunc(g.events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	return g.timedHistory
}

type generator struct {
	timedHistory
	rand *rand.Rand
	now  time.Duration

	pods        int // added so far
	pod         types.UID
	shape       podShape
	clockOffset time.Duration
	kubeletBack time.Duration // when its latest stop ends
}

func (g *generator) oneIn(n int) bool { return g.rand.IntN(n) == 0 }

func (g *generator) seconds(least, most int) time.Duration {
	return time.Duration(least+g.rand.IntN(most-least+1)) * time.Second
}

func (g *generator) add(e event) {
	e.at += g.now
	g.events = append(g.events, e)
}

func (g *generator) addEvent() {
	pod, container := subject{pod: g.pod}, g.anyContainer()
	switch n := g.rand.IntN(26); {
	case n < 5:
		g.addSlowness(container)
		g.add(event{kind: containerExits, subject: container, exitCode: 1})
	case n < 6:
		g.addSlowness(pod)
		g.add(event{kind: sandboxLost, subject: pod})
	case n < 10:
		g.add(event{kind: containerExits, subject: container, exitCode: g.rand.IntN(2)})
	case n < 11:
		g.add(event{kind: containerUnknown, subject: container, persists: g.oneIn(2)})
	case n < 14:
		g.add(event{kind: sandboxLost, subject: pod})
	case n < 16:
		g.addClockStep()
	case n < 18:
		g.addKubeletRestart()
	case n < 20:
		g.add(event{kind: choose(g.rand, interceptorCrashes, interceptorReplaced)})
	case n < 22:
		g.add(event{kind: podResized, subject: pod})
	case n < 24:
		g.add(event{kind: secretChanged})
	default:
		g.add(event{kind: podDeleted, subject: pod})
		g.addPod()
	}
}

func (g *generator) anyContainer() subject {
	return subject{g.pod, choose(g.rand, g.shape.containers...)}
}

// judgedPods adds a pod in which a sidecar has two siblings.
var judgedPods = slices.Concat(allPods, [][]string{{"sidecar-a", "app", "b"}})

func (g *generator) addPod() {
	g.pods++
	g.pod = types.UID(fmt.Sprint("web", g.pods))
	g.shape = podShape{
		containers:     choose(g.rand, judgedPods...),
		policy:         choose(g.rand, v1.RestartPolicyAlways, v1.RestartPolicyAlways, v1.RestartPolicyOnFailure, v1.RestartPolicyNever),
		ignoresSIGTERM: g.oneIn(4),
	}
	if g.oneIn(3) {
		g.addSlowness(choose(g.rand, subject{pod: g.pod}, g.anyContainer(), g.anyContainer()))
	}
	g.add(event{kind: podAdded, subject: subject{pod: g.pod}, shape: g.shape})
}

func (g *generator) addSlowness(of subject) {
	// These end in time, between two tries, during a retry, and past a limit.
	s := slowness{takes: choose[time.Duration](g.rand, 60, 122, 125, 127, 135, 180, 230, 247, 256, 300, 660) * time.Second, ignoresCancel: g.oneIn(2)}
	if of.container == "" {
		s.takes += requestTimeout // the kubelet waits twice as long
	}
	switch g.rand.IntN(8) {
	case 0, 1:
		s.lasts = forever
	case 2:
		s = slowness{takes: forever}
	case 3:
		s = slowness{takes: forever, lasts: g.seconds(60, 3600)}
	}
	g.add(event{kind: creationsSlow, subject: of, slowness: s})
}

// addClockStep keeps the clock within the hour before the true time. The
// kubelet's garbage collector reads the true time, and skips what is dated later.
func (g *generator) addClockStep() {
	offset := -choose[time.Duration](g.rand, 0, 5, 20, 40, 60) * time.Minute
	g.add(event{kind: clockSteps, step: offset - g.clockOffset})
	g.clockOffset = offset
}

func (g *generator) addKubeletRestart() {
	if g.now <= g.kubeletBack {
		return
	}
	down := choose[time.Duration](g.rand, 2, 2, 2, 30, 200, 900) * time.Second
	g.add(event{kind: kubeletStops})
	g.add(event{kind: kubeletStarts, at: down})
	g.kubeletBack = g.now + down
}
