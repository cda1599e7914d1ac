package main

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/statskey"
)

const noNamespace = "the table has no NAMESPACE column; add crictl pods"

// checkPodNames looks for fault 5: one pod name under two UIDs. In a listing both
// must be running, since a replaced pod stays listed for a while. In stats any two
// repeat a series.
func (d *diagnosis) checkPodNames(l *listing) {
	isStats := l.kind.isStats()
	for _, pod := range groups(l.records, func(r *record) (podRef, bool) {
		counts := l.kind == series || r.incarnation() != "" && r.State == lifecycle.Running || isStats && r.uid != ""
		return podRef{namespace: r.namespace, pod: r.pod}, counts && r.pod != ""
	}) {
		first := pod[0]
		other := slices.IndexFunc(pod, func(r *record) bool { return r.incarnation() != first.incarnation() })
		f := &finding{Fault: 5, Kind: "pod-name-repeated"}
		switch {
		case l.kind == series:
			f.Problem = "The metrics have a series of this pod twice."
			f.Commands = []string{listPods(first)}
		case other < 0:
			continue
		case first.namespace == "":
			d.doubt(first, pod[other], "have one pod name in one namespace", noNamespace)
			continue
		default:
			describeRivals(f, pod, isStats)
		}
		d.add(f, fmt.Sprintf("%q%q", first.namespace, first.pod), pod...)
	}
}

// describeRivals says which of a pod name's incarnations is current, as
// statskey would choose it, and how to remove the others.
func describeRivals(f *finding, pod []*record, isStats bool) {
	view := func(r *record) statskey.Entry {
		e := statskey.Entry{Key: statskey.Key{Namespace: r.namespace, Pod: r.pod, Container: r.name}, UID: r.incarnation(), ID: r.ID, CreatedAt: r.CreatedAt}
		if r.State == lifecycle.Running || r.State == lifecycle.Unknown && r.inUse {
			e.State = statskey.Running
		} else if r.State == lifecycle.Exited {
			e.State = statskey.Exited
		}
		return e
	}
	kept, _ := statskey.Dedupe(pod, view, statskey.Options{})
	current := kept[0]
	running := slices.ContainsFunc(kept, func(r *record) bool { return view(r).State == statskey.Running })

	switch {
	case isStats && current.uid != "":
		f.Problem = "The stats have this pod name under more than one UID, so a collector that labels by name repeats its series."
	case current.uid != "":
		f.Problem = "This pod name is running under more than one UID, so its series repeat."
	default:
		f.Problem = "This pod name is running in more than one sandbox, so its series repeat."
	}
	var sandboxIDs, uids []string
	for _, r := range pod {
		switch {
		case r.incarnation() == current.incarnation():
		case r.CreatedAt.Equal(current.CreatedAt) && (view(r).State == statskey.Running || !running && r.State != lifecycle.Exited):
			// Only the spelling of the UIDs would decide, and a guess could kill the wrong pod.
			f.Problem += " The input does not show which is current: run the doctor on the output of this command too."
			f.Commands = []string{listPods(r)}
			return
		case r.sandbox != "":
			sandboxIDs = append(sandboxIDs, r.sandbox)
		default:
			uids = append(uids, r.uid)
		}
	}
	if current.uid != "" {
		f.Problem += fmt.Sprintf(" The current one seems to be UID %s.", current.uid)
	} else {
		f.Problem += fmt.Sprintf(" The current one seems to be %s; crictl pods -o json has its UID.", short(current.sandbox))
	}
	f.Problem += " Confirm that before you remove the rest (a static pod's UID is its kubernetes.io/config.hash annotation)."
	f.Check = command("kubectl get pod -o yaml "+quote("--namespace="+current.namespace), current.pod)
	if slices.Sort(sandboxIDs); len(sandboxIDs) > 0 {
		f.Commands = removeSandboxes(slices.Compact(sandboxIDs))
	}
	slices.Sort(uids)
	for _, uid := range slices.Compact(uids) {
		f.Commands = append(f.Commands, "crictl pods --quiet "+quote("--label=io.kubernetes.pod.uid="+uid)+" | xargs -r crictl rmp --force")
	}
}

func listPods(r *record) string {
	exactly := func(s string) string { return "^" + regexp.QuoteMeta(s) + "$" }
	return "crictl pods -o json " + quote("--namespace="+exactly(r.namespace)) + " " + quote("--name="+exactly(r.pod))
}
