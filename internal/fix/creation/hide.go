package creation

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/group"
	"github.com/crikit/crikit/internal/liveness"
)

// The kubelet never starts a container that it finds created: it asks for the next
// attempt. So a creation that always ends between two retries never leads to a
// running container. Like CRI-O, we hide such a result. What is hidden is ours: the
// kubelet's garbage collector cannot see it, so we hand it over or remove it.

const (
	// hideFor allows for a retry that comes after a crash-loop back-off, or after the
	// pod's other slow containers.
	hideFor = 10 * time.Minute
	// removeLimit is how long a removal may take before the container is shown.
	removeLimit = 10 * time.Second

	reasonClosed = "the interceptor was closed"
)

func (f *Fix) hides(p *pending) bool { return !p.Wanted.IsSandbox && !f.settings.DisableHiding }

// HideListed returns a listing without the hidden containers.
func (f *Fix) HideListed(ctx context.Context, call *cri.Call, items []*runtimeapi.Container) []*runtimeapi.Container {
	return withoutHidden(ctx, f, call, items, cri.Container)
}

// HideInSandboxStatus returns a sandbox's status without the hidden containers.
func (f *Fix) HideInSandboxStatus(ctx context.Context, call *cri.Call, resp *runtimeapi.PodSandboxStatusResponse) *runtimeapi.PodSandboxStatusResponse {
	own := resp.GetContainersStatuses()
	if shown := f.hideStatuses(ctx, call, resp.GetStatus().GetId(), own); len(shown) < len(own) {
		resp = cri.ShallowCopy(resp)
		resp.ContainersStatuses = shown
	}
	return resp
}

// HideInEvent returns an event without the hidden containers' statuses.
func (f *Fix) HideInEvent(ctx context.Context, call *cri.Call, event *runtimeapi.ContainerEventResponse) *runtimeapi.ContainerEventResponse {
	own := event.GetContainersStatuses()
	if shown := f.hideStatuses(ctx, call, event.GetPodSandboxStatus().GetId(), own); len(shown) < len(own) {
		event = cri.ShallowCopy(event)
		event.ContainersStatuses = shown
	}
	return event
}

func (f *Fix) hideStatuses(ctx context.Context, call *cri.Call, sandboxID string, statuses []*runtimeapi.ContainerStatus) []*runtimeapi.ContainerStatus {
	return withoutHidden(ctx, f, call, statuses, func(s *runtimeapi.ContainerStatus) cri.Record {
		r := cri.ContainerStatus(s)
		r.SandboxID = sandboxID
		return r
	})
}

// withoutHidden knows a container by its sandbox, name and attempt, since the runtime
// lists it a moment before it gives us the ID. Only a created container is hidden.
func withoutHidden[M any](ctx context.Context, f *Fix, call *cri.Call, items []M, decode func(M) cri.Record) []M {
	abandoned := f.find(func(p *pending) bool { return p.abandoned && p.state != finished && f.hides(p) })
	if len(abandoned) == 0 {
		return items
	}
	return slices.DeleteFunc(slices.Clone(items), func(item M) bool {
		r := decode(item)
		n := slices.IndexFunc(abandoned, func(p *pending) bool {
			return p.Wanted.SandboxID == r.SandboxID && p.Wanted.Name == r.Name && p.Wanted.Attempt == r.Attempt
		})
		if n < 0 || r.State != cri.Created {
			return false
		}
		f.reportHidden(ctx, call, abandoned[n], r)
		return true
	})
}

func (f *Fix) reportHidden(ctx context.Context, call *cri.Call, p *pending, r cri.Record) {
	f.mu.Lock()
	reported := p.reported
	p.reported = true
	f.mu.Unlock()
	if !reported {
		call.Emit(ctx, cri.Event{Kind: cri.CreationHidden, About: r})
	}
}

// Starting notes that a container is about to be started, and is no longer ours.
func (f *Fix) Starting(id string) {
	f.showIf(func(p *pending) bool { return p.state == hidden && identifies(id, p.id) })
}

// SandboxEnding discards the creations in a sandbox that is about to be stopped or
// removed. It waits a moment for the removals, which would collide with the
// runtime's own.
func (f *Fix) SandboxEnding(ctx context.Context, id string) {
	inSandbox := func(p *pending) bool { return identifies(id, p.Wanted.SandboxID) }
	f.discardIf("its sandbox was stopped", inSandbox)
	awaitForgotten(ctx, f.find(func(p *pending) bool { return inSandbox(p) && p.state == removing }))
}

// Wait returns once the creations that are under way have ended, or ctx has.
func (f *Fix) Wait(ctx context.Context) {
	for _, p := range f.find(func(p *pending) bool { return p.state == underWay }) {
		select {
		case <-p.done:
		case <-ctx.Done():
		}
	}
}

// Close discards each creation, as soon as no caller waits for it. Close the node
// next, which waits for the cancellations and removals.
func (f *Fix) Close() {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	f.discardIf(reasonClosed, func(*pending) bool { return true })
}

// identifies reports whether a client means an ID. crictl's users shorten them.
func identifies(given, id string) bool {
	shortened := liveness.IsID(id) && strings.HasPrefix(id, given)
	return given != "" && (given == id || shortened)
}

// find, discardIf and showIf call match under the lock.
func (f *Fix) find(match func(*pending) bool) []*pending {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.matching(match)
}

func (f *Fix) discardIf(reason string, match func(*pending) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.matching(match) {
		f.discard(p, reason)
	}
}

func (f *Fix) showIf(match func(*pending) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.matching(match) {
		f.forget(p)
	}
}

// matching searches the creations of all pods. The lock is held.
func (f *Fix) matching(match func(*pending) bool) (found []*pending) {
	for _, creations := range f.pending {
		for _, p := range creations {
			if match(p) {
				found = append(found, p)
			}
		}
	}
	return found
}

// removeHidden removes a container that nobody will collect. If that fails or is
// slow, the container is shown, so that the kubelet can deal with it.
func (f *Fix) removeHidden(p *pending) {
	show := func() { f.showIf(p.is) }
	defer show()
	about := p.Wanted
	about.ID = p.id
	// The node's Close must not cancel this removal, since it is one of its causes.
	ctx, cancel := context.WithTimeout(p.values, removeLimit)
	defer cancel()
	defer context.AfterFunc(ctx, show)()

	var removed bool
	err := group.Safely(func() (err error) {
		removed, err = f.removeIfCreated(ctx, p.id)
		return err
	})
	if err != nil {
		p.emit(p.values, cri.Event{Kind: cri.RemovalFailed, About: about, Err: err})
	} else if removed {
		p.emit(p.values, cri.Event{Kind: cri.CreationDiscarded, About: about, Detail: "it was removed, because " + p.unwanted})
	}
}

// removeIfCreated leaves alone a container that another client has started.
func (f *Fix) removeIfCreated(ctx context.Context, id string) (removed bool, _ error) {
	resp, err := f.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{Id: id}})
	if err != nil {
		return false, fmt.Errorf("list it: %w", err)
	}
	listed, _ := cri.Find(cri.Records(resp.GetContainers(), cri.Container), id)
	if listed.State != cri.Created {
		return false, nil
	}
	return true, f.remove(ctx, listed)
}
