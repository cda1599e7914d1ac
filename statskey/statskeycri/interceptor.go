package statskeycri

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/fix/stats"
	"github.com/crikit/crikit/internal/group"
	"github.com/crikit/crikit/statskey"
)

// Runtime is where an [Interceptor] gets its listings. A runtime passes its own
// RuntimeServiceServer.
type Runtime interface {
	ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error)
	ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error)
}

// Options configure an [Interceptor]. The zero value works.
type Options struct {
	// ListTimeout limits the two listings together; the default is 5 seconds.
	// They never get more than half the time that the caller has left.
	ListTimeout time.Duration
	// ReportOnly emits the events and changes no reply. A call waits a quarter of
	// a second at most for its event.
	ReportOnly bool
	// OnEvent, if set, is called with the call's context, at most once a call.
	OnEvent func(context.Context, Event)
}

// ErrInvalid is wrapped by errors that bad input caused.
var ErrInvalid = errors.New("invalid argument")

// Interceptor drops dead duplicates from a runtime's stats and metrics. It is
// safe for concurrent use.
//
// A dead duplicate is an entry that the listings show to have terminated, and
// that loses to another entry of the same reply. Whatever may be running stays,
// under however many UIDs. The listings are fetched only for a reply that may
// hold duplicates, and if they fail the reply is passed on as it came.
type Interceptor struct {
	node  *cri.Node
	stats *stats.Fix
}

// NewInterceptor returns an interceptor that gets its listings from runtime.
//
// Deprecated: Use the interceptor of package crikit, which has this fix unless
// DisableStatsDedupe is set, and takes its listings from the PLEG relist.
func NewInterceptor(runtime Runtime, opts Options) (*Interceptor, error) {
	switch {
	case runtime == nil:
		return nil, fmt.Errorf("%w: the runtime is nil", ErrInvalid)
	case opts.ListTimeout < 0:
		return nil, fmt.Errorf("%w: ListTimeout is %v", ErrInvalid, opts.ListTimeout)
	}
	node := cri.NewNode(runtime, cri.Settings{
		LookupTimeout: opts.ListTimeout, ReportOnly: opts.ReportOnly, ReportWait: cri.AdapterReportWait,
		OnEvent: func(ctx context.Context, e cri.Event) {
			opts.emit(ctx, Event{Kind: EventSkipped, Method: e.Method, Err: e.Err})
		},
	})
	report := func(ctx context.Context, call *cri.Call, dead []statskey.Entry) {
		opts.emit(ctx, Event{Kind: EventDropped, Method: call.Method, Entries: dead, ReportOnly: opts.ReportOnly})
	}
	return &Interceptor{node, stats.New(node, stats.Settings{Report: report, ReportRestarts: true})}, nil
}

// emit drops a panic in the hook, which may be called on a goroutine of ours.
func (o Options) emit(ctx context.Context, e Event) {
	if o.OnEvent == nil {
		return
	}
	_ = group.Safely(func() error {
		o.OnEvent(ctx, e)
		return nil
	})
}

// Close cancels the listings under way, which under ReportOnly can outlast their
// calls by ListTimeout, and returns nil. Calls work as before.
func (in *Interceptor) Close() error {
	_ = in.node.Close() // A listing that stays behind changes nothing.
	return nil
}

// UnaryServerInterceptor covers ListContainerStats, ListPodSandboxStats and
// ListPodSandboxMetrics, and the containers inside the last two.
func (in *Interceptor) UnaryServerInterceptor() grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if info == nil {
			return handler(ctx, req)
		}
		switch method := cri.ShortName(info.FullMethod); method {
		case "ListContainerStats", "ListPodSandboxStats", "ListPodSandboxMetrics":
			return in.stats.Unary(method)(ctx, req, handler)
		}
		return handler(ctx, req)
	}
}

// StreamServerInterceptor covers StreamContainerStats, StreamPodSandboxStats and
// StreamPodSandboxMetrics, which cri-api has had since v0.36.
//
// Duplicates may be in different messages, so it holds the messages until the
// handler returns, and then sends those that are not left empty. A stream that
// fails, or exceeds 64 MiB, is passed on unchecked.
func (in *Interceptor) StreamServerInterceptor() grpc.StreamServerInterceptor {
	return func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		switch method := cri.ShortName(info.FullMethod); method {
		case "StreamContainerStats", "StreamPodSandboxStats", "StreamPodSandboxMetrics":
			return in.stats.Stream(method, stream, func(held grpc.ServerStream) error { return handler(srv, held) })
		}
		return handler(srv, stream)
	}
}
