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
		marks: []string{"k3s[", "/rancher/k3s/", "+k3s", "k3s crictl", "k3s ctr", "/run/k3s/"},
	},
	{
		Service: "the rke2-server or rke2-agent service", RuntimeLog: "cat /var/lib/rancher/rke2/agent/containerd/containerd.log",
		marks: []string{"rke2[", "/rancher/rke2/", "+rke2r"},
	},
}

// NoteDistribution looks in a line or a path for the mark of a distribution.
// RKE2 is built on k3s and has some of its marks, so its own are final.
func (s *Set) NoteDistribution(text string) {
	if !strings.Contains(text, "k3s") && !strings.Contains(text, "rke2") {
		return
	}
	for i := range distributions {
		for _, mark := range distributions[i].marks {
			if (s.Distribution == nil || i > 0) && strings.Contains(text, mark) {
				s.Distribution = &distributions[i]
			}
		}
	}
}
