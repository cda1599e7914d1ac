package proxy

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// message is a message as it came, and as the interceptor is shown it.
type message struct {
	raw     opaque
	decoded proto.Message
}

// wireFor returns what to send for a message that the interceptor has handed on.
func (m *message) wireFor(handed any) any {
	if handed == m.decoded {
		return &m.raw
	}
	return handed
}

// method is a call that the interceptor is shown. It has one request.
type method struct {
	request, response protoreflect.MessageType
	streams           bool
	turns             turns // for its listings of the whole node
}

const service = "/runtime.v1.RuntimeService/"

// inspectedMethods returns the methods of the runtime service, by full name.
func inspectedMethods() map[string]method {
	methods := map[string]method{}
	file := new(runtimeapi.VersionRequest).ProtoReflect().Descriptor().ParentFile()
	declared := file.Services().ByName("RuntimeService").Methods()
	for i := range declared.Len() {
		m := declared.Get(i)
		request, err1 := protoregistry.GlobalTypes.FindMessageByName(m.Input().FullName())
		response, err2 := protoregistry.GlobalTypes.FindMessageByName(m.Output().FullName())
		if err1 == nil && err2 == nil && !m.IsStreamingClient() {
			methods[service+string(m.Name())] = method{request, response, m.IsStreamingServer(), newTurns()}
		}
	}
	// These may be newer than our cri-api. On the wire their messages are those
	// of the List calls.
	for stream, list := range map[string]string{
		"StreamPodSandboxes":      "ListPodSandbox",
		"StreamContainers":        "ListContainers",
		"StreamContainerStats":    "ListContainerStats",
		"StreamPodSandboxStats":   "ListPodSandboxStats",
		"StreamPodSandboxMetrics": "ListPodSandboxMetrics",
	} {
		m := methods[service+list]
		m.streams = true
		methods[service+stream] = m
	}
	return methods
}

// decode returns what the interceptor sees of a message. One that cannot be
// decoded stays opaque, which it passes on.
func (p *Proxy) decode(raw *opaque, typ protoreflect.MessageType) proto.Message {
	wire, m := raw.ProtoReflect().GetUnknown(), typ.New().Interface()
	err := proto.Unmarshal(wire, m)
	if req, ok := m.(*runtimeapi.CreateContainerRequest); ok && err != nil {
		// In newer versions of cri-api the value of an environment variable is
		// bytes, and need not be the UTF-8 that ours insists on. The variables stay
		// in the request as unknown fields, so that a change in them still shows.
		const config, envs = 2, 6
		rest, variables := cutField(wire, config, envs)
		err = proto.Unmarshal(rest, req)
		if err == nil && req.Config != nil {
			fields := req.Config.ProtoReflect()
			fields.SetUnknown(append(fields.GetUnknown(), variables...))
		}
	}
	if err != nil {
		p.log.Warn("forwarded a message that cannot be decoded", "type", typ.Descriptor().Name(), "err", err)
		return raw
	}
	return m
}

// cutField splits the field at a path of field numbers off a message. What is
// malformed it leaves as it is.
func cutField(wire []byte, path ...protowire.Number) (rest, field []byte) {
	for len(wire) > 0 {
		number, typ, size := protowire.ConsumeField(wire)
		if size < 0 {
			return append(rest, wire...), field
		}
		switch {
		case number != path[0] || typ != protowire.BytesType:
			rest = append(rest, wire[:size]...)
		case len(path) == 1:
			field = append(field, wire[:size]...)
		default:
			_, _, tag := protowire.ConsumeTag(wire)
			inner, _ := protowire.ConsumeBytes(wire[tag:])
			innerRest, innerField := cutField(inner, path[1:]...)
			rest = protowire.AppendBytes(append(rest, wire[:tag]...), innerRest)
			field = append(field, innerField...)
		}
		wire = wire[size:]
	}
	return rest, field
}
