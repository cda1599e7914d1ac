package proc

import (
	"cmp"
	"errors"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

func (p *Process) find() error {
	// The /proc of another PID namespace describes other processes than those
	// that a signal would reach.
	self, err := os.Readlink(p.Root + "/proc/self")
	if err != nil {
		return err
	}
	if self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc belongs to another PID namespace")
	}
	st, err := p.stat()
	if errors.Is(err, os.ErrProcessDone) {
		p.Start = cmp.Or(p.Start, math.MaxUint64)
		return nil
	}
	if OutOfFiles(err) && p.Start != 0 {
		return nil // Every call checks the start time anyway.
	}
	p.Start = st.start
	return err
}

// Check returns nil if the process lives, and [os.ErrProcessDone] if it has exited.
func (p Process) Check() error {
	_, err := p.stat()
	return err
}

// stat reads /proc/PID/stat. It returns os.ErrProcessDone if the process has
// exited, whoever has its PID now.
func (p Process) stat() (procStat, error) {
	st, err := p.statOnce()
	if errors.Is(err, os.ErrProcessDone) {
		// While another thread calls exec, a read can catch the first one dead.
		return p.statOnce()
	}
	return st, err
}

func (p Process) statOnce() (procStat, error) {
	text, err := p.read("stat")
	if err != nil {
		// A missing file proves nothing: hidepid hides live processes.
		if errors.Is(unix.Kill(p.PID, 0), unix.ESRCH) {
			err = os.ErrProcessDone
		}
		return procStat{}, err
	}
	st, err := parseStat(text)
	reused := p.Start != 0 && st.start != p.Start
	if err == nil && (st.exited || st.thread || reused) {
		err = os.ErrProcessDone
	}
	return st, err
}
