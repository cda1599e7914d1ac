package times

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
)

// times holds, by ID, the creation times to report. It has only the histories
// whose times disagree with their attempts.
type times map[string]int64

// timesFor returns the times for the records of an answer.
func (f *Fix) timesFor(ctx context.Context, call *cri.Call, scope cri.Scope, answer cri.Pods) times {
	if f.settings.Disable {
		return nil
	}
	return cri.Check(ctx, call, func(ctx context.Context) times {
		if scope.WholeHistories {
			return f.agree(ctx, call, scope, answer)
		}
		return f.agree(ctx, call, scope, f.complete(ctx, call, answer))
	})
}

// agree returns the times for pods of which it is given every record.
func (f *Fix) agree(ctx context.Context, call *cri.Call, scope cri.Scope, pods cri.Pods) times {
	agreed := times{}
	for uid, records := range pods {
		restarted := len(records) > 1 && slices.ContainsFunc(records, func(r cri.Record) bool { return r.Attempt > 0 })
		if uid == "" || !restarted {
			continue
		}
		rest := slices.SortedFunc(slices.Values(records), byNameAndAttempt)
		for len(rest) > 0 {
			var history []cri.Record
			history, rest = cutHistory(rest)
			if len(history) > 1 && !rising(history) {
				f.redate(ctx, call, scope, history, agreed)
			}
		}
	}
	return agreed
}

// byNameAndAttempt breaks ties as lifecycle.NewestFirst does.
func byNameAndAttempt(a, b cri.Record) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Attempt, b.Attempt), cmp.Compare(a.CreatedAt, b.CreatedAt), cmp.Compare(a.ID, b.ID))
}

// cutHistory splits off the records that have the first one's name.
func cutHistory(records []cri.Record) (history, rest []cri.Record) {
	n := 1
	for n < len(records) && records[n].Name == records[0].Name {
		n++
	}
	return records[:n], records[n:]
}

func rising(history []cri.Record) bool {
	var previous int64
	for _, r := range history {
		if r.CreatedAt <= previous {
			return false
		}
		previous = r.CreatedAt
	}
	return true
}

// redate adds positive and rising times for a history, oldest first, to agreed.
//
// Earlier attempts are dated back, and not later ones forward, for two reasons.
// The kubelet collects no garbage that is dated in the future. And garbage goes
// oldest first, so that a removal changes no time that is left.
func (f *Fix) redate(ctx context.Context, call *cri.Call, scope cri.Scope, history []cri.Record, agreed times) {
	var previous int64
	for n, r := range history {
		t := r.CreatedAt
		if t <= 0 {
			t = f.timeFromStatus(ctx, call, scope, r)
		}
		if t <= 0 {
			t = justAfter(previous)
		}
		// The floor leaves room for the earlier attempts above zero, which a
		// kubelet refuses in a status.
		previous = max(t, int64(n)+1)
		agreed[r.ID] = previous
	}
	keepUnstartedBehind(history, agreed)
	for n := len(history) - 2; n >= 0; n-- {
		id, next := history[n].ID, history[n+1].ID
		agreed[id] = min(agreed[id], agreed[next]-1)
	}
	for _, r := range history {
		if agreed[r.ID] != r.CreatedAt && !r.Unlisted {
			f.emitOnce(ctx, call, cri.Event{Kind: cri.TimeCorrected, About: r})
		}
	}
}

// keepUnstartedBehind moves a container that never started to where its own time
// puts it, if an earlier attempt runs and is dated after it. That needs no clock
// step: in a new sandbox the kubelet counts a sidecar's attempts from 0 again. If
// it took the unstarted one for the latest, it would start a second instance.
func keepUnstartedBehind(history []cri.Record, dates times) {
	for n := range history {
		unstarted, earlier := history[n], history[:n]
		datedAfter := func(r cri.Record) bool { return dates[r.ID] >= dates[unstarted.ID] }
		runsAfter := func(r cri.Record) bool { return r.State == cri.Running && datedAfter(r) }
		if unstarted.State == cri.Created && slices.ContainsFunc(earlier, runsAfter) {
			to := slices.IndexFunc(earlier, datedAfter)
			copy(history[to+1:], history[to:n])
			history[to] = unstarted
		}
	}
}

// justAfter returns the next nanosecond, if there is one.
func justAfter(t int64) int64 {
	if t == math.MaxInt64 {
		return t
	}
	return t + 1
}

// askAgainAfter keeps a status that hangs from slowing every PLEG relist.
const askAgainAfter = time.Minute

// timeFromStatus returns the time of a record that is listed without one, or
// zero. containerd lists an unknown container so, yet gives a time in its status.
func (f *Fix) timeFromStatus(ctx context.Context, call *cri.Call, scope cri.Scope, r cri.Record) int64 {
	var known correction
	f.update(r, func(c *correction) { known = *c })
	askedLately := scope.Node && time.Since(known.askedAt) < askAgainAfter
	if known.createdAt > 0 || askedLately {
		return known.createdAt
	}
	// If another pod's status has used up the call's time, the next relist asks.
	if call.TimeLeft() > 0 {
		f.update(r, func(c *correction) { c.askedAt = time.Now() })
	}
	t, _ := cri.Lookup(ctx, call, r, "read a creation time", func(ctx context.Context) (int64, error) {
		if r.IsSandbox {
			resp, err := f.runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: r.ID})
			return resp.GetStatus().GetCreatedAt(), cri.IgnoreNotFound(err)
		}
		resp, err := f.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: r.ID})
		return resp.GetStatus().GetCreatedAt(), cri.IgnoreNotFound(err)
	})
	f.update(r, func(c *correction) { c.createdAt = max(c.createdAt, t) })
	return t
}
