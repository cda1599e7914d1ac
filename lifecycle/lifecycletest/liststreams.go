package lifecycletest

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// withListStreams adds the streaming listings to streams, or replaces them.
func withListStreams(streams []grpc.StreamDesc, runtime runtimeapi.RuntimeServiceServer) []grpc.StreamDesc {
	out := []grpc.StreamDesc{
		listStream("StreamPodSandboxes", runtime.ListPodSandbox),
		listStream("StreamContainers", runtime.ListContainers),
		listStream("StreamContainerStats", runtime.ListContainerStats),
		listStream("StreamPodSandboxStats", runtime.ListPodSandboxStats),
		listStream("StreamPodSandboxMetrics", runtime.ListPodSandboxMetrics),
	}
	for _, s := range streams {
		if !slices.ContainsFunc(out, func(o grpc.StreamDesc) bool { return o.StreamName == s.StreamName }) {
			out = append(out, s)
		}
	}
	return out
}

func listStream[Req any, Resp proto.Message](name string, list func(context.Context, *Req) (Resp, error)) grpc.StreamDesc {
	return grpc.StreamDesc{StreamName: name, ServerStreams: true, Handler: func(_ any, stream grpc.ServerStream) error {
		req := new(Req)
		if err := stream.RecvMsg(req); err != nil {
			return err
		}
		resp, err := list(stream.Context(), req)
		if err != nil {
			return err
		}
		all := resp.ProtoReflect()
		field := all.Descriptor().Fields().ByNumber(protoreflect.FieldNumber(1))
		items := all.Get(field).List()
		for i := range items.Len() {
			one := all.New()
			one.Mutable(field).List().Append(items.Get(i))
			if err := stream.SendMsg(one.Interface()); err != nil {
				return err
			}
		}
		return nil
	}}
}
