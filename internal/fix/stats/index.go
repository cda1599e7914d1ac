package stats

import (
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/statskey"
)

// FromMetadata returns the key and the pod UID of a container or, if container
// is nil, of the sandbox. The key is zero if a name is missing.
func FromMetadata(sandbox *runtimeapi.PodSandboxMetadata, container *runtimeapi.ContainerMetadata) (key statskey.Key, uid string) {
	podUnnamed := sandbox.GetNamespace() == "" || sandbox.GetName() == ""
	containerUnnamed := container != nil && container.GetName() == ""
	if podUnnamed || containerUnnamed {
		return statskey.Key{}, ""
	}
	return statskey.Key{Namespace: sandbox.GetNamespace(), Pod: sandbox.GetName(), Container: container.GetName()}, sandbox.GetUid()
}

// Index holds what a runtime's listings say of each ID, since stats carry no state.
// The zero Index has no listings.
type Index struct {
	sandboxes  map[string]statskey.Entry
	containers map[string]statskey.Entry
	pods       map[podID]pod
}

type podID struct{ namespace, name, uid string }

func podOf(e statskey.Entry) podID { return podID{e.Key.Namespace, e.Key.Pod, e.UID} }

type pod struct {
	ready  bool // it has a ready sandbox
	active bool // it has a container that runs, or may
	chosen bool // it is the best UID of its name
}

// NewIndex indexes the unfiltered results of ListPodSandbox and ListContainers.
// Take them after the stats, so that they know every entry that still exists.
func NewIndex(sandboxes []*runtimeapi.PodSandbox, containers []*runtimeapi.Container) *Index {
	x := newIndex(len(sandboxes), len(containers))
	for _, s := range sandboxes {
		x.addSandbox(sandboxEntry(s.GetId(), s.GetMetadata(), s.GetLabels()), cri.Sandbox(s))
	}
	for _, c := range containers {
		x.addContainer(containerEntry(c.GetId(), c.GetMetadata(), c.GetLabels()), cri.Container(c))
	}
	x.choose()
	return x
}

// indexOfRecords is NewIndex for what is remembered of the listings. A record
// that lacks the kubelet's labels gets no key here, and takes that of its stats.
func indexOfRecords(sandboxes, containers []cri.Record) *Index {
	entry := func(r cri.Record) statskey.Entry {
		e := statskey.Entry{ID: r.ID, Attempt: int(r.Attempt)}
		if r.UID != "" && r.Namespace != "" && r.Pod != "" {
			e.Key, e.UID = statskey.Key{Namespace: r.Namespace, Pod: r.Pod, Container: r.Name}, r.UID
		}
		return e
	}
	x := newIndex(len(sandboxes), len(containers))
	for _, r := range sandboxes {
		x.addSandbox(entry(r), r)
	}
	for _, r := range containers {
		x.addContainer(entry(r), r)
	}
	x.choose()
	return x
}

func newIndex(sandboxes, containers int) *Index {
	return &Index{
		sandboxes:  make(map[string]statskey.Entry, sandboxes),
		containers: make(map[string]statskey.Entry, containers),
		pods:       make(map[podID]pod, sandboxes),
	}
}

func (x *Index) addSandbox(e statskey.Entry, r cri.Record) {
	if e.ID == "" {
		return
	}
	e.CreatedAt = r.Time()
	p := x.pods[podOf(e)]
	switch r.State {
	case cri.Ready:
		e.State, p.ready = statskey.Running, true
	case cri.NotReady:
		e.State = statskey.Exited
	default:
		p.active = true
	}
	x.sandboxes[e.ID], x.pods[podOf(e)] = e, p
}

func (x *Index) addContainer(e statskey.Entry, r cri.Record) {
	if e.ID == "" {
		return
	}
	sandbox, listed := x.sandboxes[r.SandboxID]
	if r.Name != "" && sandbox.Key != (statskey.Key{}) {
		e.Key, e.UID = sandbox.Key, sandbox.UID
		e.Key.Container = r.Name
	}
	e.CreatedAt = r.Time()
	switch r.State {
	case cri.Running:
		e.State = statskey.Running
	case cri.Exited:
		e.State = statskey.Exited
	case cri.Created:
		if sandbox.State == statskey.Exited {
			e.State = statskey.Exited // It can never start.
		}
	}
	p := x.pods[podOf(e)]
	if e.State != statskey.Exited {
		p.active = true
		// A sandbox that is not ready is not dead while its containers run.
		if listed && sandbox.State == statskey.Exited {
			sandbox.State = statskey.Unknown
			x.sandboxes[sandbox.ID] = sandbox
		}
	}
	x.containers[e.ID], x.pods[podOf(e)] = e, p
}

// choose marks the best UID of each pod name. It is decided once, from the
// listings, so that sandbox stats and container stats agree on it.
func (x *Index) choose() {
	all := make([]statskey.Entry, 0, len(x.sandboxes)+len(x.containers))
	for _, e := range x.sandboxes {
		// Readiness is in PodState. Between two ready pods, containers decide.
		e.State = statskey.Exited
		all = append(all, e)
	}
	for _, e := range x.containers {
		all = append(all, e)
	}
	kept, _ := statskey.Dedupe(all, func(e statskey.Entry) statskey.Entry {
		if x.pods[podOf(e)].ready {
			e.PodState = statskey.Running
		}
		return e
	}, statskey.Options{})
	for _, e := range kept {
		p := x.pods[podOf(e)]
		p.chosen = true
		x.pods[podOf(e)] = p
	}
}

// join returns the listing's entry for own's ID, or else own, with a PodState
// that carries the choice of UID.
func (x *Index) join(listing map[string]statskey.Entry, own statskey.Entry, opts statskey.Options) statskey.Entry {
	e, listed := listing[own.ID]
	if !listed {
		e = own
	} else if e.Key == (statskey.Key{}) {
		e.Key, e.UID = own.Key, own.UID
	}
	e.Usage = own.Usage
	p := x.pods[podOf(e)]
	live := p.ready || p.active
	switch {
	case live && (p.chosen || opts.KeepLiveUIDs):
		e.PodState = statskey.Running
	case !live && !p.chosen && e.State == statskey.Exited:
		e.PodState = statskey.Exited
	}
	return e
}

func sandboxEntry(id string, metadata *runtimeapi.PodSandboxMetadata, labels map[string]string) statskey.Entry {
	key, uid := FromMetadata(metadata, nil)
	if key == (statskey.Key{}) {
		key, uid = statskey.FromLabels(labels)
		key.Container = ""
	}
	return statskey.Entry{Key: key, UID: uid, ID: id, Attempt: int(metadata.GetAttempt())}
}

func containerEntry(id string, metadata *runtimeapi.ContainerMetadata, labels map[string]string) statskey.Entry {
	key, uid := statskey.FromLabels(labels)
	if key.Container == "" {
		key.Container = metadata.GetName()
	}
	if key.Pod == "" || key.Container == "" {
		key, uid = statskey.Key{}, ""
	}
	return statskey.Entry{Key: key, UID: uid, ID: id, Attempt: int(metadata.GetAttempt())}
}
