package cri

import (
	"context"
	"errors"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Handler passes one call on to the runtime.
type Handler[Req, Resp any] func(context.Context, Req) (Resp, error)

// Method is the part of an interceptor that serves one unary call.
type Method func(ctx context.Context, req any, handler grpc.UnaryHandler) (any, error)

// Typed makes a [Method] of a function that knows its messages' types. A message
// of any other type, such as one that a proxy could not decode, passes through.
func Typed[Req, Resp any](serve func(context.Context, Req, Handler[Req, Resp]) (Resp, error)) Method {
	return func(ctx context.Context, req any, handler grpc.UnaryHandler) (any, error) {
		typed, ok := req.(Req)
		if !ok {
			return handler(ctx, req)
		}
		resp, err := serve(ctx, typed, func(ctx context.Context, req Req) (Resp, error) {
			reply, err := handler(ctx, req)
			resp, ok := reply.(Resp)
			if !ok && err == nil {
				return resp, &foreignReply{reply}
			}
			return resp, err
		})
		if err == nil {
			return resp, nil
		}
		if foreign := (*foreignReply)(nil); errors.As(err, &foreign) {
			return foreign.reply, nil
		}
		return nil, err
	}
}

// foreignReply is the error that a fix sees in place of a reply of another type.
type foreignReply struct{ reply any }

func (*foreignReply) Error() string { return "the reply is not of the call's type" }

// ShortName returns the name of a method of the CRI's runtime service, such as
// "ListContainers", or "" for a method of another service.
func ShortName(fullMethod string) string {
	if name, ok := strings.CutPrefix(fullMethod, "/runtime.v1.RuntimeService/"); ok {
		return name
	}
	return ""
}

// Ended reports whether a context has ended. It looks at the deadline too, since
// a call can fail for that reason just before the context's own timer fires.
func Ended(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// IgnoreNotFound returns nil for the error that says that an ID does not exist.
func IgnoreNotFound(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

// Refusal is the error of a call that a fix fails on purpose.
type Refusal struct{ Err error }

func (r Refusal) Error() string { return r.Err.Error() }
func (r Refusal) Unwrap() error { return r.Err }

// GRPCStatus never passes on the runtime's code, which was about another call:
// a kubelet takes NotFound for success, and Unimplemented for a missing method.
func (r Refusal) GRPCStatus() *status.Status {
	code, cause := codes.Unavailable, status.Code(r.Err)
	switch {
	case errors.Is(r.Err, context.DeadlineExceeded) || cause == codes.DeadlineExceeded:
		code = codes.DeadlineExceeded
	case errors.Is(r.Err, context.Canceled) || cause == codes.Canceled:
		code = codes.Canceled
	}
	return status.New(code, r.Error())
}
