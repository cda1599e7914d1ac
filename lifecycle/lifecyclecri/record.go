package lifecyclecri

import (
	"context"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// The labels that the kubelet gives its containers and sandboxes.
const (
	labelPodUID        = "io.kubernetes.pod.uid"
	labelPodName       = "io.kubernetes.pod.name"
	labelPodNamespace  = "io.kubernetes.pod.namespace"
	labelContainerName = "io.kubernetes.container.name"
)

// message is a container or a sandbox, from a listing or a status.
type message interface {
	comparable
	proto.Message
	GetId() string
	GetCreatedAt() int64
	GetLabels() map[string]string
}

// historyKey is shared by the attempts of a container, or by a pod's sandboxes.
type historyKey struct{ uid, name string }

// record is what the correction of times needs to know of a message.
type record struct {
	historyKey
	id        string
	attempt   uint32
	createdAt int64 // not positive if the runtime does not say
	nameLabel bool  // the name is also in a label, by which a listing can select
}

func containerRecord[M containerMessage](c M) record {
	name := c.GetMetadata().GetName()
	return record{
		historyKey: historyKey{c.GetLabels()[labelPodUID], name},
		id:         c.GetId(),
		attempt:    c.GetMetadata().GetAttempt(),
		createdAt:  c.GetCreatedAt(),
		nameLabel:  name != "" && c.GetLabels()[labelContainerName] == name,
	}
}

func sandboxRecord[M sandboxMessage](s M) record {
	return record{
		historyKey: historyKey{uid: s.GetLabels()[labelPodUID]},
		id:         s.GetId(),
		attempt:    s.GetMetadata().GetAttempt(),
		createdAt:  s.GetCreatedAt(),
	}
}

func records[M message](items []M, view func(M) record) []record {
	out := make([]record, len(items))
	for n, item := range items {
		out[n] = view(item)
	}
	return out
}

// kind holds what differs between containers and sandboxes.
type kind struct {
	list      func(ctx context.Context, labels map[string]string) ([]record, error)
	createdAt func(ctx context.Context, id string) (int64, error) // from a status

	emitted map[emitted]bool // guarded by Interceptor.mu
}

func containerKind(runtime Runtime) *kind {
	return &kind{
		list: func(ctx context.Context, labels map[string]string) ([]record, error) {
			resp, err := runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{LabelSelector: labels}})
			return records(resp.GetContainers(), containerRecord), err
		},
		createdAt: func(ctx context.Context, id string) (int64, error) {
			resp, err := runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
			return resp.GetStatus().GetCreatedAt(), err
		},
		emitted: map[emitted]bool{},
	}
}

func sandboxKind(runtime Runtime) *kind {
	return &kind{
		list: func(ctx context.Context, labels map[string]string) ([]record, error) {
			resp, err := runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{LabelSelector: labels}})
			return records(resp.GetItems(), sandboxRecord), err
		},
		createdAt: func(ctx context.Context, id string) (int64, error) {
			resp, err := runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: id})
			return resp.GetStatus().GetCreatedAt(), err
		},
		emitted: map[emitted]bool{},
	}
}

// scope says how much of the runtime's records an answer holds.
type scope int

const (
	fragments      scope = iota // parts of histories
	wholeHistories              // some histories, each of them whole
	everything
)

// scopeOf returns the scope of the answer to a request for a listing or a
// stream of one.
func scopeOf(req any) scope {
	switch req := req.(type) {
	case interface {
		GetFilter() *runtimeapi.ContainerFilter
	}:
		return containerScope(req.GetFilter())
	case interface {
		GetFilter() *runtimeapi.PodSandboxFilter
	}:
		return sandboxScope(req.GetFilter())
	}
	return fragments
}

func containerScope(f *runtimeapi.ContainerFilter) scope {
	if f.GetId() != "" || f.GetState() != nil || f.GetPodSandboxId() != "" {
		return fragments
	}
	return labelScope(f.GetLabelSelector())
}

func sandboxScope(f *runtimeapi.PodSandboxFilter) scope {
	if f.GetId() != "" || f.GetState() != nil {
		return fragments
	}
	return labelScope(f.GetLabelSelector())
}

func labelScope(selector map[string]string) scope {
	if len(selector) == 0 {
		return everything
	}
	for label := range selector {
		switch label {
		case labelPodUID, labelPodName, labelPodNamespace, labelContainerName:
		default:
			return fragments // it may differ between attempts
		}
	}
	return wholeHistories
}
