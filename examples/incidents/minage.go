package main

import (
	"context"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// startUp is for how long the program of stoppedWhileStarting cannot take SIGTERM.
const startUp = 700 * time.Millisecond

// stoppedWhileStarting stops a container of the fake runtime as soon as it has
// started. Its program hangs if it is signalled during its start-up.
func (f fixes) stoppedWhileStarting(ctx context.Context, fixed bool) (observation, error) {
	var n *node
	hangIfEarly := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if stop, ok := req.(*runtimeapi.StopContainerRequest); ok {
			if err := n.hangIfYoungerThan(ctx, stop.ContainerId, startUp); err != nil {
				return nil, err
			}
		}
		return next(ctx, req)
	}
	f.interceptor.MinAgeAtStop = f.minAgeAtStop
	n, err := f.newNode(fixed, lifecycletest.KubeletOptions{}, hangIfEarly)
	if err != nil {
		return observation{}, err
	}
	defer n.close()
	pod, err := n.kubelet.Sync(ctx, web)
	if err != nil {
		return observation{}, err
	}

	id, start := pod.Containers["app"].GetId(), time.Now()
	stop := &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: int64(grace / time.Second)}
	if _, err := n.server.Client.StopContainer(ctx, stop); err != nil {
		return observation{}, err
	}
	took := time.Since(start)
	resp, err := n.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
	if err != nil {
		return observation{}, err
	}
	code := resp.GetStatus().GetExitCode()
	return observed(code == 0, "stopped after %.1fs of %v\nexit code %d", took.Seconds(), grace, code)
}

func (n *node) hangIfYoungerThan(ctx context.Context, id string, age time.Duration) error {
	resp, err := n.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
	if err != nil || time.Since(time.Unix(0, resp.GetStatus().GetStartedAt())) >= age {
		return err
	}
	return n.runtime.IgnoreSignals(id)
}
