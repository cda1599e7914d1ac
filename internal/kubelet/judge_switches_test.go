package kubelet_test

import (
	"math/rand/v2"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/crikit/crikit"
)

// withRandomSwitches turns on each of the interceptor's switches one time in four.
func (h timedHistory) withRandomSwitches(seed uint64) timedHistory {
	g, o := &generator{rand: rand.New(rand.NewPCG(seed, 2))}, &h.options
	for _, option := range []*bool{
		&o.DisableTimeCorrection, &o.DisableStatusRefresh, &o.DisableUnknownStop, &o.DisableJoin, &o.DisableHiding,
		&o.AbortOnCancel, &o.DisableConflictErrors, &o.DisableStatsDedupe, &o.RemoveExited, &o.RefuseDuplicates, &o.HoldEarlyStops,
	} {
		*option = g.oneIn(4)
	}
	o.ReportOnly = g.oneIn(16)
	if g.oneIn(4) {
		o.MinAgeAtStop = g.seconds(1, 60)
	}
	return h
}

// These are the evidence for the exceptions that only a switch can bring about.

// slowCreationUnfixed reports whether a pod's creations still outlasted the
// kubelet's patience when the harm was found, and their fix is off. The pod must
// be down on a stock node too.
func slowCreationUnfixed(o *outcome, h harm) bool {
	opts := o.history.options
	isOff := opts.ReportOnly || opts.DisableJoin || opts.DisableHiding
	return isOff && h.onStockToo && slices.ContainsFunc(o.runtimeCalls, func(c *call) bool {
		return c.pod == h.pod && c.slowedBy != nil && c.slowedBy.slowness.lasts == forever &&
			c.caller.callerLeft() && c.to > h.at-30*time.Minute
	})
}

func misdatedUnfixed(o *outcome, h harm) bool { return o.misdatedSince(h.pod) <= h.at }

func whileMisdated(o *outcome, waiter *podWait) []span {
	return []span{{o.misdatedSince(waiter.pod), forever}}
}

// misdatedSince returns when a clock step first dated an attempt of the pod before
// an earlier one. It returns forever if none did, or time correction is on.
func (o *outcome) misdatedSince(pod types.UID) time.Duration {
	if opts := o.history.options; !opts.ReportOnly && !opts.DisableTimeCorrection {
		return forever
	}
	latest := map[subject]time.Duration{}
	for _, c := range o.runtimeCalls {
		if c.pod != pod || !c.isCreation() || c.err != nil {
			continue
		}
		dated := o.history.wallClock(c.to)
		if earlier, ok := latest[c.subject]; ok && dated < earlier {
			return c.to
		}
		latest[c.subject] = dated
	}
	return forever
}

func (h timedHistory) wallClock(at time.Duration) time.Duration {
	wall := at
	for _, e := range h.events {
		if e.kind == clockSteps && e.at < at {
			wall += e.step
		}
	}
	return wall
}

// stopHeld is the time until a stop reached the runtime, up to MinAgeAtStop.
func stopHeld(o *outcome, waiter *podWait) (spans []span) {
	for _, c := range o.runtimeCalls {
		if c.method == "StopContainer" && c.pod == waiter.pod && c.caller != nil && o.wasReported(crikit.EventStopHeld, c.id) {
			spans = append(spans, span{c.caller.from, min(c.from, c.caller.from+o.history.options.MinAgeAtStop)})
		}
	}
	return spans
}
