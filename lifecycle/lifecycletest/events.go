package lifecycletest

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const eventBuffer = 1000

// GetContainerEvents streams the changes to containers and sandboxes from now
// on. It sends its headers once it is watching, so a client that must miss
// nothing waits for the stream's Header. A client that falls 1,000 events
// behind is cut off with the code ResourceExhausted.
func (r *Runtime) GetContainerEvents(_ *runtimeapi.GetEventsRequest, stream runtimeapi.RuntimeService_GetContainerEventsServer) error {
	ctx := stream.Context()
	events := make(chan *runtimeapi.ContainerEventResponse, eventBuffer)
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.watchers, events)
	}()
	var restarted <-chan struct{}
	if _, err := handle(ctx, r, "GetContainerEvents", "", func() (*struct{}, error) {
		r.watchers[events], restarted = struct{}{}, r.restarted
		return nil, nil
	}); err != nil {
		return err
	}
	if err := stream.SendHeader(nil); err != nil {
		return err
	}
	for {
		select {
		case event, ok := <-events:
			if !ok {
				return status.Error(codes.ResourceExhausted, "the client does not keep up with the events")
			}
			if err := stream.Send(event); err != nil {
				return err
			}
		case <-restarted:
			return errRestarted
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}

func (r *Runtime) publish(s *sandbox, id string, kind runtimeapi.ContainerEventType) {
	for events := range r.watchers {
		select {
		case events <- &runtimeapi.ContainerEventResponse{
			ContainerId: id, ContainerEventType: kind, CreatedAt: r.now(),
			PodSandboxStatus: s.status(), ContainersStatuses: r.statusesOf(s),
		}:
		default:
			close(events)
			delete(r.watchers, events)
		}
	}
}
