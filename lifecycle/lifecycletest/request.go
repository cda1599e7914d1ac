package lifecycletest

import (
	"context"
	"math"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Inject adds a fault and returns a function that lifts it. Of the faults that
// match a call, the one injected first applies.
func (r *Runtime) Inject(f Fault) (lift func()) { return r.tap.inject(f) }

// Calls returns the calls to the given methods, or to all if none is given, in
// the order of their arrival. Only the last 10,000 calls are remembered.
func (r *Runtime) Calls(methods ...string) []Call { return r.tap.recorded(methods) }

var errRestarted = status.Error(codes.Unavailable, "the runtime restarted")

// request is a call under way. It holds the runtime's lock except in wait and
// block.
type request struct {
	r         *Runtime
	caller    context.Context
	ctx       context.Context // the caller's, unless the fault ignores its end
	fault     Fault
	restarted <-chan struct{}
}

// handle runs a call whose fault applies before it does anything.
func handle[T any](ctx context.Context, r *Runtime, method, id string, do func() (*T, error)) (*T, error) {
	return handleSteps(ctx, r, Call{Method: method, ID: id}, func(q *request) (*T, error) {
		if err := q.applyFault(); err != nil {
			return nil, err
		}
		return do()
	})
}

// handleSteps records a call and runs it under the lock. do must call applyFault.
func handleSteps[T any](ctx context.Context, r *Runtime, call Call, do func(*request) (*T, error)) (resp *T, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ended := r.tap.record(call)
	defer func() { ended(err) }()
	if err := ctx.Err(); err != nil {
		return nil, status.FromContextError(err).Err()
	}

	q := &request{r: r, caller: ctx, ctx: ctx, fault: r.tap.takeFault(call), restarted: r.restarted}
	if q.fault.IgnoreCancel {
		q.ctx = context.WithoutCancel(ctx)
	}
	if resp, err = do(q); err == nil {
		err = q.fault.after()
	}
	if err != nil {
		return nil, err
	}
	return resp, nil
}

// applyFault applies the delay and the error of the call's fault.
func (q *request) applyFault() error {
	if err := q.wait(q.fault.Delay, nil); err != nil {
		return err
	}
	return q.fault.before()
}

// applyFaultPastCaller is applyFault, but the caller's leaving has no effect
// until limit has passed.
func (q *request) applyFaultPastCaller(limit time.Duration) error {
	detached := *q
	detached.ctx = context.WithoutCancel(q.ctx)
	if err := detached.wait(min(q.fault.Delay, limit), nil); err != nil {
		return err
	}
	q.fault.Delay -= limit
	return q.applyFault()
}

// timeLeft is the time until the caller's deadline, or zero if it has none.
func (q *request) timeLeft() time.Duration {
	deadline, ok := q.caller.Deadline()
	if !ok {
		return 0
	}
	return min(time.Until(deadline), maxTimeLeft)
}

// maxTimeLeft keeps sums with timeLeft from overflowing.
const maxTimeLeft = math.MaxInt64 / 2

// wait is waitOut without the runtime's lock.
func (q *request) wait(d time.Duration, done <-chan struct{}) error {
	if d <= 0 {
		return nil
	}
	q.r.mu.Unlock()
	defer q.r.mu.Lock()
	return waitOut(q.ctx, d, done, q.restarted)
}

// block waits for done without the runtime's lock, even if the caller leaves.
func (q *request) block(done <-chan struct{}) error {
	q.r.mu.Unlock()
	defer q.r.mu.Lock()
	select {
	case <-done:
		return nil
	case <-q.restarted:
		return errRestarted
	}
}

// waitOut returns when d has passed or done is closed. It fails if the caller
// leaves or the runtime restarts first.
func waitOut(ctx context.Context, d time.Duration, done, restarted <-chan struct{}) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-done:
		return nil
	case <-restarted:
		return errRestarted
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}
