package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/crikit/crikit/internal/doctor/evidence"
)

// checkCgroups reports the failures to set up a pod's cgroup. All but a slice
// that exists are the whole node's, so each kind is one finding. The lines that
// name a pod go first, and word it.
func (d *diagnosis) checkCgroups() {
	for _, s := range namedFirst(d.Signs[evidence.SliceExists]) {
		d.addSliceExists(s)
	}
	for _, s := range namedFirst(d.Signs[evidence.BusClosed]) {
		f := &Finding{
			Fault: 4, Kind: "dbus-closed",
			Problem: fmt.Sprintf("The %s service has lost its connection to D-Bus, as when dbus restarts, and does not connect again. "+
				"No pod on the node can get a cgroup. A restart leaves containers running.", s.Program),
		}
		d.restart(f, s.Program)
		d.add(f, s.Program, d.recordOf(s))
	}
	report := func(kind evidence.SignKind, name, problem, check string) {
		if signs := namedFirst(d.Signs[kind]); len(signs) > 0 {
			problem = strings.ReplaceAll(problem, "UNIT", signs[0].Detail)
			d.add(&Finding{Fault: 4, Kind: name, Problem: problem, Check: check}, "", d.recordOf(signs[0]))
		}
	}
	report(evidence.BusUnavailable, "dbus-unavailable",
		"systemd does not answer over D-Bus, so no pod on the node can get a cgroup. The check shows whether dbus is down, "+
			"is at one of its limits, or has lost systemd, as it does for a moment during systemctl daemon-reexec.",
		"journalctl -n 50 -u dbus -u dbus-broker")
	report(evidence.SliceTimedOut, "slice-timeout",
		"systemd did not finish its job for UNIT in time. It is overloaded, often by thousands of mounts or failed units, "+
			"or the signal of the job's end was lost. The check shows the jobs that wait, and the number of units.",
		"systemctl list-jobs && systemctl list-units --all --no-legend | wc -l")
	report(evidence.SliceMissing, "slice-missing",
		"The runtime needs the slice UNIT, and systemd does not have it. The kubelet makes a slice only if its cgroup is missing, "+
			"so it does not repair this. The check lists the slices that systemd has. Compare the cgroup drivers of the kubelet and the runtime too.",
		"systemctl list-units --all 'kube*.slice'")
	report(evidence.RootCgroupMissing, "root-cgroup-missing",
		"The kubelet exits as it starts, because it takes the cgroup kubepods for missing. It does so too if the cgroup lacks one of "+
			"the controllers cpu, cpuset, hugetlb, memory and pids. On cgroup v2, the check shows those of the node and of each top-level cgroup.",
		"find /sys/fs/cgroup -maxdepth 2 -name cgroup.controllers | xargs grep -H .")
	// Most of those messages come inside one of these, perhaps on another line.
	if !slices.ContainsFunc(d.Findings, func(f *Finding) bool { return f.Fault == 4 }) {
		report(evidence.CgroupFailed, "cgroup-failed",
			"A pod's cgroup could not be set up, so the pod does not start, or runs without its limits. "+
				"The end of the message has the cause, and the check shows what systemd logged.",
			"journalctl -n 50 _PID=1")
	}
}

func (d *diagnosis) addSliceExists(s sign) {
	unit := s.Detail
	f := &Finding{
		Fault: 4, Kind: "slice-exists",
		Problem: fmt.Sprintf("The slice %s already exists, and the kubelet takes that for a failure, so no pod starts in it. "+
			"Stopping a slice kills what runs in it, so the way out stops it only if it is empty.", unit),
		Check:    command("systemctl status", unit),
		Commands: []string{fmt.Sprintf(`[ "$(%s)" = TasksCurrent=0 ] && %s`, command("systemctl show -p TasksCurrent", unit), command("systemctl stop", unit))},
	}
	if !strings.Contains(unit, "-pod") {
		f.Problem += " If it is not, drain the node first."
	}
	s.ID = ""
	d.add(f, unit, d.recordOf(s))
}
