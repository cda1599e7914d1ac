//go:build !linux

package proc

import (
	"errors"
	"fmt"
)

func (*Process) find() error {
	return fmt.Errorf("a local process needs Linux: %w", errors.ErrUnsupported)
}

func (p Process) inspect(Signal) (Status, error) { return Status{}, p.find() }
