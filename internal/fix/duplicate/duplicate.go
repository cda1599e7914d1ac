// Package duplicate notices a container that is about to be created beside an
// earlier attempt that may be alive, and can refuse it.
package duplicate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/recent"
)

// lateStartLimit is how long a start may yet complete after its call was cut off.
// containerd and CRI-O list a container whose start has failed as exited, which
// ends the doubt sooner.
const lateStartLimit = 5 * time.Minute

// Settings are the fix's switches.
type Settings struct {
	// Refuse fails the creation. Otherwise there is only an event.
	Refuse bool
	// UnknownStaysAlive says that nothing stops an unknown container before the
	// check. The fix must then be told of the kubelet's stops, with Stopped.
	UnknownStaysAlive bool
}

// Fix checks the creations of one runtime.
type Fix struct {
	settings Settings
	// starts holds, by ID, when a start was cut off, or zero while it is under way.
	starts  recent.Map[string, time.Time]
	stopped recent.Map[string, struct{}]
}

// New returns a fix that knows of no start yet.
func New(settings Settings) *Fix { return &Fix{settings: settings} }

// Starting notes that a container is being started. Call the result with the outcome.
func (f *Fix) Starting(ctx context.Context, id string) (started func(error)) {
	f.stopped.Delete(id) // containerd takes the stop of a created container for a no-op.
	f.starts.Set(id, time.Time{})
	return func(err error) {
		if wasCutOff(ctx, err) {
			f.starts.Set(id, time.Now())
		} else {
			f.starts.Delete(id)
		}
	}
}

// wasCutOff reports whether the caller of a start has not learned its outcome.
// After a success that comes too late, a listing that is under way may still show
// the container as created.
func wasCutOff(ctx context.Context, err error) bool {
	if err == nil {
		return cri.Ended(ctx)
	}
	interrupted := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
	return interrupted || slices.Contains([]codes.Code{codes.DeadlineExceeded, codes.Canceled, codes.Unavailable}, status.Code(err))
}

// Stopped notes the successful stop of a container, which can stay in unknown state.
func (f *Fix) Stopped(id string) {
	if f.settings.UnknownStaysAlive {
		f.stopped.Set(id, struct{}{})
	}
}

// Check reports each earlier attempt that may run beside the wanted one. It
// returns an error if the creation must be refused.
func (f *Fix) Check(ctx context.Context, c *cri.Creation, cgroupParent string) error {
	if !c.Wanted.IsContainer() {
		return nil
	}
	history := c.History(ctx).Records
	if slices.ContainsFunc(history, func(r cri.Record) bool { return r.Attempt == c.Wanted.Attempt && r.State == cri.Running }) {
		return nil // This is a name conflict, which creates nothing.
	}
	for _, r := range history {
		if r.Attempt >= c.Wanted.Attempt {
			continue
		}
		reason := f.whyAlive(ctx, c, r, cgroupParent)
		if reason == "" {
			continue
		}
		if f.settings.Refuse {
			c.Emit(ctx, cri.Event{Kind: cri.DuplicateRefused, About: r, Detail: "it " + reason})
			return cri.Refusal{Err: fmt.Errorf("container %q not created: its attempt %d, %s, %s", c.Wanted.Name, r.Attempt, r.ID, reason)}
		}
		c.Emit(ctx, cri.Event{Kind: cri.DuplicateFound, About: r, Detail: "it " + reason})
	}
	return nil
}

// whyAlive says why a container may be alive, or returns "" if nothing shows that.
func (f *Fix) whyAlive(ctx context.Context, c *cri.Creation, r cri.Record, cgroupParent string) string {
	switch r.State {
	case cri.Running:
		return "is still running"
	case cri.Created:
		cutOff, started := f.starts.Get(r.ID)
		if started && (cutOff.IsZero() || time.Since(cutOff) < lateStartLimit) {
			return "may yet complete its start"
		}
	case cri.Exited:
		if c.Liveness(ctx, r, cgroupParent, f.settings.Refuse) == cri.Alive {
			return "is listed as exited, but has a live process"
		}
	default:
		_, stopped := f.stopped.Get(r.ID)
		unstopped := f.settings.UnknownStaysAlive && !stopped
		if unstopped && c.Liveness(ctx, r, cgroupParent, false) != cri.Gone {
			return "is in unknown state, and was not stopped"
		}
	}
	return ""
}
