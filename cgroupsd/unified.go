//go:build linux

package cgroupsd

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Bounds on Resources.Unified. The kernel takes no more than a page at once.
const (
	maxUnifiedKeys  = 256
	maxUnifiedValue = 4096
)

// unified adds cgroup v2 files by name. They win over the typed fields.
func (q *request) unified(files map[string]string) {
	switch {
	case len(files) == 0:
		return
	case !q.v2:
		q.refuse("Unified", "it needs cgroup v2")
		return
	case len(files) > maxUnifiedKeys:
		q.refuse("Unified", "it has more than %d keys", maxUnifiedKeys)
		return
	}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		field, value := fmt.Sprintf("Unified[%.80q]", file), strings.TrimSpace(files[file])
		controller, rest, _ := strings.Cut(file, ".")
		switch {
		case controller == "" || rest == "" || len(file) > 255 || strings.ContainsAny(file, "/\x00"):
			q.refuse(field, "the key is not a file name of the form controller.parameter")
		case controller == "cgroup" && !strings.HasPrefix(rest, "max."), rest == "reclaim", rest == "pressure", strings.HasSuffix(rest, "peak"):
			q.refuse(field, "writing that file is an action, not a limit")
		case value == "" || len(value) > maxUnifiedValue:
			q.refuse(field, "the value is empty or longer than %d bytes", maxUnifiedValue)
		default:
			q.unifiedFile(field, file, value)
		}
	}
	// systemd keeps idleness in the weight, so one cannot change without the other.
	if i := q.index("cpu.idle"); i >= 0 && (q.fixed[i].value == "1") == (q.index("cpu.weight") >= 0) {
		q.refuse(q.fixed[i].field, "1 excludes a CPU weight, and 0 needs one")
	}
}

func (q *request) unifiedFile(field, file, value string) {
	number := func(text string) uint64 {
		n, ok := parseAmount(text)
		if !ok {
			q.refuse(field, "%.80q is not a number or max", text)
			return 1
		}
		return n
	}
	switch file {
	case "memory.min", "memory.low", "memory.high", "memory.max", "memory.swap.high", "memory.swap.max", "memory.zswap.max":
		q.memoryV2(field, file, number(value))
	case "pids.max":
		q.pids(field, number(value))
	case "cpu.weight":
		q.weight(field, number(value))
	case "cpuset.cpus", "cpuset.mems":
		q.cpuset(field, file, value)
	case "cpu.max":
		quota, period, hasPeriod := strings.Cut(value, " ")
		q.bandwidthField, q.quota = field, number(quota)
		if hasPeriod {
			q.period = number(strings.TrimSpace(period))
		}
		if q.quota == 0 || hasPeriod && q.period == 0 {
			q.refuse(field, "%q has a zero", value)
		}
	case "cpu.idle":
		l := textLimit(field, file, value)
		if value == "1" {
			l.properties = []property{numberProperty("CPUWeight", 0, 100, parseWeight)}
		}
		q.add(l)
	case "io.weight":
		// A bare number is the default weight, for which systemd has a property.
		var properties []property
		lines := strings.Split(value, "\n")
		for i, line := range lines {
			if n, err := strconv.ParseUint(strings.TrimPrefix(line, "default "), 10, 64); err == nil {
				lines[i] = fmt.Sprint("default ", n)
				properties = []property{q.weightProperty(field, "IOWeight", n)}
			}
		}
		l := textLimit(field, file, strings.Join(lines, "\n"))
		l.properties = properties
		q.add(l)
	default:
		parts := strings.Split(file, ".")
		if unit, ok := parsePageSize(parts[1]); ok && parts[0] == "hugetlb" {
			q.add(amountLimit(field, file, number(value), unit))
		} else {
			q.add(textLimit(field, file, value))
		}
	}
}
