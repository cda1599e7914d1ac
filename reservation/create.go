package reservation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Creation describes the making of one container or sandbox.
type Creation struct {
	Name string
	// ID is the ID that it gets, unless this call joins an earlier one.
	ID string
	// Key tells a retry from another request for the same name: only calls with
	// equal keys are joined. Make it of what a retry repeats, such as the
	// sandbox's ID and the image. The whole request differs on each retry.
	Key string
	// Run makes it. Its context has the caller's values, but not its deadline.
	Run func(context.Context) error
	// Undo, if set, cleans up after a Run that failed or panicked, or whose
	// hidden result nobody collected. It is called at most once, with a live
	// context, and the name is freed when it returns, even with an error.
	Undo func(context.Context) error
	// Commit, if set, says that Run keeps its result out of the host's listings,
	// and puts it in them. It is called once, when a caller collects the result,
	// and never along with Undo. Without Commit a result never expires, since
	// the kubelet may find it in a listing and use it.
	Commit func()
}

// Result is the outcome of [Registry.Create].
type Result struct {
	// ID is the ID to answer with. For a retry it is that of the first call.
	ID string
	// Displaced is whom the creation evicted, as for [Registry.Reserve]. It may
	// be set beside an error.
	Displaced []Holder
}

// Create reserves a name as Reserve does, and runs a creation that outlives its
// caller's deadline, up to [Options.CreateTimeout]. After a success the holder
// is Created.
//
// A call with the same name and key is a retry. It runs nothing of its own,
// waits until its context ends, and gets the first call's result or error. For
// as long as the holder is Created it gets the result again, since a reply can
// be lost.
//
// The first call runs the creation on its own goroutine, so that the host's
// locks stay held and a panic takes its usual course. It therefore returns only
// when Run has, even if ctx ends before. In that case a hidden result is kept
// for a retry, and undone after [Options.CollectTimeout]. If the host removes
// it meanwhile and calls Release, neither Commit nor Undo is called.
func (r *Registry) Create(ctx context.Context, spec Creation) (Result, error) {
	if err := cmp.Or(checkNameAndID(spec.Name, spec.ID), checkOptional("key", spec.Key)); err != nil {
		return Result{}, err
	}
	if spec.Run == nil {
		return Result{}, fmt.Errorf("%w: creation of %q has no Run function", ErrInvalid, spec.Name)
	}
	name := r.table.key(spec.Name)
	joined := false
	for {
		if err := ctx.Err(); err != nil {
			return Result{}, err
		}
		if err := r.lock(); err != nil {
			return Result{}, err
		}
		holder := r.table.holder(name, nil)
		if holder == nil || holder.creation == nil || holder.creation.spec.Key != spec.Key {
			return r.lead(ctx, spec, name, holder)
		}
		c, h := holder.creation, holder.Holder
		phase, step := c.phase, c.step
		if phase == parked && joined {
			r.unpark(c)
			c.begin(committing)
			r.mu.Unlock()
			return r.commit(c), nil
		}
		r.mu.Unlock()
		if !joined && phase != undoing {
			joined = true
			r.emit(ctx, Event{Kind: EventJoined, Holder: h})
		}
		if err := r.await(ctx, step.done, h); err != nil {
			return Result{}, err
		}
		if step.result.ID != "" || step.err != nil {
			return step.result.clone(), step.err
		}
	}
}

func (res Result) clone() Result {
	res.Displaced = slices.Clone(res.Displaced)
	return res
}

// phase is how far a creation has come.
type phase int

const (
	running    phase = iota // evicting, in Run, or cleaning up after its failure
	parked                  // hidden, and waiting for a retry
	committing              // in Commit
	undoing                 // in Undo, because nobody collected it
	collected               // handed out, and kept only to be handed out again
)

// creation is the state of one call of Create and its retries. The registry's
// lock guards it; a goroutine that works on it may also read it.
type creation struct {
	spec   Creation
	entry  *entry
	phase  phase
	step   *step // the one under way, or the last
	result Result
	ctx    context.Context    // the first caller's, for its values
	cancel context.CancelFunc // ends Run's context
	timer  *time.Timer        // runs while it is parked
}

// step is work on a creation that retries wait for. Its outcome is set before
// done is closed. If that has neither an ID nor an error, they look again.
type step struct {
	done   chan struct{}
	result Result
	err    error
}

func (c *creation) begin(p phase) {
	c.phase, c.step = p, &step{done: make(chan struct{})}
}

var (
	errPanicked = errors.New("creation panicked")
	errReleased = errors.New("released during its creation")
)

// lead runs a new creation. It is called with the lock held, and releases it.
func (r *Registry) lead(ctx context.Context, spec Creation, name key, holder *entry) (Result, error) {
	e, err := r.claim(name, r.table.key(spec.ID), holder)
	if err != nil {
		r.mu.Unlock()
		return Result{}, r.refused(ctx, err)
	}
	c := &creation{spec: spec, entry: e, ctx: context.WithoutCancel(ctx)}
	e.creation = c
	c.begin(running)
	limit := r.opts.CreateTimeout
	if deadline, ok := ctx.Deadline(); ok {
		limit = max(limit, time.Until(deadline))
	}
	runCtx, cancel := context.WithTimeout(c.ctx, limit)
	defer cancel()
	c.cancel = cancel
	r.mu.Unlock()

	displaced, err := r.run(runCtx, c, name, holder != nil)
	if err != nil {
		return Result{Displaced: displaced}, err
	}
	return r.finish(ctx, c, displaced)
}

// run evicts and calls Run. If either fails or panics, it ends the creation.
func (r *Registry) run(ctx context.Context, c *creation, name key, takeover bool) (displaced []Holder, err error) {
	failure, ran := errPanicked, false
	defer func() {
		if failure == nil {
			return
		}
		r.mu.Lock()
		c.step.result.Displaced = slices.Clone(displaced)
		if !ran {
			c.spec.Undo = nil
		}
		r.mu.Unlock()
		_ = r.undo(c, failure) // reported as an event
	}()
	if takeover {
		if displaced, err = r.takeOver(ctx, c.entry, name); err != nil {
			failure = err
			return displaced, err
		}
	}
	ran = true
	failure = c.spec.Run(ctx)
	return displaced, failure
}
