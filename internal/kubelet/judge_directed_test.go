package kubelet_test

import (
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// directedHistories are the coincidences that random histories meet too seldom.
func directedHistories() map[string][]event {
	const s, m = time.Second, time.Minute
	pod, app, b, sidecar := subject{pod: "web"}, subject{"web", "app"}, subject{"web", "b"}, subject{"web", "sidecar-a"}
	add := func(containers ...string) event {
		return event{kind: podAdded, subject: pod, shape: podShape{containers: containers, policy: v1.RestartPolicyAlways}}
	}
	slow := func(at time.Duration, of subject, how slowness) event {
		return event{at: at, kind: creationsSlow, subject: of, slowness: how}
	}
	exit := func(at time.Duration, c subject) event {
		return event{at: at, kind: containerExits, subject: c, exitCode: 1}
	}
	then := func(at time.Duration, kind eventKind) event { return event{at: at, kind: kind, subject: pod} }

	return map[string][]event{
		"deleted during a slow creation": {
			slow(0, app, slowness{takes: 8 * m}), add("app"), then(150*s, podDeleted),
		},
		"deleted as a slow creation ends": {
			add("app"), slow(m, app, slowness{takes: 122 * s}), exit(m, app), then(m+125*s, podDeleted),
		},
		"sibling exits during a slow creation": {
			add("app", "b"), slow(m, app, slowness{takes: 8 * m}), exit(m, app), exit(210*s, b),
		},
		"sibling exits during a sidecar's slow creation": {
			add("sidecar-a", "app", "b"), slow(m, sidecar, slowness{takes: 8 * m}), exit(m, sidecar), exit(210*s, b),
		},
		"only sibling exits during a sidecar's slow creation": {
			add("sidecar-a", "app"), slow(m, sidecar, slowness{takes: 8 * m}), exit(m, sidecar), exit(210*s, app),
		},
		"deleted during its sandbox's slow creation": {
			slow(0, pod, slowness{takes: 8 * m}), add("app"), then(5*m, podDeleted),
		},
		"resized during a slow creation": {
			add("app"), slow(m, app, slowness{takes: 3 * m}), exit(m, app), then(2*m, podResized),
		},
		"resized as a creation times out for the third time": {
			add("app"), slow(m, app, slowness{takes: 400 * s, ignoresCancel: true}), exit(m, app), then(7*m, podResized),
		},
		"resized long before a slow creation ends": {
			add("app"), slow(m, app, slowness{takes: 11 * m, ignoresCancel: true}), exit(m, app), then(2*m, podResized),
		},
		"resized during a creation that is always slow": {
			add("app"), slow(m, app, slowness{takes: 30 * m, lasts: forever, ignoresCancel: true}), exit(m, app), then(2*m, podResized),
		},
		"Secret changes during a hung creation": {
			add("app"), slow(m, app, slowness{takes: forever}), exit(m, app), then(2*m, secretChanged),
		},
		"Secret changes as a slow creation ends": {
			add("app"), slow(m, app, slowness{takes: 122 * s}), exit(m, app), then(2*m, secretChanged),
		},
		"sandbox lost as a sidecar's slow creation ends": {
			add("sidecar-a", "app"), slow(m, sidecar, slowness{takes: 122 * s}), exit(m, sidecar), then(m+125*s, sandboxLost),
		},
		"sidecar's creation ends after its sandbox is replaced": {
			add("sidecar-a", "app"), slow(m, sidecar, slowness{takes: 5 * m, ignoresCancel: true}), exit(m, sidecar), then(2*m, sandboxLost),
		},
		// In the new sandbox the kubelet counts the sidecar's attempts from 0 again.
		"sidecar's creation ends during that of its replacement": {
			add("init-a", "sidecar-a", "app"), slow(m, sidecar, slowness{takes: 200 * s, ignoresCancel: true}), exit(m, sidecar),
			then(2*m, sandboxLost), slow(2*m, sidecar, slowness{takes: 100 * s}),
		},
		"no kubelet collects a slow creation": {
			add("app"), slow(m, app, slowness{takes: 3 * m}), exit(m, app), then(2*m, kubeletStops), then(40*m, kubeletStarts),
		},
		"kubelet stops as a slow creation ends": {
			add("app"), slow(m, app, slowness{takes: 122 * s}), exit(m, app), then(m+128*s, kubeletStops), then(40*m, kubeletStarts),
		},
		"first container is slow once": {
			slow(0, app, slowness{takes: 3 * m}), add("app"),
		},
		"first container is always slow": {
			slow(0, app, slowness{takes: 3 * m, lasts: forever}), add("app"),
		},
		"sandbox is always slow": {
			slow(0, pod, slowness{takes: 11 * m, lasts: forever}), add("app"),
		},
		"container always takes an hour": {
			slow(0, app, slowness{takes: 60 * m, lasts: forever}), add("app"),
		},
		"sandbox always takes an hour": {
			slow(0, pod, slowness{takes: 60 * m, lasts: forever}), add("app"),
		},
		"containers hang for over an hour": {
			slow(0, app, slowness{takes: forever, lasts: 64 * m}), add("app"),
		},
		"sandboxes hang for half an hour": {
			slow(0, pod, slowness{takes: forever, lasts: 30 * m}), add("app"),
		},
		"sandboxes hang for an hour": {
			slow(0, pod, slowness{takes: forever, lasts: 60 * m}), add("app"),
		},
		"interceptor is replaced as a slow creation ends": {
			add("app"), slow(m, app, slowness{takes: 122 * s}), exit(m, app), then(m+128*s, interceptorReplaced),
		},
		"interceptor is replaced while a caller waits": {
			slow(0, app, slowness{takes: 100 * s, lasts: forever}), add("app"), then(90*s, interceptorReplaced),
		},
	}
}

func TestNoPodIsWorseOffInDirectedHistories(t *testing.T) {
	counts := tally{}
	for name, events := range directedHistories() {
		for _, flavor := range []lifecycletest.Flavor{lifecycletest.Containerd, lifecycletest.CRIO} {
			for _, proxy := range []bool{false, true} {
				h := timedHistory{flavor: flavor, proxy: proxy, retryPeriod: retryPeriod, events: events}
				t.Run(fmt.Sprintf("%s/%v/proxy=%t", name, flavor, proxy), func(t *testing.T) { judge(t, h, counts) })
			}
		}
	}
	t.Log(counts)
}

// During an outage each creation of a sandbox hangs until it is cancelled. CRI-O
// alone needs over ten minutes after a short one, before the interceptor steps in.
func TestPodStartsWithinTenMinutesOfAnOutage(t *testing.T) {
	pod := subject{pod: "web"}
	for _, flavor := range flavors {
		worst := map[integration]time.Duration{}
		for outage := time.Second; outage <= time.Hour; outage += time.Duration(count(179, 11)) * time.Second {
			h := timedHistory{flavor: flavor, retryPeriod: 15 * time.Second, events: []event{
				{kind: creationsSlow, subject: pod, slowness: slowness{takes: forever, lasts: outage}},
				{kind: podAdded, subject: pod, shape: podShape{containers: []string{"app"}, policy: v1.RestartPolicyAlways}},
			}}
			without, with := h.play(t, stock).waits[0].length()-outage, h.play(t, intercepted).waits[0].length()-outage
			if with > max(10*time.Minute, without+tolerance) {
				t.Errorf("on %v, the pod started %v after an outage of %v, against %v", flavor, with, outage, without)
			}
			worst[stock], worst[intercepted] = max(worst[stock], without), max(worst[intercepted], with)
		}
		t.Logf("on %v, the longest wait after an outage: %v", flavor, worst)
	}
}
