package proc

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// tick is the unit of times in /proc, whatever the kernel's own rate.
const tick = 10 * time.Millisecond

func (p Process) inspect(sig Signal) (Status, error) {
	var status Status
	ps, err := p.status()
	if err == nil {
		status = p.disposition(ps, sig)
		status.Pending = ps.pending.has(sig)
		status.Stopped = ps.state == "T" || ps.state == "t"
		status.Running = status.Running || ps.state == "R"
		status.Frozen = ps.state != "R" && p.frozen()
		// On cgroup v1 a frozen process is in state D too.
		status.Uninterruptible = ps.state == "D" && !status.Frozen
	}
	// The start time is checked last, which shows that all of the above was about
	// our process and not a later one with its PID.
	st, statErr := p.stat()
	if statErr != nil {
		return Status{}, statErr
	}
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) == nil {
		status.Age = max(time.Duration(now.Nano())-time.Duration(st.start)*tick, 0)
	}
	return status, err
}

// disposition returns a Status with the disposition, and with what was learned of
// the process's sleep on the way.
func (p Process) disposition(ps procStatus, sig Signal) Status {
	switch {
	case sig == SIGKILL:
		return Status{Disposition: Default}
	case ps.caught.has(sig):
		return Status{Disposition: Caught}
	case ps.blocked.has(sig):
		return Status{Disposition: Blocked}
	}
	// sigwait clears the blocked mask while it sleeps, so only the name of the
	// kernel function shows it. That reads "0" if the process is running, or if
	// the kernel cannot or may not say.
	wchan, _ := p.read("wchan")
	// The masks and the function must be those of one and the same sleep.
	again, err := p.status()
	running := ps.state == "R" || err == nil && again != ps
	asleep := err == nil && !running
	inSigwait := strings.Contains(wchan, "sigtimedwait")
	sleepHidden := asleep && (wchan == "" || wchan == "0")
	ignored := ps.ignored.has(sig)
	dropped := ignored || ps.init || sig.ignoredByDefault()

	status := Status{Running: running}
	switch {
	case inSigwait && asleep:
		return InSigwait(ps.switches)
	case inSigwait:
		status.Disposition = Awaited
	case !dropped:
		status.Disposition = Default
	case ignored && !sleepHidden:
		status.Disposition = Ignored
	case sleepHidden, !asleep:
		status.Disposition = NoHandler
	default:
		status.Disposition = Discarded
	}
	return status
}

// frozen reports false if the cgroup cannot be read.
func (p Process) frozen() bool {
	cgroups, _ := p.read("cgroup")
	for line := range strings.Lines(cgroups) {
		f := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		// A cgroup outside the caller's cgroup namespace begins with "/..".
		if len(f) != 3 || strings.HasPrefix(f[2], "/..") {
			continue
		}
		var file, want string
		switch {
		case f[1] == "":
			file, want = f[2]+"/cgroup.events", "frozen 1\n"
		case slices.Contains(strings.Split(f[1], ","), "freezer"):
			file, want = "/freezer"+f[2]+"/freezer.state", "FROZEN\n"
		default:
			continue
		}
		data, _ := os.ReadFile(p.Root + "/sys/fs/cgroup" + file)
		if strings.Contains(string(data), want) {
			return true
		}
	}
	return false
}

// procStat is what matters of /proc/PID/stat.
type procStat struct {
	start  uint64
	exited bool
	thread bool // the number is a thread's, which kill(2) would take for its process
}

func parseStat(text string) (procStat, error) {
	// The fields follow the program's name, which may itself hold ") ".
	fields := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
	// As proc_pid_stat(5) numbers them.
	const state, threads, startTime, exitSignal = 3, 20, 22, 38
	if len(fields) <= exitSignal-state {
		return procStat{}, errors.New("/proc/PID/stat has too few fields")
	}
	field := func(n int) string { return fields[n-state] }
	start, err := strconv.ParseUint(field(startTime), 10, 64)
	if err != nil {
		return procStat{}, fmt.Errorf("start time in /proc/PID/stat: %w", err)
	}
	// A process whose first thread has exited is a zombie while the others run.
	alone := field(threads) == "0" || field(threads) == "1"
	return procStat{
		start:  start,
		exited: alone && (field(state) == "Z" || field(state) == "X"),
		thread: field(exitSignal) == "-1",
	}, nil
}

type sigset uint64

func (s sigset) has(sig Signal) bool { return s>>(sig-1)&1 != 0 }

// procStatus is what matters of /proc/PID/status.
type procStatus struct {
	state                             string
	init                              bool // PID 1 of its namespace
	pending, blocked, ignored, caught sigset
	switches                          string // changes each time it leaves a CPU
}

func (p Process) status() (procStatus, error) {
	text, err := p.read("status")
	if err != nil {
		return procStatus{}, err
	}
	value := func(key string) string {
		_, rest, _ := strings.Cut(text, "\n"+key+":\t")
		v, _, _ := strings.Cut(rest, "\n")
		return v
	}
	mask := func(key string) sigset {
		n, parseErr := strconv.ParseUint(value(key), 16, 64)
		if parseErr != nil {
			err = fmt.Errorf("%s in /proc/PID/status: %w", key, parseErr)
		}
		return sigset(n)
	}
	ps := procStatus{
		init:     strings.HasSuffix(value("NSpid"), "\t1"),
		pending:  mask("ShdPnd"),
		blocked:  mask("SigBlk"),
		ignored:  mask("SigIgn"),
		caught:   mask("SigCgt"),
		switches: value("voluntary_ctxt_switches") + value("nonvoluntary_ctxt_switches"),
	}
	ps.state, _, _ = strings.Cut(value("State"), " ")
	return ps, err
}
