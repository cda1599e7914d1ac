package creation

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/group"
)

// CRI-O's ResourceStore already carries a creation on, hides the result, hands it
// to a retry and undoes it. A second mechanism on top makes faults that neither has
// alone. CRI-O fails by itself only if every try is slow, and either each result
// expires during a stalled retry or each retry asks for the next attempt.

const (
	// crioTries is how many calls in a row must time out before the fix steps in.
	crioTries = 3
	// crioRepeat is half the least time for which CRI-O keeps a result.
	crioRepeat = 30 * time.Second
	// crioNetworkGrace is how far past a call's deadline CRI-O waits for the CNI
	// plugins, even if the call is cancelled. It counts towards a sandbox's limit.
	crioNetworkGrace = 5 * time.Minute
)

// LearnVersion takes the runtime's name from a reply that passes by.
func (f *Fix) LearnVersion(resp *runtimeapi.VersionResponse) {
	name := resp.GetRuntimeName()
	f.runtimeName.Store(&name)
}

func (f *Fix) isCRIO() bool {
	name := f.runtimeName.Load()
	return f.settings.IsCRIO || name != nil && *name == "cri-o"
}

// standsBack reports whether a creation is left to the runtime, and notes its request.
func (f *Fix) standsBack(ctx context.Context, r *request) bool {
	known := f.knowsRuntime(ctx, r)
	if known && !f.isCRIO() {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	t := f.timeoutsOf(r.key, time.Now())
	// A retry can arrive before the time-out of the call that it repeats is counted.
	earlierUnanswered := !t.last.IsZero()
	if earlierUnanswered && t.digest != r.fingerprint.digest {
		t.changed = true
	}
	t.digest, t.last = r.fingerprint.digest, time.Now()
	f.timeouts.Set(r.key, t)
	if len(f.pending[r.key]) > 0 {
		return false
	}
	// A result that we collect is no longer hidden by CRI-O, so we must hide it.
	cannotHide := f.settings.DisableHiding && !r.Wanted.IsSandbox
	return t.ofCaller < crioTries || cannotHide
}

type versioned interface {
	Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error)
}

// knowsRuntime asks for the runtime's name, unless that has been seen. Creations
// that come at the same time share one answer.
func (f *Fix) knowsRuntime(ctx context.Context, r *request) bool {
	runtime, hasVersion := f.runtime.(versioned)
	if f.settings.IsCRIO || f.runtimeName.Load() != nil || !hasVersion {
		return true
	}
	known, _ := cri.Lookup(ctx, r.Call, r.Wanted, "read the runtime's version", func(ctx context.Context) (bool, error) {
		select {
		case f.askingVersion <- struct{}{}:
			defer func() { <-f.askingVersion }()
		case <-ctx.Done():
			return false, ctx.Err()
		}
		if f.runtimeName.Load() != nil {
			return true, nil
		}
		resp, err := runtime.Version(ctx, &runtimeapi.VersionRequest{})
		if err != nil && status.Code(err) != codes.Unimplemented {
			return false, err
		}
		f.LearnVersion(resp)
		return true, nil
	})
	return known
}

// passThrough leaves a creation to the runtime, with the caller's own context and
// goroutine, and counts it if the caller leaves first. CRI-O's handler may return
// long after that.
func (f *Fix) passThrough(ctx context.Context, r *request) (result, error) {
	stopCounting := context.AfterFunc(ctx, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		t := f.timeoutsOf(r.key, time.Now())
		t.ofCaller++
		t.last = time.Now()
		f.timeouts.Set(r.key, t)
	})
	res, err := f.createUnlessHeld(ctx, r)
	if !cri.Ended(ctx) {
		stopCounting()
		f.mu.Lock()
		defer f.mu.Unlock()
		f.timeouts.Delete(r.key)
	}
	return res, err
}

// stepIn gets a result from CRI-O, which knows a creation by its name alone. If the
// request has changed since a time-out, the result may have an old Secret or old
// limits, and nothing tells. So that container is removed and made again.
func (f *Fix) stepIn(ctx context.Context, r *request, send func(context.Context) (result, error)) (result, error) {
	res, err := sendRepeatedly(ctx, send)
	if err != nil || r.Wanted.IsSandbox {
		return res, err
	}
	f.mu.Lock()
	t, _ := f.timeouts.Get(r.key)
	changed := t.changed
	t.changed = false
	f.timeouts.Set(r.key, t)
	f.mu.Unlock()
	if !changed {
		return res, nil
	}
	// The creation's limit must not cut this short, or a retry would get the container.
	removal, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeLimit)
	defer cancel()
	removed, err := f.removeIfCreated(removal, res.id)
	if err != nil {
		return result{}, fmt.Errorf("remove %s, which an earlier request may have made: %w", res.id, err)
	}
	if !removed {
		return res, nil
	}
	r.emit(ctx, cri.Event{Kind: cri.CreationDiscarded, About: r.Wanted, Detail: "it was removed, because an earlier request may have made it"})
	return sendRepeatedly(ctx, send)
}

// answer is what one call to the runtime returned.
type answer struct {
	result
	err error
}

// sendRepeatedly calls again and again, until one of the calls is answered.
//
// A call may be stalled behind a creation of CRI-O's own, whose result goes only to
// a new call. If that creation fails, the next call begins another. Nothing tells
// a stalled call from one that creates, so each stays open until the end.
func sendRepeatedly(ctx context.Context, send func(context.Context) (result, error)) (result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan answer)
	call := func() {
		a := answer{err: errGoexit}
		defer func() { answers <- a }()
		a.err = group.Safely(func() (err error) {
			a.result, err = send(ctx)
			return err
		})
	}
	ticker := time.NewTicker(crioRepeat)
	defer ticker.Stop()

	go call()
	open := 1
	var first answer
	// A conflict may be with another of these calls, which then has the answer.
	for answered := false; !answered; {
		select {
		case <-ticker.C:
			if ctx.Err() == nil {
				open++
				go call()
			}
		case first = <-answers:
			open--
			answered = open == 0 || !IsConflict(first.err)
		}
	}
	cancel()
	for range open {
		// A creation that ignores the cancellation may yet give an ID, or panic.
		late := <-answers
		if first.err != nil && (late.err == nil || errors.As(late.err, new(*group.Panic))) {
			first = late
		}
	}
	return first.result, first.err
}
