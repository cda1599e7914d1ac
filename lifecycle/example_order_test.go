package lifecycle_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/crikit/crikit/lifecycle"
)

func ExampleNewestFirst() {
	type record struct {
		id       string
		restarts int
		created  time.Time
	}
	view := func(r record) lifecycle.Instance {
		return lifecycle.Instance{ID: r.id, Attempt: r.restarts, CreatedAt: r.created}
	}

	// The clock stepped back an hour between the two attempts.
	now := time.Now()
	history := []record{{"first", 1, now}, {"second", 2, now.Add(-time.Hour)}}
	slices.SortFunc(history, lifecycle.NewestFirst(view))
	fmt.Println(history[0].id, lifecycle.NextAttempt(history, view, 0))
	// Output: second 3
}
