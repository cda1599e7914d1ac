package proxy

import (
	"context"
	"fmt"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/criserver"
)

// evictor is the runtime for the interceptor that evicts. It logs the status of
// each container that it removes, since that is then on record nowhere else.
type evictor struct {
	criserver.Forwarder
	log *onceLog
}

func (e evictor) RemoveContainer(ctx context.Context, req *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error) {
	lost := e.describe(ctx, req.ContainerId)
	resp, err := e.Forwarder.RemoveContainer(ctx, req)
	if err == nil {
		e.log.line(lost)
	}
	return resp, err
}

func (e evictor) RemovePodSandbox(ctx context.Context, req *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error) {
	listed, err := e.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{PodSandboxId: req.PodSandboxId}})
	var lost []string
	if err != nil {
		lost = append(lost, fmt.Sprintf("lost the containers of sandbox %q, which could not be listed: %v", req.PodSandboxId, err))
	}
	for _, c := range listed.GetContainers() {
		lost = append(lost, e.describe(ctx, c.Id))
	}
	resp, err := e.Forwarder.RemovePodSandbox(ctx, req)
	if err == nil {
		for _, line := range lost {
			e.log.line(line)
		}
	}
	return resp, err
}

func (e evictor) describe(ctx context.Context, id string) string {
	resp, err := e.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
	if err != nil {
		return fmt.Sprintf("lost the status of container %q, which could not be read: %v", id, err)
	}
	s := resp.GetStatus()
	finished := "never"
	if s.GetFinishedAt() != 0 {
		finished = time.Unix(0, s.GetFinishedAt()).UTC().Format(time.RFC3339)
	}
	return fmt.Sprintf("lost the status of container %q: %q attempt %d, exit code %d, reason %q, finished %s, log %q",
		id, s.GetMetadata().GetName(), s.GetMetadata().GetAttempt(), s.GetExitCode(), s.GetReason(), finished, s.GetLogPath())
}
