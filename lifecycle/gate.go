package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// GateOptions configures a [Gate]. The zero value works.
type GateOptions struct {
	// Deleted, if set, reports whether a pod is deleted. Use it in place of
	// [Gate.MarkDeleted] if you already keep track of that. It is called before and
	// after each piece of work, so unlike MarkDeleted it cannot cancel a
	// [Gate.Wait] that is under way.
	Deleted func(uid string) bool
}

// Gate keeps a deleted pod from starting anything. Pods are told apart by UID,
// so a new pod under an old name is not affected.
//
// It is safe for concurrent use and owns no goroutine. It holds memory for each
// mark until [Gate.Forget], and for each call under way.
type Gate struct {
	opts GateOptions

	mu   sync.Mutex
	pods map[string]*gatePod
}

// gatePod is one life of a pod. Calls keep hold of it, so that they learn of a
// deletion even if the mark is lifted before they end.
type gatePod struct {
	deleted bool
	calls   map[*gateCall]struct{}
}

type gateCall struct {
	cancel context.CancelCauseFunc // nil if the call is left to finish
}

// NewGate returns a gate with no pod marked.
func NewGate(opts GateOptions) *Gate {
	return &Gate{opts: opts, pods: map[string]*gatePod{}}
}

// MarkDeleted makes the gate refuse the pod's later work, and cancels its calls of
// [Gate.Wait]. Call it before you list the containers to stop. Each container is
// then either in that listing, or returned by [Gate.Do] with [ErrPodDeleted]. An
// empty UID is ignored.
func (g *Gate) MarkDeleted(uid string) {
	if uid == "" {
		return
	}
	var waits []context.CancelCauseFunc
	g.mu.Lock()
	pod := g.podLocked(uid)
	pod.deleted = true
	for call := range pod.calls {
		if call.cancel != nil {
			waits = append(waits, call.cancel)
		}
	}
	g.mu.Unlock()
	for _, cancel := range waits {
		cancel(deletedError(uid))
	}
}

// Forget undoes [Gate.MarkDeleted]. Call it once the pod has fully terminated: that
// frees its memory, and lets a static pod return under the same UID. Calls that
// were under way at the deletion still return [ErrPodDeleted].
func (g *Gate) Forget(uid string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if pod := g.pods[uid]; pod != nil && pod.deleted {
		delete(g.pods, uid)
	}
}

// Check returns an error that wraps [ErrPodDeleted] if the pod is deleted.
func (g *Gate) Check(uid string) error {
	g.mu.Lock()
	pod := g.pods[uid]
	g.mu.Unlock()
	return g.check(uid, pod)
}

// Wait runs work that is safe to cancel, such as an image pull. It does not run it
// for a deleted pod, and cancels its context if the pod is marked deleted
// meanwhile. In both cases the error wraps [ErrPodDeleted].
func (g *Gate) Wait(ctx context.Context, uid string, wait func(context.Context) error) error {
	if wait == nil {
		return fmt.Errorf("%w: nothing to wait for", ErrInvalid)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	return g.run(uid, &gateCall{cancel: cancel}, func() error { return wait(ctx) })
}

// Do runs a creation or a start, which returns the ID of its container or sandbox.
// For a deleted pod it does not run it, and the error wraps [ErrPodDeleted].
//
// A deletion does not cancel a call that is under way, since that leaves containers
// stuck in the runtime. The call finishes, and Do returns its ID together with
// ErrPodDeleted. The caller must then stop that instance. A start should return the
// ID even when it fails, as it may have taken effect.
func (g *Gate) Do(ctx context.Context, uid string, call func(context.Context) (id string, err error)) (id string, err error) {
	if call == nil {
		return "", fmt.Errorf("%w: nothing to do", ErrInvalid)
	}
	err = g.run(uid, &gateCall{}, func() (err error) {
		id, err = call(ctx)
		return err
	})
	return id, err
}

func (g *Gate) run(uid string, call *gateCall, work func() error) error {
	g.mu.Lock()
	pod := g.podLocked(uid)
	pod.calls[call] = struct{}{}
	g.mu.Unlock()
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(pod.calls, call)
		if !pod.deleted && len(pod.calls) == 0 {
			delete(g.pods, uid)
		}
	}()

	if err := g.check(uid, pod); err != nil {
		return err
	}
	err := work()
	switch deleted := g.check(uid, pod); {
	case deleted == nil || errors.Is(err, ErrPodDeleted):
		return err
	case err == nil:
		return deleted
	default:
		return fmt.Errorf("%w: %w", deleted, err)
	}
}

func (g *Gate) check(uid string, pod *gatePod) error {
	g.mu.Lock()
	marked := pod != nil && pod.deleted
	g.mu.Unlock()
	if marked || g.opts.Deleted != nil && g.opts.Deleted(uid) {
		return deletedError(uid)
	}
	return nil
}

func (g *Gate) podLocked(uid string) *gatePod {
	pod := g.pods[uid]
	if pod == nil {
		pod = &gatePod{calls: map[*gateCall]struct{}{}}
		g.pods[uid] = pod
	}
	return pod
}

func deletedError(uid string) error { return fmt.Errorf("%w (UID %s)", ErrPodDeleted, uid) }
