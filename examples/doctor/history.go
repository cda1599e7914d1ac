package main

import (
	"fmt"
	"slices"

	"github.com/crikit/crikit/lifecycle"
)

var newestFirst = lifecycle.NewestFirst((*record).instance)

// checkHistories looks for faults 1 and 2 among the attempts of each container,
// or among the sandboxes of each pod.
func (d *diagnosis) checkHistories(l *listing) {
	for _, r := range l.records {
		if l.kind == containers && r.State == lifecycle.Unknown {
			d.add(&finding{
				Fault: 2, Kind: "unknown-state",
				Problem:  "The runtime does not know whether this container runs. If it is recreated or removed before a stop, its process can live on.",
				Commands: []string{stop(r)},
			}, r.ID, r)
		}
	}

	type history struct{ namespace, pod, incarnation, name string }
	for _, h := range groups(l.records, func(r *record) (history, bool) {
		return history{r.namespace, r.pod, r.incarnation(), r.name}, r.incarnation() != "" && (r.isSandbox || r.name != "")
	}) {
		slices.SortFunc(h, newestFirst)
		d.checkOrder(l, h, "")
		if running := only(h, lifecycle.Running); len(running) > 1 && l.kind == containers {
			d.add(&finding{
				Fault: 2, Kind: "two-running",
				Problem:  fmt.Sprintf("%d instances of one container are running. Only the latest, attempt %d, should be.", len(running), running[0].Attempt),
				Commands: []string{stop(running[1:]...)},
			}, running[0].ID, running...)
		}
	}

	// Without UIDs, a pod's new sandbox looks like a new pod of that name. A new
	// pod starts again at attempt 0, but the old one has stopped by then.
	for _, h := range groups(l.records, func(r *record) (history, bool) {
		return history{r.namespace, r.pod, "", r.name}, r.uid == "" && r.pod != "" && r.sandbox != ""
	}) {
		slices.SortFunc(h, newestFirst)
		if h[0].State != lifecycle.Running || len(only(h, lifecycle.Running)) > 1 {
			continue
		}
		if h[0].namespace != "" {
			d.checkOrder(l, h, " The input has no UIDs: this holds if these are of one pod, which crictl pods -o json would show.")
		} else if stale := only(misdated(h), lifecycle.Exited); len(stale) > 0 && stale[0].sandbox != h[0].sandbox {
			d.doubt(h[0], stale[0], "are of one pod", noNamespace)
		}
	}

	// The oldest tables do not say which pod a container is in.
	for _, h := range groups(l.records, func(r *record) (string, bool) { return r.name, r.incarnation() == "" }) {
		slices.SortFunc(h, newestFirst)
		const cause = "the table has no POD ID column; use crictl ps -a -o json"
		if stale := misdated(h); len(stale) > 0 {
			d.doubt(h[0], stale[0], "are of one pod", cause)
		} else if running := only(h, lifecycle.Running); len(running) > 1 {
			d.doubt(running[0], running[1], "are of one pod", cause)
		}
	}
}

// checkOrder reports fault 1 in a sorted history.
func (d *diagnosis) checkOrder(l *listing, h []*record, caveat string) {
	latest, stale := h[0], misdated(h)
	if len(stale) == 0 {
		if i := slices.IndexFunc(h, func(r *record) bool {
			return l.shuffled && r.Attempt < latest.Attempt && r.CreatedAt.Equal(latest.CreatedAt) && !r.CreatedAt.IsZero()
		}); i >= 0 {
			d.doubt(latest, h[i], "were created in order", "the table's rows are no longer newest first; give it unsorted, or use -o json")
		}
		return
	}
	f := &finding{
		Fault: 1, Kind: "attempts-out-of-order",
		Problem: fmt.Sprintf("Attempt %d is dated after attempt %d, as when the clock steps back. A kubelet that sorts by time takes it for the latest, "+
			`and restarts it under a name that is taken: "name is reserved".%s`, stale[0].Attempt, latest.Attempt, caveat),
	}
	if latest.isSandbox {
		f.Commands = removeSandboxes(ids(stale))
	} else {
		if live := slices.DeleteFunc(slices.Clone(stale), func(r *record) bool { return r.State == lifecycle.Exited }); len(live) > 0 {
			f.Commands = append(f.Commands, stop(live...))
		}
		f.Commands = append(f.Commands, command("crictl rm", ids(stale)...))
	}
	d.add(f, latest.ID, append([]*record{latest}, stale...)...)
}

// misdated returns the attempts of a sorted history that a sort by time would
// put before the latest. An instance that is listed without a time proves
// nothing: the kubelet reads its status, which has one.
func misdated(h []*record) []*record {
	latest := h[0]
	return slices.DeleteFunc(slices.Clone(h), func(r *record) bool {
		return latest.CreatedAt.IsZero() || r.Attempt == latest.Attempt || !r.CreatedAt.After(latest.CreatedAt)
	})
}

func only(records []*record, state lifecycle.State) []*record {
	return slices.DeleteFunc(slices.Clone(records), func(r *record) bool { return r.State != state })
}

func ids(records []*record) []string {
	out := make([]string, len(records))
	for i, r := range records {
		out[i] = r.ID
	}
	return out
}

// stop gives a pod's default grace, since crictl's default is none.
func stop(records ...*record) string { return command("crictl stop --timeout 30", ids(records)...) }

func removeSandboxes(ids []string) []string {
	return []string{command("crictl stopp", ids...), command("crictl rmp", ids...)}
}
