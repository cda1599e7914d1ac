package conflict

import (
	"errors"
	"fmt"
	"reflect"
)

// MaxLength is the most bytes in a name, an ID, a stage or a key.
const MaxLength = 4096

var (
	// ErrInvalid is wrapped by the error for bad input, which changes nothing.
	ErrInvalid = errors.New("invalid argument")
	// ErrClosed is the error for a change asked of a closed registry.
	ErrClosed = errors.New("name registry is closed")
)

// ConflictError says that a name is held by another container or sandbox. Its
// text contains "name is reserved".
type ConflictError struct { //nolint:revive // It has the name under which it is exported.
	Holder Holder
	// Err, if not nil, is why the holder could not be removed or waited for.
	Err error
}

// Error describes the name and its holder.
func (e *ConflictError) Error() string {
	s := fmt.Sprintf("name is reserved: %q is held by %s", e.Holder.Name, e.Holder)
	if e.Err != nil {
		s += ": " + e.Err.Error()
	}
	return s
}

// Conflict marks the error for containerd's errdefs.IsConflict.
func (e *ConflictError) Conflict() {}

// Is reports whether Err matches target. There is no Unwrap, because gRPC
// would answer with the code of a status inside Err, and a conflict must never
// read as NotFound.
func (e *ConflictError) Is(target error) bool { return errors.Is(e.Err, target) }

// As lets [errors.As] search Err, for anything but a gRPC status.
func (e *ConflictError) As(target any) bool {
	// gRPC's target is an interface of its own, which has no exported name.
	wanted := reflect.TypeOf(target).Elem()
	if _, isStatus := wanted.MethodByName("GRPCStatus"); isStatus && wanted.Kind() == reflect.Interface {
		return false
	}
	return errors.As(e.Err, target)
}
