package statskey

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	app   = Key{"default", "web-0", "app"}
	setup = Key{"default", "web-0", "init"}
)

func at(second int64) time.Time { return time.Unix(1_700_000_000+second, 0) }

func itself(e Entry) Entry { return e }

// verdicts reads "c0:terminated c1": sorted IDs, the dropped with their reason.
func verdicts(kept []Entry, dropped []Dropped[Entry]) string {
	var out []string
	for _, e := range kept {
		out = append(out, e.ID)
	}
	for _, d := range dropped {
		out = append(out, d.Value.ID+":"+d.Reason.String())
	}
	slices.Sort(out)
	return strings.Join(out, " ")
}

func TestDedupe(t *testing.T) {
	twoLive := []Entry{
		{Key: app, UID: "u1", ID: "c0", State: Running, CreatedAt: at(1)},
		{Key: app, UID: "u2", ID: "c1", State: Running, CreatedAt: at(2)},
		{Key: app, UID: "u2", ID: "c2", State: Exited, CreatedAt: at(2)},
		{Key: app, UID: "u3", ID: "c3", State: Exited, CreatedAt: at(3)},
	}
	withInit := []Entry{{Key: setup, UID: "u1", ID: "init", State: Exited}, {Key: app, UID: "u1", ID: "app", State: Running}}
	podGone := []Entry{
		{Key: app, UID: "u1", ID: "c0", State: Running, PodState: Exited, Attempt: 4, Usage: 50 << 30, CreatedAt: at(9)},
		{Key: app, UID: "u2", ID: "c1", PodState: Running, Usage: 30 << 30, CreatedAt: at(1)},
	}
	tests := []struct {
		name    string
		entries []Entry
		opts    Options
		want    string
	}{
		// kubernetes/kubernetes#47853
		{"live beats terminated, whatever it used", []Entry{
			{Key: app, UID: "u1", ID: "c0", State: Exited, Usage: 1 << 40, Attempt: 3, CreatedAt: at(9)},
			{Key: app, UID: "u1", ID: "c1", State: Running},
		}, Options{}, "c0:terminated c1"},
		// kubernetes-sigs/metrics-server#1779
		{"the caller's list of pods outranks stats that look live", podGone, Options{}, "c0:terminated c1"},
		{"a pod that is gone is not a live UID", podGone, Options{KeepLiveUIDs: true}, "c0:terminated c1"},
		// kubernetes/kubernetes#83504
		{"live only drops a lone exited container", []Entry{
			{Key: app, UID: "u1", ID: "c3", State: Exited},
		}, Options{LiveOnly: true}, "c3:terminated"},
		// kubernetes/kubernetes#110950
		{"a finished init container stays", withInit, Options{}, "app init"},
		{"live only drops a finished init container", withInit, Options{LiveOnly: true}, "app init:terminated"},

		{"live only keeps the unknown", []Entry{{Key: app, ID: "c0"}}, Options{LiveOnly: true}, "c0"},
		{"running beats unknown, which beats exited", []Entry{
			{Key: app, ID: "c0", State: Running}, {Key: app, ID: "c1"},
			{Key: setup, ID: "i0"}, {Key: setup, ID: "i1", State: Exited},
		}, Options{}, "c0 c1:duplicate i0 i1:terminated"},
		{"within a UID the attempt beats the clock", []Entry{
			{Key: app, ID: "c0", Attempt: 2, CreatedAt: at(1)}, {Key: app, ID: "c1", Attempt: 1, CreatedAt: at(2)},
		}, Options{}, "c0 c1:duplicate"},
		{"then the clock beats the ID and the size of the usage", []Entry{
			{Key: app, ID: "c0", CreatedAt: at(2), Usage: 1}, {Key: app, ID: "c1", CreatedAt: at(1), Usage: 2},
		}, Options{}, "c0 c1:duplicate"},
		{"a live cgroup beats an exited one around it", []Entry{
			{Key: app, ID: "/a", State: Exited}, {Key: app, ID: "/a/b"},
		}, Options{}, "/a/b /a:terminated"},
		{"neither attempt nor usage counts across UIDs", []Entry{
			{Key: app, UID: "u2", ID: "c0", Attempt: 9, Usage: 9, CreatedAt: at(1)}, {Key: app, UID: "u1", ID: "c1", CreatedAt: at(2)},
		}, Options{}, "c0:other UID c1"},
		{"a live UID beats a later dead one", []Entry{
			{Key: app, UID: "u1", ID: "c0", State: Running, CreatedAt: at(1)}, {Key: app, UID: "u2", ID: "c1", State: Exited, CreatedAt: at(2)},
		}, Options{}, "c0 c1:terminated"},
		{"a container of the old pod does not fill a gap in the new", []Entry{
			{Key: app, UID: "u1", ID: "c0", State: Running, CreatedAt: at(1)}, {Key: setup, UID: "u2", ID: "i0", State: Running, CreatedAt: at(2)},
		}, Options{}, "c0:other UID i0"},
		{"a pod is as old as its first dated entry", []Entry{
			{Key: setup, UID: "u2", ID: "i0", CreatedAt: at(1)}, {Key: app, UID: "u2", ID: "c0", CreatedAt: at(9)},
			{Key: setup, UID: "u1", ID: "i1"}, {Key: app, UID: "u1", ID: "c1", CreatedAt: at(5)},
		}, Options{}, "c0:other UID c1 i0:other UID i1"},
		{"two live UIDs collapse", twoLive, Options{}, "c0:other UID c1 c2:terminated c3:terminated"},
		{"two live UIDs stay for eviction", twoLive, Options{KeepLiveUIDs: true}, "c0 c1 c2:terminated c3:terminated"},
		{"per UID", twoLive, Options{PerUID: true}, "c0 c1 c2:terminated c3"},
		{"per UID and live only", twoLive, Options{PerUID: true, LiveOnly: true}, "c0 c1 c2:terminated c3:terminated"},
		{"a running pod between restarts is a live UID", []Entry{
			{Key: app, UID: "u1", ID: "c0", State: Exited, PodState: Running}, {Key: app, UID: "u2", ID: "c1", State: Running, PodState: Running},
		}, Options{KeepLiveUIDs: true}, "c0 c1"},
		{"namespaces are apart", []Entry{
			{Key: Key{"a", "b/c", ""}, ID: "s0"}, {Key: Key{"a/b", "c", ""}, ID: "s1"}, {Key: Key{"a", "c", ""}, ID: "s2"},
		}, Options{}, "s0 s1 s2"},
		{"what is not a Kubernetes container passes through", []Entry{
			{ID: "a", State: Exited}, {ID: "b"}, {ID: "c", Key: Key{Container: "x"}}, {ID: "d", Key: Key{Container: "x"}},
			{ID: "e", Key: Key{Pod: "x"}}, {ID: "f", Key: Key{Pod: "x"}},
		}, Options{LiveOnly: true}, "a b c d e f"},
		{"nothing", nil, Options{}, ""},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			entries := slices.Clone(tt.entries)
			for range 2 {
				if got := verdicts(Dedupe(entries, itself, tt.opts)); got != tt.want {
					t.Errorf("got %q, want %q", got, tt.want)
				}
				slices.Reverse(entries)
			}
		})
	}
}

// kubernetes/kubernetes#115201
func TestDroppedEntriesStillCountForDiskUse(t *testing.T) {
	type sample struct {
		Entry
		disk int64
	}
	kept, dropped := Dedupe([]sample{
		{Entry{Key: app, ID: "c0", State: Exited}, 8 << 30},
		{Entry{Key: app, ID: "c1", State: Running}, 1 << 20},
	}, func(s sample) Entry { return s.Entry }, Options{})
	if len(kept) != 1 || kept[0].ID != "c1" || len(dropped) != 1 || kept[0].disk+dropped[0].Value.disk != 8<<30+1<<20 {
		t.Errorf("kept %v, dropped %v", kept, dropped)
	}
}

// google/cadvisor#1572
func TestRealCgroupBeatsAMountUnitWithItsID(t *testing.T) {
	container := Entry{Key: app, ID: "c1", Usage: 200 << 20, CreatedAt: at(1)}
	for _, mount := range []Entry{
		{Key: app, ID: "c1", CreatedAt: at(1)},
		{Key: app, ID: "c1", CreatedAt: at(2)},
		{Key: app, ID: "c1", CreatedAt: at(1), Usage: 4096},
	} {
		for _, entries := range [][]Entry{{container, mount}, {mount, container}} {
			if kept, _ := Dedupe(entries, itself, Options{}); !slices.Equal(kept, []Entry{container}) {
				t.Errorf("kept %v", kept)
			}
		}
	}
}

// cAdvisor gives a container's labels to the cgroups that it makes, as systemd
// or a nested runtime does.
func TestContainerBeatsTheCgroupsInsideIt(t *testing.T) {
	const scope = "/kubepods.slice/pod1.slice/cri-containerd-c1.scope"
	type cgroup struct {
		memory  uint64
		created int64
	}
	cgroups := map[string]cgroup{
		scope:                                {900 << 20, 2},
		scope + "/kubepods.slice":            {40 << 20, 3},
		scope + "/kubepods.slice/init.scope": {3 << 20, 4},
		// These two only begin alike.
		strings.TrimSuffix(scope, ".scope"): {1 << 20, 1},
		scope + "-tmp.mount":                {0, 5},
	}
	for _, dated := range []bool{false, true} {
		kept, dropped := DedupeMap(cgroups, func(path string, c cgroup) Entry {
			e := Entry{Key: app, UID: "u1", ID: path, Usage: c.memory, PodState: Running}
			if dated {
				e.CreatedAt = at(c.created)
			}
			return e
		}, Options{KeepLiveUIDs: true})
		if _, ok := kept[scope]; !ok || len(kept) != 1 || dropped[scope+"/kubepods.slice"].Reason != Duplicate {
			t.Errorf("kept %v, dropped %v", kept, dropped)
		}
	}
}

// kubernetes-sigs/metrics-server#745
func TestARestartShowsBetweenScrapes(t *testing.T) {
	c0 := Entry{Key: app, UID: "u1", ID: "c0", State: Running, CreatedAt: at(0), Usage: 40}
	c1 := Entry{Key: app, UID: "u1", ID: "c1", State: Running, CreatedAt: at(60), Usage: 5, Attempt: 1}
	exited := c0
	exited.State = Exited
	first, _ := Dedupe([]Entry{c0}, itself, Options{})
	second, _ := Dedupe([]Entry{exited, c1}, itself, Options{})
	if !slices.Equal(first, []Entry{c0}) || !slices.Equal(second, []Entry{c1}) || first[0].Key != second[0].Key {
		t.Errorf("scrapes kept %v and %v", first, second)
	}
}

// Red Hat bug 1748073
func TestRecreatedPodInAMapByCgroupPath(t *testing.T) {
	type info struct {
		labels map[string]string
		rss    uint64
	}
	labels := func(uid, container string) map[string]string {
		return map[string]string{
			"io.kubernetes.pod.namespace": "monitoring", "io.kubernetes.pod.name": "alertmanager-0",
			"io.kubernetes.pod.uid": uid, "io.kubernetes.container.name": container,
		}
	}
	const old, current = "/kubepods.slice/kubepods-podu2.slice", "/kubepods.slice/kubepods-podu1.slice"
	infos := map[string]info{
		"/":                         {rss: 900},
		"/system.slice":             {rss: 300},
		old + "/crio-a.scope":       {labels("u2", "POD"), 0},
		old + "/crio-b.scope":       {labels("u2", "alertmanager"), 0},
		current + "/crio-c.scope":   {labels("u1", "POD"), 1},
		current + "/crio-d.scope":   {labels("u1", "alertmanager"), 70},
		"/system.slice/d-shm.mount": {labels("u1", "alertmanager"), 0},
	}
	kept, dropped := DedupeMap(infos, func(path string, i info) Entry {
		key, uid := FromLabels(i.labels)
		e := Entry{Key: key, UID: uid, ID: path, State: Exited}
		if i.rss > 0 {
			e.State = Running
		}
		return e
	}, Options{})
	want := []string{"/", current + "/crio-c.scope", current + "/crio-d.scope", "/system.slice"}
	if got := slices.Sorted(maps.Keys(kept)); !slices.Equal(got, want) {
		t.Errorf("kept %q, want %q", got, want)
	}
	if _, uid := FromLabels(kept[want[2]].labels); uid != "u1" {
		t.Errorf("the survivor has the UID %q", uid)
	}
	if d := dropped[old+"/crio-b.scope"]; len(dropped) != 3 || len(infos) != 7 || d.Reason != Terminated || d.Value.labels == nil {
		t.Errorf("dropped %v of %v", dropped, infos)
	}
}

func TestEqualEntries(t *testing.T) {
	values := map[int]int{}
	var list []int
	for i := range 50 {
		values[i], list = i, append(list, i)
	}
	if kept, _ := Dedupe(list, func(int) Entry { return Entry{Key: app} }, Options{}); fmt.Sprint(kept) != "[0]" {
		t.Errorf("of a slice: kept %v, want the first", kept)
	}
	if kept, _ := DedupeMap(values, func(int, int) Entry { return Entry{Key: app} }, Options{}); fmt.Sprint(kept) != "map[0:0]" {
		t.Errorf("of a map: kept %v, want the least key", kept)
	}
}
