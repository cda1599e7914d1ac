// Package proc reads what /proc says about a Linux process of this machine: whether
// it lives, and what it would do with a signal. It never sends one.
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

// Process identifies a process by its PID and its start time, so that a later
// process with the same PID is not mistaken for it.
type Process struct {
	PID int
	// Start is field 22 of /proc/PID/stat.
	Start uint64
	// Root is put before /proc and /sys. Only tests set it.
	Root string
}

// Find returns the process with a PID and a start time. A start time of 0 takes
// whichever process has the PID now. If there is no such process, the result is one
// that has exited.
func Find(pid int, start uint64) (Process, error) {
	if err := CheckPID(pid); err != nil {
		return Process{}, err
	}
	p := Process{PID: pid, Start: start}
	if err := p.find(); err != nil {
		return Process{}, fmt.Errorf("PID %d: %w", pid, err)
	}
	return p, nil
}

// CheckPID returns [ErrInvalid] for a number that cannot be the PID of a container.
func CheckPID(pid int) error {
	if pid <= 1 || pid > maxPID {
		return fmt.Errorf("%w: PID %d is not between 2 and %d", ErrInvalid, pid, maxPID)
	}
	return nil
}

// Inspect reports what the process would do with a valid signal now. If the process
// has exited, the error is [os.ErrProcessDone].
func (p Process) Inspect(ctx context.Context, sig Signal) (Status, error) {
	if err := ctx.Err(); err != nil {
		return Status{}, err
	}
	return p.inspect(sig)
}

// read returns one of the process's files in /proc.
func (p Process) read(name string) (string, error) {
	data, err := os.ReadFile(p.Root + "/proc/" + strconv.Itoa(p.PID) + "/" + name)
	return string(data), err
}

// OutOfFiles reports whether err comes of a lack of file descriptors, which says
// nothing about the process and may soon pass.
func OutOfFiles(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}
