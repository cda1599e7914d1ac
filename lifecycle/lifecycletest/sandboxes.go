package lifecycletest

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

type sandbox struct {
	id, name  string
	config    *runtimeapi.PodSandboxConfig
	handler   string
	ip        string // none on the host's network, or once stopped
	state     runtimeapi.PodSandboxState
	stopped   bool // NotReady alone does not mean that its containers have ended
	createdAt int64
	stopLock  stopLock
}

func (s *sandbox) uid() string { return s.config.GetMetadata().GetUid() }
func (s *sandbox) ready() bool { return s.state == sandboxReady }

func (s *sandbox) namespaces() *runtimeapi.NamespaceOption {
	return s.config.GetLinux().GetSecurityContext().GetNamespaceOptions()
}

func (s *sandbox) item() *runtimeapi.PodSandbox {
	return &runtimeapi.PodSandbox{
		Id: s.id, Metadata: clone(s.config.Metadata), State: s.state, CreatedAt: s.createdAt,
		Labels: maps.Clone(s.config.Labels), Annotations: maps.Clone(s.config.Annotations), RuntimeHandler: s.handler,
	}
}

func (s *sandbox) status() *runtimeapi.PodSandboxStatus {
	i := s.item()
	return &runtimeapi.PodSandboxStatus{
		Id: i.Id, Metadata: i.Metadata, State: i.State, CreatedAt: i.CreatedAt,
		Labels: i.Labels, Annotations: i.Annotations, RuntimeHandler: i.RuntimeHandler,
		Network: &runtimeapi.PodSandboxNetworkStatus{Ip: s.ip},
		Linux:   &runtimeapi.LinuxPodSandboxStatus{Namespaces: &runtimeapi.Namespace{Options: clone(s.namespaces())}},
	}
}

func (r *Runtime) sandbox(id string) *sandbox {
	if i := slices.IndexFunc(r.sandboxes, func(s *sandbox) bool { return s.id == id }); i >= 0 {
		return r.sandboxes[i]
	}
	return nil
}

func (r *Runtime) containersOf(s *sandbox) []*container {
	var out []*container
	for _, c := range r.containers {
		if c.sandbox == s {
			out = append(out, c)
		}
	}
	return out
}

// RunPodSandbox reserves the sandbox's name and makes it ready.
func (r *Runtime) RunPodSandbox(ctx context.Context, req *runtimeapi.RunPodSandboxRequest) (*runtimeapi.RunPodSandboxResponse, error) {
	// CRI-O adds this label to the request itself. No lock is held here, so that
	// the race detector sees two calls that share a request.
	if labels := req.GetConfig().GetLabels(); r.flavor == CRIO && labels != nil {
		labels["io.kubernetes.container.name"] = "POD"
	}
	return handleSteps(ctx, r, Call{Method: "RunPodSandbox"}, func(q *request) (*runtimeapi.RunPodSandboxResponse, error) {
		meta := req.GetConfig().GetMetadata()
		if meta.GetName() == "" {
			return nil, status.Error(codes.InvalidArgument, "sandbox config must include metadata with a name")
		}
		s := &sandbox{id: r.newID("s"), name: r.flavor.name(meta, "", meta.Attempt), config: clone(req.Config)}
		if r.flavor != CRIO {
			s.handler = req.RuntimeHandler
		}
		if holder := r.sandbox(r.holderID(s.name)); r.flavor == Strict && holder != nil && holder.stopped {
			r.removeSandbox(holder)
		}
		id, err := r.create(q, &creation{
			kind: "sandbox", name: s.name, id: s.id,
			finish: func() error { r.finishSandbox(s); return nil },
			list: func() {
				r.sandboxes = append(r.sandboxes, s)
				r.publish(s, s.id, runtimeapi.ContainerEventType_CONTAINER_CREATED_EVENT)
				r.publish(s, s.id, runtimeapi.ContainerEventType_CONTAINER_STARTED_EVENT)
			},
		})
		if err != nil {
			return nil, err
		}
		return &runtimeapi.RunPodSandboxResponse{PodSandboxId: id}, nil
	})
}

// finishSandbox gives a new sandbox its creation time and its address.
func (r *Runtime) finishSandbox(s *sandbox) {
	var siblings []stamp
	for _, other := range r.sandboxes {
		if other.uid() == s.uid() {
			siblings = append(siblings, stamp{other.config.Metadata.Attempt, other.createdAt})
		}
	}
	s.createdAt = r.creationTime(s.config.Metadata.Attempt, siblings)
	if s.namespaces().GetNetwork() != runtimeapi.NamespaceMode_NODE {
		r.lastIP = r.lastIP.Next()
		s.ip = r.lastIP.String()
	}
}

// StopPodSandbox kills the sandbox's containers and makes it NotReady. On
// [CRIO] it first waits for the calls that are creating containers in it.
func (r *Runtime) StopPodSandbox(ctx context.Context, req *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error) {
	call := Call{Method: "StopPodSandbox", ID: req.GetPodSandboxId()}
	return handleSteps(ctx, r, call, func(q *request) (*runtimeapi.StopPodSandboxResponse, error) {
		if err := q.applyFault(); err != nil {
			return nil, err
		}
		if s := r.sandbox(call.ID); s != nil {
			if err := s.stopLock.drain(q); err != nil {
				return nil, err
			}
			r.stopSandbox(s)
		} else if r.flavor == Containerd16 {
			return nil, notFound("sandbox", call.ID)
		}
		return &runtimeapi.StopPodSandboxResponse{}, nil
	})
}

func (r *Runtime) stopSandbox(s *sandbox) {
	s.ip = ""
	if s.stopped && r.flavor == CRIO {
		return // even if it was the death of the infra process that stopped it
	}
	for _, c := range r.containersOf(s) {
		if c.state != exited {
			r.finish(c, exitKilled)
		}
	}
	for _, c := range r.uncollectedIn(s) {
		c.state, c.exitCode, c.finishedAt = exited, exitKilled, c.createdAt
	}
	s.stopped = true
	r.markNotReady(s)
}

func (r *Runtime) markNotReady(s *sandbox) {
	if s.ready() {
		s.state = sandboxNotReady
		r.publish(s, s.id, runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT)
	}
}

// RemovePodSandbox stops and removes the sandbox and its containers.
func (r *Runtime) RemovePodSandbox(ctx context.Context, req *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error) {
	return handle(ctx, r, "RemovePodSandbox", req.GetPodSandboxId(), func() (*runtimeapi.RemovePodSandboxResponse, error) {
		if s := r.sandbox(req.GetPodSandboxId()); s != nil {
			r.removeSandbox(s)
		}
		return &runtimeapi.RemovePodSandboxResponse{}, nil
	})
}

func (r *Runtime) removeSandbox(s *sandbox) {
	r.stopSandbox(s)
	for _, c := range r.containersOf(s) {
		r.removeContainer(c)
	}
	r.sandboxes = without(r.sandboxes, s)
	delete(r.names, s.name)
	for _, c := range r.uncollectedIn(s) {
		delete(r.names, c.name)
	}
	r.publish(s, s.id, runtimeapi.ContainerEventType_CONTAINER_DELETED_EVENT)
}

// PodSandboxStatus returns the status of a sandbox and of its containers. Of the
// real runtimes only CRI-O adds the containers, if enable_pod_events is set.
func (r *Runtime) PodSandboxStatus(ctx context.Context, req *runtimeapi.PodSandboxStatusRequest) (*runtimeapi.PodSandboxStatusResponse, error) {
	return handle(ctx, r, "PodSandboxStatus", req.GetPodSandboxId(), func() (*runtimeapi.PodSandboxStatusResponse, error) {
		s := r.sandbox(req.GetPodSandboxId())
		if s == nil {
			return nil, notFound("sandbox", req.GetPodSandboxId())
		}
		return &runtimeapi.PodSandboxStatusResponse{Status: s.status(), ContainersStatuses: r.statusesOf(s), Timestamp: r.now()}, nil
	})
}

func (r *Runtime) statusesOf(s *sandbox) []*runtimeapi.ContainerStatus {
	return listing(r, r.containers, func(c *container) bool { return c.sandbox == s }, (*container).status)
}

// ListPodSandbox lists the sandboxes that match the filter.
func (r *Runtime) ListPodSandbox(ctx context.Context, req *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	return handle(ctx, r, "ListPodSandbox", "", func() (*runtimeapi.ListPodSandboxResponse, error) {
		f := req.GetFilter()
		return &runtimeapi.ListPodSandboxResponse{Items: listing(r, r.sandboxes, func(s *sandbox) bool {
			return matches(f.GetId(), s.id) && selects(f.GetLabelSelector(), s.config.Labels) &&
				(f.GetState() == nil || f.State.State == s.state)
		}, (*sandbox).item)}, nil
	})
}
