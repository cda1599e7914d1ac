package lifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/crikit/crikit/lifecycle"
)

func ExampleStopGuard() {
	guard := lifecycle.NewStopGuard(lifecycle.StopGuardOptions{})
	in := lifecycle.Instance{ID: "c0", State: lifecycle.Unknown}
	results := []error{errors.New("shim is not answering"), nil}
	stop := func(context.Context) (err error) {
		err, results = results[0], results[1:]
		fmt.Println("stop sent")
		return err
	}
	for range 3 {
		fmt.Println(guard.Stop(context.Background(), in, stop))
	}
	// Output:
	// stop sent
	// c0 (attempt 0, unknown) may be alive and was not stopped, so it cannot be replaced or removed: shim is not answering
	// stop sent
	// <nil>
	// <nil>
}

// toyRuntime has one container, whose first attempt stays unknown for ever.
type toyRuntime struct{ history []lifecycle.Instance }

func (r *toyRuntime) stop(_ context.Context, id string) error {
	fmt.Println("stop", id)
	return nil
}

func (r *toyRuntime) remove(_ context.Context, id string) error {
	fmt.Println("remove", id)
	r.history = slices.DeleteFunc(r.history, func(in lifecycle.Instance) bool { return in.ID == id })
	return nil
}

func (r *toyRuntime) start(_ context.Context, attempt int) error {
	fmt.Println("start attempt", attempt)
	r.history = append(r.history, lifecycle.Instance{ID: fmt.Sprint("c", attempt), Attempt: attempt, State: lifecycle.Running})
	return nil
}

func ExamplePlan() {
	runtime := &toyRuntime{history: []lifecycle.Instance{{ID: "c0", State: lifecycle.Unknown}}}
	guard := lifecycle.NewStopGuard(lifecycle.StopGuardOptions{})
	view := func(in lifecycle.Instance) lifecycle.Instance { return in }
	opts := lifecycle.PlanOptions[lifecycle.Instance]{Restart: func(lifecycle.Instance) bool { return true }}

	round := func(ctx context.Context) (err error) {
		actions := lifecycle.Plan(runtime.history, view, guard.Stopped, opts)
		for _, c := range actions.Discard {
			err = errors.Join(err, runtime.remove(ctx, c.ID))
		}
		for _, c := range actions.Stop {
			err = errors.Join(err, guard.Stop(ctx, view(c), func(ctx context.Context) error {
				return runtime.stop(ctx, c.ID)
			}))
		}
		if actions.Start && err == nil {
			err = runtime.start(ctx, actions.Attempt)
		}
		for _, c := range actions.Remove {
			err = errors.Join(err, runtime.remove(ctx, c.ID))
		}
		guard.Prune(func(id string) bool {
			return slices.ContainsFunc(runtime.history, func(c lifecycle.Instance) bool { return c.ID == id })
		})
		return err
	}

	for range 5 {
		if err := round(context.Background()); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// stop c0
	// start attempt 1
	// remove c0
}

func ExampleGate() {
	ctx, uid := context.Background(), "u1"
	gate := lifecycle.NewGate(lifecycle.GateOptions{})
	start := func(context.Context) (id string, err error) {
		gate.MarkDeleted(uid) // the pod is deleted while its start is on the way
		return "c0", nil
	}
	stop := func(id string) { fmt.Println("stop", id) }

	for range 2 {
		id, err := gate.Do(ctx, uid, start)
		if errors.Is(err, lifecycle.ErrPodDeleted) && id != "" {
			stop(id) // it was already on its way
		}
		fmt.Println(err)
	}

	gate.Forget(uid)
	fmt.Println(gate.Check(uid))
	// Output:
	// stop c0
	// pod was deleted (UID u1)
	// pod was deleted (UID u1)
	// <nil>
}
