package lifecyclecri

import (
	"context"
	"slices"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// A kubelet caches a pod's statuses, sorted, and reads them again only when its
// periodic listing shows one of the pod's containers in a new state. If it got
// stuck before the interceptor came, no state changes, and it never sees the
// corrected times. Showing an exited container as created is the mildest change
// there is. Unknown would have the kubelet's garbage collector run its preStop
// hook, and leaving it out would make its sandbox look empty.

// promptListings allows for listings that go to other parts of the kubelet. If
// all of them do, its next attempt at the creation prompts again.
const promptListings = 3

// promptIfStale acts on the sign of a stuck kubelet: it asks for an attempt that
// exists, and the one before that is dated after it.
func (i *Interceptor) promptIfStale(ctx context.Context, attempt uint32, history []*runtimeapi.Container) {
	for _, c := range history {
		r := containerRecord(c)
		if r.attempt+1 != attempt || c.GetState() != runtimeapi.ContainerState_CONTAINER_EXITED {
			continue
		}
		if !slices.ContainsFunc(history, func(later *runtimeapi.Container) bool {
			return later.GetMetadata().GetAttempt() >= attempt && later.GetCreatedAt() < r.createdAt
		}) {
			continue
		}
		if !i.opts.ReportOnly {
			i.mu.Lock()
			if i.prompts == nil {
				i.prompts = map[string]int{}
			}
			i.prompts[r.id] = promptListings
			i.mu.Unlock()
		}
		i.emitOnce(ctx, i.containers, EventRereadPrompted, r)
	}
}

// withPrompts returns an unfiltered listing with the prompts that are due.
func (i *Interceptor) withPrompts(items []*runtimeapi.Container) []*runtimeapi.Container {
	i.mu.Lock()
	defer i.mu.Unlock()
	if len(i.prompts) == 0 {
		return items
	}
	items = slices.Clone(items)
	for n, c := range items {
		if i.prompts[c.GetId()] > 0 {
			items[n] = shallowCopy(c)
			items[n].State = runtimeapi.ContainerState_CONTAINER_CREATED
		}
	}
	for id := range i.prompts {
		if i.prompts[id]--; i.prompts[id] == 0 {
			delete(i.prompts, id)
		}
	}
	return items
}
