//go:build linux

package limits

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/cgroups"
)

// Pod is cgroupsd.PodLimits.
type Pod struct {
	Memory        *int64
	CPUShares     *uint64
	CPUQuota      *int64
	CPUPeriod     *uint64
	HugePageLimit map[int64]int64
	Unified       map[string]string
	PidsLimit     int64
}

// TranslatePod is [Translate] for a pod. It asks for the values that the kubelet's
// own cgroup manager writes.
func TranslatePod(pod Pod, v2 bool, controllers []string) *Request {
	r := &cgroups.Resources{
		Memory: valueOf(pod.Memory), CpuShares: valueOf(pod.CPUShares),
		CpuQuota: valueOf(pod.CPUQuota), CpuPeriod: valueOf(pod.CPUPeriod),
	}
	if pod.PidsLimit > 0 {
		setPidsLimit(r, pod.PidsLimit)
	}
	if v2 {
		r.Unified = pod.Unified
		r.CpuWeight = linearWeight(r.CpuShares)
	}
	q := Translate(r, v2, controllers)
	if slices.Contains(controllers, "hugetlb") {
		q.podHugePages(pod.HugePageLimit)
	}
	return q
}

func valueOf[T int64 | uint64](p *T) T {
	if p == nil {
		return 0
	}
	return *p
}

// linearWeight maps shares of 2 to 262144 onto weights of 1 to 10000. The cgroups
// module has since moved to a curve, but the kubelet has not.
func linearWeight(shares uint64) uint64 {
	if shares < 2 {
		return 0
	}
	return 1 + (min(shares, 262144)-2)*9999/262142
}

// podHugePages limits every page size of the host, to 0 unless it is asked for.
func (q *Request) podHugePages(asked map[int64]int64) {
	first := len(q.fixed)
	for _, size := range cgroups.HugePageSizes() {
		q.hugetlb(&cgroups.HugepageLimit{Pagesize: size})
	}
	// A simulated cgroup tree need not have this machine's page sizes.
	for i := first; i < len(q.fixed); i++ {
		q.fixed[i].Optional = true
	}
	for _, size := range slices.Sorted(maps.Keys(asked)) {
		q.hugetlb(&cgroups.HugepageLimit{Pagesize: pageSizeName(size), Limit: q.amount("HugetlbLimit", asked[size])})
	}
}

// pageSizeName returns a size as it stands in the names of the kernel's files.
func pageSizeName(bytes int64) string {
	switch {
	case bytes%(1<<30) == 0:
		return fmt.Sprint(bytes>>30, "GB")
	case bytes%(1<<20) == 0:
		return fmt.Sprint(bytes>>20, "MB")
	case bytes%(1<<10) == 0:
		return fmt.Sprint(bytes>>10, "KB")
	}
	return fmt.Sprint(bytes, "B")
}

// IsDefault reports whether one of a pod's files is missing, or reads as it does
// in a new cgroup.
func IsDefault(file, text string) bool {
	amount, _, _ := strings.Cut(text, " ") // cpu.max goes on with the period
	n, ok := parseAmount(amount)
	if !ok {
		return text == ""
	}
	switch file {
	case "cpu.weight":
		return n == 100
	case "cpu.shares":
		return n == 1024
	case "cpu.cfs_period_us":
		return n == defaultPeriod
	case "memory.min", "memory.low":
		return n == 0
	}
	return signed(n) == -1
}
