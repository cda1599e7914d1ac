package lifecycle_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/crikit/crikit/lifecycle"
)

func describe(a lifecycle.Actions[instance]) string {
	var steps []string
	list := func(verb string, history []instance) {
		if len(history) > 0 {
			steps = append(steps, verb+" "+strings.Join(ids(history), " "))
		}
	}
	list("stop", a.Stop)
	list("discard", a.Discard)
	if a.Start {
		steps = append(steps, fmt.Sprint("start ", a.Attempt))
	}
	list("remove", a.Remove)
	return strings.Join(steps, ", ")
}

func TestPlan(t *testing.T) {
	const restart, leave = true, false
	for _, tc := range []struct {
		name    string
		states  []lifecycle.State // of c0, c1, ...
		stopped string
		restart bool
		want    string
	}{
		{"first start", nil, "", leave, "start 0"},
		{"running is left alone", []lifecycle.State{exited, running}, "", restart, "remove c0"},
		{"exited is replaced", []lifecycle.State{exited, exited, exited}, "", restart, "start 3, remove c1 c0"},
		{"finished work is kept", []lifecycle.State{exited}, "", leave, ""},
		{"unknown is stopped first", []lifecycle.State{unknown}, "", restart, "stop c0"},
		{"unknown need not turn to exited", []lifecycle.State{unknown}, "c0", restart, "start 1"},
		{"unknown is not stopped for nothing", []lifecycle.State{unknown}, "", leave, ""},
		{"unknown is stopped before removal", []lifecycle.State{unknown, exited}, "", leave, "stop c0"},
		{"unknown is removed after its stop", []lifecycle.State{unknown, running}, "c0", restart, "remove c0"},
		{"a strange state is unknown", []lifecycle.State{42}, "", restart, "stop c0"},
		{"a stray holds up the start", []lifecycle.State{running, exited}, "", restart, "stop c0"},
		{"a stray beside the latest", []lifecycle.State{running, running}, "", restart, "stop c0"},
		{"running outweighs a past stop", []lifecycle.State{running, exited}, "c0", restart, "stop c0"},
		{"created is stopped first", []lifecycle.State{created}, "", restart, "stop c0"},
		{"created is gone before the start", []lifecycle.State{created, created}, "c0 c1", restart, "discard c1 c0, start 2"},
		{"the latest stays until the start", []lifecycle.State{unknown, created}, "c1", restart, "stop c0"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var history []instance
			for n, state := range tc.states {
				history = append(history, attempt(n, state))
			}
			before := slices.Clone(history)
			stopped := func(in instance) bool { return strings.Contains(tc.stopped, in.ID) }
			got := lifecycle.Plan(history, self, stopped, lifecycle.PlanOptions[instance]{Restart: func(latest instance) bool {
				if latest != history[len(history)-1] || latest.State == running {
					t.Errorf("asked whether to restart %v", latest)
				}
				return tc.restart
			}})
			if describe(got) != tc.want || got.Attempt != len(history) {
				t.Errorf("plan = %q with attempt %d, want %q with %d", describe(got), got.Attempt, tc.want, len(history))
			}
			if !slices.Equal(history, before) {
				t.Errorf("the history was changed to %v", ids(history))
			}
		})
	}
}

func TestPlanWithNoFunctionsRestartsNothing(t *testing.T) {
	history := []instance{attempt(0, unknown), attempt(1, exited), attempt(2, exited)}
	if got, want := describe(lifecycle.Plan(history, self, nil, lifecycle.PlanOptions[instance]{})), "stop c0, remove c1"; got != want {
		t.Errorf("plan = %q, want %q", got, want)
	}
}
