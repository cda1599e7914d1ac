package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/crikit/crikit/internal/doctor/evidence"
)

// diagnosis gathers a report from listings and signs, which may repeat each other.
type diagnosis struct {
	Report
	*evidence.Set
	coverage coverage
	found    map[findingKey]*Finding
	doubted  map[string]bool // by cause

	// These are by evidence.Key of an ID.
	listed  map[string]listed
	ready   map[string]bool         // sandboxes that are ready, or have stats in use
	running map[string][]*record    // by sandbox, the containers that may run
	podOf   map[string]evidence.Pod // by sandbox
	failure map[string]sign         // what could not be stopped or removed

	byPod     podIndex[listed]    // every record that has a state
	bySandbox map[string][]listed // those of them whose pod has no name
	byFinding podIndex[*Finding]
	lastExits []listed // the latest attempt of each container, if it has exited
}

type findingKey struct{ kind, subject string }

// listed is a record, and the best listing that gives its state.
type listed struct {
	*record
	in *listing
}

func diagnose(in *input) *Report {
	d := &diagnosis{
		Report: Report{Findings: []*Finding{}, NotShown: []NotShown{}, Errors: in.errors, Undecided: in.undecided},
		Set:    &in.set, found: map[findingKey]*Finding{}, doubted: map[string]bool{},
	}
	join(d.Listings)
	// The first listing to show a finding words it, so the best go first.
	slices.SortStableFunc(d.Listings, func(a, b *listing) int { return cmp.Compare(rank(a), rank(b)) })
	d.coverage = coverageOf(d.Listings)
	d.index()
	for _, l := range d.Listings {
		if !l.Kind.IsStats() {
			l.Records = distinct(l.Records)
			d.checkStates(l)
			d.checkHistories(l)
		}
		d.checkPodNames(l)
	}
	d.checkConflicts()
	d.checkTimeouts()
	d.checkClock()
	d.checkSigns()
	d.checkProcesses()

	for _, f := range d.Findings {
		f.finish()
	}
	slices.SortStableFunc(d.Findings, func(a, b *Finding) int {
		return cmp.Or(cmp.Compare(a.Fault, b.Fault), strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Pod, b.Pod),
			strings.Compare(a.Kind, b.Kind), slices.Compare(a.IDs, b.IDs))
	})
	d.checkCoverage(in)
	return &d.Report
}

func rank(l *listing) int {
	n := 3 * int(l.Kind)
	switch {
	case l.Inspected:
		return n + 2
	case l.Table:
		return n + 1
	}
	return n
}

func (d *diagnosis) index() {
	d.listed, d.ready, d.running, d.failure = map[string]listed{}, map[string]bool{}, map[string][]*record{}, map[string]sign{}
	d.bySandbox, d.podOf = map[string][]listed{}, map[string]evidence.Pod{}
	for _, l := range d.Listings {
		for _, r := range l.Records {
			if key := evidence.Key(r.ID); d.listed[key].record == nil && !l.Kind.IsStats() {
				d.listed[key] = listed{r, l}
			}
			switch sandbox := evidence.Key(r.Sandbox); {
			case !mayRun(r):
			case r.IsSandbox:
				d.ready[sandbox] = true
			default:
				d.running[sandbox] = append(d.running[sandbox], r)
			}
			switch {
			case l.Kind.IsStats():
			case r.Pod.Name != "":
				d.byPod.add(r.Pod, listed{r, l})
				d.podOf[evidence.Key(r.Sandbox)] = r.Pod
			case r.Sandbox != "":
				d.bySandbox[r.Sandbox] = append(d.bySandbox[r.Sandbox], listed{r, l})
			}
		}
	}
	// The later kinds say more.
	for _, s := range slices.Concat(d.Signs[evidence.RemoveFailed], d.Signs[evidence.StopFailed], d.Signs[evidence.TeardownFailed]) {
		key := evidence.Key(s.ID)
		if before := d.failure[key]; before.Kind == s.Kind {
			s.Detail = cmp.Or(before.Detail, s.Detail)
		}
		d.failure[key] = s
	}
	delete(d.failure, "")
	delete(d.podOf, "")
}

// busy reports whether a sandbox is ready, or something may run in it.
func (d *diagnosis) busy(sandbox string) bool {
	return d.ready[evidence.Key(sandbox)] || len(d.running[evidence.Key(sandbox)]) > 0
}

// hasFinding reports whether a pod has a finding of a kind.
func (d *diagnosis) hasFinding(pod evidence.Pod, kind string) bool {
	return slices.ContainsFunc(d.byFinding.find(pod), func(f *Finding) bool { return f.Kind == kind })
}

// add records a finding about the records, or adds them to the one that has the
// same kind and subject.
func (d *diagnosis) add(f *Finding, subject string, records ...*record) {
	key := findingKey{f.Kind, subject}
	if d.found[key] == nil {
		f.Namespace, f.Pod = records[0].Pod.Namespace, records[0].Pod.Name
		d.found[key], d.Findings = f, append(d.Findings, f)
		d.byFinding.add(records[0].Pod, f)
	}
	d.found[key].records = append(d.found[key].records, records...)
}

// doubt records a question that the input leaves open: the first for each cause.
func (d *diagnosis) doubt(a, b *record, question, cause string) {
	if !d.doubted[cause] {
		d.doubted[cause] = true
		d.Undecided = append(d.Undecided, fmt.Sprintf("cannot tell whether %s and %s %s: %s", short(a.ID), short(b.ID), question, cause))
	}
}

// ask records one open question about some pods or containers, of which it names
// the first few in place of the format's verb.
func (d *diagnosis) ask(format string, names []string) {
	const most = 10
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > most {
		names = append(names[:most], fmt.Sprintf("and %d more", len(names)-most))
	}
	if len(names) > 0 {
		d.Undecided = append(d.Undecided, fmt.Sprintf(format, strings.Join(names, ", ")))
	}
}

// recordOf returns what a sign is about: its listed record, or one made from the sign.
func (d *diagnosis) recordOf(s sign) *record {
	r := record{Pod: s.Pod, Name: s.Container, IsSandbox: s.IsSandbox, Stateless: true}
	r.ID, r.Attempt = s.ID, s.Attempt
	if l := d.listed[evidence.Key(s.ID)]; l.record != nil {
		r = *l.record
		r.Pod.Fill(s.Pod)
		if len(s.ID) > len(r.ID) {
			r.ID = s.ID
		}
	}
	return &r
}
