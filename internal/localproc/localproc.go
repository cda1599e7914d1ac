// Package localproc signals and waits for the Linux processes of this machine.
// Package terminate exports its type under the same name. It is apart from
// terminate and from proc so that each of their importers vendors only what it uses.
package localproc

import (
	"cmp"
	"context"
	"fmt"

	"github.com/crikit/crikit/internal/proc"
)

// LocalProcess is documented in package terminate.
type LocalProcess struct {
	process proc.Process
	noPidfd bool // Only tests set it.
}

// New returns the means to signal a process and to wait for it.
func New(p proc.Process) *LocalProcess { return &LocalProcess{process: p} }

// StartTime returns the start time, for the caller to store so that it can find the
// process again in the same boot. It is never 0: if none was given and no process
// had the PID, it is a time that no process has.
func (p *LocalProcess) StartTime() uint64 { return p.process.Start }

// Signal sends sig to the process alone. If the process has exited, the error is
// [os.ErrProcessDone].
func (p *LocalProcess) Signal(ctx context.Context, sig proc.Signal) error {
	if err := CheckSignal(sig); err != nil {
		return err
	}
	return p.do(ctx, func() error { return p.signal(sig) })
}

// Wait returns nil once all threads of the process have exited. It does not
// reap the process, which need not be the caller's child.
func (p *LocalProcess) Wait(ctx context.Context) error {
	return Wait(ctx, p, new(proc.Pacer))
}

// Wait is [LocalProcess.Wait] for a caller that waits for many processes. If it
// has to poll, it does so at the pace that they share.
func Wait(ctx context.Context, p *LocalProcess, pacer *proc.Pacer) error {
	return p.do(ctx, func() error { return p.wait(ctx, pacer) })
}

// Inspect reads the status from /proc and /sys/fs/cgroup. If the process has
// exited, the error is [os.ErrProcessDone].
func (p *LocalProcess) Inspect(ctx context.Context, sig proc.Signal) (status proc.Status, err error) {
	if err := CheckSignal(sig); err != nil {
		return proc.Status{}, err
	}
	err = p.do(ctx, func() error {
		status, err = p.process.Inspect(ctx, sig)
		return err
	})
	return status, err
}

// do guards every call, so that no PID reaches the kernel unchecked, not even
// that of a zero LocalProcess.
func (p *LocalProcess) do(ctx context.Context, call func() error) error {
	if p == nil {
		return fmt.Errorf("%w: nil process", proc.ErrInvalid)
	}
	if err := cmp.Or(proc.CheckPID(p.process.PID), ctx.Err()); err != nil {
		return err
	}
	if err := call(); err != nil {
		return fmt.Errorf("PID %d: %w", p.process.PID, err)
	}
	return nil
}

// CheckSignal returns [proc.ErrInvalid] for a number that is no signal.
func CheckSignal(s proc.Signal) error {
	if s < 1 || s > proc.MaxSignal {
		return fmt.Errorf("%w: signal %d is not between 1 and %d", proc.ErrInvalid, s, proc.MaxSignal)
	}
	return nil
}
