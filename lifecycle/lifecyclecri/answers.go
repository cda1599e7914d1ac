package lifecyclecri

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// The runtime may still own what it answers with. So nothing here writes to its
// argument: each function returns it if it is right, and a copy if it is not.

func (i *Interceptor) correctContainers(ctx context.Context, s scope, items []*runtimeapi.Container) ([]*runtimeapi.Container, error) {
	times, err := i.agreedTimes(ctx, i.containers, s, records(items, containerRecord))
	items = withTimes(items, times)
	if s == everything {
		items = i.withPrompts(items)
	}
	return items, err
}

func (i *Interceptor) correctSandboxes(ctx context.Context, s scope, items []*runtimeapi.PodSandbox) ([]*runtimeapi.PodSandbox, error) {
	times, err := i.agreedTimes(ctx, i.sandboxes, s, records(items, sandboxRecord))
	return withTimes(items, times), err
}

func (i *Interceptor) correctContainerStatus(ctx context.Context, resp *runtimeapi.ContainerStatusResponse) (*runtimeapi.ContainerStatusResponse, error) {
	times, err := i.agreedTimes(ctx, i.containers, fragments, []record{containerRecord(resp.GetStatus())})
	if err != nil {
		return nil, err
	}
	if status := withTime(resp.GetStatus(), times); status != resp.GetStatus() {
		resp = shallowCopy(resp)
		resp.Status = status
	}
	return resp, nil
}

func (i *Interceptor) correctSandboxStatus(ctx context.Context, resp *runtimeapi.PodSandboxStatusResponse) (*runtimeapi.PodSandboxStatusResponse, error) {
	sandbox, containers, err := i.correctPod(ctx, resp.GetStatus(), resp.GetContainersStatuses())
	if err != nil {
		return nil, err
	}
	if sandbox != resp.GetStatus() || !slices.Equal(containers, resp.GetContainersStatuses()) {
		resp = shallowCopy(resp)
		resp.Status, resp.ContainersStatuses = sandbox, containers
	}
	return resp, nil
}

// correctEvent leaves the event's own CreatedAt, which is when it happened.
func (i *Interceptor) correctEvent(ctx context.Context, event *runtimeapi.ContainerEventResponse) (*runtimeapi.ContainerEventResponse, error) {
	sandbox, containers, err := i.correctPod(ctx, event.GetPodSandboxStatus(), event.GetContainersStatuses())
	if err != nil {
		return nil, err
	}
	if sandbox != event.GetPodSandboxStatus() || !slices.Equal(containers, event.GetContainersStatuses()) {
		event = shallowCopy(event)
		event.PodSandboxStatus, event.ContainersStatuses = sandbox, containers
	}
	return event, nil
}

func (i *Interceptor) correctPod(ctx context.Context, sandbox *runtimeapi.PodSandboxStatus, containers []*runtimeapi.ContainerStatus) (*runtimeapi.PodSandboxStatus, []*runtimeapi.ContainerStatus, error) {
	sandboxTimes, err := i.agreedTimes(ctx, i.sandboxes, fragments, []record{sandboxRecord(sandbox)})
	if err != nil {
		return nil, nil, err
	}
	// These are one sandbox's containers; other attempts may be in another.
	containerTimes, err := i.agreedTimes(ctx, i.containers, fragments, records(containers, containerRecord))
	return withTime(sandbox, sandboxTimes), withTimes(containers, containerTimes), err
}

func withTime[M message](m M, times map[string]int64) M {
	t, ok := times[m.GetId()]
	if !ok || t == m.GetCreatedAt() {
		return m
	}
	m = shallowCopy(m)
	fields := m.ProtoReflect()
	fields.Set(fields.Descriptor().Fields().ByName("created_at"), protoreflect.ValueOfInt64(t))
	return m
}

func withTimes[M message](items []M, times map[string]int64) []M {
	if len(times) == 0 {
		return items
	}
	out := make([]M, len(items))
	for n, item := range items {
		out[n] = withTime(item, times)
	}
	return out
}

// withItems returns a listing that has the given items in place of its own. It
// serves the batches of a stream too, whose types our cri-api may lack: all have
// their items in field 1.
func withItems[L proto.Message, M message](listing L, own, items []M) L {
	if slices.Equal(own, items) {
		return listing
	}
	listing = shallowCopy(listing)
	fields := listing.ProtoReflect()
	field := fields.Descriptor().Fields().ByNumber(1)
	fields.Clear(field)
	list := fields.Mutable(field).List()
	for _, item := range items {
		list.Append(protoreflect.ValueOfMessage(item.ProtoReflect()))
	}
	return listing
}

// shallowCopy keeps the fields that our cri-api does not know.
func shallowCopy[M proto.Message](m M) M {
	from := m.ProtoReflect()
	to := from.New()
	from.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		to.Set(field, value)
		return true
	})
	to.SetUnknown(from.GetUnknown())
	return to.Interface().(M)
}
