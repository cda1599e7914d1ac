package localproc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crikit/crikit/internal/proc"
)

// open checks that the process lives, and returns a pidfd for it, or nil if the
// kernel gives none or file descriptors are scarce.
func (p *LocalProcess) open() (*os.File, error) {
	fd, pidfdErr := -1, errors.ErrUnsupported
	if !p.noPidfd {
		fd, pidfdErr = unix.PidfdOpen(p.process.PID, 0)
	}
	var pidfd *os.File
	if pidfdErr == nil && scarce(fd) {
		unix.Close(fd)
	} else if pidfdErr == nil {
		// Only a non-blocking file joins Go's poller. If this fails, so does
		// SetReadDeadline, and wait falls back.
		_ = unix.SetNonblock(fd, true)
		pidfd = os.NewFile(uintptr(fd), "pidfd")
	}
	// The order matters: a process that has the PID now had it a moment ago.
	if err := p.process.Check(); err != nil {
		pidfd.Close()
		return nil, err
	}
	return pidfd, nil
}

// scarce reports whether a new descriptor, which is the lowest that was free,
// shows half of all to be taken. A wait keeps its pidfd for the whole grace, so
// many would leave none to send a signal with.
func scarce(fd int) bool {
	var limit unix.Rlimit
	return unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && uint64(fd) >= limit.Cur/2
}

func (p *LocalProcess) signal(sig proc.Signal) error {
	pidfd, err := p.open()
	if err != nil {
		return err
	}
	if pidfd != nil {
		defer pidfd.Close()
		err = unix.PidfdSendSignal(int(pidfd.Fd()), unix.Signal(sig), nil, 0)
	}
	if pidfd == nil || errors.Is(err, unix.ENOSYS) {
		err = unix.Kill(p.process.PID, unix.Signal(sig))
	}
	if errors.Is(err, unix.ESRCH) {
		return os.ErrProcessDone
	}
	return err
}

func (p *LocalProcess) wait(ctx context.Context, pacer *proc.Pacer) error {
	pidfd, err := p.open()
	if pidfd != nil {
		defer pidfd.Close()
		if pidfd.SetReadDeadline(time.Time{}) == nil {
			return waitPidfd(ctx, pidfd)
		}
	}
	leave := pacer.Join()
	defer leave()
	for err == nil || proc.OutOfFiles(err) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pacer.Interval()):
			err = p.process.Check()
		}
	}
	if errors.Is(err, os.ErrProcessDone) {
		return nil
	}
	return err
}

// waitPidfd sleeps in Go's poller, which takes no thread, until the pidfd turns
// readable.
func waitPidfd(ctx context.Context, pidfd *os.File) error {
	defer context.AfterFunc(ctx, func() { _ = pidfd.SetReadDeadline(time.Now()) })()
	conn, err := pidfd.SyscallConn()
	if err != nil {
		return err
	}
	var pollErr error
	err = conn.Read(func(fd uintptr) bool {
		for {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				pollErr = err
				return n != 0
			}
		}
	})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return ctx.Err()
	}
	if err := errors.Join(err, pollErr); err != nil {
		return fmt.Errorf("poll pidfd: %w", err)
	}
	return nil
}
