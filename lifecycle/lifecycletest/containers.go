package lifecycletest

import (
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	created = runtimeapi.ContainerState_CONTAINER_CREATED
	running = runtimeapi.ContainerState_CONTAINER_RUNNING
	exited  = runtimeapi.ContainerState_CONTAINER_EXITED
	unknown = runtimeapi.ContainerState_CONTAINER_UNKNOWN

	sandboxReady    = runtimeapi.PodSandboxState_SANDBOX_READY
	sandboxNotReady = runtimeapi.PodSandboxState_SANDBOX_NOTREADY

	exitKilled  = 137 // 128 + SIGKILL
	exitUnknown = 255 // CRI-O's, when it has no exit code
)

type container struct {
	id, name string
	sandbox  *sandbox
	config   *runtimeapi.ContainerConfig

	// What the runtime reports.
	state                            runtimeapi.ContainerState
	createdAt, startedAt, finishedAt int64
	exitCode                         int32
	unknown                          UnknownOptions
	listsNoTime                      bool // containerd lost the time when the state turned unknown
	resources                        *runtimeapi.LinuxContainerResources

	// What is true.
	alive          bool
	ignoresSignals bool
	ended          chan struct{} // made at the start, closed when the process ends
}

func (c *container) endProcess(code int32) {
	if c.alive {
		c.alive = false
		if c.state != exited {
			c.exitCode = code
		}
		close(c.ended)
	}
}

func (c *container) status() *runtimeapi.ContainerStatus {
	s := &runtimeapi.ContainerStatus{
		Id: c.id, Metadata: clone(c.config.Metadata), State: c.state,
		CreatedAt: c.createdAt, StartedAt: c.startedAt, FinishedAt: c.finishedAt,
		Image: clone(c.config.Image), ImageRef: c.config.Image.GetImage(), LogPath: c.logPath(),
		Labels: maps.Clone(c.config.Labels), Annotations: maps.Clone(c.config.Annotations),
	}
	if c.resources != nil {
		s.Resources = &runtimeapi.ContainerResources{Linux: clone(c.resources)}
	}
	if c.state == exited {
		s.ExitCode, s.Reason = c.exitCode, "Completed"
		if c.exitCode != 0 {
			s.Reason = "Error"
		}
	}
	return s
}

// logPath is the full path, as real runtimes report it.
func (c *container) logPath() string {
	if c.config.LogPath == "" {
		return ""
	}
	return filepath.Join(c.sandbox.config.LogDirectory, c.config.LogPath)
}

func (c *container) item() *runtimeapi.Container {
	s := c.status()
	if c.listsNoTime {
		s.CreatedAt = 0
	}
	return &runtimeapi.Container{
		Id: s.Id, PodSandboxId: c.sandbox.id, Metadata: s.Metadata, Image: s.Image, ImageRef: s.ImageRef,
		State: s.State, CreatedAt: s.CreatedAt, Labels: s.Labels, Annotations: s.Annotations,
	}
}

func (r *Runtime) container(id string) *container {
	if i := slices.IndexFunc(r.containers, func(c *container) bool { return c.id == id }); i >= 0 {
		return r.containers[i]
	}
	return nil
}

// siblings are the containers of c's pod UID and name.
func (r *Runtime) siblings(c *container) []*container {
	var out []*container
	for _, other := range r.containers {
		if other.config.Metadata.Name == c.config.Metadata.Name && other.sandbox.uid() == c.sandbox.uid() {
			out = append(out, other)
		}
	}
	return out
}

// CreateContainer reserves the container's name and creates it.
func (r *Runtime) CreateContainer(ctx context.Context, req *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	return handleSteps(ctx, r, Call{Method: "CreateContainer", ID: req.GetPodSandboxId()}, func(q *request) (*runtimeapi.CreateContainerResponse, error) {
		meta, s := req.GetConfig().GetMetadata(), r.sandbox(req.GetPodSandboxId())
		if meta.GetName() == "" {
			return nil, status.Error(codes.InvalidArgument, "container config must include metadata with a name")
		}
		switch {
		case s == nil && r.flavor == CRIO:
			return nil, status.Errorf(codes.Unknown, "specified sandbox not found: %s", req.GetPodSandboxId())
		case s == nil:
			return nil, notFound("sandbox", req.GetPodSandboxId())
		}
		if r.flavor == CRIO {
			if err := s.stopLock.share(q); err != nil {
				return nil, err
			}
			defer s.stopLock.unshare()
		}
		switch {
		case !s.ready() && r.flavor == Containerd16:
			return nil, status.Errorf(codes.NotFound, "sandbox %q has no running task", s.id)
		case s.stopped && r.flavor != Strict: // before it looks at the name
			return nil, errStopped(s)
		}
		c := &container{id: r.newID("c"), name: r.flavor.name(s.config.Metadata, meta.Name, meta.Attempt), sandbox: s, config: clone(req.Config)}
		c.resources = c.config.GetLinux().GetResources()
		if r.flavor == Strict {
			if err := r.makeWay(q, c); err != nil {
				return nil, err
			}
		}
		id, err := r.create(q, &creation{
			kind: "container", name: c.name, id: c.id, container: c,
			finish: func() error { return r.finishContainer(c) },
			list: func() {
				r.containers = append(r.containers, c)
				r.publish(s, c.id, runtimeapi.ContainerEventType_CONTAINER_CREATED_EVENT)
			},
		})
		if err != nil {
			return nil, err
		}
		return &runtimeapi.CreateContainerResponse{ContainerId: id}, nil
	})
}

func errStopped(s *sandbox) error { return status.Errorf(codes.Unknown, "sandbox %q is stopped", s.id) }

// finishContainer gives a new container its creation time. containerd does not
// look at the sandbox again, so it can make a container that has none.
func (r *Runtime) finishContainer(c *container) error {
	if c.sandbox.stopped && !r.flavor.isContainerd() {
		return errStopped(c.sandbox)
	}
	var stamps []stamp
	for _, other := range r.siblings(c) {
		stamps = append(stamps, stamp{other.config.Metadata.Attempt, other.createdAt})
	}
	c.createdAt = r.creationTime(c.config.Metadata.Attempt, stamps)
	return nil
}

// makeWay stops c's unknown siblings and removes an exited holder of its name.
func (r *Runtime) makeWay(q *request, c *container) error {
	for _, other := range r.siblings(c) {
		if other.state == unknown {
			grace, _ := strconv.ParseInt(other.config.Annotations[annotationGrace], 10, 64) // none means no grace
			if err := r.stop(q, other, seconds(grace)); err != nil {
				return err
			}
		}
	}
	if holder := r.container(r.holderID(c.name)); holder != nil && holder.state == exited {
		r.removeContainer(holder)
	}
	return nil
}

// StartContainer starts the process of a created container.
func (r *Runtime) StartContainer(ctx context.Context, req *runtimeapi.StartContainerRequest) (*runtimeapi.StartContainerResponse, error) {
	return handle(ctx, r, "StartContainer", req.GetContainerId(), func() (*runtimeapi.StartContainerResponse, error) {
		c := r.container(req.GetContainerId())
		switch {
		case c == nil:
			return nil, notFound("container", req.GetContainerId())
		case c.state != created:
			return nil, r.flavor.cannotStart(c)
		case !c.sandbox.ready():
			return nil, status.Errorf(codes.Unknown, "sandbox %q is not running", c.sandbox.id)
		}
		if err := r.makeLogFile(c); err != nil {
			return nil, err
		}
		c.state, c.startedAt = running, r.now()
		c.alive, c.ended = true, make(chan struct{})
		r.publish(c.sandbox, c.id, runtimeapi.ContainerEventType_CONTAINER_STARTED_EVENT)
		return &runtimeapi.StartContainerResponse{}, nil
	})
}

// makeLogFile leaves a file that exists as it is.
func (r *Runtime) makeLogFile(c *container) error {
	dir := c.sandbox.config.LogDirectory
	if !r.logFiles || dir == "" || c.config.LogPath == "" {
		return nil
	}
	file, err := os.OpenFile(filepath.Join(dir, c.config.LogPath), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return status.Errorf(codes.Unknown, "make the log file of container %q: %v", c.id, err)
	}
	return file.Close()
}

// StopContainer signals the process and kills it when the grace ends. A caller
// that gives up before then kills nothing. A container that was never started
// stays created, except on [CRIO].
func (r *Runtime) StopContainer(ctx context.Context, req *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error) {
	call := Call{Method: "StopContainer", ID: req.GetContainerId(), Grace: seconds(req.GetTimeout())}
	return handleSteps(ctx, r, call, func(q *request) (*runtimeapi.StopContainerResponse, error) {
		if err := q.applyFault(); err != nil {
			return nil, err
		}
		if c := r.container(call.ID); c != nil {
			if err := r.stop(q, c, call.Grace); err != nil {
				return nil, err
			}
		} else if r.flavor == Containerd16 {
			return nil, notFound("container", call.ID)
		}
		return &runtimeapi.StopContainerResponse{}, nil
	})
}

func seconds(n int64) time.Duration {
	return time.Duration(min(max(n, 0), math.MaxInt64/int64(time.Second))) * time.Second
}

func (r *Runtime) stop(q *request, c *container, grace time.Duration) error {
	if grace > 0 && !c.ignoresSignals {
		c.endProcess(0)
	}
	if c.alive {
		if err := q.wait(grace, c.ended); err != nil {
			return err
		}
	}
	r.finish(c, exitKilled)
	return nil
}

// finish ends c's process, if it has one, and lets the runtime notice.
func (r *Runtime) finish(c *container, code int32) {
	c.endProcess(code)
	stopsUnstarted := c.state == created && r.flavor == CRIO
	if stopsUnstarted {
		c.exitCode = code
	}
	if c.state == running || stopsUnstarted || c.state == unknown && !c.unknown.Persist {
		r.markExited(c)
	}
}

func (r *Runtime) markExited(c *container) {
	c.state, c.finishedAt = exited, r.now()
	r.publish(c.sandbox, c.id, runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT)
}

// RemoveContainer kills and removes a container, and frees its name.
func (r *Runtime) RemoveContainer(ctx context.Context, req *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error) {
	return handle(ctx, r, "RemoveContainer", req.GetContainerId(), func() (*runtimeapi.RemoveContainerResponse, error) {
		if c := r.container(req.GetContainerId()); c != nil {
			r.removeContainer(c)
		}
		return &runtimeapi.RemoveContainerResponse{}, nil
	})
}

func (r *Runtime) removeContainer(c *container) {
	if c.alive && c.unknown.Orphan && r.flavor != Strict {
		r.orphans = append(r.orphans, c.id)
	} else {
		r.finish(c, exitKilled)
	}
	r.containers = without(r.containers, c)
	delete(r.names, c.name)
	r.publish(c.sandbox, c.id, runtimeapi.ContainerEventType_CONTAINER_DELETED_EVENT)
}

// ContainerStatus returns a container's status. A verbose one has JSON at
// Info["info"], as containerd's has. Its pid is above any that Linux gives out,
// so that code under test cannot signal a real process.
func (r *Runtime) ContainerStatus(ctx context.Context, req *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	return handle(ctx, r, "ContainerStatus", req.GetContainerId(), func() (*runtimeapi.ContainerStatusResponse, error) {
		c := r.container(req.GetContainerId())
		if c == nil {
			return nil, notFound("container", req.GetContainerId())
		}
		resp := &runtimeapi.ContainerStatusResponse{Status: c.status()}
		if req.Verbose {
			pid := 0
			if c.alive {
				n, _ := strconv.Atoi(c.id[1:]) // from newID
				pid = 1<<22 + n
			}
			resp.Info = map[string]string{"info": fmt.Sprintf(`{"sandboxID":%q,"pid":%d}`, c.sandbox.id, pid)}
		}
		return resp, nil
	})
}

// ListContainers lists the containers that match the filter.
func (r *Runtime) ListContainers(ctx context.Context, req *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	return handle(ctx, r, "ListContainers", "", func() (*runtimeapi.ListContainersResponse, error) {
		f := req.GetFilter()
		return &runtimeapi.ListContainersResponse{Containers: listing(r, r.containers, func(c *container) bool {
			return matches(f.GetId(), c.id) && matches(f.GetPodSandboxId(), c.sandbox.id) &&
				selects(f.GetLabelSelector(), c.config.Labels) && (f.GetState() == nil || f.State.State == c.state)
		}, (*container).item)}, nil
	})
}
