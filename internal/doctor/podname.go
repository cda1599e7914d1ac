package doctor

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/statskey"
)

const (
	podNameRepeated = "pod-name-repeated"
	noNamespace     = "the table has no NAMESPACE column; add crictl pods"
)

func podSubject(pod evidence.Pod) string { return fmt.Sprintf("%q%q", pod.Namespace, pod.Name) }

// checkPodNames looks for one pod name under two UIDs. In a listing both must be
// running, since a replaced pod stays listed for a while. In stats any two repeat
// a series.
func (d *diagnosis) checkPodNames(l *listing) {
	isStats := l.Kind.IsStats()
	for _, pod := range groups(l.Records, func(r *record) (evidence.Pod, bool) {
		counts := r.Incarnation() != "" && r.State == lifecycle.Running || isStats && r.Pod.UID != ""
		return evidence.Pod{Namespace: r.Pod.Namespace, Name: r.Pod.Name}, counts && r.Pod.Name != ""
	}) {
		first := pod[0]
		switch other := slices.IndexFunc(pod, func(r *record) bool { return r.Incarnation() != first.Incarnation() }); {
		case other < 0:
		case first.Pod.Namespace == "":
			d.doubt(first, pod[other], "have one pod name in one namespace", noNamespace)
		default:
			f := &Finding{Fault: 5, Kind: podNameRepeated}
			d.describeRivals(f, pod, isStats)
			d.add(f, podSubject(first.Pod), pod...)
		}
	}
}

func statsEntry(r *record) statskey.Entry {
	e := statskey.Entry{Key: statskey.Key{Namespace: r.Pod.Namespace, Pod: r.Pod.Name, Container: r.Name}, UID: r.Incarnation(), ID: r.ID, CreatedAt: r.CreatedAt}
	if r.State == lifecycle.Running || r.State == lifecycle.Unknown && r.InUse {
		e.State = statskey.Running
	} else if r.State == lifecycle.Exited {
		e.State = statskey.Exited
	}
	return e
}

// describeRivals says which of a pod name's incarnations is current, as
// statskey would choose it, and how to remove the others.
func (d *diagnosis) describeRivals(f *Finding, pod []*record, isStats bool) {
	isRunning := func(r *record) bool { return statsEntry(r).State == statskey.Running }
	kept, _ := statskey.Dedupe(pod, statsEntry, statskey.Options{})
	current, currentRuns := kept[0], slices.ContainsFunc(kept, isRunning)

	switch {
	case isStats && current.Pod.UID != "":
		f.Problem = "The stats have this pod name under more than one UID, so a collector that labels by name repeats its series."
	case current.Pod.UID != "":
		f.Problem = "This pod name is running under more than one UID, so its series repeat."
	default:
		f.Problem = "This pod name is running in more than one sandbox, so its series repeat."
	}
	var sandboxIDs, uids []string
	for _, r := range pod {
		asLive := isRunning(r) || !currentRuns && r.State != lifecycle.Exited
		switch {
		case r.Incarnation() == current.Incarnation():
		case asLive && r.CreatedAt.Equal(current.CreatedAt), r.Sandbox == "" && mayRun(r):
			// Only the spelling of the UIDs would decide, and a guess could kill the wrong pod.
			f.Problem += " The input does not show which is current: run the doctor on the output of this command too."
			f.Commands = []string{listPods(r.Pod)}
			return
		case r.Sandbox != "":
			sandboxIDs = append(sandboxIDs, r.Sandbox)
		default:
			uids = append(uids, r.Pod.UID)
		}
	}
	if current.Pod.UID != "" {
		f.Problem += fmt.Sprintf(" The current one seems to be UID %s.", current.Pod.UID)
	} else {
		f.Problem += fmt.Sprintf(" The current one seems to be %s; crictl pods -o json has its UID.", short(current.Sandbox))
	}
	if slices.ContainsFunc(sandboxIDs, func(id string) bool { return !d.knowsGrace(id) }) {
		f.Problem += " The other may be draining, and the input does not give its grace period: run the doctor on the output of this command too."
		f.Commands = []string{"crictl ps -a -o json"}
		return
	}
	f.Problem += " Confirm that before you stop the rest (a static pod's UID is its kubernetes.io/config.hash annotation). " +
		"A pod that is draining ends by itself, and the way out leaves it its whole grace period."
	f.Check = kubectl("get pod -o yaml", current.Pod)
	d.removeSandboxes(f, slices.Compact(slices.Sorted(slices.Values(sandboxIDs))))
	for _, uid := range slices.Compact(slices.Sorted(slices.Values(uids))) {
		f.Commands = append(f.Commands, removeByUID(uid))
	}
}

func listPods(pod evidence.Pod) string {
	exactly := func(s string) string { return "^" + regexp.QuoteMeta(s) + "$" }
	return "crictl pods -o json " + quote("--namespace="+exactly(pod.Namespace)) + " " + quote("--name="+exactly(pod.Name))
}

func kubectl(verb string, pod evidence.Pod) string {
	if pod.Namespace != "" {
		verb += " " + quote("--namespace="+pod.Namespace)
	}
	return command("kubectl "+verb, pod.Name)
}
