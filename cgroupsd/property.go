//go:build linux

package cgroupsd

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/crikit/crikit/internal/systemdapi"
)

// property is a limit as systemd knows it.
type property struct {
	name  string // on D-Bus
	value dbus.Variant
	key   string // in a unit file
	// parse turns a unit file's text, empty for the default, into a form that
	// can be compared with canonical.
	parse     func(string) (string, bool)
	canonical string
	// recent marks one that not every systemd has. It is then left to cgroupfs.
	recent bool
	// rivals are the keys that systemd prefers to this one.
	rivals []string
}

// numberProperty has the value unset when no unit file mentions it.
func numberProperty(name string, n, unset uint64, parse func(string) (uint64, bool)) property {
	return property{
		name: name, key: name, value: dbus.MakeVariant(n), canonical: strconv.FormatUint(n, 10),
		parse: func(text string) (string, bool) {
			n, ok := unset, true
			if text != "" {
				n, ok = parse(text)
			}
			return strconv.FormatUint(n, 10), ok
		},
	}
}

func quotaProperty(perSecond uint64) property {
	p := numberProperty("CPUQuotaPerSecUSec", perSecond, unlimited, func(text string) (uint64, bool) {
		percent, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64)
		return uint64(math.Round(percent * onePercent)), err == nil
	})
	p.key = "CPUQuota"
	return p
}

func periodProperty(period uint64) property {
	p := numberProperty("CPUQuotaPeriodUSec", period, defaultPeriod, func(text string) (uint64, bool) {
		d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
		return uint64(d.Microseconds()), err == nil
	})
	p.key, p.recent = "CPUQuotaPeriodSec", true
	return p
}

func cpusetProperty(name string, mask []byte) property {
	return property{
		name: name, key: name, value: dbus.MakeVariant(mask), canonical: string(mask), recent: true,
		parse: func(text string) (string, bool) {
			mask, ok := parseCPUSet(text)
			return string(mask), ok
		},
	}
}

func parseWeight(text string) (uint64, bool) {
	if text == "idle" {
		return 0, true
	}
	return parseAmount(text)
}

func wire(properties []property) []systemdapi.Property {
	w := make([]systemdapi.Property, len(properties))
	for i, p := range properties {
		w[i] = systemdapi.Property{Name: p.name, Value: p.value}
	}
	return w
}

// accounting makes systemd keep the controllers that the kubelet reads.
func accounting(v2 bool) []systemdapi.Property {
	io := "BlockIOAccounting"
	if v2 {
		io = "IOAccounting"
	}
	return []systemdapi.Property{
		systemdapi.NewProperty("MemoryAccounting", true),
		systemdapi.NewProperty("CPUAccounting", true),
		systemdapi.NewProperty("TasksAccounting", true),
		systemdapi.NewProperty(io, true),
	}
}
