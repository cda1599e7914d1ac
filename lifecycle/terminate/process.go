package terminate

import (
	"context"

	"github.com/crikit/crikit/internal/localproc"
	"github.com/crikit/crikit/internal/proc"
)

// Process is how a [Terminator] reaches a container's first process. Its methods
// are called concurrently and must return when their context ends. A panic in one
// of them counts as an error.
type Process interface {
	// Signal sends a signal. An error means that it was not sent, and the
	// Terminator tries again. There are two exceptions: [os.ErrProcessDone] means
	// that the process has exited, and [os.ErrPermission] or [ErrInvalid] makes the
	// stop fail.
	Signal(ctx context.Context, sig Signal) error

	// Wait returns nil once the process has exited, and never before. After an
	// error it is called again.
	Wait(ctx context.Context) error
}

// Inspector is a [Process] that can report its state.
type Inspector interface {
	Process

	// Inspect reports the state of the process, and what it would do with a signal
	// that was sent now.
	Inspect(ctx context.Context, sig Signal) (Status, error)
}

// LocalProcess is a Linux process of this machine, known by its PID and its
// start time. It keeps no file open between calls, so it needs no closing, and a
// stop can go on using it after its caller has left. A *LocalProcess is an
// [Inspector], and has these methods:
//
//	Signal(ctx context.Context, sig Signal) error
//	Wait(ctx context.Context) error
//	Inspect(ctx context.Context, sig Signal) (Status, error)
//	StartTime() uint64
//
// Signal sends to the process alone, and Inspect reads /proc and /sys/fs/cgroup.
// Both return [os.ErrProcessDone] if the process has exited. Wait returns nil once
// all its threads have exited; it does not reap the process, which need not be
// the caller's child. StartTime is to be stored for a later [FindProcess] in the
// same boot, and is never 0.
//
// Each call takes a pidfd and then checks the start time, so it never reaches a
// process that has since been given the PID. Without pidfds (before Linux 5.3,
// under a seccomp filter, or with half of the file descriptors taken) Wait polls
// /proc, and Signal calls kill(2) straight after the check, which leaves a gap of
// microseconds.
type LocalProcess = localproc.LocalProcess

// FindProcess returns the process with a PID, in the caller's PID namespace,
// and a start time: field 22 of /proc/PID/stat, which runc and CRI-O record.
// A start time of 0 takes whichever process has the PID now, which is safe only
// while the caller knows that the container's process has not been reaped.
//
// If there is no such process, the result is one that has exited. A PID of 1 or
// less is [ErrInvalid]. On other systems than Linux the error is
// [errors.ErrUnsupported].
func FindProcess(pid int, startTime uint64) (*LocalProcess, error) {
	p, err := proc.Find(pid, startTime)
	if err != nil {
		return nil, err
	}
	return localproc.New(p), nil
}
