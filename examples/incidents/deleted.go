package main

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// gated stands for a kubelet patch: a pod's starts go through a gate.
type gated struct {
	runtimeapi.RuntimeServiceClient
	gate *lifecycle.Gate
	uid  string
}

func (g gated) StartContainer(ctx context.Context, req *runtimeapi.StartContainerRequest, opts ...grpc.CallOption) (resp *runtimeapi.StartContainerResponse, err error) {
	_, err = g.gate.Do(ctx, g.uid, func(ctx context.Context) (string, error) {
		resp, err = g.RuntimeServiceClient.StartContainer(ctx, req, opts...)
		return req.ContainerId, err
	})
	return resp, err
}

// deletedPod deletes a pod in the middle of a sync, which the kubelet finishes
// before it looks at the pod again.
func (c cures) deletedPod(ctx context.Context, cured bool) (observation, error) {
	gate := lifecycle.NewGate(lifecycle.GateOptions{})
	n := newNode()
	defer n.close()
	n.interceptors = append(n.interceptors, func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if _, creating := req.(*runtimeapi.CreateContainerRequest); creating {
			c.onDelete(gate, web.UID)
		}
		return next(ctx, req)
	})
	if err := n.start(lifecycletest.KubeletOptions{}); err != nil {
		return observation{}, err
	}
	if cured {
		n.kubelet = lifecycletest.NewKubelet(gated{n.server.Client, gate, web.UID}, lifecycletest.KubeletOptions{})
	}
	if _, err := n.kubelet.Sync(ctx, web); err != nil && !errors.Is(err, lifecycle.ErrPodDeleted) {
		return observation{}, err
	}
	starts := len(n.runtime.Calls("StartContainer"))
	return observed(starts == 0, "%s after deletion\n%d running", count(starts, "start", "starts"), n.running())
}
