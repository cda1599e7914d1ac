//go:build linux

package cgroupsd

import (
	"errors"
	"fmt"

	"github.com/crikit/crikit/cgroupsd/internal/limits"
	"github.com/crikit/crikit/cgroupsd/internal/systemd"
)

// Every error of a [Manager] names the slice. It may wrap one of these, an
// [*OverrideError], the context's error, or [io/fs.ErrPermission].
var (
	// ErrInvalid is a bad name, or a limit that cannot be applied on this host.
	ErrInvalid = errors.New("invalid argument")
	// ErrClosed is a call after or during [Manager.Close].
	ErrClosed = errors.New("manager is closed")
	// ErrNotFound is a slice that does not exist or, for an update, is not active.
	ErrNotFound = errors.New("slice not found")
	// ErrMasked is a slice that an administrator has masked.
	ErrMasked = errors.New("unit is masked")
	// ErrPopulated is a slice that has processes in it or below it.
	ErrPopulated = errors.New("slice has processes")
	// ErrUnavailable is a systemd that could not be reached.
	ErrUnavailable = errors.New("systemd is unavailable")
)

var errOutage = fmt.Errorf("no answer for %v", maxOutage)

// OverrideError reports an administrator's file that would undo an asked limit
// at the next daemon-reload.
type OverrideError struct {
	// Path is the file, which is left alone.
	Path string
	// Setting is its line, such as "MemoryMax=1G".
	Setting string
}

func (e *OverrideError) Error() string {
	return fmt.Sprintf("%s in %s overrides the limit asked for", e.Setting, e.Path)
}

// lostError is a failure to reach systemd, after which the call is tried again.
type lostError struct{ error }

func (e *lostError) Unwrap() error { return e.error }

// classify adds this package's errors to those of the connection.
func classify(err error) error {
	switch {
	case errors.Is(err, ErrUnavailable):
	case errors.As(err, new(*systemd.LostError)):
		return &lostError{fmt.Errorf("%w: %w", ErrUnavailable, err)}
	case refusesValue(err):
		return invalidf("%w", err)
	}
	return err
}

// refusesValue reports whether systemd has refused a property or its value.
func refusesValue(err error) bool {
	name := systemd.ErrorName(err)
	return name == systemd.InvalidArgs || name == systemd.PropertyReadOnly
}

func refusalError(refusals ...limits.Refusal) error {
	var errs []error
	for _, r := range refusals {
		errs = append(errs, invalidf("%w", r.Err))
	}
	return errors.Join(errs...)
}

// describe puts the verb and the slice in front of an error.
func describe(verb string, name Name, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s slice %s: %w", verb, name, err)
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}
