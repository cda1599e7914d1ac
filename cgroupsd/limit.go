//go:build linux

package cgroupsd

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// limit is one cgroup file as it should be.
type limit struct {
	field string // of cgroups.Resources, for errors
	file  string
	value string
	// holds reports whether the file's text is the value, after rounding.
	holds func(text string) bool
	// properties make systemd write the same, now and after a reload.
	properties []property
	// optional marks a file that not every kernel has, and whose absence
	// loses nothing.
	optional bool
	// seen means that the file was found to hold, and nothing has changed since.
	seen bool
}

// explain names the limit in an error from its file.
func (l *limit) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return invalidf("%s: the kernel has no such limit: %w", l.field, err)
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ERANGE):
		return invalidf("%s: the kernel refuses %q: %w", l.field, l.value, err)
	}
	return fmt.Errorf("%s: set %q: %w", l.field, l.value, err)
}

// amountLimit is a number that the kernel rounds down to a multiple of unit.
func amountLimit(field, file string, n, unit uint64, properties ...property) limit {
	value := strconv.FormatUint(n/unit*unit, 10)
	if n == unlimited {
		value = "max"
		if strings.HasSuffix(file, "_in_bytes") || strings.HasSuffix(file, "_us") {
			value = "-1"
		}
	}
	return limit{field: field, file: file, value: value, properties: properties, holds: func(text string) bool {
		have, ok := parseAmount(text)
		return ok && min(have, math.MaxInt64)/unit == min(n, math.MaxInt64)/unit
	}}
}

func bytesLimit(field, file string, n uint64, properties ...property) limit {
	return amountLimit(field, file, n, uint64(os.Getpagesize()), properties...)
}

// textLimit is a file that systemd does not know.
func textLimit(field, file, value string) limit {
	return limit{field: field, file: file, value: value, holds: func(text string) bool { return containsLines(text, value) }}
}

// CPU bandwidth, in microseconds.
const (
	oneSecond     = 1_000_000
	onePercent    = oneSecond / 100
	defaultPeriod = 100_000
	// minBandwidth is the kernel's least quota and period.
	minBandwidth = 1000
	// maxPercent is the most that systemd can read back from a unit file.
	maxPercent = math.MaxInt32 / 100
)

// bandwidthLimits turns a quota and a period into limits. A zero quota is one
// that was not asked for and does not exist now.
func bandwidthLimits(v2 bool, field string, quota, period uint64) ([]limit, error) {
	if period < minBandwidth || period > oneSecond {
		return nil, invalidf("%s: the period %d is not between %d and %d", field, period, minBandwidth, oneSecond)
	}
	properties := []property{periodProperty(period)}
	switch {
	case quota == unlimited:
		properties = append(properties, quotaProperty(unlimited))
	case quota > maxPercent*period/100:
		return nil, invalidf("%s: the quota %d is more than systemd can store", field, quota)
	case quota > 0:
		// systemd stores whole percents, so anything finer would change at
		// the next reload.
		percent := (quota*oneSecond/period + onePercent - 1) / onePercent
		if percent*period/100 < minBandwidth {
			return nil, invalidf("%s: the quota %d is less than %d", field, quota, minBandwidth)
		}
		quota = percent * period / 100
		properties = append(properties, quotaProperty(percent*onePercent))
	}

	if !v2 {
		limits := []limit{amountLimit(field, "cpu.cfs_period_us", period, 1, properties[0])}
		if quota > 0 {
			limits = append(limits, amountLimit(field, "cpu.cfs_quota_us", quota, 1, properties[1]))
		}
		return limits, nil
	}
	value := fmt.Sprintf("%d %d", quota, period)
	if quota == 0 || quota == unlimited {
		value = fmt.Sprintf("max %d", period)
	}
	return []limit{{field: field, file: "cpu.max", value: value, properties: properties, holds: func(text string) bool {
		return text == value || quota == 0 && strings.HasSuffix(text, strings.TrimPrefix(value, "max"))
	}}}, nil
}
