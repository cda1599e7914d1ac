package statskeycri

import (
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/statskey"
)

// FromMetadata returns the key and the pod UID of a container or, if container
// is nil, of the sandbox. The key is zero if a name is missing.
func FromMetadata(sandbox *runtimeapi.PodSandboxMetadata, container *runtimeapi.ContainerMetadata) (key statskey.Key, uid string) {
	if sandbox.GetNamespace() == "" || sandbox.GetName() == "" || container != nil && container.GetName() == "" {
		return statskey.Key{}, ""
	}
	return statskey.Key{Namespace: sandbox.GetNamespace(), Pod: sandbox.GetName(), Container: container.GetName()}, sandbox.GetUid()
}

// Index holds what a runtime's listings say of each ID. It does not change,
// and is safe for concurrent use. The zero Index has no listings.
//
// Its methods are [statskey.Dedupe] for each kind of CRI stats. Among the
// UIDs of a pod name that have stats, they all prefer the same one. An entry
// that the listings lack is keyed by its own labels or metadata, and counts as
// live. One that cannot be keyed, such as a nil one, passes through.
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
	x := &Index{
		sandboxes:  make(map[string]statskey.Entry, len(sandboxes)),
		containers: make(map[string]statskey.Entry, len(containers)),
		pods:       make(map[podID]pod, len(sandboxes)),
	}
	for _, s := range sandboxes {
		x.addSandbox(s)
	}
	for _, c := range containers {
		x.addContainer(c)
	}
	x.choose()
	return x
}

func (x *Index) addSandbox(s *runtimeapi.PodSandbox) {
	e := sandboxEntry(s.GetId(), s.GetMetadata(), s.GetLabels())
	if e.ID == "" {
		return
	}
	e.CreatedAt = timeOf(s.GetCreatedAt())
	p := x.pods[podOf(e)]
	switch s.GetState() {
	case runtimeapi.PodSandboxState_SANDBOX_READY:
		e.State, p.ready = statskey.Running, true
	case runtimeapi.PodSandboxState_SANDBOX_NOTREADY:
		e.State = statskey.Exited
	default:
		p.active = true
	}
	x.sandboxes[e.ID], x.pods[podOf(e)] = e, p
}

func (x *Index) addContainer(c *runtimeapi.Container) {
	e := containerEntry(c.GetId(), c.GetMetadata(), c.GetLabels())
	if e.ID == "" {
		return
	}
	sandbox, listed := x.sandboxes[c.GetPodSandboxId()]
	if name := c.GetMetadata().GetName(); name != "" && sandbox.Key != (statskey.Key{}) {
		e.Key, e.UID = sandbox.Key, sandbox.UID
		e.Key.Container = name
	}
	e.CreatedAt = timeOf(c.GetCreatedAt())
	switch c.GetState() {
	case runtimeapi.ContainerState_CONTAINER_RUNNING:
		e.State = statskey.Running
	case runtimeapi.ContainerState_CONTAINER_EXITED:
		e.State = statskey.Exited
	case runtimeapi.ContainerState_CONTAINER_CREATED:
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
	switch live := p.ready || p.active; {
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

// timeOf keeps an unset time unset: containerd lists some unknown containers so.
func timeOf(nanos int64) time.Time {
	if nanos <= 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos)
}
