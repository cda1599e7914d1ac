//go:build linux

package cgroupsdtest

import (
	"testing"

	"github.com/crikit/crikit/cgroupsd"
	"github.com/crikit/crikit/internal/slicetest"
)

// Subject is a systemd that [Contract] can be run against.
type Subject struct {
	// Options reach it. Dial and CgroupRoot must be set, so that no test
	// reaches the machine's own systemd by an oversight.
	Options cgroupsd.Options
	// Root is the directory that holds its /etc and /run.
	Root string
	// Spawn starts a process that ignores SIGTERM, and returns its PID. If it is
	// nil, the cases that need a scope are skipped.
	Spawn func(*testing.T) int
}

// Subject describes the fake for [Contract].
func (s *Systemd) Subject() Subject {
	return Subject{Options: s.ManagerOptions(), Root: s.root, Spawn: func(*testing.T) int { return 4242 }}
}

// Contract checks that the subject behaves as package cgroupsd expects of
// systemd, and that a manager keeps its promises there. It works below
// contract.slice, writes unit files for that slice under /etc and /run, and
// reloads systemd: run it against a real one only on a machine that is thrown
// away afterwards.
func Contract(t *testing.T, subject Subject) {
	slicetest.Run(t, slicetest.Subject(subject), nil)
}
