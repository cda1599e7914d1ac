package reservationcri

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/fix/creation"
	"github.com/crikit/crikit/internal/names"
	"github.com/crikit/crikit/reservation"
)

// Runtime is what an [Interceptor] asks of the runtime. A RuntimeServiceServer
// is one. Its Version and ContainerStatus are used too, if it has them.
type Runtime interface {
	ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error)
	ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error)
	StopPodSandbox(context.Context, *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error)
	RemovePodSandbox(context.Context, *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error)
	RemoveContainer(context.Context, *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error)
}

// Options configure an [Interceptor]. The zero value works.
type Options struct {
	// RemoveExited lets a creation remove the exited holder of its name. The
	// holder's status is then gone, and finished work can run again.
	//
	// A holder with a live process stays. If neither IsAlive nor the kernel can
	// tell, it goes only if its status shows an exit code that the runtime has
	// collected. One that is asked for again because of a clock step stays too,
	// since correcting the times fixes that with no loss.
	//
	// A sandbox is removed only if it is not ready, none of its containers may be
	// alive, and stopping it succeeds. Its containers go with it.
	RemoveExited bool
	// Evict is RemoveExited, but after a clock step it removes the holder unless
	// an interceptor of package lifecyclecri comes first. And if the runtime has
	// no ContainerStatus, its listing is taken for proof of an exit.
	//
	// Deprecated: Use RemoveExited. In Kubernetes, eviction happens to pods.
	Evict bool
	// IsAlive, if set, says whether anything runs in a container or a sandbox.
	// After an error the kernel is asked, as it is by default.
	IsAlive func(ctx context.Context, id string) (bool, error)
	// ReportOnly emits the events that a listing gives cause for, and passes
	// every call on as it came. A call waits a quarter of a second at most for
	// its events.
	ReportOnly bool
	// Style is how names are spelled in errors and events. With CRIO, or if the
	// runtime's Version says that it is CRI-O, slow creations are left to it.
	Style Style
	// CreateTimeout limits a creation, unless its caller's deadline is later
	// still. The default is 10 minutes. It doubles each time that it ends a
	// creation of the same container, up to eight times its value. For a sandbox
	// it does so only once its creations have timed out for an hour.
	CreateTimeout time.Duration
	// OnEvent, if set, is told of each intervention, perhaps concurrently.
	OnEvent func(context.Context, Event)
}

// Event is an intervention, of the kind EventJoined, EventConflict, EventRemoved
// or EventRemoveFailed; a failed lookup, EventLookupFailed; or a creation that
// reached its limit, panicked, or was discarded or failed after its caller had
// left, EventExpired. A holder that is still Creating has no ID.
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
// A creation goes on when its caller gives up, and an identical retry gets its
// result. Until then a container so made is left out of listings, and it is removed
// if nobody collects it. Any other holder of a name is removed, as the options
// allow, or named in an AlreadyExists error. docs/interceptor.md has the rules.
//
// It lists the pod before each creation. So it or the runtime may restart, and
// other clients may change the runtime. If the listing fails, or the metadata
// makes no name, the runtime decides alone.
type Interceptor struct {
	node      *cri.Node
	creations *creation.Fix
}

// NewInterceptor returns an interceptor for a runtime, which it does not call
// until the first creation.
//
// Deprecated: Use the interceptor of package crikit, which has these fixes unless
// DisableJoin and DisableConflictErrors are set.
func NewInterceptor(runtime Runtime, opts Options) (*Interceptor, error) {
	switch {
	case runtime == nil:
		return nil, fmt.Errorf("%w: nil runtime", reservation.ErrInvalid)
	case opts.CreateTimeout < 0:
		return nil, fmt.Errorf("%w: negative timeout", reservation.ErrInvalid)
	}
	if err := names.Check(opts.Style); err != nil {
		return nil, err
	}
	node := cri.NewNode(runtime, cri.Settings{
		OnEvent: opts.report, IsAlive: opts.IsAlive, ReportOnly: opts.ReportOnly, ReportWait: cri.AdapterReportWait,
	})
	return &Interceptor{node, creation.New(node, runtime, creation.Settings{
		Namer:                opts.Style,
		IsCRIO:               opts.Style == CRIO,
		CreateTimeout:        cmp.Or(opts.CreateTimeout, 10*time.Minute),
		RemoveExited:         opts.RemoveExited || opts.Evict,
		RemoveAfterClockStep: opts.Evict && !opts.RemoveExited,
		TrustListedExit:      opts.Evict,
	})}, nil
}

// UnaryServerInterceptor returns the interceptor for unary calls.
//
// The handler of a creation runs on a goroutine of the interceptor's, so that a
// call returns when its caller gives up. If the handler panics while its caller
// waits, the same value is raised again on the calling goroutine.
func (i *Interceptor) UnaryServerInterceptor() grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		switch r := req.(type) {
		case *runtimeapi.RunPodSandboxRequest:
			return create(ctx, i, cri.NewSandbox(r), r, handler, i.creations.RunPodSandbox, (*runtimeapi.RunPodSandboxResponse).GetPodSandboxId)
		case *runtimeapi.CreateContainerRequest:
			return create(ctx, i, cri.NewContainer(r), r, handler, i.creations.CreateContainer, (*runtimeapi.CreateContainerResponse).GetContainerId)
		case *runtimeapi.StartContainerRequest:
			i.creations.Starting(r.GetContainerId())
		case *runtimeapi.StopPodSandboxRequest:
			i.creations.SandboxEnding(ctx, r.GetPodSandboxId())
		case *runtimeapi.RemovePodSandboxRequest:
			i.creations.SandboxEnding(ctx, r.GetPodSandboxId())
		}
		resp, err := handler(ctx, req)
		if err != nil {
			return resp, err
		}
		switch resp := resp.(type) {
		case *runtimeapi.ListContainersResponse:
			own := resp.GetContainers()
			return cri.WithItems(resp, own, i.creations.HideListed(ctx, i.node.NewCall(ctx, "ListContainers"), own)), nil
		case *runtimeapi.PodSandboxStatusResponse:
			return i.creations.HideInSandboxStatus(ctx, i.node.NewCall(ctx, "PodSandboxStatus"), resp), nil
		}
		return resp, nil
	}
}

// create serves a creation of either kind with the fix's method for it.
func create[Req, Resp any](ctx context.Context, i *Interceptor, wanted cri.Record, req Req, handler grpc.UnaryHandler,
	serve func(context.Context, *cri.Creation, Req, cri.Handler[Req, Resp]) (Resp, error), idOf func(Resp) string,
) (any, error) {
	if i.node.Group.Closed() && !i.node.ReportOnly {
		return nil, ToStatus(reservation.ErrClosed)
	}
	resp, err := cri.Typed(func(ctx context.Context, req Req, next cri.Handler[Req, Resp]) (resp Resp, err error) {
		c := i.node.NewCreation(ctx, wanted)
		defer func() { c.Answered(idOf(resp)) }()
		return serve(ctx, c, req, next)
	})(ctx, req, handler)
	if panicked := (*creation.HandlerPanic)(nil); errors.As(err, &panicked) {
		panic(panicked.Value)
	}
	return resp, ToStatus(err)
}

// StreamServerInterceptor returns the interceptor that hides uncollected
// containers from GetContainerEvents and StreamContainers.
func (i *Interceptor) StreamServerInterceptor() grpc.StreamServerInterceptor {
	return func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		serve := func(ss grpc.ServerStream) error { return handler(srv, ss) }
		switch method := cri.ShortName(info.FullMethod); method {
		case "GetContainerEvents":
			return serve(&cri.EventStream{ServerStream: ss, Node: i.node, Edit: i.creations.HideInEvent})
		case "StreamContainers":
			hide := func(ctx context.Context, call *cri.Call, _ cri.Scope, items []*runtimeapi.Container) []*runtimeapi.Container {
				return i.creations.HideListed(ctx, call, items)
			}
			return cri.HoldListing(i.node.NewCall(ss.Context(), method), ss, serve, hide)
		}
		return serve(ss)
	}
}

// Close cancels the creations whose callers have left, removes the containers that
// nobody has collected, and waits up to five seconds for that. Later creations are
// refused. It returns nil.
func (i *Interceptor) Close() error {
	i.creations.Close()
	_ = i.node.Close() // A handler that stays behind is the host's own.
	return nil
}

// report hands an event of the fix to the hook.
func (o Options) report(ctx context.Context, e cri.Event) {
	kind, ok := map[string]reservation.EventKind{
		cri.LookupFailed:      reservation.EventLookupFailed,
		cri.RetryJoined:       reservation.EventJoined,
		cri.NameConflict:      reservation.EventConflict,
		cri.ExitedRemoved:     reservation.EventRemoved,
		cri.RemovalFailed:     reservation.EventRemoveFailed,
		cri.CreationTimedOut:  reservation.EventExpired,
		cri.CreationPanicked:  reservation.EventExpired,
		cri.CreationDiscarded: reservation.EventExpired,
		cri.CreationFailed:    reservation.EventExpired,
	}[e.Kind]
	insideRemovedSandbox := e.Kind == cri.ExitedRemoved && e.Name == ""
	if o.OnEvent == nil || !ok || insideRemovedSandbox {
		return
	}
	r := e.About
	pod := &runtimeapi.PodSandboxMetadata{Name: r.Pod, Namespace: r.Namespace, Uid: r.UID}
	h := creation.Describe(cmp.Or(e.Name, names.Join(o.Style, r.Name, pod, r.Attempt)), r)
	if r.ID == "" {
		h.State = reservation.Creating
	}
	o.OnEvent(ctx, Event{reservation.Event{Kind: kind, Holder: h, Err: e.Err}, o.ReportOnly})
}
