package lifecycletest

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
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

func listStream[Req, Resp proto.Message](name string, list func(context.Context, Req) (Resp, error)) grpc.StreamDesc {
	return grpc.StreamDesc{StreamName: name, ServerStreams: true, Handler: func(_ any, stream grpc.ServerStream) error {
		var req Req
		received := newMessage(name+"Request", req)
		if err := stream.RecvMsg(received.Interface()); err != nil {
			return err
		}
		req, _ = req.ProtoReflect().New().Interface().(Req)
		wire, err := proto.Marshal(received.Interface())
		if err := errors.Join(err, proto.Unmarshal(wire, req)); err != nil {
			return err
		}
		resp, err := list(stream.Context(), req)
		if err != nil {
			return err
		}
		items := resp.ProtoReflect().Get(itemsField(resp.ProtoReflect())).List()
		for i := range items.Len() {
			one := newMessage(name+"Response", resp)
			one.Mutable(itemsField(one)).List().Append(items.Get(i))
			if err := stream.SendMsg(one.Interface()); err != nil {
				return err
			}
		}
		return nil
	}}
}

// newMessage returns an empty CRI message of the named type, so that
// interceptors see what a real server would show them. Where the cri-api in use
// lacks the type, the message is of like's, which is the same on the wire.
func newMessage(name string, like proto.Message) protoreflect.Message {
	if typ, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName("runtime.v1." + name)); err == nil {
		return typ.New()
	}
	return like.ProtoReflect().New()
}

func itemsField(m protoreflect.Message) protoreflect.FieldDescriptor {
	return m.Descriptor().Fields().ByNumber(1)
}
