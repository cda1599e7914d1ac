package doctor

import (
	"fmt"
	"slices"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/lifecycle"
)

var newestFirst = lifecycle.NewestFirst(func(r *record) lifecycle.Instance { return r.Instance })

// checkStates reports the containers whose state the runtime has lost.
func (d *diagnosis) checkStates(l *listing) {
	for _, r := range l.Records {
		switch {
		case r.IsSandbox:
		case r.State == lifecycle.Unknown:
			d.addUnknown(r)
		case r.Contradicted && r.State == lifecycle.Exited:
			d.add(&Finding{
				Fault: 2, Kind: "exited-but-alive",
				Problem: "The runtime lists this container as exited, but its cgroup has a process. The kubelet starts another beside it. " +
					"Stop it through systemd or, with the cgroupfs driver, kill the processes that the check lists.",
				Check: command("grep -lF", r.ID) + " /proc/[0-9]*/cgroup",
				// This matches crio-ID and cri-containerd-ID, but not crio-conmon-ID.
				Commands: []string{command("systemctl stop", "cri*[od]-"+r.ID+".scope")},
			}, r.ID, r)
		case r.Contradicted:
			d.addGone(r, "", "its cgroup has no process")
		}
	}
}

func (d *diagnosis) addUnknown(r *record) {
	f := &Finding{
		Fault: 2, Kind: "unknown-state",
		Problem: "The runtime does not know whether this container runs. If it is recreated or removed before a stop, its process can live on.",
	}
	if r.ID == "" {
		f.Check = "crictl ps -a"
		f.Problem += " The input does not say which container it is." + askAgain
	} else {
		d.stop(f, r)
	}
	d.add(f, r.ID, r)
}

// checkHistories looks for attempts out of order, and for two that run, among
// the attempts of each container or the sandboxes of each pod.
func (d *diagnosis) checkHistories(l *listing) {
	type history struct {
		pod               evidence.Pod
		incarnation, name string
	}
	for _, h := range groups(l.Records, func(r *record) (history, bool) {
		return history{r.Pod, r.Incarnation(), r.Name}, r.Incarnation() != "" && (r.IsSandbox || r.Name != "")
	}) {
		slices.SortFunc(h, newestFirst)
		d.checkOrder(l, h, "")
		d.checkPile(h)
		if latest := h[0]; !latest.IsSandbox && latest.State == lifecycle.Exited {
			d.lastExits = append(d.lastExits, listed{latest, l})
		}
		if running := only(h, lifecycle.Running); len(running) > 1 && l.Kind == evidence.Containers {
			f := &Finding{
				Fault: 2, Kind: "two-running",
				Problem: fmt.Sprintf("%d instances of one container are running. Only the latest, attempt %d, should be.", len(running), running[0].Attempt),
			}
			d.stop(f, running[1:]...)
			d.add(f, running[0].ID, running...)
		}
	}

	for _, h := range groups(l.Records, func(r *record) (history, bool) {
		return history{r.Pod, "", r.Name}, r.Pod.UID == "" && r.Pod.Name != "" && r.Sandbox != ""
	}) {
		slices.SortFunc(h, newestFirst)
		d.checkAcrossSandboxes(l, h)
	}

	// The oldest tables do not say which pod a container is in.
	for _, h := range groups(l.Records, func(r *record) (string, bool) { return r.Name, r.Incarnation() == "" && !l.Inspected }) {
		slices.SortFunc(h, newestFirst)
		const cause = "the table has no POD ID column; use crictl ps -a -o json"
		if stale := misdated(h); len(stale) > 0 {
			d.doubt(h[0], stale[0], "are of one pod", cause)
		} else if running := only(h, lifecycle.Running); len(running) > 1 {
			d.doubt(running[0], running[1], "are of one pod", cause)
		}
	}
}

// checkAcrossSandboxes judges the sorted history of a pod name whose UIDs are
// not known. A new pod of that name starts again at attempt 0, so it looks like
// an attempt out of order.
func (d *diagnosis) checkAcrossSandboxes(l *listing, h []*record) {
	latest, running := h[0], only(h, lifecycle.Running)
	stale := where(misdated(h), func(r *record) bool { return r.Sandbox != latest.Sandbox })
	onlyLatestRuns := len(running) == 1 && running[0] == latest
	const noUIDs = "the input has no UIDs; add crictl pods -o json"
	switch {
	case !onlyLatestRuns && latest.IsSandbox && len(running) == 0 && len(stale) > 0:
		d.doubt(latest, stale[0], "are of one pod, and so out of order", noUIDs)
	case !onlyLatestRuns:
		// This is an ordinary replacement, or one that checkPodNames reports.
	case latest.Pod.Namespace == "":
		if len(stale) > 0 {
			d.doubt(latest, stale[0], "are of one pod", noNamespace)
		}
	case len(stale) > 0 && !latest.IsSandbox && !stale[0].Future:
		// A new pod crash-loops like this while the old one still holds its port.
		d.doubt(latest, stale[0], "are of one pod, or of an old pod that still runs and a new one", noUIDs)
	default:
		d.checkOrder(l, h, " The input has no UIDs: this holds if these are of one pod, which crictl pods -o json would show.")
	}
}

// checkOrder reports the misdated attempts of a sorted history.
func (d *diagnosis) checkOrder(l *listing, h []*record, caveat string) {
	latest := h[0]
	if stale := misdated(h); len(stale) > 0 {
		d.addOutOfOrder(latest, stale, caveat)
		return
	}
	tied := where(h, func(r *record) bool {
		return l.Shuffled && r.Attempt < latest.Attempt && r.CreatedAt.Equal(latest.CreatedAt) && !r.CreatedAt.IsZero()
	})
	if len(tied) > 0 {
		d.doubt(latest, tied[0], "were created in order", "the table's rows are no longer newest first; give it unsorted, or use -o json")
	}
}

const outOfOrder = "attempts-out-of-order"

func (d *diagnosis) addOutOfOrder(latest *record, stale []*record, caveat string) {
	f := &Finding{
		Fault: 1, Kind: outOfOrder,
		Problem: fmt.Sprintf("Attempt %d is dated after attempt %d, as when the clock steps back. A kubelet that sorts by time takes it for the latest, "+
			`and restarts it under a name that is taken: "name is reserved".%s crikit-proxy fixes this by default.`, stale[0].Attempt, latest.Attempt, caveat),
	}
	if latest.IsSandbox {
		d.removeSandboxes(f, ids(stale))
	} else {
		d.removeContainers(f, stale)
	}
	d.add(f, latest.ID, append([]*record{latest}, stale...)...)
}

// misdated returns the attempts of a sorted history that a sort by time would
// put before the latest. An instance that is listed without a time proves
// nothing: the kubelet reads its status, which has one.
func misdated(h []*record) []*record {
	latest := h[0]
	return where(h, func(r *record) bool {
		return !latest.CreatedAt.IsZero() && r.Attempt < latest.Attempt && r.CreatedAt.After(latest.CreatedAt)
	})
}

func only(records []*record, state lifecycle.State) []*record {
	return where(records, func(r *record) bool { return r.State == state })
}
