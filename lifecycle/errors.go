package lifecycle

import (
	"errors"
	"fmt"
)

var (
	// ErrInvalid is wrapped by errors that bad input caused.
	ErrInvalid = errors.New("invalid argument")

	// ErrPodDeleted is wrapped by the error of a [Gate] when it refuses or cancels
	// the work of a deleted pod.
	ErrPodDeleted = errors.New("pod was deleted")
)

// StopError says that an instance was not stopped and may be alive, so that it
// must be neither replaced nor removed.
type StopError struct {
	// Instance is the one that was to be stopped.
	Instance Instance
	// Err is the error of the stop.
	Err error
}

// Error names the instance, the consequence and the cause.
func (e *StopError) Error() string {
	return fmt.Sprintf("%s (attempt %d, %v) may be alive and was not stopped, so it cannot be replaced or removed: %v",
		e.Instance.ID, e.Instance.Attempt, e.Instance.State, e.Err)
}

// Unwrap returns the cause.
func (e *StopError) Unwrap() error { return e.Err }
