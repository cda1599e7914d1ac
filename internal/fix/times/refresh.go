package times

import (
	"context"
	"slices"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
)

// A kubelet caches a pod's statuses, sorted, and reads them again only when the
// PLEG relist shows one of the pod's containers in a new state. If it got stuck
// before the interceptor came, no state changes, and it never sees the corrected
// times. Showing an exited container as created is the mildest change there is.
// Unknown would have the kubelet's garbage collector run its preStop hook, and
// leaving it out would make its sandbox look empty.

// refreshListings allows for listings that go to other parts of the kubelet. If
// all of them do, its next attempt at the creation forces another refresh.
const refreshListings = 3

// RefreshIfStuck makes the kubelet read a pod's statuses again if a creation shows
// that it is stuck: it asks for an attempt that exists, and the one before that
// is dated after it. It reports whether that was so.
func (f *Fix) RefreshIfStuck(ctx context.Context, c *cri.Creation) bool {
	if f.settings.Disable || f.settings.DisableRefresh || c.Wanted.UID == "" || c.Wanted.Attempt == 0 {
		return false
	}
	misdated, stuck := cri.SteppedBack(c.History(ctx).Records, c.Wanted.Attempt)
	if !stuck {
		return false
	}
	candidates := []cri.Record{misdated}
	if c.Wanted.IsSandbox {
		// No false state of a sandbox is harmless, so any container of the pod serves.
		pod := c.Wanted
		pod.IsSandbox = false
		candidates, _ = f.listPod(ctx, c.Call, pod)
	}
	n := slices.IndexFunc(candidates, func(r cri.Record) bool { return r.State == cri.Exited })
	if n < 0 {
		return false
	}
	if !f.node.ReportOnly {
		f.mu.Lock()
		f.refreshes[candidates[n].ID] = refreshListings
		f.mu.Unlock()
	}
	f.emitOnce(ctx, c.Call, cri.Event{Kind: cri.StatusRefreshed, About: candidates[n]})
	return true
}

// withRefreshes returns an unfiltered listing with the false states that are due.
func (f *Fix) withRefreshes(items []*runtimeapi.Container) []*runtimeapi.Container {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.refreshes) == 0 {
		return items
	}
	items = slices.Clone(items)
	for n, c := range items {
		if f.refreshes[c.GetId()] > 0 {
			items[n] = cri.ShallowCopy(c)
			items[n].State = runtimeapi.ContainerState_CONTAINER_CREATED
		}
	}
	for id := range f.refreshes {
		f.refreshes[id]--
		if f.refreshes[id] == 0 {
			delete(f.refreshes, id)
		}
	}
	return items
}
