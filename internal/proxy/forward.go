package proxy

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// forward handles every call. Its context carries the caller's deadline.
func (p *Proxy) forward(_ any, client grpc.ServerStream) error {
	name, _ := grpc.MethodFromServerStream(client)
	md, _ := metadata.FromIncomingContext(client.Context())
	md.Delete("grpc-accept-encoding") // what the client can unpack, we may not
	ctx := metadata.NewOutgoingContext(client.Context(), md)

	var err error
	if m, known := p.methods[name]; known && !m.streams {
		err = p.forwardUnary(ctx, client, name, m)
	} else {
		err = p.forwardStream(ctx, client, name, m)
	}
	if p.draining.Err() != nil && status.Code(err) == codes.Canceled {
		return status.Error(codes.Unavailable, "the CRI proxy is shutting down")
	}
	return err
}

// forwardUnary runs a call through the interceptors. The runtime gets the
// request as it came, since none of them changes one, and the client gets the
// reply as it came unless one of them replaced it.
func (p *Proxy) forwardUnary(ctx context.Context, client grpc.ServerStream, name string, m method) error {
	var request, reply opaque
	if err := client.RecvMsg(&request); err != nil {
		return err
	}
	var decoded proto.Message
	handler := func(ctx context.Context, _ any) (any, error) {
		var header, trailer metadata.MD
		err := p.conn.Invoke(ctx, name, &request, &reply, grpc.Header(&header), grpc.Trailer(&trailer))
		_ = client.SetHeader(header) // fails only if the client has gone
		client.SetTrailer(trailer)
		if err != nil {
			return nil, err
		}
		decoded = p.decode(&reply, m.response)
		return decoded, nil
	}
	info := &grpc.UnaryServerInfo{FullMethod: name}
	for i := len(p.unary) - 1; i >= 0; i-- {
		next := handler
		handler = func(ctx context.Context, req any) (any, error) { return p.unary[i](ctx, req, info, next) }
	}
	answer, err := handler(ctx, p.decode(&request, m.request))
	if err != nil {
		return err
	}
	if answer == decoded {
		answer = &reply
	}
	return client.SendMsg(answer)
}

// forwardStream relays a stream, which the server has already wrapped in the
// stream interceptors. With the zero method it relays any kind of call unread.
func (p *Proxy) forwardStream(ctx context.Context, client grpc.ServerStream, name string, m method) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if name == runtimeapi.RuntimeService_GetContainerEvents_FullMethodName {
		defer context.AfterFunc(p.draining, cancel)() // it never ends by itself
	}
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
		var reply proto.Message = raw
		if m.response != nil {
			reply = p.decode(raw, m.response)
		}
		if err := client.SendMsg(reply); err != nil {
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
