package statskey

import (
	"fmt"
	"testing"
)

func TestFromLabels(t *testing.T) {
	type labels = map[string]string
	app, sandbox := Key{"ns", "web", "app"}, Key{"ns", "web", ""}
	tests := []struct {
		name   string
		labels labels
		key    Key
		uid    string
	}{
		{"CRI container", labels{
			"io.kubernetes.pod.namespace": "ns", "io.kubernetes.pod.name": "web",
			"io.kubernetes.container.name": "app", "io.kubernetes.pod.uid": "u1",
		}, app, "u1"},
		{"CRI-O sandbox", labels{"io.kubernetes.pod.namespace": "ns", "io.kubernetes.pod.name": "web", "io.kubernetes.container.name": "POD"}, sandbox, ""},
		{"a pod's own labels do not count", labels{
			"io.kubernetes.pod.namespace": "ns", "io.kubernetes.pod.name": "web",
			"namespace": "x", "pod": "x", "container": "x", "uid": "x",
		}, sandbox, ""},
		{"cAdvisor's exporter", labels{
			"container_label_io_kubernetes_pod_namespace": "ns", "container_label_io_kubernetes_pod_name": "web",
			"container_label_io_kubernetes_container_name": "app", "container_label_io_kubernetes_pod_uid": "u1",
		}, app, "u1"},
		{"series", labels{"namespace": "ns", "pod": "web", "container": "app", "uid": "u1"}, app, "u1"},
		{"a pod's series", labels{"namespace": "ns", "pod": "web", "container": ""}, sandbox, ""},
		{"old series", labels{"namespace": "ns", "pod_name": "web", "container_name": "app"}, app, ""},
		{"a system cgroup's series", labels{"namespace": "", "pod": "", "container": "", "id": "/"}, Key{}, ""},
		{"a stranger's labels", labels{"namespace": "ns", "pod": "web"}, Key{}, ""},
		{"no namespace", labels{"io.kubernetes.pod.name": "web", "io.kubernetes.pod.uid": "u1"}, Key{}, ""},
		{"nil", nil, Key{}, ""},
	}
	for _, tt := range tests {
		var key Key
		var uid string
		allocs := testing.AllocsPerRun(5, func() { key, uid = FromLabels(tt.labels) })
		if key != tt.key || uid != tt.uid || allocs != 0 {
			t.Errorf("%s: got %#v and %q in %v allocations, want %#v and %q in none", tt.name, key, uid, allocs, tt.key, tt.uid)
		}
	}
}

func TestStrings(t *testing.T) {
	got := fmt.Sprint(Key{"ns", "web", "app"}, Key{"ns", "web", ""}, Unknown, Running, Exited, State(9), Terminated, OtherUID, Duplicate, Reason(0))
	if want := "ns/web/app ns/web unknown running exited State(9) terminated other UID duplicate Reason(0)"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
