package creation

import (
	"crypto/sha256"
	"fmt"
	"math"
	"time"

	"github.com/crikit/crikit/internal/cri"
)

// A slow creation cannot be told from one that hangs until it is cancelled, so any
// limit is also the price of a hang. The limit doubles each time that it is reached.

const (
	// maxDoublings lets the default limit grow past an hour.
	maxDoublings = 3
	// sandboxOutage is how long a sandbox's limit stays as it is. Sandboxes hang more
	// often than they are slow, as while a CNI plugin's server is down, and a pod
	// then waits up to one limit after the outage has ended.
	sandboxOutage = time.Hour
	// keepTimeouts is how long the time-outs of a container count after the last.
	keepTimeouts = time.Hour
)

// timeouts is how the latest creations of a container or sandbox have timed out,
// with no success between them.
type timeouts struct {
	ofCaller  int       // in a row, while the runtime was left alone
	doublings int       // of our limit
	first     time.Time // when the first creation that reached our limit began
	last      time.Time

	// On CRI-O, these are the latest request, and whether an earlier one differed.
	digest  [sha256.Size]byte
	changed bool
}

// timeoutsOf returns the time-outs that still count at a time.
func (f *Fix) timeoutsOf(key containerKey, at time.Time) timeouts {
	t, _ := f.timeouts.Get(key)
	if at.Sub(t.last) > keepTimeouts {
		return timeouts{}
	}
	return t
}

// limitFor returns the limit for the next creation of a container or sandbox.
func (f *Fix) limitFor(key containerKey) time.Duration {
	doublings := f.timeoutsOf(key, time.Now()).doublings
	if f.settings.CreateTimeout > math.MaxInt64>>doublings {
		return f.settings.CreateTimeout
	}
	limit := f.settings.CreateTimeout << doublings
	if f.isCRIO() && key.container == "" && limit > crioNetworkGrace {
		return limit - crioNetworkGrace
	}
	return limit
}

// timeOut notes, once, that a creation has reached its limit.
func (f *Fix) timeOut(p *pending, limit time.Duration) {
	f.mu.Lock()
	if p.overdue || isClosed(p.forgotten) {
		f.mu.Unlock()
		return
	}
	p.overdue = true
	t := f.timeoutsOf(p.key, p.since)
	t.last = time.Now()
	if t.first.IsZero() {
		t.first = p.since
	}
	if !p.Wanted.IsSandbox || time.Since(t.first) >= sandboxOutage {
		t.doublings = min(t.doublings+1, maxDoublings)
	}
	f.timeouts.Set(p.key, t)
	f.mu.Unlock()
	p.emit(p.values, cri.Event{Kind: cri.CreationTimedOut, About: p.Wanted, Err: fmt.Errorf("cancelled at its limit of %v", limit)})
}
