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

// checkPile reports a sorted history whose latest attempts were created and
// never started. The kubelet abandons a container whose creation it gave up on.
func (d *diagnosis) checkPile(h []*record) {
	started := slices.IndexFunc(h, func(r *record) bool { return r.State != lifecycle.Created })
	if started >= 0 {
		h = h[:started]
	}
	if len(h) < 2 {
		return
	}
	f := &Finding{Fault: 1, Problem: fmt.Sprintf("%d attempts in a row were created, and none was started.", len(h))}
	d.explainSlowCreation(f, h[0], "", "")
	d.add(f, h[0].ID, h...)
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

func (d *diagnosis) explainHang(f *Finding, r *record, c *conflict) {
	f.Kind, f.Check = slowCreation, d.runtimeLog(c.Program, r.ID)
	f.Problem += fmt.Sprintf(" One creation has had it for %.0f minutes, so that creation hangs, and no longer wait would help. "+
		"The runtime's log may say on what. A restart of the runtime frees the name, and leaves containers running.", c.heldFor().Minutes())
	d.restart(f, c.Program)
}
