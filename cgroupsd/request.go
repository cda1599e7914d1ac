//go:build linux

package cgroupsd

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/opencontainers/cgroups"
)

// maxPids is the kernel's PID_MAX_LIMIT.
const maxPids = 1 << 22

// request is a cgroups.Resources, checked and translated for one host.
type request struct {
	v2    bool
	fixed []limit
	// The CPU bandwidth is translated later: where one half is zero, the
	// other's meaning depends on the slice.
	quota, period  uint64
	bandwidthField string
	errs           []error
}

func newRequest(t *tree, r *cgroups.Resources) (*request, error) {
	q := &request{v2: t.v2, bandwidthField: "CpuQuota and CpuPeriod"}
	if r == nil {
		return q, nil
	}
	if err := refuseOtherFields(reflect.ValueOf(*r), r.SkipDevices); err != nil {
		return nil, err
	}
	q.memory(r)
	q.cpu(r)
	if n, ok := pidsLimit(r); ok {
		q.pids("PidsLimit", uint64(max(n, -1)))
	}
	if r.CpusetCpus != "" {
		q.cpuset("CpusetCpus", "cpuset.cpus", r.CpusetCpus)
	}
	if r.CpusetMems != "" {
		q.cpuset("CpusetMems", "cpuset.mems", r.CpusetMems)
	}
	for _, h := range r.HugetlbLimit {
		q.hugetlb(h)
	}
	q.unified(r.Unified)
	if q.period != 0 {
		_, err := bandwidthLimits(q.v2, q.bandwidthField, q.quota, q.period)
		q.errs = append(q.errs, err)
	}
	if q.quota != 0 || q.period != 0 {
		q.requireController(t, q.bandwidthField, "cpu")
	}
	for _, l := range q.fixed {
		q.requireController(t, l.field, controllerOf(l.file))
	}
	return q, errors.Join(q.errs...)
}

// limits completes the request with what must be kept of the slice at path.
func (q *request) limits(t *tree, path string) ([]limit, error) {
	limits := slices.Clone(q.fixed)
	// systemd clears this file whenever it is given a property.
	if q.v2 && q.index("memory.oom.group") < 0 {
		if text, _ := readFile(t.file(path, "memory.oom.group")); text == "1" {
			limits = append(limits, textLimit("memory.oom.group", "memory.oom.group", text))
		}
	}
	if q.quota == 0 && q.period == 0 {
		return limits, nil
	}
	quota, period := q.quota, q.period
	if quota == 0 || period == 0 {
		if haveQuota, havePeriod, ok := t.bandwidth(path); ok {
			period = cmp.Or(period, havePeriod)
			if haveQuota != unlimited {
				quota = cmp.Or(quota, haveQuota)
			}
		}
	}
	bandwidth, err := bandwidthLimits(q.v2, q.bandwidthField, quota, cmp.Or(period, defaultPeriod))
	return append(limits, bandwidth...), err
}

// refuseOtherFields goes by reflection so that it also refuses the fields that
// later versions of the cgroups module add.
func refuseOtherFields(r reflect.Value, skipDevices bool) error {
	var refused []string
	for i := range r.NumField() {
		name, v := r.Type().Field(i).Name, r.Field(i)
		switch name {
		case "Memory", "MemoryReservation", "MemorySwap", "CpuShares", "CpuWeight", "CpuQuota", "CpuPeriod",
			"CpusetCpus", "CpusetMems", "PidsLimit", "HugetlbLimit", "Unified", "SkipDevices", "SkipFreezeOnSet":
			continue
		}
		empty := v.IsZero() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
		if !empty && (name != "Devices" || !skipDevices) {
			refused = append(refused, name)
		}
	}
	if len(refused) > 0 {
		return invalidf("%s cannot be applied to a slice", strings.Join(refused, ", "))
	}
	return nil
}

func (q *request) refuse(field, format string, args ...any) {
	q.errs = append(q.errs, invalidf("%s: "+format, append([]any{field}, args...)...))
}

func (q *request) requireController(t *tree, field, controller string) {
	if controller != "cgroup" && !slices.Contains(t.controllers, controller) {
		q.refuse(field, "the host has no %s controller", controller)
	}
}

func (q *request) index(file string) int {
	return slices.IndexFunc(q.fixed, func(l limit) bool { return l.file == file })
}

// add replaces any earlier limit for the same file.
func (q *request) add(l limit) {
	if i := q.index(l.file); i >= 0 {
		q.fixed[i] = l
	} else {
		q.fixed = append(q.fixed, l)
	}
}

func (q *request) amount(field string, n int64) uint64 {
	if n < -1 {
		q.refuse(field, "%d is negative, and not -1", n)
		return 0
	}
	return uint64(n)
}

func (q *request) memory(r *cgroups.Resources) {
	memory := q.amount("Memory", r.Memory)
	total := q.amount("MemorySwap", r.MemorySwap)
	low := q.amount("MemoryReservation", r.MemoryReservation)
	if total != 0 && total < memory && (memory != unlimited || !q.v2) {
		q.refuse("MemorySwap", "%d counts memory and swap together, and is less than Memory", total)
		return
	}
	if !q.v2 {
		q.memoryV1(memory, total, low)
		return
	}
	if memory != 0 {
		q.memoryV2("Memory", "memory.max", memory)
	}
	if low != 0 {
		q.memoryV2("MemoryReservation", "memory.low", low)
	}
	switch {
	case total == 0:
	case total == unlimited || memory == unlimited:
		q.memoryV2("MemorySwap", "memory.swap.max", total)
	case memory == 0:
		q.refuse("MemorySwap", "it counts memory and swap together, so it needs Memory")
	default:
		q.memoryV2("MemorySwap", "memory.swap.max", total-memory)
	}
}

func (q *request) memoryV1(memory, total, low uint64) {
	if memory != 0 {
		p := numberProperty("MemoryLimit", memory, unlimited, parseAmount)
		p.rivals = []string{"MemoryMax", "MemoryHigh", "MemoryLow", "MemoryMin", "MemorySwapMax"}
		q.add(bytesLimit("Memory", "memory.limit_in_bytes", memory, p))
	}
	if memory == unlimited {
		total = unlimited // the kernel allows no total below the memory limit
	}
	if total != 0 {
		l := bytesLimit("MemorySwap", "memory.memsw.limit_in_bytes", total)
		l.optional = total == unlimited
		q.add(l)
	}
	if low != 0 {
		q.add(bytesLimit("MemoryReservation", "memory.soft_limit_in_bytes", low))
	}
}

func (q *request) memoryV2(field, file string, n uint64) {
	if n == 0 && (file == "memory.high" || file == "memory.max") {
		q.refuse(field, "systemd takes no limit of 0")
	}
	l := bytesLimit(field, file, n)
	through := func(name string, unset uint64, recent bool) {
		p := numberProperty(name, n, unset, parseAmount)
		p.recent = recent
		l.properties = []property{p}
	}
	switch file {
	case "memory.min":
		through("MemoryMin", 0, true)
	case "memory.low":
		through("MemoryLow", 0, false)
	case "memory.high":
		through("MemoryHigh", unlimited, false)
	case "memory.max":
		through("MemoryMax", unlimited, false)
	case "memory.swap.max":
		through("MemorySwapMax", unlimited, false)
		l.optional = n == unlimited
	case "memory.zswap.max":
		through("MemoryZSwapMax", unlimited, true)
	}
	q.add(l)
}

func (q *request) cpu(r *cgroups.Resources) {
	q.quota, q.period = q.amount("CpuQuota", r.CpuQuota), r.CpuPeriod
	switch {
	case q.v2 && r.CpuWeight != 0:
		q.weight("CpuWeight", r.CpuWeight)
	case r.CpuShares == 0:
		if r.CpuWeight != 0 {
			q.refuse("CpuWeight", "cgroup v1 takes CpuShares")
		}
	case r.CpuShares < 2 || r.CpuShares > 262144:
		q.refuse("CpuShares", "%d is not between 2 and 262144", r.CpuShares)
	case q.v2:
		q.weight("CpuShares", cgroups.ConvertCPUSharesToCgroupV2Value(r.CpuShares))
	default:
		p := numberProperty("CPUShares", r.CpuShares, 1024, parseAmount)
		p.rivals = []string{"CPUWeight"}
		q.add(amountLimit("CpuShares", "cpu.shares", r.CpuShares, 1, p))
	}
}

func (q *request) weight(field string, n uint64) {
	q.add(amountLimit(field, "cpu.weight", n, 1, q.weightProperty(field, "CPUWeight", n)))
}

func (q *request) weightProperty(field, name string, n uint64) property {
	if n < 1 || n > 10000 {
		q.refuse(field, "%d is not between 1 and 10000", n)
	}
	return numberProperty(name, n, 100, parseWeight)
}

func (q *request) pids(field string, n uint64) {
	if n > maxPids && n != unlimited {
		q.refuse(field, "%d is more than the kernel's %d", n, maxPids)
	}
	n = max(n, 1) // systemd refuses 0, and 1 forbids forking as well
	q.add(amountLimit(field, "pids.max", n, 1, numberProperty("TasksMax", n, unlimited, parseAmount)))
}

func (q *request) cpuset(field, file, list string) {
	mask, ok := parseCPUSet(list)
	if !ok || len(mask) == 0 {
		q.refuse(field, "%.80q is not a list such as 0-3,8 of numbers below %d", list, maxCPUs)
		return
	}
	l := limit{field: field, file: file, value: strings.TrimSpace(list), holds: func(text string) bool {
		have, _ := parseCPUSet(text)
		return slices.Equal(have, mask)
	}}
	if name := "AllowedCPUs"; q.v2 {
		if file == "cpuset.mems" {
			name = "AllowedMemoryNodes"
		}
		l.properties = []property{cpusetProperty(name, mask)}
	}
	q.add(l)
}

func (q *request) hugetlb(h *cgroups.HugepageLimit) {
	if h == nil {
		q.refuse("HugetlbLimit", "an entry is nil")
		return
	}
	unit, ok := parsePageSize(h.Pagesize)
	if !ok {
		q.refuse("HugetlbLimit", "%.80q is not a page size such as 2MB", h.Pagesize)
		return
	}
	prefix, suffix := "hugetlb."+h.Pagesize, ".limit_in_bytes"
	if q.v2 {
		suffix = ".max"
	}
	q.add(amountLimit("HugetlbLimit", prefix+suffix, h.Limit, unit))
	reserved := amountLimit("HugetlbLimit", prefix+".rsvd"+suffix, h.Limit, unit)
	reserved.optional = true
	q.add(reserved)
}

func parsePageSize(text string) (uint64, bool) {
	amount, hasB := strings.CutSuffix(text, "B")
	n, ok := parseAmount(amount)
	return n, ok && hasB && n > 0 && n != unlimited
}

// pidsLimit reads a field that is an int64 in some versions of the cgroups
// module, with zero for unset, and a pointer in later ones.
func pidsLimit(r *cgroups.Resources) (n int64, set bool) {
	v := reflect.ValueOf(r.PidsLimit)
	if v.IsZero() {
		return 0, false
	}
	return reflect.Indirect(v).Int(), true
}

func setPidsLimit(r *cgroups.Resources, n int64) {
	switch field := any(&r.PidsLimit).(type) {
	case *int64:
		*field = n
	case **int64:
		*field = &n
	}
}
