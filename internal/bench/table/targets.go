package main

import (
	"fmt"
	"strings"
)

// target is what one measure of some benchmarks aims at.
type target struct {
	text string
	met  func(crikit, peer float64) bool
	// absolute is set if the target needs no baseline.
	absolute bool
}

// order is that of the table: first what a user feels.
func order() []string {
	return []string{"Interceptor", "Proxy", "Slices", "LateHandler", "Stops", "Doctor"}
}

func timesAsFast(n float64) target {
	return ratioAtMost(1 / n).worded(fmt.Sprintf("%g times as fast", n))
}

func ratioAtMost(n float64) target {
	return target{text: fmt.Sprintf("≤%g", n), met: func(crikit, peer float64) bool { return crikit <= peer*n }}
}

func under(n float64, text string) target {
	return target{text: text, met: func(crikit, _ float64) bool { return crikit < n }, absolute: true}
}

func (t target) worded(text string) target {
	t.text = text
	return t
}

func targetFor(name, unit string) (target, bool) {
	noExtraCall, oneExtraCall := ratioAtMost(1), ratioAtMost(2)
	for _, t := range []struct {
		prefix, unit string
		target
	}{
		{"Doctor/log", "ns/op", ratioAtMost(15)},
		{"ReserveRelease/", "ns/op", ratioAtMost(2.5)},
		{"Dedupe/", "ns/op", ratioAtMost(1)},
		{"Doctor/", "ns/op", ratioAtMost(12.5)},
		{"Doctor/log", "peak-B", under(100e6, "under 100 MB")},
		{"StopsWithoutHandler/", "cores", under(0.15, "under 0.15")},
		{"Proxy/status", "ns/op", ratioAtMost(2.5)},
		{"Proxy/status", "calls/op", noExtraCall},
		{"Proxy/list-1000", "ns/op", ratioAtMost(1.8)},
		{"Proxy/list-1000", "calls/op", noExtraCall},
		{"Proxy/create-500", "cpu-ns/op", ratioAtMost(3)},
		{"Proxy/create-500", "calls/op", oneExtraCall},
		{"ProxyMemory/", "peak-B", under(60e6, "under 60 MB")},
		{"ProxyListings/", "peak-B", ratioAtMost(2)},
		{"Interceptor/create-500", "cpu-ns/op", ratioAtMost(3)},
		{"Interceptor/create-500", "calls/op", oneExtraCall},
		{"Interceptor/", "ns/op", ratioAtMost(1.2)},
		{"Interceptor/", "calls/op", noExtraCall},
		{"InterceptorMemory/", "kept-B", ratioAtMost(1.25)},
		{"LateHandler/", "ns/op", under(100e6, "under 100 ms")},
		{"Slices/create-", "ns/op", timesAsFast(1.2)},
		{"Slices/create32-", "ns/op", timesAsFast(1.4)},
		{"Slices/unchanged-", "ns/op", timesAsFast(4)},
	} {
		if strings.HasPrefix(name, t.prefix) && unit == t.unit {
			return t.target, true
		}
	}
	return target{}, false
}
