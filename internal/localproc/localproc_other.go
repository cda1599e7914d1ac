//go:build !linux

package localproc

import (
	"context"
	"errors"

	"github.com/crikit/crikit/internal/proc"
)

// No caller reaches these, since proc finds no process on another system.
func (*LocalProcess) signal(proc.Signal) error                { return errors.ErrUnsupported }
func (*LocalProcess) wait(context.Context, *proc.Pacer) error { return errors.ErrUnsupported }
