package statskey_test

import (
	"fmt"

	"github.com/crikit/crikit/statskey"
)

type sample struct {
	id     string
	labels map[string]string
	state  statskey.State
	memory uint64
}

func labels(uid string) map[string]string {
	return map[string]string{
		"io.kubernetes.pod.namespace":  "default",
		"io.kubernetes.pod.name":       "web-0",
		"io.kubernetes.pod.uid":        uid,
		"io.kubernetes.container.name": "app",
	}
}

func ExampleDedupe() {
	samples := []sample{
		{id: "c0", labels: labels("old-uid"), state: statskey.Exited},
		{id: "c1", labels: labels("new-uid"), state: statskey.Running},
	}

	kept, dropped := statskey.Dedupe(samples, func(s sample) statskey.Entry {
		key, uid := statskey.FromLabels(s.labels)
		return statskey.Entry{Key: key, UID: uid, ID: s.id, State: s.state}
	}, statskey.Options{})

	fmt.Println(statskey.FromLabels(kept[0].labels))
	fmt.Println("dropped", dropped[0].Value.id, "as", dropped[0].Reason)
	// Output:
	// default/web-0/app new-uid
	// dropped c0 as terminated
}

// cAdvisor has no states, and can still show usage for a pod that is gone. The
// caller's own list of pods settles it.
func ExampleDedupeMap() {
	cgroups := map[string]sample{
		"/system.slice":     {memory: 300 << 20},
		"/kubepods/pod1/c0": {labels: labels("old-uid"), memory: 50 << 30},
		"/kubepods/pod2/c1": {labels: labels("new-uid"), memory: 30 << 30},
	}
	livePods := map[string]bool{"new-uid": true}

	kept, dropped := statskey.DedupeMap(cgroups, func(path string, s sample) statskey.Entry {
		key, uid := statskey.FromLabels(s.labels)
		e := statskey.Entry{Key: key, UID: uid, ID: path, Usage: s.memory, PodState: statskey.Exited}
		if livePods[uid] {
			e.PodState = statskey.Running
		}
		return e
	}, statskey.Options{KeepLiveUIDs: true})

	fmt.Println(len(kept), "kept")
	for path, d := range dropped {
		fmt.Println("dropped", path, "as", d.Reason)
	}
	// Output:
	// 2 kept
	// dropped /kubepods/pod1/c0 as terminated
}
