package main

import (
	"context"

	"google.golang.org/grpc"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// node is a fake containerd and a fake kubelet, with real gRPC between them.
type node struct {
	runtime     *lifecycletest.Runtime
	interceptor *crikit.Interceptor // nil without the fix
	server      *lifecycletest.Server
	kubelet     *lifecycletest.Kubelet
}

var web = lifecycletest.Pod{Name: "web-0", UID: "old"}

// newNode starts a node, with the interceptor if intercept is set. Calls pass
// through inRuntime after that, as they reach the runtime.
func (f fixes) newNode(intercept bool, kubelet lifecycletest.KubeletOptions, inRuntime ...grpc.UnaryServerInterceptor) (n *node, err error) {
	n = &node{runtime: lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{})}
	var opts lifecycletest.ServerOptions
	if intercept {
		if n.interceptor, err = crikit.NewInterceptor(n.runtime, f.interceptor); err != nil {
			return nil, err
		}
		opts.Unary = []grpc.UnaryServerInterceptor{n.interceptor.UnaryServerInterceptor()}
	}
	opts.Unary = append(opts.Unary, inRuntime...)
	if n.server, err = lifecycletest.Serve(n.runtime, opts); err != nil {
		return nil, err
	}
	n.kubelet = lifecycletest.NewKubelet(n.server.Client, kubelet)
	return n, nil
}

func (n *node) close() {
	n.server.Close()
	if n.interceptor != nil {
		n.interceptor.Close()
	}
}

// crash has the kubelet start the pod's next attempt, which then exits.
func (n *node) crash(ctx context.Context, times int) error {
	for range times {
		status, err := n.kubelet.Sync(ctx, web)
		if err != nil {
			return err
		}
		if err := n.runtime.Exit(status.Containers["app"].GetId(), 1); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) running() int { return len(n.runtime.Live()) }
