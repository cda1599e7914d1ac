package reservation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Creation describes how to create one container or sandbox.
type Creation struct {
	// Name is the name to reserve.
	Name string
	// ID is the ID of the new container or sandbox. It is not used if this call
	// turns out to be a retry.
	ID string
	// Key tells a retry from a different request for the same name. Calls with
	// equal keys are one creation and get one ID, whatever else differs, even if
	// both keys are empty. Build it from what a retry repeats, such as the
	// sandbox's ID and the image. Do not use the whole request, which differs on
	// each retry.
	Key string
	// Run creates the container or sandbox. Its context has the caller's values,
	// but not the caller's deadline.
	Run func(context.Context) error
	// Undo, if set, cleans up after a Run that failed or panicked, or whose result
	// no retry came for. It is called at most once, with a context that has not
	// ended. The name is freed when it returns, even with an error, unless
	// [Options.KeepOnUndoFailure] is set.
	Undo func(context.Context) error
	// Commit, if set, adds the result to the runtime's listings. Setting it says
	// that Run leaves the result hidden from them. It is called once, when a caller
	// is about to get the ID. After that, Undo is called only if Commit panicked.
	//
	// Without Commit a result is never undone for lack of a retry, since the
	// kubelet may find it in a listing and use it.
	Commit func()
	// CommitContext is Commit with a context. The context has the values of the
	// caller that gets the ID, but not its deadline. Set at most one of the two.
	CommitContext func(context.Context)
}

// hidden reports whether the result is in no listing until it is collected.
func (c *Creation) hidden() bool { return c.Commit != nil || c.CommitContext != nil }

func (c *Creation) check() error {
	switch err := cmp.Or(checkNameAndID(c.Name, c.ID), checkOptional("key", c.Key)); {
	case err != nil:
		return err
	case c.Run == nil:
		return fmt.Errorf("%w: creation of %q has no Run function", ErrInvalid, c.Name)
	case c.Commit != nil && c.CommitContext != nil:
		return fmt.Errorf("%w: creation of %q has both Commit and CommitContext", ErrInvalid, c.Name)
	}
	return nil
}

// Result is the outcome of [Registry.Create].
type Result struct {
	// ID is the ID to return to the caller. For a retry it is that of the first
	// call.
	ID string
	// Displaced lists the exited holders that were removed to free the name, as for
	// [Registry.Reserve]. It may be set even if Create returns an error.
	Displaced []Holder
}

// Create reserves a name as Reserve does, and then runs a creation. The creation
// goes on after the caller's deadline, for up to [Options.CreateTimeout]. If it
// succeeds, the holder is Created.
//
// A call with the same name and key is a retry. It calls none of its own functions,
// but waits for the first call's result or error, or until its own context ends. A
// reply can be lost, so a retry gets the same result for as long as the holder is
// Created.
//
// The first call runs the creation on the calling goroutine, so that the runtime's
// locks stay held and a panic takes its usual course. It therefore returns only
// when Run has, even if ctx ends before. In that case, if the creation has a commit
// function, its result is kept for a retry and undone after
// [Options.CollectTimeout]. If the runtime removes the result meanwhile and calls
// Release, neither Commit nor Undo is called.
func (r *Registry) Create(ctx context.Context, spec Creation) (Result, error) {
	if err := spec.check(); err != nil {
		return Result{}, err
	}
	mustAsk, call := r.opts.StateOf != nil, retry{registry: r}
	for {
		if err := ctx.Err(); err != nil {
			return Result{}, err
		}
		if err := r.lock(); err != nil {
			return Result{}, err
		}
		// Each case releases the lock.
		switch holder := r.table.holder(spec.Name, nil); {
		case mustAsk && holder.knownToHost():
			mustAsk = false
			r.refresh(ctx, spec.Name)
		case holder == nil || !holder.answers(spec.Key):
			return r.lead(ctx, spec, holder)
		default:
			result, err := call.follow(ctx, holder)
			if result.ID != "" || err != nil {
				return result, err
			}
		}
	}
}

// retry is a call of Create that has found an earlier creation with its key.
type retry struct {
	registry *Registry
	joined   bool // EventJoined has been emitted
}

// follow collects the holder's result, or waits for its creation's next step. If
// it returns neither an ID nor an error, the caller must look at the name again.
// It is called with the lock held, and releases it.
func (call *retry) follow(ctx context.Context, holder *entry) (Result, error) {
	r, h, c := call.registry, holder.Holder, holder.creation
	if c == nil {
		result := holder.result.clone()
		r.mu.Unlock()
		call.join(ctx, h)
		return result, nil
	}
	if c.phase == parked && call.joined {
		r.unpark(c)
		c.begin(committing)
		r.mu.Unlock()
		return r.commit(ctx, c), nil
	}
	phase, step := c.phase, c.step
	r.mu.Unlock()
	if phase != undoing {
		call.join(ctx, h)
	}
	if err := r.await(ctx, step.done, h); err != nil {
		return Result{}, err
	}
	return step.result.clone(), step.err
}

// join emits EventJoined, once for a call. The lock is not held.
func (call *retry) join(ctx context.Context, h Holder) {
	if !call.joined {
		call.joined = true
		call.registry.emit(ctx, Event{Kind: EventJoined, Holder: h})
	}
}

func (res Result) clone() Result {
	res.Displaced = slices.Clone(res.Displaced)
	return res
}

// phase is how far a creation has come.
type phase int

const (
	running    phase = iota // taking over, in Run, or cleaning up after its failure
	parked                  // hidden, and waiting for a retry
	committing              // in Commit
	undoing                 // in Undo, because nobody collected it
)

// creation is the state of one call of Create and its retries, until its result
// is collected. The registry's lock guards it; a goroutine that works on it may
// also read it.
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
// done is closed. If that has neither an ID nor an error, they start again.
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
func (r *Registry) lead(ctx context.Context, spec Creation, holder *entry) (Result, error) {
	e, err := r.claim(spec.Name, spec.ID, holder)
	if err != nil {
		r.mu.Unlock()
		return Result{}, r.refused(ctx, err)
	}
	c := &creation{spec: spec, entry: e, ctx: context.WithoutCancel(ctx)}
	e.creation, e.Key = c, spec.Key
	c.begin(running)
	limit := r.opts.CreateTimeout
	if deadline, ok := ctx.Deadline(); ok {
		limit = max(limit, time.Until(deadline))
	}
	runCtx, cancel := context.WithTimeout(c.ctx, limit)
	defer cancel()
	c.cancel = cancel
	r.mu.Unlock()

	var t takeover
	defer func() { r.emit(ctx, t.events...) }()
	if err := r.run(runCtx, c, &t); err != nil {
		return Result{Displaced: t.displaced}, err
	}
	return r.finish(ctx, c, t.displaced)
}

// run takes the name over if need be, and calls Run. If either fails or panics,
// it ends the creation.
func (r *Registry) run(ctx context.Context, c *creation, t *takeover) (err error) {
	err, ran := errPanicked, false
	defer func() {
		if err == nil {
			return
		}
		r.mu.Lock()
		c.step.result.Displaced = slices.Clone(t.displaced)
		if !ran {
			c.spec.Undo = nil
		}
		r.mu.Unlock()
		_ = r.undo(c, err) // reported as an event
	}()
	if c.entry.takeover != nil { // only this goroutine writes it
		if err := r.takeOver(ctx, c.entry, t); err != nil {
			return err
		}
	}
	ran = true
	return c.spec.Run(ctx)
}
