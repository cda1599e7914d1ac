package names

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/crikit/crikit/internal/conflict"
)

// ToStatus gives an error of package reservation its gRPC code, and keeps its
// text. A conflict is AlreadyExists, or has the code of the context that ended
// the wait for its holder. Bad input is InvalidArgument, and use after Close is
// Unavailable. Any other error, and nil, is returned as it is.
func ToStatus(err error) error {
	var held *conflict.ConflictError
	var code codes.Code
	switch {
	case errors.As(err, &held):
		code = codes.AlreadyExists
		if errors.Is(held, context.DeadlineExceeded) || errors.Is(held, context.Canceled) {
			code = status.FromContextError(held).Code()
		}
	case errors.Is(err, conflict.ErrInvalid):
		code = codes.InvalidArgument
	case errors.Is(err, conflict.ErrClosed):
		code = codes.Unavailable
	default:
		return err
	}
	return &statusError{err, code}
}

// statusError has a gRPC code, and still works with errors.Is and errors.As.
type statusError struct {
	error
	code codes.Code
}

func (e *statusError) Unwrap() error              { return e.error }
func (e *statusError) GRPCStatus() *status.Status { return status.New(e.code, e.Error()) }
