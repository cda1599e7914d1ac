package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/lifecycle"
)

const (
	slowCreation = "slow-creation"
	// hangTime is far more than a slow disk or CNI plugin is known to add, and
	// more than any sensible runtimeRequestTimeout.
	hangTime = 15 * time.Minute
)

// timeouts finds the creation that timed out before a name conflict.
type timeouts struct {
	all      []sign
	byPod    podIndex[sign]
	nameless []sign
	podsNear map[int]map[evidence.Pod]bool // the pods that have a conflict in each block
}

func indexTimeouts(signs []sign, conflicts []*conflict) *timeouts {
	t := &timeouts{all: signs, podsNear: map[int]map[evidence.Pod]bool{}}
	for _, s := range signs {
		if s.Pod.Name == "" {
			t.nameless = append(t.nameless, s)
		} else {
			t.byPod.add(s.Pod, s)
		}
	}
	for _, c := range conflicts {
		if t.podsNear[c.Block] == nil {
			t.podsNear[c.Block] = map[evidence.Pod]bool{}
		}
		t.podsNear[c.Block][c.Pod] = true
	}
	return t
}

// of returns a time-out of the conflict's name, at a known stage if there is one.
func (t *timeouts) of(c *conflict) (timeout sign, found bool) {
	// A time-out that names nothing is the conflict's only if no other pod has one nearby.
	alone := len(t.podsNear[c.Block]) == 1
	named, others := t.byPod.find(c.Pod), t.nameless
	if c.Pod.Name == "" {
		others = t.all
	}
	for _, s := range others {
		sameSandbox := s.Sandbox != "" && slices.ContainsFunc(c.signs, func(own sign) bool { return own.Sandbox == s.Sandbox })
		if sameSandbox || s.Sandbox == "" && alone && s.Block == c.Block {
			named = append(named, s)
		}
	}
	for _, s := range named {
		ofAnother := s.Container != "" && s.Container != c.Container || s.IsSandbox && !c.IsSandbox
		if ofAnother && c.Attempt != evidence.NoAttempt {
			continue
		}
		if !found || s.Detail != "" {
			timeout, found = s, true
		}
	}
	return timeout, found
}

// checkTimeouts asks about the creations that timed out with no name conflict after
// them. containerd abandons such a creation, so the next can time out in the same way.
func (d *diagnosis) checkTimeouts() {
	var pods []string
	for _, s := range d.Signs[evidence.TimedOut] {
		s.Pod.Fill(d.podOf[evidence.Key(s.Sandbox)])
		records := d.byPod.find(s.Pod)
		succeeded := slices.ContainsFunc(records, func(r listed) bool {
			return s.IsSandbox || !r.IsSandbox && r.State != lifecycle.Created && cmp.Or(s.Container, r.Name) == r.Name
		})
		podIsGone := !s.IsSandbox && d.coverage.pods && len(records) == 0
		if s.Pod.Name != "" && !succeeded && !podIsGone && len(d.byFinding.find(s.Pod)) == 0 {
			pods = append(pods, label(&record{Pod: s.Pod}))
		}
	}
	d.ask("a creation for %s has timed out, and the input does not show that one has succeeded since; "+
		"if the pod still waits, add the runtime's log, crictl ps -a and crictl pods", pods)
}

// checkPile reports a sorted history with several attempts that were created and
// never started. The kubelet abandons a container whose creation it gave up on.
func (d *diagnosis) checkPile(h []*record) {
	pile := only(h, lifecycle.Created)
	if len(pile) < 2 {
		return
	}
	f := &Finding{Fault: 1, Problem: fmt.Sprintf("%d attempts were created and never started.", len(pile))}
	if h[0].State == lifecycle.Running {
		f.Problem += " A later one runs, so this is over for now."
	}
	d.explainSlowCreation(f, pile[0], "", "")
	d.add(f, pile[0].ID, pile...)
}

func (d *diagnosis) explainSlowCreation(f *Finding, r *record, runtime, stage string) {
	f.Kind = slowCreation
	f.Problem += " The cause is a creation that takes longer than the kubelet waits"
	if stage != "" && stage != "unknown" {
		f.Problem += fmt.Sprintf(", at the stage %q.", stage)
	} else {
		f.Problem += ". The runtime's log may say at which stage."
		f.Check = d.runtimeLog(runtime, cmp.Or(r.ID, r.Pod.Name))
	}
	f.Problem += " Remove nothing. Repair what is slow (often a disk, a large volume or the CNI plugin), or raise the kubelet's runtimeRequestTimeout."
	if cmp.Or(runtime, d.Runtime) != "crio" {
		f.Problem += " On containerd, crikit-proxy lets a slow creation finish, and gives it to the kubelet's retry."
	}
}

func (d *diagnosis) explainHang(f *Finding, r *record, c *conflict, held time.Duration) {
	f.Kind, f.Check = slowCreation, d.runtimeLog(c.Program, cmp.Or(r.ID, r.Pod.Name))
	f.Problem += fmt.Sprintf(" One creation has had it for %.0f minutes, so that creation hangs, and no longer wait would help. "+
		"The runtime's log may say on what. A restart of the runtime frees the name, and leaves containers running.", held.Minutes())
	d.restart(f, c.Program)
}
