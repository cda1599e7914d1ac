// Package proc finds, inspects, signals and waits for the Linux processes of this
// machine. Package terminate exports its types under the same names. They live
// here so that the interceptor can inspect a process without importing terminate.
package proc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
)

// ErrInvalid is wrapped by the error for bad input.
var ErrInvalid = errors.New("invalid argument")

// maxPID is the kernel's limit. Larger numbers are cut to 32 bits on their way
// to kill(2), where they could name a process group.
const maxPID = 1 << 22

// LocalProcess is a Linux process of this machine, known by its PID and its
// start time. It keeps no file open between calls, so it
// needs no closing, and a stop can go on using it after its caller has left.
//
// Each call takes a pidfd and then checks the start time, so it never reaches a
// process that has since been given the PID. Without pidfds (before Linux 5.3,
// under a seccomp filter, or with half of the file descriptors taken) Wait polls
// /proc, and Signal calls kill(2) straight after the check, which leaves a gap of
// microseconds.
type LocalProcess struct {
	pid   int
	start uint64

	// Tests set these.
	root    string // prefixes /proc and /sys
	noPidfd bool
}

// FindProcess returns the process with a PID, in the caller's PID namespace,
// and a start time: field 22 of /proc/PID/stat, which runc and CRI-O record.
// A start time of 0 takes whichever process has the PID now, which is safe only
// while the caller knows that the container's process has not been reaped.
//
// If there is no such process, the result is one that has exited. A PID of 1 or
// less is [ErrInvalid]. On other systems than Linux the error is
// [errors.ErrUnsupported].
func FindProcess(pid int, startTime uint64) (*LocalProcess, error) {
	p := &LocalProcess{pid: pid, start: startTime}
	if err := p.do(context.Background(), p.find); err != nil {
		return nil, err
	}
	return p, nil
}

// StartTime returns the start time, to be stored for a later [FindProcess] in
// the same boot. It is never 0: if none was given and no process had the PID, it
// is a time that no process has.
func (p *LocalProcess) StartTime() uint64 { return p.start }

// Signal sends sig to the process alone. If the process has exited, the error is
// [os.ErrProcessDone].
func (p *LocalProcess) Signal(ctx context.Context, sig Signal) error {
	if err := CheckSignal(sig); err != nil {
		return err
	}
	return p.do(ctx, func() error { return p.signal(sig) })
}

// Wait returns nil once all threads of the process have exited. It does not
// reap the process, which need not be the caller's child.
func (p *LocalProcess) Wait(ctx context.Context) error {
	return Wait(ctx, p, new(Pacer))
}

// Wait is [LocalProcess.Wait] for a caller that waits for many processes. If it
// has to poll, it does so at the pace that they share.
func Wait(ctx context.Context, p *LocalProcess, pacer *Pacer) error {
	return p.do(ctx, func() error { return p.wait(ctx, pacer) })
}

// Inspect reads the status from /proc and /sys/fs/cgroup. If the process has
// exited, the error is [os.ErrProcessDone].
func (p *LocalProcess) Inspect(ctx context.Context, sig Signal) (status Status, err error) {
	if err := CheckSignal(sig); err != nil {
		return Status{}, err
	}
	err = p.do(ctx, func() error {
		status, err = p.inspect(sig)
		return err
	})
	return status, err
}

// do guards every call, so that no PID reaches the kernel unchecked, not even
// that of a zero LocalProcess.
func (p *LocalProcess) do(ctx context.Context, call func() error) error {
	switch {
	case p == nil:
		return fmt.Errorf("%w: nil process", ErrInvalid)
	case p.pid <= 1 || p.pid > maxPID:
		return fmt.Errorf("%w: PID %d is not between 2 and %d", ErrInvalid, p.pid, maxPID)
	case ctx.Err() != nil:
		return ctx.Err()
	}
	if err := call(); err != nil {
		return fmt.Errorf("PID %d: %w", p.pid, err)
	}
	return nil
}

// read returns one of the process's files in /proc.
func (p *LocalProcess) read(name string) (string, error) {
	data, err := os.ReadFile(p.root + "/proc/" + strconv.Itoa(p.pid) + "/" + name)
	return string(data), err
}

// OutOfFiles reports whether err comes of a lack of file descriptors, which says
// nothing about the process and may soon pass.
func OutOfFiles(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}
