package cri

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// maxHeld is the most bytes of one stream that are held back.
const maxHeld = 64 << 20

// Serve runs the runtime's handler of a stream.
type Serve func(grpc.ServerStream) error

// Hold serves a streamed listing whose items can only be judged together. It
// holds back the handler's batches, and sends what edit makes of them and of the
// request. A stream that fails, exceeds 64 MiB or has a message that is no batch
// goes out as it came. Under ReportOnly edit sees copies, and no batch waits.
func (c *Call) Hold(ss grpc.ServerStream, serve Serve, edit func(req any, batches []proto.Message) []proto.Message) error {
	s := &heldStream{ServerStream: ss, call: c}
	err := serve(s)
	if err == nil && !s.released {
		s.batches = edit(s.request, s.batches)
	}
	if sendErr := s.release(); err == nil {
		return sendErr
	}
	return err
}

// HoldListing is [Call.Hold] for a stream of containers or sandboxes, which edit
// gets as one listing. It may leave items out, and the last batches then shrink.
func HoldListing[M Message](c *Call, ss grpc.ServerStream, serve Serve, edit func(context.Context, *Call, Scope, []M) []M) error {
	return c.Hold(ss, serve, func(req any, batches []proto.Message) (edited []proto.Message) {
		var items []M
		for _, batch := range batches {
			items = append(items, itemsOf[M](batch)...)
		}
		items = edit(ss.Context(), c, ScopeOf(req), items)
		for _, batch := range batches {
			own := itemsOf[M](batch)
			size := min(len(own), len(items))
			if size == 0 && len(own) > 0 {
				continue // The CRI forbids an empty batch.
			}
			edited = append(edited, WithItems(batch, own, items[:size]))
			items = items[size:]
		}
		return edited
	})
}

type heldStream struct {
	grpc.ServerStream
	call     *Call
	request  any
	batches  []proto.Message
	size     int
	released bool
}

func (s *heldStream) RecvMsg(m any) error {
	err := s.ServerStream.RecvMsg(m)
	if err == nil {
		s.request = m
	}
	return err
}

func (s *heldStream) SendMsg(m any) error {
	if !s.released {
		if err := s.holdOrRelease(m); err != nil {
			return err
		}
	}
	if s.released || s.call.node.ReportOnly {
		return s.ServerStream.SendMsg(m)
	}
	// A handler learns from a failed send that its caller has gone.
	return status.FromContextError(s.Context().Err()).Err()
}

func (s *heldStream) holdOrRelease(m any) error {
	batch, ok := m.(proto.Message)
	if !ok || ItemsField(batch) == nil {
		return s.release()
	}
	// The constant stands for a message's own cost, so that empty ones count too.
	s.size += 64 + proto.Size(batch)
	if s.size > maxHeld {
		s.call.Emit(s.Context(), Event{Kind: LookupFailed, Err: fmt.Errorf("the stream exceeds %d MiB", maxHeld>>20)})
		return s.release()
	}
	// The handler may fill the same message again.
	s.batches = append(s.batches, proto.Clone(batch))
	return nil
}

// release sends what is held, and ends the holding.
func (s *heldStream) release() error {
	batches := s.batches
	s.batches, s.released = nil, true
	if s.call.node.ReportOnly {
		return nil
	}
	for _, batch := range batches {
		if err := s.ServerStream.SendMsg(batch); err != nil {
			return err
		}
	}
	return nil
}

// EventStream edits the messages of one GetContainerEvents call. They queue
// behind each other, so they share one time limit for their lookups. Time that
// was spent comes back while no event is being edited.
type EventStream struct {
	// ServerStream is needed only by SendMsg.
	grpc.ServerStream
	Node *Node
	Edit func(context.Context, *Call, *runtimeapi.ContainerEventResponse) *runtimeapi.ContainerEventResponse

	spent     time.Duration
	idleSince time.Time
}

// Next returns the event to send in place of the given one.
func (s *EventStream) Next(ctx context.Context, event *runtimeapi.ContainerEventResponse) *runtimeapi.ContainerEventResponse {
	began := time.Now()
	s.spent = max(0, s.spent-began.Sub(s.idleSince))
	call := s.Node.NewCall(ctx, "GetContainerEvents")
	call.spent.Store(int64(s.spent))
	event = s.Edit(ctx, call, event)
	s.idleSince = time.Now()
	s.spent += s.idleSince.Sub(began)
	return event
}

// SendMsg sends the edited event.
func (s *EventStream) SendMsg(m any) error {
	if event, ok := m.(*runtimeapi.ContainerEventResponse); ok {
		m = s.Next(s.Context(), event)
	}
	return s.ServerStream.SendMsg(m)
}
