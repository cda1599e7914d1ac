package lifecycletest

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// eventsReportStartAndExit is about the two sources that the kubelet believes in
// place of ContainerStatus when its EventedPLEG gate is on. Both are optional.
func eventsReportStartAndExit(tr *trial) {
	ctx, cancel := context.WithCancel(tr.ctx)
	defer cancel()
	stream, err := tr.Client.GetContainerEvents(ctx, &runtimeapi.GetEventsRequest{})
	tr.require(err == nil || hasNoEvents(err), "GetContainerEvents: %w", err)
	// Nothing tells when the runtime has begun to watch, and no earlier event is owed.
	tr.pause(moment)
	id := tr.run(0)
	tr.requireStateInSandboxStatus(id, running)
	tr.kill(id)
	tr.requireStateInSandboxStatus(id, exited)
	if tr.err != nil || err != nil {
		return
	}

	defer time.AfterFunc(tr.Timeout, cancel).Stop()
	for _, want := range []runtimeapi.ContainerEventType{runtimeapi.ContainerEventType_CONTAINER_STARTED_EVENT, runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT} {
		event, err := nextEvent(stream, id, want)
		if hasNoEvents(err) {
			return
		}
		tr.require(err == nil, "GetContainerEvents sent no %s for %s: %w", want, id, err)
		// The kubelet drops an event that does not name its pod.
		uid := event.GetPodSandboxStatus().GetMetadata().GetUid()
		tr.require(uid == tr.Pod.UID, "the %s of %s has the pod UID %q, want %q", want, id, uid, tr.Pod.UID)
	}
}

// hasNoEvents includes the end of the stream, which is CRI-O's answer by default.
func hasNoEvents(err error) bool {
	return status.Code(err) == codes.Unimplemented || errors.Is(err, io.EOF)
}

func nextEvent(stream runtimeapi.RuntimeService_GetContainerEventsClient, id string, kind runtimeapi.ContainerEventType) (*runtimeapi.ContainerEventResponse, error) {
	for {
		event, err := stream.Recv()
		if err != nil || event.ContainerId == id && event.ContainerEventType == kind {
			return event, err
		}
	}
}

// requireStateInSandboxStatus accepts a sandbox's status that has no containers.
func (tr *trial) requireStateInSandboxStatus(id string, want runtimeapi.ContainerState) {
	statuses := must(tr, "PodSandboxStatus", tr.Client.PodSandboxStatus, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: tr.sandboxID}).GetContainersStatuses()
	found := slices.ContainsFunc(statuses, func(s *runtimeapi.ContainerStatus) bool { return s.GetId() == id && s.GetState() == want })
	tr.require(found || len(statuses) == 0, "the ContainersStatuses of %s do not have %s as %s", tr.sandboxID, id, want)
}
