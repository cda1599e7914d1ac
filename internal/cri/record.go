package cri

import (
	"cmp"
	"slices"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// The labels that the kubelet gives its containers and sandboxes.
const (
	LabelPodUID        = "io.kubernetes.pod.uid"
	LabelPodName       = "io.kubernetes.pod.name"
	LabelPodNamespace  = "io.kubernetes.pod.namespace"
	LabelContainerName = "io.kubernetes.container.name"
)

// PodSelector selects the containers or sandboxes of the pod with a UID, or all
// of them if the UID is empty.
func PodSelector(uid string) map[string]string {
	if uid == "" {
		return nil
	}
	return map[string]string{LabelPodUID: uid}
}

// State is what the runtime reports of a container or a sandbox.
type State uint8

// The states. Any that our cri-api does not know is Unknown.
const (
	Unknown State = iota
	Created
	Running
	Exited
	Ready
	NotReady
)

// Record is a container or a sandbox, from a listing, a status or a request.
type Record struct {
	ID        string
	SandboxID string // a sandbox's is its own ID; a container's status has none
	// UID is the kubelet's label, by which a listing can select. Without it a
	// record is part of no history.
	UID       string
	Namespace string
	Pod       string
	Name      string // of the container; empty for a sandbox
	CreatedAt int64  // not positive if the runtime does not say
	Attempt   uint32
	State     State
	IsSandbox bool
	// Unlisted is set if only its creation was seen, which gives no creation time.
	Unlisted bool
}

// Time returns the creation time, which is zero if the runtime does not say.
func (r Record) Time() time.Time {
	if r.CreatedAt <= 0 {
		return time.Time{}
	}
	return time.Unix(0, r.CreatedAt)
}

// IsContainer is false for a sandbox, and for a request that names no container.
func (r Record) IsContainer() bool {
	return !r.IsSandbox && r.Name != "" && (r.UID != "" || r.SandboxID != "")
}

// InPodOf reports whether two records name the same pod.
func (r Record) InPodOf(other Record) bool {
	return r.UID == other.UID && r.Pod == other.Pod && r.Namespace == other.Namespace
}

type item interface {
	GetId() string
	GetCreatedAt() int64
	GetLabels() map[string]string
}

// containerMessage is a listed container or a container's status.
type containerMessage interface {
	item
	GetMetadata() *runtimeapi.ContainerMetadata
	GetState() runtimeapi.ContainerState
}

// SandboxMessage is a listed sandbox or a sandbox's status.
type SandboxMessage interface {
	item
	GetMetadata() *runtimeapi.PodSandboxMetadata
	GetState() runtimeapi.PodSandboxState
}

// Container decodes a listed container. Like the other decoders it accepts nil.
func Container(c *runtimeapi.Container) Record {
	r := container(c)
	r.SandboxID = c.GetPodSandboxId()
	return r
}

// ContainerStatus decodes a container's status.
func ContainerStatus(s *runtimeapi.ContainerStatus) Record { return container(s) }

func container(c containerMessage) Record {
	r := named(c.GetMetadata(), c.GetLabels())
	r.ID, r.CreatedAt = c.GetId(), c.GetCreatedAt()
	switch c.GetState() {
	case runtimeapi.ContainerState_CONTAINER_CREATED:
		r.State = Created
	case runtimeapi.ContainerState_CONTAINER_RUNNING:
		r.State = Running
	case runtimeapi.ContainerState_CONTAINER_EXITED:
		r.State = Exited
	}
	return r
}

func named(meta *runtimeapi.ContainerMetadata, labels map[string]string) Record {
	return Record{
		UID: labels[LabelPodUID], Namespace: labels[LabelPodNamespace], Pod: labels[LabelPodName],
		Name: meta.GetName(), Attempt: meta.GetAttempt(),
	}
}

// Sandbox decodes a listed sandbox or a sandbox's status.
func Sandbox[M SandboxMessage](s M) Record {
	r := podNamed(s.GetMetadata(), s.GetLabels())
	r.ID, r.SandboxID, r.CreatedAt = s.GetId(), s.GetId(), s.GetCreatedAt()
	switch s.GetState() {
	case runtimeapi.PodSandboxState_SANDBOX_READY:
		r.State = Ready
	case runtimeapi.PodSandboxState_SANDBOX_NOTREADY:
		r.State = NotReady
	}
	return r
}

func podNamed(meta *runtimeapi.PodSandboxMetadata, labels map[string]string) Record {
	return Record{
		UID: labels[LabelPodUID], Namespace: meta.GetNamespace(), Pod: meta.GetName(),
		Attempt: meta.GetAttempt(), IsSandbox: true,
	}
}

// NewContainer returns the record that a request asks for, without ID or time.
func NewContainer(req *runtimeapi.CreateContainerRequest) Record {
	r := named(req.GetConfig().GetMetadata(), req.GetConfig().GetLabels())
	pod := req.GetSandboxConfig().GetMetadata()
	r.Namespace, r.Pod = cmp.Or(r.Namespace, pod.GetNamespace()), cmp.Or(r.Pod, pod.GetName())
	r.SandboxID, r.State = req.GetPodSandboxId(), Created
	return r
}

// NewSandbox returns the record that a request asks for, without ID or time.
func NewSandbox(req *runtimeapi.RunPodSandboxRequest) Record {
	r := podNamed(req.GetConfig().GetMetadata(), req.GetConfig().GetLabels())
	r.State = Ready
	return r
}

// InSandbox decodes the containers' statuses that come with a sandbox's status.
func InSandbox(sandboxID string, statuses []*runtimeapi.ContainerStatus) []Record {
	records := Records(statuses, ContainerStatus)
	for n := range records {
		records[n].SandboxID = sandboxID
	}
	return records
}

// Records decodes each of the items.
func Records[M any](items []M, decode func(M) Record) []Record {
	records := make([]Record, len(items))
	for n, item := range items {
		records[n] = decode(item)
	}
	return records
}

// Pods holds records by pod UID. Its slices are shared, and never written to.
type Pods map[string][]Record

// Group decodes the items and groups them by pod.
func Group[M any](items []M, decode func(M) Record) Pods {
	pods := make(Pods, len(items))
	for _, item := range items {
		r := decode(item)
		pods[r.UID] = append(pods[r.UID], r)
	}
	return pods
}

// Find returns the record with the given ID.
func Find(records []Record, id string) (Record, bool) {
	if n := slices.IndexFunc(records, func(r Record) bool { return r.ID == id }); n >= 0 {
		return records[n], true
	}
	return Record{}, false
}

// SteppedBack reports whether a clock step explains a request for an attempt
// that exists. It returns the attempt before that one, which is dated after a
// later attempt, so that a kubelet sorting by time takes it for the latest.
func SteppedBack(history []Record, attempt uint32) (misdated Record, ok bool) {
	for _, r := range history {
		datedEarlier := func(later Record) bool {
			return later.Attempt >= attempt && later.CreatedAt > 0 && later.CreatedAt < r.CreatedAt
		}
		if attempt > 0 && r.Attempt == attempt-1 && slices.ContainsFunc(history, datedEarlier) {
			return r, true
		}
	}
	return Record{}, false
}
