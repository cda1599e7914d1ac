package main

import (
	"fmt"
	"strings"
)

// target is what one measure of some benchmarks aims at.
type target struct {
	text string
	met  func(crikit, peer float64) bool
}

func timesAsFast(n float64) target {
	return target{fmt.Sprintf("%g times as fast (ratio ≤ %.2f)", n, 1/n), func(crikit, peer float64) bool { return crikit*n <= peer }}
}

func ratioAtMost(n float64) target {
	return target{fmt.Sprintf("ratio ≤ %g", n), func(crikit, peer float64) bool { return crikit <= peer*n }}
}

func under(n float64, text string) target {
	return target{text, func(crikit, _ float64) bool { return crikit < n }}
}

func targetFor(name, unit string) (target, bool) {
	about10 := ratioAtMost(12.5)
	about10.text = "about 10 (" + about10.text + ")"
	for _, t := range []struct {
		prefix, unit string
		target
	}{
		{"ReserveRelease/", "ns/op", ratioAtMost(1)},
		{"ReserveRelease/", "allocs/op", under(1, "none")},
		{"Shrink/", "kept-B", under(1e6, "under 1 MB")},
		{"Dedupe/", "ns/op", timesAsFast(2.5)},
		{"Dedupe/entries=25000", "allocs/op", under(250, "under 1 for each 100 entries")},
		{"Doctor/", "ns/op", about10},
		{"Doctor/", "B/op", about10},
		{"Proxy/", "ns/op", ratioAtMost(2.5)},
		{"LateHandler/", "ns/op", under(100e6, "within 100 ms")},
		{"Slices/create-", "ns/op", timesAsFast(1.2)},
		{"Slices/create32-", "ns/op", timesAsFast(1.7)},
		{"Slices/unchanged-", "ns/op", timesAsFast(3)},
	} {
		if strings.HasPrefix(name, t.prefix) && unit == t.unit {
			return t.target, true
		}
	}
	return target{}, false
}
