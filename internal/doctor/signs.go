package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/lifecycle"
)

// checkSigns reports what the logs and metrics show, but for name conflicts.
func (d *diagnosis) checkSigns() {
	d.checkUnknown()
	for _, s := range d.Signs[evidence.NotLoaded] {
		d.addNotLoaded(s)
	}
	for _, s := range slices.Concat(d.Signs[evidence.StillTerminating], d.Signs[evidence.GraceWaitedOut]) {
		d.addGraceWaitedOut(s)
	}
	var draining []string
	for _, s := range d.Signs[evidence.MaybeDraining] {
		if !d.hasFinding(s.Pod, signalledAtStart) {
			draining = append(draining, label(d.recordOf(s)))
		}
	}
	d.ask("cannot tell whether %s lost its stop signal or is draining: the events of its start and its stop have the same age, "+
		"but kubectl has rounded both; add the kubelet's log at -v=2, or the runtime's", draining)
	d.checkCgroups()
	for _, s := range slices.Concat(d.Signs[evidence.CgroupsNested], d.Signs[evidence.SeriesRepeated]) {
		d.addRepeatedSeries(s)
	}
}

func namedFirst(signs []sign) []sign {
	return slices.SortedStableFunc(slices.Values(signs), func(a, b sign) int { return min(len(b.Pod.Name), 1) - min(len(a.Pod.Name), 1) })
}

func (d *diagnosis) checkUnknown() {
	var nameless []sign
	seen := map[string]bool{}
	// containerd logs an unknown state on its way to giving a container up.
	for _, s := range d.Signs[evidence.NotLoaded] {
		seen[evidence.Key(s.ID)] = d.listed[evidence.Key(s.ID)].record == nil
	}
	for _, s := range namedFirst(d.Signs[evidence.UnknownState]) {
		key := evidence.Key(s.ID)
		// One that is listed as unknown has its finding, and as exited has been stopped since.
		if r := d.listed[key]; s.ID == "" {
			nameless = append(nameless, s)
		} else if !seen[key] && (r.record == nil || r.State == lifecycle.Running) {
			d.addUnknown(d.recordOf(s))
		}
		seen[key] = true
	}
	if len(nameless) > 0 && !slices.ContainsFunc(d.Findings, func(f *Finding) bool { return f.Kind == "unknown-state" }) {
		d.addUnknown(d.recordOf(nameless[0]))
	}
}

func (d *diagnosis) addNotLoaded(s sign) {
	r := d.recordOf(s)
	if !r.Stateless {
		return // A later start loaded it.
	}
	d.add(&Finding{
		Fault: 2, Kind: "not-loaded",
		Problem: fmt.Sprintf("containerd could not load this %s as it started. crictl does not list it, but it may still run, beside its replacement. "+
			"If the check shows a running task with its ID, stop that with ctr tasks kill.", noun(r)),
		Check: "ctr -n k8s.io tasks ls",
	}, r.ID, r)
}

const signalledAtStart = "signalled-at-start"

// addGraceWaitedOut advises no command. A second signal would abort a program that
// did get the first, and a second deletion does not shorten a stop.
func (d *diagnosis) addGraceWaitedOut(s sign) {
	r := d.recordOf(s)
	f := &Finding{
		Fault: 3, Kind: signalledAtStart,
		Problem: fmt.Sprintf("%s %s. A process that is still starting can lose the signal, and the kubelet sends it only once.",
			strings.TrimSpace("Container "+cmp.Or(r.Name, short(r.ID))), s.Detail),
	}
	if s.Kind == evidence.GraceWaitedOut || !r.Stateless && !mayRun(r) {
		f.Problem += " This one is over."
	} else {
		f.Problem += " This one ends with its grace period. Deleting the pod again, even by force, does not shorten that."
	}
	f.Problem += " For the next one, crikit-proxy -min-age-at-stop holds the signal until the program has had time to start, " +
		"and -hold-early-stops until it has a handler."
	d.add(f, cmp.Or(r.Pod.Name, r.ID), r)
}

// addRepeatedSeries adds one finding for a pod, unless a listing has given the cause.
func (d *diagnosis) addRepeatedSeries(s sign) {
	subject := podSubject(s.Pod)
	for _, kind := range []string{podNameRepeated, "cgroups-nested", "series-repeated", "cgroup-left-over"} {
		if d.found[findingKey{kind, subject}] != nil {
			return
		}
	}
	what := "this pod"
	if s.Container != "" {
		what = "container " + s.Container
	}
	// A table does not give UIDs, and so does not show how many the pod has.
	var records []*record
	for _, r := range d.byPod.find(s.Pod) {
		if r.Pod.UID != "" {
			records = append(records, r.record)
		}
	}
	oneUID := !slices.ContainsFunc(records, func(r *record) bool { return r.Pod.UID != records[0].Pod.UID })
	f := &Finding{Fault: 5}
	switch {
	case s.Kind == evidence.CgroupsNested:
		f.Kind = "cgroups-nested"
		f.Problem = "The metrics have a series for each of several cgroups of " + what + ", as when it runs systemd or containers of its own. " +
			"A sum counts it more than once. The outermost cgroup includes the others: keep that one, or take the maximum by container."
	case s.Pod.UID != "":
		f.Kind, f.Check = "series-repeated", "crictl stats -a -o json "+quote("--label=io.kubernetes.pod.uid="+s.Pod.UID)
		f.Problem = fmt.Sprintf("The series of %s repeat under one UID, %s, which can fail the whole of /metrics. "+
			"The kubelet has stats for two of its attempts, or two of its cgroups. The check shows the attempts.", what, s.Pod.UID)
	case len(records) > 0 && oneUID:
		f.Kind, f.Check = "cgroup-left-over", "find /sys/fs/cgroup -type d -path '*kubepods*pod*' -prune"
		f.Problem = fmt.Sprintf("The metrics have a series of %s twice, but the runtime knows its pod under one UID, %s. "+
			"So the other series is of a cgroup that an earlier pod or attempt left behind. "+
			"The check lists the pods' cgroups: look for a second one of this pod, whose UID crictl pods does not have.", what, records[0].Pod.UID)
	case len(records) > 0:
		f.Kind = podNameRepeated
		d.describeRivals(f, records, true)
	default:
		f.Kind, f.Commands = podNameRepeated, []string{listPods(s.Pod)}
		f.Problem = "The metrics have a series of " + what + " twice. Run the doctor on the output of this command too."
	}
	s.ID = ""
	d.add(f, subject, d.recordOf(s))
}
