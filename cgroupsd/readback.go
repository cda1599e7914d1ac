//go:build linux

package cgroupsd

import (
	"fmt"

	"github.com/opencontainers/cgroups"
)

// readResources is the inverse of newRequest.
func readResources(t *tree, path string) (r cgroups.Resources, err error) {
	text := func(file string) string {
		s, e := readFile(t.file(path, file))
		if e != nil && !gone(e) {
			err = e
		}
		return s
	}
	number := func(file string) int64 {
		s := text(file)
		n, ok := parseAmount(s)
		if !ok && s != "" {
			err = fmt.Errorf("%s reads %q", file, s)
		}
		return signed(n)
	}
	r.CpusetCpus, r.CpusetMems = text("cpuset.cpus"), text("cpuset.mems")
	if n := number("pids.max"); n != 0 {
		setPidsLimit(&r, n)
	}
	if quota, period, ok := t.bandwidth(path); ok {
		r.CpuQuota, r.CpuPeriod = signed(quota), period
	}
	hugetlb := ".limit_in_bytes"
	if t.v2 {
		hugetlb = ".max"
		r.CpuWeight = uint64(number("cpu.weight"))
		r.Memory, r.MemoryReservation = number("memory.max"), number("memory.low")
		if text("memory.swap.max") != "" {
			if r.MemorySwap = number("memory.swap.max"); r.MemorySwap >= 0 && r.Memory > 0 {
				r.MemorySwap += r.Memory
			}
		}
	} else {
		r.CpuShares = uint64(number("cpu.shares"))
		r.Memory, r.MemoryReservation = number("memory.limit_in_bytes"), number("memory.soft_limit_in_bytes")
		r.MemorySwap = number("memory.memsw.limit_in_bytes")
	}
	for _, size := range t.hugePageSizes(path, hugetlb) {
		r.HugetlbLimit = append(r.HugetlbLimit, &cgroups.HugepageLimit{Pagesize: size, Limit: uint64(number("hugetlb." + size + hugetlb))})
	}
	return r, err
}
