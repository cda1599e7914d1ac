package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/lifecycle"
)

// lingerTime is far longer than a runtime takes to notice an exit.
const lingerTime = 2 * time.Minute

const askKernel = "; on the node, doctor -kernel -endpoint SOCKET tells a missed exit from a process that runs or cannot die"

// checkProcesses looks for containers that are listed as running, though their
// process was not found or could not be stopped. Either message is common in the
// moment of an ordinary exit, which a listing then shows.
func (d *diagnosis) checkProcesses() {
	var unsure []string
	for _, s := range d.Signs[evidence.ProcessGone] {
		r := d.recordOf(s)
		if sole := d.soleSubject(s); sole != nil {
			r, s.ID = sole, sole.ID
		}
		switch {
		case s.ID == "":
			unsure = append(unsure, d.stillRunning(s)...)
		case r.State == lifecycle.Running:
			d.addGone(r, s.Program, "the input says that its process is gone")
		case !r.Stateless || d.coverage.ps:
			// The runtime has noticed.
		case s.Lasted >= lingerTime:
			d.addGone(r, s.Program, fmt.Sprintf("its process has been gone for %.0f minutes", s.Lasted.Minutes()))
		default:
			unsure = append(unsure, label(r))
		}
	}
	d.ask("cannot tell whether the runtime missed the exit of %s, whose process was not found"+askKernel, unsure)

	var unstoppable []string
	for _, s := range d.Signs[evidence.StopFailed] {
		r := d.recordOf(s)
		switch {
		case s.ID == "":
			unstoppable = append(unstoppable, d.stillRunning(s)...)
		case r.State == lifecycle.Running && !d.isGone(r):
			unstoppable = append(unstoppable, label(r))
		default:
			// The ID may be a sandbox's.
			for _, inside := range only(d.running[evidence.Key(s.ID)], lifecycle.Running) {
				if !d.isGone(inside) {
					unstoppable = append(unstoppable, label(inside))
				}
			}
		}
	}
	d.ask("a stop has failed, and the input does not show that %s has exited since"+askKernel, unstoppable)
}

// soleSubject returns the container that a sign with no ID must be about: a first
// attempt that is its pod's only candidate. An earlier pod of that name is ruled out
// by the UID, or by a message that went on for longer than an exit takes.
func (d *diagnosis) soleSubject(s sign) *record {
	if s.ID != "" {
		return nil
	}
	var candidates []*record
	for _, r := range d.byPod.find(s.Pod) {
		if !r.IsSandbox && cmp.Or(s.Container, r.Name) == r.Name {
			candidates = append(candidates, r.record)
		}
	}
	candidates = distinct(candidates)
	if len(candidates) != 1 || candidates[0].Attempt != 0 {
		return nil
	}
	if samePod := s.Pod.UID != "" && candidates[0].Pod.UID != ""; samePod || s.Lasted >= lingerTime {
		return candidates[0]
	}
	return nil
}

// stillRunning names the containers that a sign with no ID may be about, unless
// they have exited or another sign of its kind gives the ID.
func (d *diagnosis) stillRunning(s sign) (names []string) {
	identified := slices.ContainsFunc(d.Signs[s.Kind], func(other sign) bool {
		return other.ID != "" && d.recordOf(other).Pod.Agrees(s.Pod)
	})
	if identified {
		return nil
	}
	listed := d.byPod.find(s.Pod)
	if s.Pod.Name == "" || !d.coverage.ps || len(listed) == 0 && len(d.bySandbox) > 0 {
		return []string{label(d.recordOf(s))}
	}
	for _, r := range listed {
		if !r.IsSandbox && r.State == lifecycle.Running && cmp.Or(s.Container, r.Name) == r.Name {
			names = append(names, label(r.record))
		}
	}
	return names
}

const runningButGone = "running-but-gone"

func (d *diagnosis) addGone(r *record, runtime, proof string) {
	f := &Finding{
		Fault: 2, Kind: runningButGone,
		Problem: fmt.Sprintf("The runtime takes this %s for running, but %s. The kubelet does not restart it, and a stop may hang. "+
			"A restart of the runtime makes it read the state again, and leaves containers running.", noun(r), proof),
	}
	d.restart(f, runtime)
	d.add(f, evidence.Key(r.ID), r)
}

func (d *diagnosis) isGone(r *record) bool {
	return d.found[findingKey{runningButGone, evidence.Key(r.ID)}] != nil
}
