package main

import (
	"strconv"
	"strings"
	"time"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

var units = map[string]time.Duration{
	"second": time.Second, "minute": time.Minute, "hour": time.Hour,
	"day": day, "week": 7 * day, "month": 30 * day, "year": year,
}

// parseAge reads the CREATED cell of a table. A time in the future, as after a
// step of the clock, is printed as less than a second ago.
func parseAge(cell string) (time.Duration, bool) {
	cell, ok := strings.CutSuffix(cell, " ago")
	if !ok {
		return 0, false
	}
	switch cell = strings.ToLower(cell); cell {
	case "less than a second":
		return 0, true
	case "about a minute":
		return time.Minute, true
	case "about an hour":
		return time.Hour, true
	}
	count, name, _ := strings.Cut(cell, " ")
	unit := units[strings.TrimSuffix(name, "s")]
	if unit == 0 {
		return 0, false
	}
	n, err := strconv.ParseUint(count, 10, 16)
	return min(time.Duration(n), 290*year/unit) * unit, err == nil
}

func isAge(cell string) bool {
	_, ok := parseAge(cell)
	return ok
}
