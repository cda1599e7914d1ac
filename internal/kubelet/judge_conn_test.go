package kubelet_test

import (
	"context"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// directConn calls the fake runtime through gRPC's generated handlers, with a
// copy of each message and no transport. That would be most of a history's cost.
type directConn struct {
	grpc.ClientConnInterface // no stream is opened
	runtime                  *lifecycletest.Runtime
	intercept                grpc.UnaryServerInterceptor
}

var criMethods = slices.Concat(runtimeapi.RuntimeService_ServiceDesc.Methods, runtimeapi.ImageService_ServiceDesc.Methods)

func (c directConn) Invoke(ctx context.Context, fullMethod string, req, resp any, _ ...grpc.CallOption) error {
	name := path.Base(fullMethod)
	method := criMethods[slices.IndexFunc(criMethods, func(m grpc.MethodDesc) bool { return m.MethodName == name })]
	decode := func(into any) error {
		proto.Merge(into.(proto.Message), req.(proto.Message))
		return nil
	}
	reply, err := method.Handler(c.runtime, ctx, decode, c.intercept)
	if err != nil {
		return err
	}
	proto.Merge(resp.(proto.Message), reply.(proto.Message))
	return nil
}

// isRead reports whether a call changes nothing. No history makes one slow.
func isRead(fullMethod string) bool {
	name := path.Base(fullMethod)
	return strings.HasPrefix(name, "List") || strings.HasSuffix(name, "Status") || name == "Version"
}

var errConnectionLost = status.Error(codes.Unavailable, "connection lost")

// callOtherProcess runs a handler as a gRPC server would. The caller returns as
// soon as its context ends or the connection breaks, and the handler is cancelled.
func (n *timedNode) callOtherProcess(ctx, connection context.Context, req any, handler grpc.UnaryHandler) (any, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var resp any
	var err error
	done := make(chan struct{})
	n.goroutines.Go(func() {
		defer close(done)
		resp, err = handler(ctx, req)
	})
	select {
	case <-done:
		if ctx.Err() == nil {
			return resp, err
		}
	case <-ctx.Done():
	case <-connection.Done():
		return nil, errConnectionLost
	}
	return nil, status.FromContextError(ctx.Err()).Err()
}
