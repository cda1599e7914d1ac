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
		"no kubelet collects a slow creation": {
			add("app"), slow(m, app, slowness{takes: 3 * m}), exit(m, app), then(2*m, kubeletStops), then(40*m, kubeletStarts),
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
