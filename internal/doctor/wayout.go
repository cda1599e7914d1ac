package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/lifecycle"
)

// Every command that stops, removes or restarts a container or a service comes
// from this file, so that three rules hold for all findings. Nothing that may run
// is removed, nothing that runs loses its grace period, and no command is advised
// that the input shows to fail. internal/e2e runs each on its fault.

const stopFirst = " Run the doctor again after the stop: it advises no removal of what may run."

// mayRun reports whether a container may have a process, or a sandbox is ready.
func mayRun(r *record) bool {
	if r.Stateless {
		return r.InUse
	}
	return r.State != lifecycle.Exited || r.Contradicted
}

// stop advises stopping containers, with their pod's grace period, since crictl's
// default is none.
func (d *diagnosis) stop(f *Finding, containers ...*record) {
	var grace time.Duration
	for _, r := range containers {
		grace = max(grace, r.Grace)
	}
	start := fmt.Sprintf("crictl stop --timeout %.0f", cmp.Or(grace, evidence.DefaultGrace).Seconds())
	possible := d.possible(f, evidence.StopFailed, ids(containers))
	if len(possible) == 0 {
		return
	}
	f.Commands = append(f.Commands, command(start, possible...))
	if grace == 0 {
		f.Problem += " The input does not give the pod's grace period. If that is over 30 seconds, raise the stop's --timeout to it."
	}
}

// removeContainers advises removing the containers that have exited, and
// stopping the others.
func (d *diagnosis) removeContainers(f *Finding, containers []*record) {
	if slices.ContainsFunc(containers, mayRun) {
		f.Problem += stopFirst
	}
	// One that is listed as exited and still runs has a finding of its own.
	d.stop(f, where(containers, func(r *record) bool { return r.State != lifecycle.Exited })...)
	exited := where(containers, func(r *record) bool { return !mayRun(r) })
	if possible := d.possible(f, evidence.RemoveFailed, ids(exited)); len(possible) > 0 {
		f.Commands = append(f.Commands, command("crictl rm", possible...))
	}
}

// removeSandboxes advises stopping the sandboxes and their containers, and
// removing those in which nothing is seen to run. crictl stopp and rmp kill what
// still runs, which a listing that is old or partial may not show, so their
// command looks first.
func (d *diagnosis) removeSandboxes(f *Finding, sandboxes []string) {
	sandboxes = d.possible(f, evidence.StopFailed, sandboxes)
	var containers []*record
	for _, id := range sandboxes {
		containers = append(containers, d.running[evidence.Key(id)]...)
	}
	d.stop(f, distinct(containers)...)
	if slices.ContainsFunc(sandboxes, d.busy) {
		f.Problem += stopFirst
	}
	removable := d.possible(f, evidence.RemoveFailed, slices.DeleteFunc(slices.Clone(sandboxes), d.busy))
	for _, id := range sandboxes {
		line := fmt.Sprintf(`[ -z "$(crictl ps -q %s)" ] && %s`, quote("--pod="+id), command("crictl stopp", id))
		if slices.Contains(removable, id) {
			line += " && " + command("crictl rmp", id)
		}
		f.Commands = append(f.Commands, line)
	}
}

// knowsGrace reports whether the input shows what runs in a sandbox, and for how
// long that may drain.
func (d *diagnosis) knowsGrace(sandbox string) bool {
	containers := d.running[evidence.Key(sandbox)]
	if len(containers) == 0 {
		return !d.busy(sandbox) || d.coverage.ps
	}
	return !slices.ContainsFunc(containers, func(r *record) bool { return r.Grace == 0 })
}

// removeByUID is for a pod whose sandboxes the input does not name. Without
// --force, crictl refuses a sandbox that is ready.
func removeByUID(uid string) string {
	return "crictl pods --quiet " + quote("--label=io.kubernetes.pod.uid="+uid) + " | xargs -r crictl rmp"
}

// possible returns the IDs on which a command is not known to fail, and explains
// the first on which it is. What cannot be stopped cannot be removed either.
func (d *diagnosis) possible(f *Finding, obstacle evidence.SignKind, ids []string) (possible []string) {
	explained := false
	for _, id := range ids {
		s, failed := d.failure[evidence.Key(id)]
		if !failed || s.Kind == evidence.RemoveFailed && obstacle != evidence.RemoveFailed {
			possible = append(possible, id)
		} else if !explained {
			explained = true
			d.explainFailure(f, s)
		}
	}
	return possible
}

// restart advises restarting the kubelet or a runtime, under the name that it has
// on this node. An empty program is whichever runtime the node has.
func (d *diagnosis) restart(f *Finding, program string) {
	switch program = cmp.Or(program, d.Runtime); {
	case d.Distribution != nil:
		f.Problem += " This node has no unit of its own for that: restart " + d.Distribution.Service + "."
	case program == "":
		f.Problem += " The input does not say whether that is containerd or crio."
	default:
		f.Commands = append(f.Commands, "systemctl restart "+program)
	}
}

// explainFailure says why something cannot be removed, and where to look.
func (d *diagnosis) explainFailure(f *Finding, s sign) {
	switch s.Kind {
	case evidence.TeardownFailed:
		plugin := "the CNI plugin"
		if s.Detail != "" {
			plugin += " " + s.Detail
		}
		f.Problem += fmt.Sprintf(" Sandbox %s cannot be removed, because its network teardown fails. Repair %s; the kubelet then removes the sandbox by itself.", short(s.ID), plugin)
	case evidence.StopFailed:
		f.Problem += fmt.Sprintf(" The input shows that %s cannot be stopped. Repair the cause that the runtime's log gives.", short(s.ID))
	default:
		f.Problem += fmt.Sprintf(" The input shows that %s cannot be removed. Repair the cause that the runtime's log gives.", short(s.ID))
	}
	f.Check = d.runtimeLog("", s.ID)
}

// runtimeLog is the command that finds an ID or a name in a runtime's log.
func (d *diagnosis) runtimeLog(runtime, about string) string {
	log := "journalctl -u containerd -u crio"
	switch runtime = cmp.Or(runtime, d.Runtime); {
	case d.Distribution != nil:
		log = d.Distribution.RuntimeLog
	case runtime != "":
		log = "journalctl -u " + runtime
	}
	if about == "" {
		return log
	}
	return log + " | " + command("grep -F", about)
}

func ids(records []*record) []string {
	out := make([]string, len(records))
	for i, r := range records {
		out[i] = r.ID
	}
	return out
}
