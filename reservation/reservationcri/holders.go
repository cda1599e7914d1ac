package reservationcri

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/reservation"
)

// request is a creation of either kind.
type request struct {
	flightKey
	// key is what a retry repeats, besides the name.
	key string
	// find asks the runtime who has the name now.
	find func(context.Context) ([]occupant, error)
	// remove removes an occupant that is dead.
	remove func(ctx context.Context, id string) error
}

// occupant is a container or sandbox that has the name of a request.
type occupant struct {
	reservation.Holder
	// dead says that nothing runs in it.
	dead bool
	// reply is set if it is what the request asks for.
	reply proto.Message
	// note, if set, says why the request may have come.
	note error
}

// recognise returns the request for a creation whose metadata makes a name.
func (i *Interceptor) recognise(msg any) (request, bool) {
	switch req := msg.(type) {
	case *runtimeapi.RunPodSandboxRequest:
		name, err := i.opts.Style.Sandbox(req.GetConfig().GetMetadata())
		return request{
			flightKey: flightKey{"RunPodSandbox", name},
			key:       req.GetRuntimeHandler(),
			find:      func(ctx context.Context) ([]occupant, error) { return i.findSandboxes(ctx, name, req) },
			remove:    i.removeSandbox,
		}, err == nil
	case *runtimeapi.CreateContainerRequest:
		name, err := i.opts.Style.Container(req.GetSandboxConfig().GetMetadata(), req.GetConfig().GetMetadata())
		return request{
			flightKey: flightKey{"CreateContainer", name},
			key:       req.GetPodSandboxId() + " " + req.GetConfig().GetImage().GetImage(),
			find:      func(ctx context.Context) ([]occupant, error) { return i.findContainers(ctx, name, req) },
			remove:    i.removeContainer,
		}, err == nil
	}
	return request{}, false
}

// clear deals with whoever has a request's name. It returns the reply or the
// error to answer with, or neither if the request is for the runtime.
func (i *Interceptor) clear(ctx context.Context, req request) (proto.Message, error) {
	occupants, err := req.find(ctx)
	if err != nil {
		return nil, nil // nothing is known, so nothing is refused or removed
	}
	// A runtime lists in no fixed order, and an error's text should not vary.
	slices.SortFunc(occupants, func(a, b occupant) int {
		return cmp.Or(b.Since.Compare(a.Since), cmp.Compare(b.ID, a.ID))
	})
	refuse := func(o occupant) (proto.Message, error) {
		i.emit(ctx, reservation.EventConflict, o.Holder, o.note)
		return nil, &reservation.ConflictError{Holder: o.Holder, Err: o.note}
	}
	for _, o := range occupants {
		if !o.dead && o.reply == nil {
			return refuse(o)
		}
	}
	for _, o := range occupants {
		if o.reply != nil {
			i.emit(ctx, reservation.EventJoined, o.Holder, nil)
			return o.reply, nil
		}
	}
	for _, o := range occupants {
		if !i.opts.Evict {
			return refuse(o)
		}
		if !i.opts.ReportOnly {
			if err := req.remove(ctx, o.ID); err != nil && status.Code(err) != codes.NotFound {
				i.emit(ctx, reservation.EventEvictFailed, o.Holder, err)
				return nil, &reservation.ConflictError{Holder: o.Holder, Err: fmt.Errorf("evict it: %w", err)}
			}
		}
		i.emit(ctx, reservation.EventEvicted, o.Holder, nil)
	}
	return nil, nil
}

// sandboxesOf lists the sandboxes of a pod, of every attempt. It cannot filter
// by label, since only the kubelet sets those.
func (i *Interceptor) sandboxesOf(ctx context.Context, pod *runtimeapi.PodSandboxMetadata) ([]*runtimeapi.PodSandbox, error) {
	resp, err := i.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	var sandboxes []*runtimeapi.PodSandbox
	for _, s := range resp.GetItems() {
		if m := s.GetMetadata(); m.GetUid() == pod.GetUid() && m.GetName() == pod.GetName() && m.GetNamespace() == pod.GetNamespace() {
			sandboxes = append(sandboxes, s)
		}
	}
	return sandboxes, err
}

// containersOf lists the containers of a sandbox. What it returns may be
// removed, so it does not rely on the runtime to apply the filter.
func (i *Interceptor) containersOf(ctx context.Context, sandboxID string) ([]*runtimeapi.Container, error) {
	resp, err := i.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{
		Filter: &runtimeapi.ContainerFilter{PodSandboxId: sandboxID},
	})
	return slices.DeleteFunc(slices.Clone(resp.GetContainers()), func(c *runtimeapi.Container) bool {
		return c.GetPodSandboxId() != sandboxID
	}), err
}

func (i *Interceptor) findSandboxes(ctx context.Context, name string, req *runtimeapi.RunPodSandboxRequest) ([]occupant, error) {
	sandboxes, err := i.sandboxesOf(ctx, req.GetConfig().GetMetadata())
	if err != nil {
		return nil, err
	}
	var occupants []occupant
	for _, s := range sandboxes {
		o := occupant{Holder: i.opts.Style.sandboxHolder(s)}
		if o.Name != name {
			continue
		}
		if o.State != reservation.Created {
			containers, err := i.containersOf(ctx, s.GetId())
			if err != nil {
				return nil, err
			}
			o.dead = !slices.ContainsFunc(containers, mayRun)
		} else if handler := req.GetRuntimeHandler(); handler == "" || handler == s.GetRuntimeHandler() {
			// A runtime may list its default handler by name.
			o.reply = &runtimeapi.RunPodSandboxResponse{PodSandboxId: o.ID}
		}
		occupants = append(occupants, o)
	}
	return occupants, nil
}

func mayRun(c *runtimeapi.Container) bool {
	return c.GetState() != runtimeapi.ContainerState_CONTAINER_EXITED && c.GetState() != runtimeapi.ContainerState_CONTAINER_CREATED
}

func (i *Interceptor) findContainers(ctx context.Context, name string, req *runtimeapi.CreateContainerRequest) ([]occupant, error) {
	pod := req.GetSandboxConfig().GetMetadata()
	sandboxes, err := i.sandboxesOf(ctx, pod)
	if err != nil {
		return nil, err
	}
	// The runtime will refuse a creation in a sandbox that is gone or not ready,
	// and nobody must be evicted for it.
	if !slices.ContainsFunc(sandboxes, func(s *runtimeapi.PodSandbox) bool {
		return s.GetId() == req.GetPodSandboxId() && s.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY
	}) {
		return nil, nil
	}
	var containers []*runtimeapi.Container
	for _, s := range sandboxes {
		more, err := i.containersOf(ctx, s.GetId())
		if err != nil {
			return nil, err
		}
		containers = append(containers, more...)
	}
	image := req.GetConfig().GetImage().GetImage()
	var occupants []occupant
	for _, c := range containers {
		o := occupant{Holder: i.opts.Style.containerHolder(c, pod)}
		if o.Name != name {
			continue
		}
		o.dead, o.note = o.State == reservation.Exited, clockStep(c, containers)
		sameImage := image == c.GetImage().GetImage() || image == c.GetImageRef() || image == c.GetImageId()
		if o.State == reservation.Created && c.GetPodSandboxId() == req.GetPodSandboxId() && sameImage {
			o.reply = &runtimeapi.CreateContainerResponse{ContainerId: o.ID}
		}
		occupants = append(occupants, o)
	}
	return occupants, nil
}

// clockStep names the earlier attempt that a kubelet, sorting by time, takes
// for later than the holder. It returns nil if there is none.
func clockStep(holder *runtimeapi.Container, containers []*runtimeapi.Container) error {
	newest := holder
	for _, c := range containers {
		if m := c.GetMetadata(); m.GetName() == holder.GetMetadata().GetName() &&
			m.GetAttempt() < holder.GetMetadata().GetAttempt() && c.GetCreatedAt() > newest.GetCreatedAt() {
			newest = c
		}
	}
	if newest == holder || holder.GetCreatedAt() == 0 {
		return nil
	}
	return fmt.Errorf("the earlier attempt %d, %q, has a later creation time, so the clock may have stepped back",
		newest.GetMetadata().GetAttempt(), newest.GetId())
}

func (i *Interceptor) removeSandbox(ctx context.Context, id string) error {
	if _, err := i.runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id}); err != nil {
		return err
	}
	_, err := i.runtime.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id})
	return err
}

func (i *Interceptor) removeContainer(ctx context.Context, id string) error {
	_, err := i.runtime.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: id})
	return err
}
