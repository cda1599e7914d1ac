package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
)

const (
	// The columns make lines of 100 at most.
	whatWidth = 29
	cellWidth = 32 // a mark, and then text
	markWidth = len("FAULT ")
)

const fakes = `Real: the library, gRPC, D-Bus framing, and the processes that terminate stops.
Fake: the kubelet, the runtime, systemd and its cgroup files. For real ones, see internal/e2e/run.`

type result struct {
	observation
	err error
}

func (r result) skipped() bool { return errors.Is(r.err, errors.ErrUnsupported) }

func (r result) lines() []string {
	mark, text := "FAULT", r.text
	switch {
	case r.err != nil:
		mark, text = "ERROR", r.err.Error()
	case r.healthy:
		mark = "ok"
	}
	lines := wrap(text, cellWidth-markWidth)
	for i := range lines {
		lines[i] = fmt.Sprintf("%-*s%s", markWidth, mark, lines[i])
		mark = ""
	}
	return lines
}

type row struct {
	scenario
	without, with result
}

// report prints the rows, and returns whether each that ran had its fault and
// its fix.
func report(out io.Writer, rows []row) bool {
	columns(out, []string{"SCENARIO"}, []string{"WITHOUT CRIKIT"}, []string{"WITH CRIKIT"})
	var ran, faults, fixed int
	for i, r := range rows {
		if i == 0 || r.fault != rows[i-1].fault {
			fmt.Fprintf(out, "\n%s\n", r.fault)
		}
		what := wrap(r.what, whatWidth)
		if r.without.skipped() && r.with.skipped() {
			columns(out, what, wrap("Not run on this system: "+r.without.err.Error(), 2*cellWidth), nil)
			continue
		}
		columns(out, what, r.without.lines(), r.with.lines())
		ran++
		if r.without.err == nil && !r.without.healthy {
			faults++
		}
		if r.with.err == nil && r.with.healthy {
			fixed++
		}
	}
	ok := faults == ran && fixed == ran
	summary := fmt.Sprintf("Ran %d of %d scenarios: %d went wrong without crikit, %d went right with it.", ran, len(rows), faults, fixed)
	if !ok {
		summary = "FAILED. " + summary
	}
	fmt.Fprintf(out, "\n%s\n%s\n", summary, fakes)
	return ok
}

func columns(out io.Writer, what, without, with []string) {
	at := func(lines []string, i int) string {
		if i < len(lines) {
			return lines[i]
		}
		return ""
	}
	for i := range max(len(what), len(without), len(with)) {
		line := fmt.Sprintf("   %-*s  %-*s  %s", whatWidth, at(what, i), cellWidth, at(without, i), at(with, i))
		fmt.Fprintln(out, strings.TrimRight(line, " "))
	}
}

// wrap breaks text into lines of at most limit bytes: at its newlines, at spaces
// and, failing those, anywhere.
func wrap(text string, limit int) (lines []string) {
	for _, rest := range strings.Split(text, "\n") {
		for len(rest) > limit {
			cut := strings.LastIndexByte(rest[:limit+1], ' ')
			if cut <= 0 {
				cut = limit
			}
			lines, rest = append(lines, rest[:cut]), strings.TrimLeft(rest[cut:], " ")
		}
		lines = append(lines, rest)
	}
	return lines
}

// count is "1 signal" or "2 signals".
func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}
