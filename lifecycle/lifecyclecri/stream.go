package lifecyclecri

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// maxHeld is the most bytes of a streamed listing that are held back.
const maxHeld = 64 << 20

// StreamServerInterceptor returns the interceptor for GetContainerEvents, and
// for StreamContainers and StreamPodSandboxes where the host's cri-api has them.
// Other streams pass through.
//
// It holds the batches of a streamed listing until the last, since an attempt's
// successor may come in any of them. A listing of more than 64 MiB goes out
// uncorrected: to fail it would take the node down, and the statuses, by which a
// kubelet picks the latest attempt, are corrected all the same.
func (i *Interceptor) StreamServerInterceptor() grpc.StreamServerInterceptor {
	return func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		switch info.FullMethod {
		case "/runtime.v1.RuntimeService/GetContainerEvents":
			return handler(srv, &eventStream{ServerStream: ss, interceptor: i})
		case "/runtime.v1.RuntimeService/StreamContainers":
			s := &listStream[*runtimeapi.Container]{ServerStream: ss, itemsOf: containersOf, correct: i.correctContainers}
			return s.serve(srv, handler)
		case "/runtime.v1.RuntimeService/StreamPodSandboxes":
			s := &listStream[*runtimeapi.PodSandbox]{ServerStream: ss, itemsOf: sandboxesOf, correct: i.correctSandboxes}
			return s.serve(srv, handler)
		}
		return handler(srv, ss)
	}
}

type eventStream struct {
	grpc.ServerStream
	interceptor *Interceptor
}

func (s *eventStream) SendMsg(m any) error {
	if event, ok := m.(*runtimeapi.ContainerEventResponse); ok {
		var err error
		if m, err = s.interceptor.correctEvent(s.Context(), event); err != nil {
			return err
		}
	}
	return s.ServerStream.SendMsg(m)
}

// listStream holds back a streamed listing, and sends it corrected, in the
// same batches.
type listStream[M message] struct {
	grpc.ServerStream
	itemsOf func(proto.Message) []M
	correct func(context.Context, scope, []M) ([]M, error)

	scope   scope
	batches []proto.Message
	items   []M
	size    int // in bytes, of all that was ever held
}

func (s *listStream[M]) RecvMsg(m any) error {
	err := s.ServerStream.RecvMsg(m)
	if err == nil {
		s.scope = scopeOf(m)
	}
	return err
}

func (s *listStream[M]) SendMsg(m any) error {
	batch, _ := m.(proto.Message)
	if s.size > maxHeld || len(s.itemsOf(batch)) == 0 {
		return s.ServerStream.SendMsg(m)
	}
	// A handler learns from a failed send that its caller has gone.
	if err := s.Context().Err(); err != nil {
		return status.FromContextError(err).Err()
	}
	// The handler may fill the same message, or the same items, again.
	batch = proto.Clone(batch)
	s.batches = append(s.batches, batch)
	s.items = append(s.items, s.itemsOf(batch)...)
	if s.size += proto.Size(batch); s.size > maxHeld {
		return s.release(s.items)
	}
	return nil
}

func (s *listStream[M]) serve(srv any, handler grpc.StreamHandler) error {
	if err := handler(srv, s); err != nil || s.size > maxHeld {
		return err
	}
	items, err := s.correct(s.Context(), s.scope, s.items)
	if err != nil {
		return err
	}
	return s.release(items)
}

// release sends the batches that are held, with the given items for theirs.
func (s *listStream[M]) release(items []M) error {
	batches := s.batches
	s.batches, s.items = nil, nil
	for _, batch := range batches {
		own := s.itemsOf(batch)
		if err := s.ServerStream.SendMsg(withItems(batch, own, items[:len(own)])); err != nil {
			return err
		}
		items = items[len(own):]
	}
	return nil
}

func containersOf(batch proto.Message) []*runtimeapi.Container {
	if batch, ok := batch.(interface {
		GetContainers() []*runtimeapi.Container
	}); ok {
		return batch.GetContainers()
	}
	return nil
}

func sandboxesOf(batch proto.Message) []*runtimeapi.PodSandbox {
	switch batch := batch.(type) {
	case interface {
		GetPodSandboxes() []*runtimeapi.PodSandbox
	}:
		return batch.GetPodSandboxes()
	case *runtimeapi.ListPodSandboxResponse: // the same on the wire
		return batch.GetItems()
	}
	return nil
}
