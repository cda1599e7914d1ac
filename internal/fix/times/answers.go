package times

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
)

// The runtime may still own what it answers with. So nothing here writes to its
// argument: each function returns it if it is right, and a copy if it is not.

// Containers has the node remember a listing of containers, and corrects it.
func (f *Fix) Containers(ctx context.Context, call *cri.Call, scope cri.Scope, items []*runtimeapi.Container) []*runtimeapi.Container {
	answer := cri.Group(items, cri.Container)
	f.node.Containers.Learn(call.Began, scope, answer)
	if scope.Node {
		f.forgetUnlisted(answer, false)
		items = f.withRefreshes(items)
	}
	return withTimes(items, f.timesFor(ctx, call, scope, answer))
}

// Sandboxes has the node remember a listing of sandboxes, and corrects it.
func (f *Fix) Sandboxes(ctx context.Context, call *cri.Call, scope cri.Scope, items []*runtimeapi.PodSandbox) []*runtimeapi.PodSandbox {
	answer := cri.Group(items, cri.Sandbox)
	f.node.Sandboxes.Learn(call.Began, scope, answer)
	if scope.Node {
		f.forgetUnlisted(answer, true)
	}
	return withTimes(items, f.timesFor(ctx, call, scope, answer))
}

// ContainerStatus corrects a container's status.
func (f *Fix) ContainerStatus(ctx context.Context, call *cri.Call, resp *runtimeapi.ContainerStatusResponse) *runtimeapi.ContainerStatusResponse {
	r := cri.ContainerStatus(resp.GetStatus())
	status := withTime(resp.GetStatus(), f.timesFor(ctx, call, cri.Scope{}, cri.Pods{r.UID: {r}}))
	if status != resp.GetStatus() {
		resp = cri.ShallowCopy(resp)
		resp.Status = status
	}
	return resp
}

// SandboxStatus corrects a sandbox's status, with those of its containers.
func (f *Fix) SandboxStatus(ctx context.Context, call *cri.Call, resp *runtimeapi.PodSandboxStatusResponse) *runtimeapi.PodSandboxStatusResponse {
	own := podStatus{resp.GetStatus(), resp.GetContainersStatuses(), resp.GetTimestamp()}
	id := own.sandbox.GetId()
	f.node.InSandbox.Learn(call.Began, cri.Scope{Pod: id}, cri.Pods{id: cri.InSandbox(id, own.containers)})
	if p := f.correctPod(ctx, call, own); !p.equal(own) {
		resp = cri.ShallowCopy(resp)
		resp.Status, resp.ContainersStatuses, resp.Timestamp = p.sandbox, p.containers, p.timestamp
	}
	return resp
}

// Event corrects a message of GetContainerEvents.
func (f *Fix) Event(ctx context.Context, call *cri.Call, event *runtimeapi.ContainerEventResponse) *runtimeapi.ContainerEventResponse {
	own := podStatus{event.GetPodSandboxStatus(), event.GetContainersStatuses(), event.GetCreatedAt()}
	if p := f.correctPod(ctx, call, own); !p.equal(own) {
		event = cri.ShallowCopy(event)
		event.PodSandboxStatus, event.ContainersStatuses, event.CreatedAt = p.sandbox, p.containers, p.timestamp
	}
	return event
}

// podStatus is what a sandbox's status and an event have in common.
type podStatus struct {
	sandbox    *runtimeapi.PodSandboxStatus
	containers []*runtimeapi.ContainerStatus // of that sandbox alone
	timestamp  int64
}

func (p podStatus) equal(q podStatus) bool {
	return p.sandbox == q.sandbox && p.timestamp == q.timestamp && slices.Equal(p.containers, q.containers)
}

func (f *Fix) correctPod(ctx context.Context, call *cri.Call, p podStatus) podStatus {
	if f.settings.Disable {
		return p
	}
	sandbox := cri.Sandbox(p.sandbox)
	containers := cri.InSandbox(sandbox.ID, p.containers)
	timestamp := f.correctTimestamp(ctx, call, sandbox, p.timestamp)
	type podTimes struct{ sandboxes, containers times }
	agreed := cri.Check(ctx, call, func(ctx context.Context) podTimes {
		sandboxes := f.complete(ctx, call, cri.Pods{sandbox.UID: {sandbox}})
		return podTimes{
			f.agree(ctx, call, cri.Scope{}, sandboxes),
			f.agree(ctx, call, cri.Scope{}, f.completeSandbox(ctx, call, sandbox, sandboxes[sandbox.UID], containers)),
		}
	})
	if f.node.ReportOnly {
		return p
	}
	return podStatus{withTime(p.sandbox, agreed.sandboxes), latestFirst(withTimes(p.containers, agreed.containers)), timestamp}
}

// latestFirst sorts statuses by time, unless each name's attempts already come
// latest first. With the EventedPLEG gate the kubelet does not sort them, and
// takes the first of a name for the latest.
func latestFirst(statuses []*runtimeapi.ContainerStatus) []*runtimeapi.ContainerStatus {
	previous := map[string]uint32{}
	for _, s := range statuses {
		name, attempt := s.GetMetadata().GetName(), s.GetMetadata().GetAttempt()
		if before, ok := previous[name]; ok && before < attempt {
			return slices.SortedStableFunc(slices.Values(statuses), func(a, b *runtimeapi.ContainerStatus) int {
				return cmp.Compare(b.GetCreatedAt(), a.GetCreatedAt())
			})
		}
		previous[name] = attempt
	}
	return statuses
}

// dated is a container or a sandbox, from a listing or a status.
type dated interface {
	cri.Message
	GetId() string
	GetCreatedAt() int64
}

func withTime[M dated](m M, agreed times) M {
	t, ok := agreed[m.GetId()]
	if !ok || t == m.GetCreatedAt() {
		return m
	}
	m = cri.ShallowCopy(m)
	fields := m.ProtoReflect()
	fields.Set(fields.Descriptor().Fields().ByName("created_at"), protoreflect.ValueOfInt64(t))
	return m
}

func withTimes[M dated](items []M, agreed times) []M {
	if len(agreed) == 0 {
		return items
	}
	out := make([]M, len(items))
	for n, item := range items {
		out[n] = withTime(item, agreed)
	}
	return out
}
