package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/crikit/crikit/lifecycle"
)

// diagnosis gathers a report from several listings, which may repeat each other.
type diagnosis struct {
	report
	found   map[findingKey]*finding
	doubted map[string]bool // by cause
}

type findingKey struct{ kind, subject string }

func diagnose(listings []*listing) *report {
	join(listings)
	// The first listing to show a finding words it, so the best go first.
	slices.SortStableFunc(listings, func(a, b *listing) int { return cmp.Compare(a.rank(), b.rank()) })
	d := &diagnosis{found: map[findingKey]*finding{}, doubted: map[string]bool{}}
	for _, l := range listings {
		if l.kind == containers || l.kind == sandboxes {
			l.records = distinct(l.records)
			d.checkHistories(l)
		}
		d.checkPodNames(l)
	}
	d.Findings = make([]*finding, 0, len(d.found))
	for _, f := range d.found {
		f.finish()
		d.Findings = append(d.Findings, f)
	}
	slices.SortFunc(d.Findings, func(a, b *finding) int {
		return cmp.Or(cmp.Compare(a.Fault, b.Fault), strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Pod, b.Pod),
			strings.Compare(a.Kind, b.Kind), slices.Compare(a.IDs, b.IDs))
	})
	d.checkCoverage(listings)
	return &d.report
}

func (l *listing) rank() int {
	if l.table {
		return 2*int(l.kind) + 1
	}
	return 2 * int(l.kind)
}

// add records a finding about the records, or adds them to the one that has the
// same kind and subject.
func (d *diagnosis) add(f *finding, subject string, records ...*record) {
	key := findingKey{f.Kind, subject}
	if d.found[key] == nil {
		f.Namespace, f.Pod = records[0].namespace, records[0].pod
		d.found[key] = f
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

// checkCoverage says which faults the listings could not have shown.
func (d *diagnosis) checkCoverage(listings []*listing) {
	var ps, pods, grouped, named, exited, statsWithUIDs, scraped bool
	for _, l := range listings {
		all := func(ok func(*record) bool) bool {
			return !slices.ContainsFunc(l.records, func(r *record) bool { return !ok(r) })
		}
		// Not every container is a pod's, so one name shows that the listing has names.
		some := func(ok func(*record) bool) bool { return len(l.records) == 0 || slices.ContainsFunc(l.records, ok) }
		switch l.kind {
		case containers:
			ps = true
			grouped = grouped || all(func(r *record) bool { return r.incarnation() != "" })
			exited = exited || l.live || len(l.records) == 0 || !all(func(r *record) bool { return r.State == lifecycle.Running })
		case sandboxes:
			pods = true
		case containerStats, sandboxStats:
			statsWithUIDs = statsWithUIDs || some(func(r *record) bool { return r.uid != "" })
		case series:
			scraped = true
		}
		named = named || some(func(r *record) bool { return r.namespace != "" })
	}
	note := func(fault int, reason string) { d.NotShown = append(d.NotShown, notShown{fault, reason}) }
	switch {
	case !ps:
		note(1, "for containers, it needs crictl ps -a")
		note(2, "it needs crictl ps -a")
	case !grouped:
		note(1, "the table has no POD ID column; use crictl ps -a -o json")
		note(2, "in part: two running instances need the POD ID column")
	case !exited:
		note(1, "if crictl ps was run without -a: only running containers are listed")
	}
	note(3, "listings hold neither a pod's deletion nor a signal")
	note(4, "systemd slices never cross the CRI")
	switch {
	case !named:
		note(5, "the input has no pod names with their namespaces; add crictl pods")
	case !statsWithUIDs && !scraped:
		note(5, "in part: a stopped pod that still has stats needs crictl stats -o json")
	}
	if len(listings) > 0 && !ps && !pods && !named {
		d.Undecided = append(d.Undecided, "these stats name no pods and have no states, so they show no fault by themselves; add crictl ps -a and crictl pods")
	}
}
