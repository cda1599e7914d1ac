//go:build linux

package cgroupsd

import (
	"errors"
	"fmt"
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

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}
