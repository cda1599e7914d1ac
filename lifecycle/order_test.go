package lifecycle_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/crikit/crikit/lifecycle"
)

type instance = lifecycle.Instance

const (
	unknown = lifecycle.Unknown
	created = lifecycle.Created
	running = lifecycle.Running
	exited  = lifecycle.Exited
)

func self(in instance) instance { return in }

// attempt returns the instance cN, dated N seconds after the epoch.
func attempt(n int, state lifecycle.State) instance {
	return instance{ID: "c" + strconv.Itoa(n), Attempt: n, State: state, CreatedAt: time.Unix(int64(n), 0)}
}

func ids(history []instance) []string {
	var out []string
	for _, in := range history {
		out = append(out, in.ID)
	}
	return out
}

func TestOrderIsByAttemptThenTimeThenID(t *testing.T) {
	now := time.Now()
	want := []instance{
		{ID: "a", Attempt: 4, State: unknown}, // no time at all
		{ID: "b", Attempt: 3, State: exited, CreatedAt: now.Add(-time.Hour)},
		{ID: "c", Attempt: 2, State: exited, CreatedAt: now.Add(time.Nanosecond)},
		{ID: "e", Attempt: 2, State: exited, CreatedAt: now.Round(0)},
		{ID: "d", Attempt: 2, State: running, CreatedAt: now},
		{ID: "f", Attempt: 1, State: created, CreatedAt: now.Add(time.Hour)},
		{ID: "g", Attempt: 0, State: running, CreatedAt: now.Add(2 * time.Hour)},
	}
	rng := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		got := slices.Clone(want)
		rng.Shuffle(len(got), func(i, j int) { got[i], got[j] = got[j], got[i] })
		if latest, ok := lifecycle.Latest(got, self); !ok || latest.ID != "a" {
			t.Fatalf("latest of %v = %v, %v; want a", ids(got), latest.ID, ok)
		}
		slices.SortFunc(got, lifecycle.NewestFirst(self))
		if !slices.Equal(got, want) {
			t.Fatalf("order = %v, want %v", ids(got), ids(want))
		}
	}
}

func TestEmptyHistoryHasNoLatest(t *testing.T) {
	if latest, ok := lifecycle.Latest(nil, self); ok {
		t.Errorf("latest = %v, want none", latest)
	}
}

func TestOrderDoesNotAllocate(t *testing.T) {
	history := []instance{attempt(0, exited), attempt(2, running), attempt(1, exited)}
	if n := testing.AllocsPerRun(10, func() { slices.SortFunc(history, lifecycle.NewestFirst(self)) }); n > 1 {
		t.Errorf("a sort allocates %v times, want at most the comparator", n)
	}
}

func TestNextAttempt(t *testing.T) {
	history := []instance{attempt(1, running), attempt(6, unknown), attempt(3, exited)}
	for _, tc := range []struct {
		name        string
		history     []instance
		floor, want int
	}{
		{"first", nil, 0, 0},
		{"negative floor", nil, -3, 0},
		{"above all present", history, 0, 7},
		{"floor below", history, 5, 7},
		{"floor above", history, 9, 9},
	} {
		if got := lifecycle.NextAttempt(tc.history, self, tc.floor); got != tc.want {
			t.Errorf("%s: next attempt = %d, want %d", tc.name, got, tc.want)
		}
	}
}

// kubernetes/kubernetes#99748
func TestAttemptsContinueFromTheLogsWhenNothingIsListed(t *testing.T) {
	if got := lifecycle.NextAttempt(nil, self, 5); got != 5 {
		t.Errorf("next attempt = %d, want 5", got)
	}
	if got := lifecycle.Plan(nil, self, nil, lifecycle.PlanOptions[instance]{Floor: 5}); !got.Start || got.Attempt != 5 {
		t.Errorf("plan = %+v, want to start attempt 5", got)
	}
}

func TestStateNames(t *testing.T) {
	for state, want := range map[lifecycle.State]string{0: "unknown", created: "created", running: "running", exited: "exited", 9: "State(9)"} {
		if got := state.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
