package reservationcri

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/reservation"
)

// Runtime is what an [Interceptor] asks of the runtime. A RuntimeServiceServer
// is one.
type Runtime interface {
	ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error)
	ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error)
	StopPodSandbox(context.Context, *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error)
	RemovePodSandbox(context.Context, *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error)
	RemoveContainer(context.Context, *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error)
}

// Options configure an [Interceptor]. The zero value works.
type Options struct {
	// Evict lets a creation remove the exited holder of its name. The holder's
	// status is then gone, and finished work can run again. Otherwise the
	// creation is refused.
	//
	// A sandbox is evicted only if it is not ready, none of its containers is
	// running or unknown, and stopping it succeeds. Its containers go with it.
	Evict bool
	// ReportOnly emits the events that a listing gives cause for, and passes
	// every call on as it came.
	ReportOnly bool
	// Style is how names are spelled in errors and events.
	Style Style
	// CreateTimeout limits a creation, unless its caller's deadline is later
	// still. The default is 10 minutes.
	CreateTimeout time.Duration
	// OnEvent, if set, is told of each intervention, perhaps concurrently.
	OnEvent func(context.Context, Event)
}

// Event is an intervention, of the kind EventJoined, EventConflict, EventEvicted
// or EventEvictFailed. A holder that is still Creating has no ID.
type Event struct {
	reservation.Event
	// ReportOnly says that nothing was done.
	ReportOnly bool
}

// String returns a line for a log.
func (e Event) String() string {
	if e.ReportOnly {
		return "report only: " + e.Event.String()
	}
	return e.Event.String()
}

// Interceptor guards the names that RunPodSandbox and CreateContainer ask for.
//
// A creation goes on when its caller gives up, and a retry joins it. A retry
// that finds its container created, or its sandbox ready, gets that ID. Any
// other holder is evicted, as the options allow, or named in an AlreadyExists
// error. No result is ever undone, since the runtime lists it.
//
// It remembers only the creations under way, and lists the runtime before each.
// So either may restart, and other clients may change the runtime. If the
// listing fails, or the metadata makes no name, the runtime decides alone.
type Interceptor struct {
	runtime Runtime
	opts    Options

	mu      sync.Mutex
	closed  bool
	flights map[flightKey]*flight
}

// flightKey keeps the names of sandboxes apart from those of containers.
type flightKey struct{ method, name string }

// flight is a creation under way. Its outcome is set before done is closed.
type flight struct {
	key    string
	holder reservation.Holder
	cancel context.CancelFunc
	done   chan struct{}
	reply  proto.Message
	err    error
}

// NewInterceptor returns an interceptor for a runtime, which it does not call
// until the first creation.
func NewInterceptor(runtime Runtime, opts Options) (*Interceptor, error) {
	switch {
	case runtime == nil:
		return nil, invalid("nil runtime")
	case opts.CreateTimeout < 0:
		return nil, invalid("negative timeout")
	}
	if err := opts.Style.check(); err != nil {
		return nil, err
	}
	opts.CreateTimeout = cmp.Or(opts.CreateTimeout, 10*time.Minute)
	return &Interceptor{runtime: runtime, opts: opts, flights: map[flightKey]*flight{}}, nil
}

// UnaryServerInterceptor returns the interceptor to install on a gRPC server.
// The first call of a creation runs it on its own goroutine, and returns when
// the handler does; gRPC tells the client of its deadline all the same.
func (i *Interceptor) UnaryServerInterceptor() grpc.UnaryServerInterceptor {
	return func(ctx context.Context, msg any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		req, ok := i.recognise(msg)
		if !ok {
			return handler(ctx, msg)
		}
		if i.opts.ReportOnly {
			_, _ = i.clear(ctx, req) // only its events are wanted
			return handler(ctx, msg)
		}
		reply, err := i.joinOrLead(ctx, req, func(ctx context.Context) (proto.Message, error) {
			if reply, err := i.clear(ctx, req); reply != nil || err != nil {
				return reply, err
			}
			reply, err := handler(ctx, msg)
			message, _ := reply.(proto.Message)
			return message, err
		})
		return reply, ToStatus(err)
	}
}

// Close cancels the creations under way, so that a server can stop without
// waiting for them, and refuses later ones. It returns nil.
func (i *Interceptor) Close() error {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.closed = true
	for _, f := range i.flights {
		f.cancel()
	}
	return nil
}

// joinOrLead runs one creation at a time under a name. A retry shares the
// outcome of the one under way, and another request waits its turn.
func (i *Interceptor) joinOrLead(ctx context.Context, req request, create func(context.Context) (proto.Message, error)) (proto.Message, error) {
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		i.mu.Lock()
		if i.closed {
			i.mu.Unlock()
			return nil, reservation.ErrClosed
		}
		f := i.flights[req.flightKey]
		if f == nil {
			return i.lead(ctx, req, create)
		}
		i.mu.Unlock()
		if f.key == req.key {
			i.emit(ctx, reservation.EventJoined, f.holder, nil)
		}
		select {
		case <-ctx.Done():
			return nil, &reservation.ConflictError{Holder: f.holder, Err: ctx.Err()}
		case <-f.done:
		}
		if f.key == req.key {
			return proto.Clone(f.reply), f.err
		}
	}
}

// lead runs a creation. It is called with the lock held, and releases it.
func (i *Interceptor) lead(ctx context.Context, req request, create func(context.Context) (proto.Message, error)) (proto.Message, error) {
	limit := i.opts.CreateTimeout
	if deadline, ok := ctx.Deadline(); ok {
		limit = max(limit, time.Until(deadline))
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	f := &flight{
		key:    req.key,
		holder: reservation.Holder{Name: req.name, State: reservation.Creating, Since: time.Now()},
		cancel: cancel,
		done:   make(chan struct{}),
		err:    errors.New("creation panicked"), // unless it returns
	}
	i.flights[req.flightKey] = f
	i.mu.Unlock()
	defer func() {
		cancel()
		i.mu.Lock()
		delete(i.flights, req.flightKey)
		i.mu.Unlock()
		close(f.done)
	}()
	reply, err := create(ctx)
	f.reply, f.err = proto.Clone(reply), err
	return reply, err
}

func (i *Interceptor) emit(ctx context.Context, kind reservation.EventKind, h reservation.Holder, err error) {
	if i.opts.OnEvent != nil {
		i.opts.OnEvent(ctx, Event{reservation.Event{Kind: kind, Holder: h, Err: err}, i.opts.ReportOnly})
	}
}
