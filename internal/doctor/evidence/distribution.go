package evidence

import "strings"

// Distribution is a Kubernetes distribution whose nodes have no systemd units
// named kubelet and containerd.
type Distribution struct {
	// Service says what to restart in place of either.
	Service string
	// RuntimeLog is a command that prints containerd's log.
	RuntimeLog string

	marks []string
}

var distributions = []Distribution{
	{
		Service: "the k3s or k3s-agent service", RuntimeLog: "cat /var/lib/rancher/k3s/agent/containerd/containerd.log",
		marks: []string{"k3s[", "k3s version", "/rancher/k3s/", "+k3s", "k3s crictl", "k3s ctr", "/run/k3s/"},
	},
	{
		Service: "the rke2-server or rke2-agent service", RuntimeLog: "cat /var/lib/rancher/rke2/agent/containerd/containerd.log",
		marks: []string{"rke2[", "/rancher/rke2/", "+rke2r"},
	},
	{
		Service: "the k0sworker or k0scontroller service", RuntimeLog: "journalctl -u k0sworker -u k0scontroller",
		marks: []string{"k0s[", "+k0s", "k0s ctr", "/run/k0s/", "/var/lib/k0s/"},
	},
	{
		Service: "snap.microk8s.daemon-containerd for the runtime, or snap.microk8s.daemon-kubelite for the kubelet", RuntimeLog: "journalctl -u snap.microk8s.daemon-containerd",
		marks: []string{"microk8s.daemon-", "/snap/microk8s/", "microk8s ctr", "microk8s kubectl"},
	},
}

// DistributionMarks returns the words that show a distribution.
func DistributionMarks() (marks []string) {
	for _, d := range distributions {
		marks = append(marks, d.marks...)
	}
	return marks
}

// NoteDistribution looks in a word or a path for the mark of a distribution.
// RKE2 is built on k3s and has some of its marks, so its own are final.
func (s *Set) NoteDistribution(text string) {
	for i := range distributions {
		for _, mark := range distributions[i].marks {
			if (s.Distribution == nil || i > 0) && strings.Contains(text, mark) {
				s.Distribution = &distributions[i]
			}
		}
	}
}
