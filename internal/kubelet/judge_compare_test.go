package kubelet_test

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// tolerance is how much later than on a stock node a start or deletion may come.
const tolerance = 15 * time.Second

// finding is a way in which a pod fared worse with the interceptor.
type finding struct {
	harm
	delay time.Duration // of a late start, restart or deletion
	// causes are the exceptions that account for it. With none it is a failure.
	causes causes
}

// causes holds how much of a delay each exception accounts for.
type causes map[string]time.Duration

func (f finding) String() string {
	text := fmt.Sprintf("%s at %v: %v %s", f.kind, f.at.Truncate(time.Second), f.subject, f.id)
	if f.delay > 0 {
		text += fmt.Sprint("by ", f.delay.Round(time.Second))
	}
	return text
}

// compare returns what went worse with the interceptor than without. A pod that
// is down at the end counts in any case.
func compare(with, without *outcome) []finding {
	var findings []finding
	for _, h := range with.harms {
		h.onStockToo = slices.ContainsFunc(without.harms, func(other harm) bool { return other.kind == h.kind && other.pod == h.pod })
		if !h.onStockToo || h.kind == downAtEnd {
			findings = append(findings, finding{harm: h, causes: causesOfHarm(with, h)})
		}
	}
	for _, w := range with.waits {
		// An event that had no effect on the stock node has nothing to compare with.
		i := slices.IndexFunc(without.waits, func(other *podWait) bool { return other.event == w.event && other.subject == w.subject })
		if i < 0 || without.waits[i].abandoned || w.length()-without.waits[i].length() <= tolerance {
			continue
		}
		stock := without.waits[i]
		findings = append(findings, finding{
			harm:   harm{kind: with.lateKind(w), at: w.from, subject: w.subject},
			delay:  w.length() - stock.length(),
			causes: causesOfDelay(with, without, w, stock),
		})
	}
	return findings
}

func (o *outcome) lateKind(w *podWait) harmKind {
	switch {
	case w.container == "":
		return lateDeletion
	case o.history.events[w.event].kind == podAdded:
		return lateStart
	}
	return lateRestart
}

func causesOfHarm(o *outcome, h harm) causes {
	found := causes{}
	for _, e := range harmExceptions {
		if slices.Contains(e.kinds, h.kind) && e.applies(o, h) {
			found[e.cause] = 0
		}
	}
	return found
}

// causesOfDelay takes out of both waits the time that the exceptions account
// for. What is left must be within the tolerance, or there are no causes.
func causesOfDelay(with, without *outcome, w, stock *podWait) causes {
	found := causes{}
	var ours, theirs []span
	for _, e := range delayExceptions {
		a, b := e.spans(with, w), e.spans(without, stock)
		if extra := w.covered(a) - stock.covered(b); extra > time.Second {
			found[e.cause] = min(extra, w.length()-stock.length())
		}
		ours, theirs = append(ours, a...), append(theirs, b...)
	}
	if (w.length()-w.covered(ours))-(stock.length()-stock.covered(theirs)) > tolerance {
		return nil
	}
	return found
}

func (s span) length() time.Duration { return s.to - s.from }

// covered returns how much of s lies in any of the spans.
func (s span) covered(spans []span) (total time.Duration) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	reached := s.from
	for _, other := range spans {
		from, to := max(reached, other.from), min(s.to, other.to)
		if to > from {
			total, reached = total+to-from, to
		}
	}
	return total
}
