//go:build !linux

package pid1

import (
	"errors"
	"fmt"
	"os/exec"
)

func command(bool) (*exec.Cmd, error) {
	return nil, fmt.Errorf("needs Linux: %w", errors.ErrUnsupported)
}

func removeHandler() (restore func()) { return func() {} }
