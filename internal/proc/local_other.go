//go:build !linux

package proc

import (
	"context"
	"errors"
	"fmt"
)

func (*LocalProcess) find() error {
	return fmt.Errorf("a local process needs Linux: %w", errors.ErrUnsupported)
}

func (p *LocalProcess) signal(Signal) error                { return p.find() }
func (p *LocalProcess) wait(context.Context, *Pacer) error { return p.find() }
func (p *LocalProcess) inspect(Signal) (Status, error)     { return Status{}, p.find() }
