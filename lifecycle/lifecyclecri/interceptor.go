package lifecyclecri

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle"
)

// Runtime is what an [Interceptor] asks of the runtime behind it. A
// RuntimeServiceServer is one. Its calls must not pass through the interceptor.
type Runtime interface {
	ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error)
	ContainerStatus(context.Context, *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error)
	StopContainer(context.Context, *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error)
	ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error)
	PodSandboxStatus(context.Context, *runtimeapi.PodSandboxStatusRequest) (*runtimeapi.PodSandboxStatusResponse, error)
}

// Options configures an [Interceptor]. The zero value works.
type Options struct {
	// OnEvent, if set, is told of each intervention, with the values of the
	// caller's context. It may be called from several goroutines at once, and
	// must not call Close.
	OnEvent func(context.Context, Event)

	// ReportOnly emits the events but stops nothing, changes no answer and
	// fails no call.
	ReportOnly bool
}

// Interceptor stops unknown containers and corrects creation times, as the
// package comment describes. Install both of its gRPC interceptors.
//
// A creation, a removal, a status, an event, and a listing filtered by ID, state,
// sandbox or a label of the user's each cost a listing from the runtime, narrowed
// to the pod where there is only one. If that fails the call fails, since a
// kubelet retries an error but caches a wrong answer.
//
// It keeps a few bytes for each container and sandbox that it intervened for,
// until an unfiltered listing no longer shows it.
type Interceptor struct {
	runtime    Runtime
	opts       Options
	guard      *lifecycle.StopGuard
	containers *kind
	sandboxes  *kind

	closing context.Context // ended by Close
	cancel  context.CancelFunc
	stops   sync.WaitGroup

	mu      sync.Mutex
	prompts map[string]int // by container ID, the listings still to show it as created
}

// NewInterceptor returns an interceptor for the calls that go to a runtime.
// The error for a nil runtime wraps [lifecycle.ErrInvalid].
func NewInterceptor(runtime Runtime, opts Options) (*Interceptor, error) {
	if runtime == nil {
		return nil, fmt.Errorf("%w: the runtime is nil", lifecycle.ErrInvalid)
	}
	i := &Interceptor{
		runtime:    runtime,
		opts:       opts,
		guard:      lifecycle.NewStopGuard(lifecycle.StopGuardOptions{}),
		containers: containerKind(runtime),
		sandboxes:  sandboxKind(runtime),
	}
	i.closing, i.cancel = context.WithCancel(context.Background())
	return i, nil
}

// Close cancels the stops under way and waits for them to return. From then on
// a call that needs a stop fails with [ErrClosed]; other calls work as before.
func (i *Interceptor) Close() error {
	i.mu.Lock()
	i.cancel()
	i.mu.Unlock()
	i.stops.Wait()
	return nil
}

// UnaryServerInterceptor returns the interceptor for unary calls.
func (i *Interceptor) UnaryServerInterceptor() grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if err := i.before(ctx, req); err != nil {
			return nil, err
		}
		resp, err := handler(ctx, req)
		if err != nil {
			return resp, err
		}
		return i.after(ctx, req, resp)
	}
}

func (i *Interceptor) before(ctx context.Context, req any) error {
	switch req := req.(type) {
	case *runtimeapi.CreateContainerRequest:
		return i.beforeCreate(ctx, req.GetPodSandboxId(), req.GetConfig())
	case *runtimeapi.RemoveContainerRequest:
		return i.beforeRemove(ctx, req.GetContainerId())
	}
	return nil
}

func (i *Interceptor) after(ctx context.Context, req, resp any) (any, error) {
	switch resp := resp.(type) {
	case *runtimeapi.ListContainersResponse:
		items, err := i.correctContainers(ctx, scopeOf(req), resp.GetContainers())
		return withItems(resp, resp.GetContainers(), items), err
	case *runtimeapi.ListPodSandboxResponse:
		items, err := i.correctSandboxes(ctx, scopeOf(req), resp.GetItems())
		return withItems(resp, resp.GetItems(), items), err
	case *runtimeapi.ContainerStatusResponse:
		return i.correctContainerStatus(ctx, resp)
	case *runtimeapi.PodSandboxStatusResponse:
		return i.correctSandboxStatus(ctx, resp)
	}
	return resp, nil
}

// refuse turns a failure of ours into the call's error, if calls may fail.
func (i *Interceptor) refuse(err error) error {
	if err == nil || i.opts.ReportOnly {
		return nil
	}
	return refusal{err}
}

func (i *Interceptor) emit(ctx context.Context, what EventKind, r record, err error) {
	if i.opts.OnEvent != nil {
		i.opts.OnEvent(ctx, Event{
			Kind: what, ID: r.id, UID: r.uid, Name: r.name, Attempt: int(r.attempt),
			Err: err, ReportOnly: i.opts.ReportOnly,
		})
	}
}

// emitted identifies an event that is not to be repeated.
type emitted struct {
	what EventKind
	id   string
}

func (i *Interceptor) emitOnce(ctx context.Context, k *kind, what EventKind, r record) {
	i.mu.Lock()
	seen := k.emitted[emitted{what, r.id}]
	k.emitted[emitted{what, r.id}] = true
	i.mu.Unlock()
	if !seen {
		i.emit(ctx, what, r, nil)
	}
}

// forgetUnlisted drops what is kept for records that a whole listing lacks.
func (i *Interceptor) forgetUnlisted(k *kind, all []record) {
	// Nearly always nothing is kept, and the index is never built.
	index := sync.OnceValue(func() map[string]bool {
		ids := make(map[string]bool, len(all))
		for _, r := range all {
			ids[r.id] = true
		}
		return ids
	})
	if k == i.containers {
		i.guard.Prune(func(id string) bool { return index()[id] })
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	maps.DeleteFunc(k.emitted, func(e emitted, _ bool) bool { return !index()[e.id] })
}
