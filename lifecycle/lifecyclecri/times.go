package lifecyclecri

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// agreedTimes returns, by ID, the creation times to report for an answer's
// records. It holds only the histories whose times disagree with their attempts.
//
// Earlier attempts are dated back, and not later ones forward, for two reasons.
// The kubelet collects no garbage that is dated in the future. And garbage goes
// oldest first, so that a removal changes no time that is left.
func (i *Interceptor) agreedTimes(ctx context.Context, k *kind, s scope, answer []record) (map[string]int64, error) {
	all := answer
	switch s {
	case everything:
		i.forgetUnlisted(k, all)
	case fragments:
		var err error
		if all, err = k.complete(ctx, answer); err != nil {
			return nil, i.refuse(fmt.Errorf("list the other attempts, to check creation times: %w", err))
		}
	}
	var times map[string]int64
	for _, history := range histories(all) {
		agreed := k.agree(ctx, history)
		if agreed != nil && times == nil {
			times = map[string]int64{}
		}
		for n, t := range agreed {
			times[history[n].id] = t
			if t != history[n].createdAt {
				i.emitOnce(ctx, k, EventTimeCorrected, history[n])
			}
		}
	}
	if i.opts.ReportOnly {
		return nil, nil
	}
	return times, nil
}

// complete returns the whole histories of the given records, from one listing.
func (k *kind) complete(ctx context.Context, some []record) ([]record, error) {
	missing := map[string]record{}
	wanted := map[historyKey]bool{}
	var selector map[string]string
	for _, r := range some {
		if r.uid == "" {
			continue
		}
		if selector == nil {
			selector = map[string]string{labelPodUID: r.uid, labelContainerName: r.name}
		}
		if selector[labelPodUID] != r.uid {
			delete(selector, labelPodUID)
		}
		if selector[labelContainerName] != r.name || !r.nameLabel {
			delete(selector, labelContainerName)
		}
		missing[r.id], wanted[r.historyKey] = r, true
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	all, err := k.list(ctx, selector)
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(r record) bool { return !wanted[r.historyKey] })
	for _, r := range all {
		delete(missing, r.id)
	}
	for _, r := range missing { // removed since the answer was made
		all = append(all, r)
	}
	return all, nil
}

// histories groups the records, and leaves out those that never had a second
// attempt, which on most nodes is nearly all.
func histories(all []record) map[historyKey][]record {
	groups := map[historyKey][]record{}
	for _, r := range all {
		if r.attempt > 0 && r.uid != "" {
			groups[r.historyKey] = append(groups[r.historyKey], r)
		}
	}
	for _, r := range all {
		if r.attempt == 0 && groups[r.historyKey] != nil {
			groups[r.historyKey] = append(groups[r.historyKey], r)
		}
	}
	return groups
}

// agree sorts one history oldest first and returns its times, now positive and
// rising, or nil if they already were.
func (k *kind) agree(ctx context.Context, history []record) []int64 {
	if len(history) < 2 {
		return nil
	}
	slices.SortFunc(history, func(a, b record) int {
		return cmp.Or(cmp.Compare(a.attempt, b.attempt), cmp.Compare(a.createdAt, b.createdAt), cmp.Compare(a.id, b.id))
	})
	if rising(history) {
		return nil
	}
	times := make([]int64, len(history))
	var previous int64
	for n, r := range history {
		t := r.createdAt
		if t <= 0 {
			// containerd lists an unknown container with no time, yet gives one
			// in its status. A failure here must not fail a whole node's listing.
			t, _ = k.createdAt(ctx, r.id)
		}
		if t <= 0 {
			t = max(previous, previous+1) // the second overflows at worst
		}
		// The floor leaves room for the earlier attempts above zero, which a
		// kubelet refuses in a status.
		times[n] = max(t, int64(n)+1)
		previous = times[n]
	}
	for n := len(times) - 2; n >= 0; n-- {
		times[n] = min(times[n], times[n+1]-1)
	}
	return times
}

func rising(history []record) bool {
	var previous int64
	for _, r := range history {
		if r.createdAt <= previous {
			return false
		}
		previous = r.createdAt
	}
	return true
}
