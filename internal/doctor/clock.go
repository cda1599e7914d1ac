package doctor

import (
	"fmt"
	"slices"
	"time"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/lifecycle"
)

const clockStepped = "clock-stepped"

// checkClock looks for pods whose last attempt dates from before the clock
// stepped back. The kubelet takes each later attempt for an older one, and removes
// it as soon as it exits, so a listing seldom has the two side by side.
func (d *diagnosis) checkClock() {
	for _, s := range d.Signs[evidence.SpannedClockStep] {
		if d.hasFinding(s.Pod, outOfOrder) {
			continue
		}
		r := d.recordOf(s)
		f := &Finding{
			Fault: 1, Kind: clockStepped,
			Problem: fmt.Sprintf("The last attempt that the kubelet knows finished %s before it started, so the clock stepped back. "+
				"The kubelet takes every later attempt for an older one: it runs finished work again, or meets a reserved name. "+
				"crikit-proxy fixes this by default. Removing that attempt does too, and loses its log.", s.Detail),
		}
		if r.ID != "" {
			d.removeContainers(f, []*record{r})
		}
		d.add(f, r.ID+podSubject(s.Pod), r)
	}

	var pods []string
	suspect := func(r *record) {
		if !d.hasFinding(r.Pod, outOfOrder) && !d.hasFinding(r.Pod, clockStepped) {
			pods = append(pods, label(r))
		}
	}
	for _, s := range slices.Concat(d.Signs[evidence.FutureBackOff], d.Signs[evidence.RunAgain]) {
		s.Pod.Fill(d.podOf[evidence.Key(s.Sandbox)])
		suspect(d.recordOf(s))
	}
	repeated := d.repeatedTimes()
	for _, r := range d.lastExits {
		sandbox := d.listed[evidence.Key(r.Sandbox)]
		podIsOver := sandbox.record != nil && sandbox.State == lifecycle.Exited
		waits := !podIsOver && len(d.running[evidence.Key(r.Sandbox)]) == 0
		if waits && (r.Future || repeated[r.in].has(r.CreatedAt)) {
			suspect(r.record)
		}
	}
	d.ask("cannot tell whether the clock has stepped back since the last attempt of %s, "+
		"so that the kubelet runs finished work again or stretches a back-off; compare the times in kubectl describe pod with the node's date", pods)
}

// period is a stretch of the wall clock.
type period struct{ from, to time.Time }

func (p period) has(t time.Time) bool { return t.After(p.from) && t.Before(p.to) }

// repeatedTimes returns, for each listing with attempts out of order, the times
// that its node's clock is known to pass twice.
func (d *diagnosis) repeatedTimes() map[*listing]period {
	repeated := map[*listing]period{}
	for _, f := range d.Findings {
		if f.Kind == outOfOrder {
			latest, stale := f.records[0], f.records[1]
			repeated[d.listed[evidence.Key(latest.ID)].in] = period{latest.CreatedAt, stale.CreatedAt}
		}
	}
	return repeated
}
