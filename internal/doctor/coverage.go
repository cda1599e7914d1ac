package doctor

import (
	"fmt"
	"slices"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/lifecycle"
)

// coverage is what the listings have between them.
type coverage struct {
	listed, ps, pods bool
	grouped          bool // containers say which pod they are in
	exited           bool // crictl ps was run with -a
	named            bool // pods have names and namespaces
	statsWithUIDs    bool
}

func coverageOf(listings []*listing) (c coverage) {
	for _, l := range listings {
		if l.Inspected {
			continue
		}
		all := func(ok func(*record) bool) bool {
			return !slices.ContainsFunc(l.Records, func(r *record) bool { return !ok(r) })
		}
		// Not every container is a pod's, so one name shows that the listing has names.
		some := func(ok func(*record) bool) bool { return len(l.Records) == 0 || slices.ContainsFunc(l.Records, ok) }
		switch l.Kind {
		case evidence.Containers:
			c.ps = true
			c.grouped = c.grouped || all(func(r *record) bool { return r.Incarnation() != "" })
			c.exited = c.exited || l.Live || some(func(r *record) bool { return r.State != lifecycle.Running })
		case evidence.Sandboxes:
			c.pods = true
		default:
			c.statsWithUIDs = c.statsWithUIDs || some(func(r *record) bool { return r.Pod.UID != "" })
		}
		c.listed, c.named = true, c.named || some(func(r *record) bool { return r.Pod.Namespace != "" })
	}
	return c
}

// checkCoverage says which faults the input could not have shown, and keeps a
// node from being called healthy on too little.
func (d *diagnosis) checkCoverage(in *input) {
	c := d.coverage
	note := func(fault int, reason string) {
		if !slices.ContainsFunc(d.Findings, func(f *Finding) bool { return f.Fault == fault }) {
			d.NotShown = append(d.NotShown, NotShown{fault, reason})
		}
	}
	switch {
	case !c.ps:
		note(1, "for containers, it needs crictl ps -a")
		note(2, "it needs crictl ps -a")
	case !c.grouped:
		note(1, "the table has no POD ID column; use crictl ps -a -o json")
		note(2, "in part: two running instances need the POD ID column")
	case !c.exited:
		note(1, "if crictl ps was run without -a: only running containers are listed")
	}
	if !d.Logged {
		note(3, "it needs the pod's description, or the kubelet's log at -v=2")
		note(4, "it needs the pod's events, or the kubelet's log")
	}
	switch {
	case d.Scraped:
	case !c.named:
		note(5, "the input lists no pod names with their namespaces; add crictl pods")
	case !c.statsWithUIDs:
		note(5, "in part: a stopped pod that still has stats needs crictl stats -o json")
	}

	open := func(question string) { d.Undecided = append(d.Undecided, question) }
	if d.Overflowed {
		open(fmt.Sprintf("the input has over %d different messages of one kind, and the rest were left out; give a part of it", evidence.MaxSigns))
	}
	switch {
	case len(d.Findings) > 0 || len(d.Errors) > 0:
	case !c.ps && in.psFailed, !c.listed && in.failure != "":
		open("crictl failed: " + in.failure)
	case !c.listed && len(d.Undecided) > 0:
		open("the input holds no output of crictl ps, pods or stats; add crictl ps -a")
	case !c.listed:
		open("the input has no sign of a fault, but holds no output of crictl ps, pods or stats; add crictl ps -a")
	case !c.ps && !c.pods && !c.named:
		open("these stats name no pods and have no states, so they show no fault by themselves; add crictl ps -a and crictl pods")
	}
}
