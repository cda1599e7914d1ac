package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/lifecycle"
)

const askAgain = " Run the doctor on the output of the check too."

// conflict is all that the logs say of one container's or sandbox's name.
type conflict struct {
	sign
	signs []sign
}

func (c *conflict) has(kind evidence.SignKind) bool {
	return slices.ContainsFunc(c.signs, func(s sign) bool { return s.Kind == kind })
}

// heldFor returns for how long the one holder is known to have had the name, given
// the last time-out of its creation.
func (c *conflict) heldFor(timeout sign) (longest time.Duration) {
	// CRI-O does not name the holder, but knows a stage only for a creation under way.
	stalls := c.Program == "crio" && timeout.Detail != "" && timeout.Detail != "unknown"
	for _, s := range c.signs {
		if s.ID != c.ID || s.ID == "" && !stalls {
			continue
		}
		longest = max(longest, s.Duration())
		// kubectl get events gives only the last time of each message.
		if s.Age > 0 && timeout.Block == s.Block {
			longest = max(longest, timeout.Age-s.Age)
		}
	}
	return longest
}

// conflicts merges the signs about each name. One failure is logged several
// times, by several programs, and not every line says whose it is.
func (d *diagnosis) conflicts() (all []*conflict) {
	signs := slices.Concat(d.Signs[evidence.DuplicateRecords], d.Signs[evidence.NameConflict], d.Signs[evidence.HolderReturned])
	detail := func(s sign) int {
		return 4*min(len(s.Pod.Name), 1) + 2*min(s.Attempt+1, 1) + min(len(s.Container), 1)
	}
	slices.SortStableFunc(signs, func(a, b sign) int { return cmp.Or(detail(b)-detail(a), cmp.Compare(b.Attempt, a.Attempt)) })
	byHolder := map[string]*conflict{}
	var byPod podIndex[*conflict]
	for _, s := range signs {
		c := byHolder[s.ID]
		if c == nil {
			candidates := all
			if s.Pod.Name != "" {
				candidates = byPod.find(s.Pod)
			}
			if i := slices.IndexFunc(candidates, func(c *conflict) bool { return sameName(c.sign, s) }); i >= 0 {
				c = candidates[i]
			} else {
				c = &conflict{sign: s}
				all = append(all, c)
				byPod.add(s.Pod, c)
			}
		}
		if s.ID != "" {
			byHolder[s.ID] = c
		}
		if s.Attempt == c.Attempt || s.Attempt == evidence.NoAttempt {
			c.ID = cmp.Or(c.ID, s.ID)
		}
		c.Program, c.signs = cmp.Or(c.Program, s.Program), append(c.signs, s)
	}
	return all
}

// sameName reports whether s, which says no more than known does, can be about
// the same name.
func sameName(known, s sign) bool {
	switch {
	case s.Pod.Name == "":
		return s.ID == "" || known.ID == "" && known.Block == s.Block
	case s.Container == "" && s.Attempt == evidence.NoAttempt:
		return known.Pod.Agrees(s.Pod)
	}
	return known.Pod.Agrees(s.Pod) && known.Container == s.Container
}

// checkConflicts finds the cause of each name conflict in the logs.
func (d *diagnosis) checkConflicts() {
	conflicts, c := d.conflicts(), d.coverage
	timeouts := indexTimeouts(d.Signs[evidence.TimedOut], conflicts)
	var stepped podIndex[sign]
	for _, s := range d.Signs[evidence.SpannedClockStep] {
		stepped.add(s.Pod, s)
	}
	for i, conflict := range conflicts {
		holder := d.holderOf(conflict)
		if d.explainedByOrder(conflict, holder) || d.explainedByPile(conflict) {
			continue
		}
		r := d.recordOf(conflict.sign)
		f := &Finding{Fault: 1, Problem: describeConflict(r)}
		failure, failed := d.failure[evidence.Key(r.ID)]
		timeout, timedOut := timeouts.of(conflict)
		// A listing in which the holder would show, were it there.
		searched := r.IsSandbox && c.pods || !r.IsSandbox && c.ps && (r.ID != "" || c.named && r.Name != "")
		answered := conflict.has(evidence.HolderReturned)
		underWay := r.Stateless && !answered && (timedOut || searched) && conflict.Program != "docker"
		switch {
		case conflict.has(evidence.DuplicateRecords):
			explainDuplicates(f, r)
		case failed:
			f.Kind = "teardown-fails"
			d.explainFailure(f, failure)
		case underWay && conflict.heldFor(timeout) >= hangTime:
			d.explainHang(f, r, conflict, conflict.heldFor(timeout))
		case timedOut && !answered, holder.record != nil && r.State == lifecycle.Created:
			d.explainSlowCreation(f, r, conflict.Program, timeout.Detail)
			if searched && r.Stateless {
				f.Problem += unlisted
			}
		case holder.record != nil:
			d.explainListedHolder(f, r, holder)
		case underWay:
			f.Kind, f.Check = "holder-not-listed", d.runtimeLog(conflict.Program, cmp.Or(r.ID, r.Pod.Name))
			f.Problem += unlisted
		case len(stepped.find(conflict.Pod)) > 0:
			continue // checkClock has the cause.
		default:
			explainUnknownCause(f, conflict)
		}
		d.add(f, fmt.Sprint(i), r)
	}
}

// holderOf finds the holder in the listings, and gives the conflict its ID.
func (d *diagnosis) holderOf(c *conflict) listed {
	if c.ID != "" || c.Attempt == evidence.NoAttempt {
		return d.listed[evidence.Key(c.ID)]
	}
	// CRI-O's message has the ID that was refused, not the holder's.
	for _, r := range d.byPod.find(c.Pod) {
		if r.Attempt == c.Attempt && r.Name == c.Container {
			c.ID = r.ID
			return r
		}
	}
	return listed{}
}

// attemptsBeside returns the attempts of a container or a sandbox that are in the
// same listing as this one.
func (d *diagnosis) attemptsBeside(one listed) (attempts []*record) {
	candidates := d.byPod.find(one.Pod)
	if one.Pod.Name == "" {
		candidates = d.bySandbox[one.Sandbox]
	}
	for _, r := range candidates {
		if r.in == one.in && r.Name == one.Name {
			attempts = append(attempts, r.record)
		}
	}
	return attempts
}

// explainedByPile reports whether a listing has shown that the creations of this
// container are slow.
func (d *diagnosis) explainedByPile(c *conflict) bool {
	return slices.ContainsFunc(d.byFinding.find(c.Pod), func(f *Finding) bool {
		isPile := f.Kind == slowCreation && len(f.records) > 1
		return isPile && f.records[0].Name == c.Container && !c.has(evidence.DuplicateRecords)
	})
}

// explainedByOrder reports whether a listing has an earlier attempt dated after
// the holder. The conflict shows that the kubelet takes the two for one pod's,
// which a table cannot.
func (d *diagnosis) explainedByOrder(c *conflict, holder listed) bool {
	if c.has(evidence.DuplicateRecords) {
		return false
	}
	if holder.record == nil {
		saysLittle := c.ID == "" && c.Attempt == evidence.NoAttempt
		return saysLittle && slices.ContainsFunc(d.Findings, func(f *Finding) bool { return f.Kind == outOfOrder && f.records[0].Pod.Agrees(c.Pod) })
	}
	h := d.attemptsBeside(holder)
	stale := misdated(append([]*record{holder.record}, h...))
	if len(stale) == 0 || slices.ContainsFunc(h, func(r *record) bool { return r.Attempt > holder.Attempt }) {
		return false
	}
	// Records with no UID agree with every conflict, and must not be multiplied by them.
	const most = 20
	d.addOutOfOrder(holder.record, stale[:min(len(stale), most)], "")
	if f := d.found[findingKey{outOfOrder, holder.ID}]; f.Pod == "" {
		f.Namespace, f.Pod = c.Pod.Namespace, c.Pod.Name
	}
	return true
}

func describeConflict(r *record) string {
	what := "a " + noun(r)
	if r.IsSandbox && r.Pod.Name != "" {
		what = "the sandbox"
	} else if r.Name != "" {
		what = "container " + r.Name
	}
	if r.Attempt != evidence.NoAttempt {
		what += fmt.Sprintf(", attempt %d,", r.Attempt)
	}
	if r.ID == "" {
		return "The name of " + what + " is taken."
	}
	return "The name of " + what + " is held by " + short(r.ID) + "."
}

func explainDuplicates(f *Finding, r *record) {
	f.Kind = "duplicate-records"
	f.Problem += " A second record has the same name, so containerd exits as it starts, and serves no CRI call. " +
		`Start it with disabled_plugins = ["io.containerd.grpc.v1.cri"] in its config.toml, and list the records and their tasks. ` +
		"With ctr containers delete, delete one of the two that has no task. Then undo the setting."
	list := "ctr -n k8s.io containers ls"
	if r.Pod.UID != "" {
		list = command(list, `labels."io.kubernetes.pod.uid"==`+r.Pod.UID)
	}
	f.Commands = []string{list, "ctr -n k8s.io tasks ls"}
}

const unlisted = " The holder is in no listing. If the listing is whole, its creation is still under way or was lost. " +
	"If the runtime's log shows no progress, restart the runtime, which frees the name and leaves containers running."

func (d *diagnosis) explainListedHolder(f *Finding, r *record, holder listed) {
	f.Kind = "holder-listed"
	superseded := slices.ContainsFunc(d.attemptsBeside(holder), func(other *record) bool { return other.Attempt > r.Attempt })
	switch {
	case superseded:
		f.Problem += " A later attempt is listed, so this conflict seems to be over."
	case r.State == lifecycle.Unknown:
		f.Problem += " The holder is in unknown state, and must be stopped first."
		d.stop(f, r)
	case mayRun(r) || r.IsSandbox && d.busy(r.ID):
		f.Problem += " The holder may run, and the listing shows no earlier attempt dated after it. Leave it. " +
			"If the message still repeats, and crictl ps -a has no such attempt, the kubelet's view is stale."
		d.restart(f, "kubelet")
	case r.IsSandbox:
		f.Problem += " The holder is not ready, and keeps the name until it is removed."
		d.removeSandboxes(f, []string{r.ID})
	default:
		f.Problem += " The holder has exited, and keeps the name until it is removed."
		d.removeContainers(f, []*record{r})
	}
}

func explainUnknownCause(f *Finding, c *conflict) {
	f.Kind = "name-conflict"
	if c.has(evidence.HolderReturned) {
		f.Problem += " CRI-O answers the creation with the holder's ID, and cannot start that again."
	}
	f.Problem += " The input does not show the cause: a clock step, a slow creation or a failed teardown."
	switch {
	case c.Program == "docker":
		f.Check = "docker ps -a --no-trunc"
		f.Problem += " After a clock step, the check lists an earlier attempt as created after the holder."
		return
	case c.IsSandbox:
		f.Check = "crictl pods -o json"
	default:
		f.Check = "crictl ps -a -o json"
	}
	f.Problem += askAgain
}
