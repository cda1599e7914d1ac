package proc

import (
	"sync/atomic"
	"time"
)

const (
	// MinInterval is the time between two polls of a process that is polled alone.
	// It is short beside the time that a runtime takes to stop a container.
	MinInterval = 25 * time.Millisecond

	// maxPollsPerSecond bounds the polls of all of a Pacer's processes together, so
	// that draining a node costs no more CPU time than stopping a few pods.
	maxPollsPerSecond = 300
)

// Pacer says how often to poll a process. The kernel gives no notice when a
// process installs a signal handler, so whoever waits for one has to poll /proc.
// The zero value is ready for use, and is safe for concurrent use.
type Pacer struct {
	polled atomic.Int64
}

// Join counts one more process as being polled, until leave is called, once.
func (p *Pacer) Join() (leave func()) {
	p.polled.Add(1)
	return func() { p.polled.Add(-1) }
}

// Interval returns how long to wait before the next poll of any one process.
func (p *Pacer) Interval() time.Duration {
	return max(MinInterval, time.Duration(p.polled.Load())*time.Second/maxPollsPerSecond)
}
