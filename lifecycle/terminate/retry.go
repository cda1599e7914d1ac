package terminate

import (
	"time"

	"github.com/crikit/crikit/internal/proc"
)

// A failed call is tried again after firstRetry, doubling to lastRetry.
const firstRetry, lastRetry = 100 * time.Millisecond, 10 * time.Second

type backoff struct{ delay time.Duration }

// after returns the time to wait after a failure. It does not grow while file
// descriptors are lacking, since one may be free for only a moment of the grace.
func (b *backoff) after(err error) time.Duration {
	if proc.OutOfFiles(err) {
		return firstRetry
	}
	b.delay = min(max(2*b.delay, firstRetry), lastRetry)
	return b.delay
}

// sleep waits for d, and reports whether over is still open.
func sleep(over <-chan struct{}, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-over:
	case <-timer.C:
	}
	select {
	case <-over:
		return false
	default:
		return true
	}
}
