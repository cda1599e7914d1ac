package creation

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/crikit/crikit/internal/conflict"
	"github.com/crikit/crikit/internal/cri"
)

// retryWait is how long a retry waits. A pod has one worker in the kubelet, and
// while its call waits no sibling restarts and no deletion begins.
const retryWait = 2 * time.Second

// errStartAfresh says that the creation which a request joined is of no use to it.
var errStartAfresh = errors.New("start afresh")

// isRetry reports whether a request asks for what a creation makes.
func (f *Fix) isRetry(r *request, p *pending) bool {
	if r.fingerprint == p.fingerprint {
		return true
	}
	// A kubelet with no status for a container derives the attempt from the names of
	// its log files, and CRI-O's conmon makes one early. A retry then asks for a later
	// attempt. The kubelet starts the ID that it gets all the same.
	laterAttempt := r.fingerprint.digest == p.fingerprint.digest && r.fingerprint.attempt > p.fingerprint.attempt
	return laterAttempt && f.isCRIO()
}

// retry answers a request from the creation p, among whose callers it is counted.
func (f *Fix) retry(ctx context.Context, r *request, p *pending) (result, error) {
	about := p.Wanted
	if isClosed(p.done) {
		if !stillCreated(ctx, r, p) {
			f.showIf(p.is)
			f.leave(ctx, p)
			return result{}, errStartAfresh
		}
		about.ID = p.id
	}
	p.emit(ctx, cri.Event{Kind: cri.RetryJoined, About: about})

	res, err := f.awaitBriefly(ctx, p)
	if err == nil && cri.Ended(ctx) {
		err = context.DeadlineExceeded // The ID would not reach the caller.
	}
	if err != nil {
		f.leave(ctx, p)
		return result{}, err
	}
	f.collect(p)
	if r.fingerprint.logPath != p.fingerprint.logPath {
		// The kubelet links only the log file that it asked for into /var/log/containers.
		about.ID = res.id
		p.emit(ctx, cri.Event{Kind: cri.LogLinkLost, About: about, Detail: fmt.Sprintf("it logs to %q, not %q", p.fingerprint.logPath, r.fingerprint.logPath)})
	}
	return result{id: res.id}, nil
}

// stillCreated reports false if a finished creation's container has since been
// started or removed by another client of the runtime.
func stillCreated(ctx context.Context, r *request, p *pending) bool {
	if p.err != nil || p.Wanted.IsSandbox {
		return true
	}
	r.ForgetHistory() // It may be older than the container.
	history := r.History(ctx)
	listed, _ := cri.Find(history.Records, p.id)
	return !history.OK || listed.State == cri.Created
}

// awaitBriefly returns a creation's outcome, or the name conflict that containerd
// gives while one is under way.
func (f *Fix) awaitBriefly(ctx context.Context, p *pending) (result, error) {
	wait := retryWait
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()

	select {
	case <-p.done:
	case <-ctx.Done():
	}
	if !isClosed(p.done) {
		return result{}, &conflict.ConflictError{Holder: conflict.Holder{Name: p.name, State: conflict.Creating, Since: p.since}}
	}
	return p.result, f.errorForRetry(p)
}

// errorForRetry returns the error of a finished creation, if a retry shares it.
func (f *Fix) errorForRetry(p *pending) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case p.panicked != nil:
		return errors.New("creation panicked")
	case p.err != nil && (p.overdue || p.unwanted != ""):
		return errStartAfresh // We cut it short, which says nothing of the next try.
	}
	return p.err
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
