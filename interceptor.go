package crikit

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/fix/creation"
	"github.com/crikit/crikit/internal/fix/duplicate"
	"github.com/crikit/crikit/internal/fix/earlystop"
	"github.com/crikit/crikit/internal/fix/stats"
	"github.com/crikit/crikit/internal/fix/times"
	"github.com/crikit/crikit/internal/fix/unknown"
	"github.com/crikit/crikit/internal/names"
)

// ErrInvalid is wrapped by the error for a nil runtime or bad options.
var ErrInvalid = errors.New("invalid argument")

// Interceptor applies crikit's fixes to the calls of a CRI runtime service, in a
// runtime's own gRPC server or in a proxy. Install both of its gRPC interceptors.
// Other services on the server pass through. It is safe for concurrent use.
//
// It learns from the listings that pass by, and asks the runtime only for what
// those have not shown. If such a lookup fails or is slow, the call goes on as
// it came. The calls that it refuses on purpose are listed in docs/interceptor.md,
// and [Options] has a switch for each.
type Interceptor struct {
	host *host
	node *cri.Node

	times      *times.Fix
	unknown    *unknown.Fix
	duplicates *duplicate.Fix
	creations  *creation.Fix
	earlyStops *earlystop.Fix
	stats      *stats.Fix

	// These hold the calls that a fix reads, by their short names. See calls.go.
	unary   map[string]cri.Method
	streams map[string]streamMethod
}

// NewInterceptor returns an interceptor for the calls that go to a runtime.
func NewInterceptor(runtime Runtime, opts Options) (*Interceptor, error) {
	if runtime == nil {
		return nil, fmt.Errorf("%w: the runtime is nil", ErrInvalid)
	}
	return newInterceptor(&host{Runtime: runtime}, opts)
}

// NewServerInterceptor returns an interceptor whose runtime is the
// RuntimeServiceServer registered on the gRPC server where it is installed. It is
// for a host that makes its gRPC server first, as CRI-O and containerd do.
func NewServerInterceptor(opts Options) (*Interceptor, error) {
	return newInterceptor(&host{fromServer: true}, opts)
}

func newInterceptor(h *host, opts Options) (*Interceptor, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	settings := cri.Settings{LookupTimeout: opts.LookupTimeout, IsAlive: opts.IsAlive, ReportOnly: opts.ReportOnly}
	if opts.OnEvent != nil {
		settings.OnEvent = func(ctx context.Context, e cri.Event) { opts.OnEvent(ctx, eventOf(e, opts.ReportOnly)) }
	}
	node := cri.NewNode(h, settings)
	i := &Interceptor{
		host:       h,
		node:       node,
		times:      times.New(node, h, times.Settings{Disable: opts.DisableTimeCorrection, DisableRefresh: opts.DisableStatusRefresh}),
		unknown:    unknown.New(node, h, unknown.Settings{Disable: opts.DisableUnknownStop}),
		duplicates: duplicate.New(duplicate.Settings{Refuse: opts.RefuseDuplicates, UnknownStaysAlive: opts.DisableUnknownStop}),
		earlyStops: earlystop.New(node, h, earlystop.Settings{MinAge: opts.MinAgeAtStop, UntilHandler: opts.HoldEarlyStops}),
		stats:      stats.New(node, stats.Settings{Disable: opts.DisableStatsDedupe, Report: reportDropped}),
		creations: creation.New(node, h, creation.Settings{
			Namer:                 opts.Style,
			IsCRIO:                opts.Style == names.CRIO,
			CreateTimeout:         cmp.Or(opts.CreateTimeout, defaultCreateTimeout),
			DisableJoin:           opts.DisableJoin,
			DisableHiding:         opts.DisableHiding,
			DisableConflictErrors: opts.DisableConflictErrors,
			AbortOnCancel:         opts.AbortOnCancel,
			RemoveExited:          opts.RemoveExited,
			RemoveAfterClockStep:  opts.DisableTimeCorrection || opts.DisableStatusRefresh,
		}),
	}
	i.unary, i.streams = i.unaryMethods(), i.streamMethods()
	return i, nil
}

// UnaryServerInterceptor returns the interceptor for unary calls.
//
// Except on CRI-O, the handler of a creation runs on a goroutine of the
// interceptor's, with the values of the call's context, and may outlive the call.
// If it panics while its caller waits, the calling goroutine panics with an error
// that has the original value and stack. The handler of a held stop may be called
// twice at once. No two calls of a handler get the same request message.
func (i *Interceptor) UnaryServerInterceptor() grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if info == nil {
			return handler(ctx, req)
		}
		method := i.unary[cri.ShortName(info.FullMethod)]
		if method == nil || !i.serves(info.Server) {
			return handler(ctx, req)
		}
		return method(ctx, req, handler)
	}
}

// StreamServerInterceptor returns the interceptor for GetContainerEvents, and for
// the streamed listings and stats where the host's cri-api has them.
func (i *Interceptor) StreamServerInterceptor() grpc.StreamServerInterceptor {
	return func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if info == nil {
			return handler(srv, ss)
		}
		name := cri.ShortName(info.FullMethod)
		method := i.streams[name]
		if method == nil || !i.serves(srv) {
			return handler(srv, ss)
		}
		return method(name, ss, func(ss grpc.ServerStream) error { return handler(srv, ss) })
	}
}

// serves reports whether a call that gRPC dispatches to a service gets the fixes.
func (i *Interceptor) serves(server any) bool {
	if i.node.Group.Closed() {
		return false
	}
	return i.host.bind(server)
}

// Shutdown waits until the creations and the other work that can outlive a caller
// are done, or ctx ends, and then calls Close. Call it once the gRPC server has
// stopped, so that no creation is left half done.
func (i *Interceptor) Shutdown(ctx context.Context) error {
	i.creations.Wait(ctx)
	select {
	case <-i.node.Group.Idle():
	case <-ctx.Done():
	}
	return i.Close()
}

// Close cancels the work that has outlived its callers, and removes the containers
// that are still hidden, so call it while the runtime can still do that. It fails
// if that work has not ended within [Options.LookupTimeout]. A creation whose
// caller still waits goes on, and later calls pass through.
//
// A gRPC server's GracefulStop does not wait for work whose caller has left, so
// Close may come after it, as a deferred one does.
func (i *Interceptor) Close() error {
	i.creations.Close()
	return i.node.Close()
}
