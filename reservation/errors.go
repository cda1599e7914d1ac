package reservation

import (
	"fmt"

	"github.com/crikit/crikit/internal/conflict"
)

// MaxLength is the greatest length of a name, an ID, a stage or a key: 4096 bytes.
const MaxLength = conflict.MaxLength

var (
	// ErrInvalid is wrapped by the error for bad input. Such a call changes nothing.
	ErrInvalid = conflict.ErrInvalid
	// ErrClosed is returned by a call that would change a closed registry.
	ErrClosed = conflict.ErrClosed
)

// ConflictError says that a name is held by another container or sandbox. It is a
// struct with these fields:
//
//	Holder Holder // Who has the name.
//	Err    error  // Why the holder could not be removed or waited for, or nil.
//
// A *ConflictError is an error whose text contains "name is reserved". Its Conflict
// method marks it for containerd's errdefs.IsConflict. errors.Is and errors.As
// search Err, but a gRPC status inside it stays hidden, since a conflict must never
// read as NotFound.
type ConflictError = conflict.ConflictError

// checkText refuses a string that is empty or too long.
func checkText(what, s string) error {
	if s == "" {
		return fmt.Errorf("%w: empty %s", ErrInvalid, what)
	}
	return checkOptional(what, s)
}

// checkOptional refuses a string that is too long.
func checkOptional(what, s string) error {
	if len(s) > MaxLength {
		return fmt.Errorf("%w: %s of %d bytes is over the limit of %d", ErrInvalid, what, len(s), MaxLength)
	}
	return nil
}

func checkNameAndID(name, id string) error {
	if err := checkText("name", name); err != nil {
		return err
	}
	return checkText("ID", id)
}

func checkState(s State) error {
	if s < Unknown || s > Exited {
		return fmt.Errorf("%w: no such state: %d", ErrInvalid, int(s))
	}
	return nil
}

func secondNameError(e *entry, name string) error {
	return fmt.Errorf("%w: %q cannot have the name %q, since it has the name %q", ErrInvalid, e.ID, name, e.Name)
}
