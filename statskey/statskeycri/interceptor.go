package statskeycri

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Runtime is where an [Interceptor] gets its listings. A runtime passes its own
// RuntimeServiceServer. Both methods must return when their context ends.
type Runtime interface {
	ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error)
	ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error)
}

// Options configure an [Interceptor]. The zero value works.
type Options struct {
	// ListTimeout limits the two listings together; the default is 5 seconds.
	// They never get more than half the time that the caller has left.
	ListTimeout time.Duration
	// ReportOnly emits the events and changes no reply.
	ReportOnly bool
	// OnEvent, if set, is called with the call's context, at most once a call.
	OnEvent func(context.Context, Event)
}

// maxHeld is how many bytes of one stream are held back, at most.
const maxHeld = 64 << 20

// ErrInvalid is wrapped by errors that bad input caused.
var ErrInvalid = errors.New("invalid argument")

// Interceptor drops dead duplicates from a runtime's stats and metrics. It keeps
// nothing between calls, and is safe for concurrent use.
//
// A dead duplicate is an entry that the listings show to have terminated, and
// that loses to another entry of the same reply. Whatever may be running stays,
// under however many UIDs. The listings are fetched only for a reply that may
// hold duplicates, and if they fail the reply is passed on as it came.
type Interceptor struct {
	runtime Runtime
	opts    Options
}

// NewInterceptor returns an interceptor that gets its listings from runtime.
func NewInterceptor(runtime Runtime, opts Options) (*Interceptor, error) {
	switch {
	case runtime == nil:
		return nil, fmt.Errorf("%w: the runtime is nil", ErrInvalid)
	case opts.ListTimeout < 0:
		return nil, fmt.Errorf("%w: ListTimeout is %v", ErrInvalid, opts.ListTimeout)
	case opts.ListTimeout == 0:
		opts.ListTimeout = 5 * time.Second
	}
	return &Interceptor{runtime, opts}, nil
}

// UnaryServerInterceptor covers ListContainerStats, ListPodSandboxStats and
// ListPodSandboxMetrics, and the containers inside the last two.
func (in *Interceptor) UnaryServerInterceptor() grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		resp, err := handler(ctx, req)
		method, ok := statsMethod(info.FullMethod, "List")
		if !ok || err != nil {
			return resp, err
		}
		r, ok := asReply(resp)
		if !ok {
			return resp, nil
		}
		return filter{in, method}.apply(ctx, []reply{r})[0].Interface(), nil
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
		method, ok := statsMethod(info.FullMethod, "Stream")
		if !ok {
			return handler(srv, stream)
		}
		s := &heldStream{ServerStream: stream, filter: filter{in, method}}
		if err := handler(srv, s); err != nil {
			_ = s.release() // The handler's error is the one that matters.
			return err
		}
		for i, r := range s.filter.apply(stream.Context(), s.held) {
			if r.len() == 0 && s.held[i].len() > 0 {
				continue
			}
			if err := stream.SendMsg(r.Interface()); err != nil {
				return err
			}
		}
		return nil
	}
}

// statsMethod returns the short name of a stats call that begins with verb.
func statsMethod(fullMethod, verb string) (string, bool) {
	method, ok := strings.CutPrefix(fullMethod, "/runtime.v1.RuntimeService/")
	what, hasVerb := strings.CutPrefix(method, verb)
	return method, ok && hasVerb && (what == "ContainerStats" || what == "PodSandboxStats" || what == "PodSandboxMetrics")
}

// heldStream holds back what a handler sends.
type heldStream struct {
	grpc.ServerStream
	filter   filter
	held     []reply
	size     int
	released bool
}

func (s *heldStream) SendMsg(m any) error {
	if s.released {
		return s.ServerStream.SendMsg(m)
	}
	// A handler learns from a failed send that its caller has gone.
	if err := s.Context().Err(); err != nil {
		return status.FromContextError(err).Err()
	}
	if r, ok := asReply(m); ok {
		// The constant stands for a message's own cost, so that empty ones count.
		if s.size += 64 + proto.Size(r.Interface()); s.size <= maxHeld {
			// The handler may use its message again.
			s.held = append(s.held, r.clone())
			return nil
		}
		s.filter.emit(s.Context(), Event{Kind: EventSkipped, Err: fmt.Errorf("the stream exceeds %d MiB", maxHeld>>20)})
	}
	if err := s.release(); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(m)
}

// release sends what is held as it came, and ends the holding.
func (s *heldStream) release() error {
	held := s.held
	s.held, s.released = nil, true
	for _, r := range held {
		if err := s.ServerStream.SendMsg(r.Interface()); err != nil {
			return err
		}
	}
	return nil
}
