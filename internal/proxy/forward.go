package proxy

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// viaKey is the metadata in which each proxy on a call's way leaves its ID.
const viaKey = "crikit-proxy-via"

// behindKey is the metadata with which a client, such as the doctor, asks for the
// socket behind the proxy, and in which it gets the answer.
const behindKey = "crikit-proxy-runtime-bin"

var errShuttingDown = status.Error(codes.Unavailable, "the CRI proxy is shutting down")

// call is a client's call. Its context has the caller's deadline, and the
// metadata for every call that is made to the runtime on its behalf.
type call struct {
	grpc.ServerStream
	ctx context.Context
}

func (c call) Context() context.Context { return c.ctx }

// forward handles every call.
func (p *Proxy) forward(_ any, stream grpc.ServerStream) error {
	name, _ := grpc.MethodFromServerStream(stream)
	md, _ := metadata.FromIncomingContext(stream.Context())
	if slices.Contains(md[viaKey], p.id) {
		const loop = "loop of CRI proxies: the runtime's socket leads back to this proxy"
		p.log.Error(loop)
		return status.Error(codes.FailedPrecondition, loop)
	}
	md.Append(viaKey, p.id)
	md.Delete("grpc-accept-encoding") // what the client can unpack, we may not
	if len(md[behindKey]) > 0 {
		_ = stream.SetHeader(metadata.Pairs(behindKey, p.socket)) // fails only if the client has gone
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	if endsAtShutdown(name) {
		defer context.AfterFunc(p.draining, cancel)()
	}
	client := call{stream, metadata.NewOutgoingContext(ctx, md)}
	p.forwarded.Add(1)

	var err error
	switch m, known := p.methods[name]; {
	case !known:
		err = p.forwardStream(client, name, method{})
	case m.streams:
		err = p.stream(nil, client, &grpc.StreamServerInfo{FullMethod: name, IsServerStream: true},
			func(_ any, intercepted grpc.ServerStream) error { return p.forwardStream(intercepted, name, m) })
	default:
		err = p.forwardUnary(client, name, m)
	}
	if p.draining.Err() != nil && status.Code(err) == codes.Canceled {
		return errShuttingDown
	}
	return err
}

// endsAtShutdown reports whether a call is not worth the wait, during which the
// kubelet has no runtime. The stream of events never ends by itself. A stop can
// last for a whole grace period, and the kubelet repeats one that fails.
func endsAtShutdown(name string) bool {
	return name == runtimeapi.RuntimeService_GetContainerEvents_FullMethodName ||
		name == runtimeapi.RuntimeService_StopContainer_FullMethodName ||
		name == runtimeapi.RuntimeService_StopPodSandbox_FullMethodName
}

// reply is the runtime's answer to a unary call.
type reply struct {
	message
	header, trailer metadata.MD
}

// forwardUnary runs a call through the interceptor. The request and the reply go
// on as the bytes that came, unless the interceptor has replaced them.
func (p *Proxy) forwardUnary(client grpc.ServerStream, name string, m method) error {
	var request message
	if err := client.RecvMsg(&request.raw); err != nil {
		return err
	}
	request.decoded = p.decode(&request.raw, m.request)
	if listsWholeNode(request.decoded) {
		release, err := m.turns.take(client.Context())
		if err != nil {
			return err
		}
		defer release()
	}

	var last atomic.Pointer[reply] // the handler may outlive the call
	answer, err := p.unary(client.Context(), request.decoded, &grpc.UnaryServerInfo{FullMethod: name}, func(ctx context.Context, req any) (any, error) {
		// The interceptor passes a held stop on when its caller leaves. The kubelet
		// repeats this one, so it is left for the next proxy to hold.
		if endsAtShutdown(name) && p.draining.Err() != nil {
			return nil, errShuttingDown
		}
		r := new(reply)
		defer last.Store(r)
		if err := p.conn.Invoke(ctx, name, request.wireFor(req), &r.raw, grpc.Header(&r.header), grpc.Trailer(&r.trailer)); err != nil {
			return nil, err
		}
		r.decoded = p.decode(&r.raw, m.response)
		return r.decoded, nil
	})
	if r := last.Load(); r != nil {
		_ = client.SetHeader(r.header) // fails only if the client has gone
		client.SetTrailer(r.trailer)
		answer = r.wireFor(answer)
	}
	if err != nil {
		return err
	}
	return client.SendMsg(answer)
}

// forwardStream relays a stream. With the zero method it relays any kind of call
// unread.
func (p *Proxy) forwardStream(client grpc.ServerStream, name string, m method) error {
	ctx, cancel := context.WithCancel(client.Context())
	defer cancel()
	runtime, err := p.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, name)
	if err != nil {
		return err
	}
	if m.request == nil {
		// It ends at the latest with this handler, which fails its RecvMsg.
		go relayRequests(client, runtime, cancel)
	} else {
		request := m.request.New().Interface()
		if err := client.RecvMsg(request); err != nil {
			return err
		}
		// If these fail, RecvMsg below says why.
		_ = runtime.SendMsg(request)
		_ = runtime.CloseSend()
	}

	if header, err := runtime.Header(); err == nil && header != nil {
		if err := client.SendHeader(header); err != nil {
			return err
		}
	}
	for {
		raw := new(opaque)
		if err := runtime.RecvMsg(raw); err != nil {
			client.SetTrailer(runtime.Trailer())
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		var next proto.Message = raw
		if m.response != nil {
			next = p.decode(raw, m.response)
		}
		if err := client.SendMsg(next); err != nil {
			return err
		}
	}
}

func relayRequests(client grpc.ServerStream, runtime grpc.ClientStream, abort func()) {
	for {
		request := new(opaque)
		switch err := client.RecvMsg(request); {
		case errors.Is(err, io.EOF):
			_ = runtime.CloseSend() // never fails
			return
		case err != nil: // gRPC has told the client
			abort()
			return
		case runtime.SendMsg(request) != nil: // the runtime's status says why
			return
		}
	}
}
