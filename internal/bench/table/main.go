// Command table reads the output of go test -bench and prints a Markdown table
// of each figure beside its baseline's and its target. It pairs the benchmarks whose
// names end in /impl=crikit and /impl=peer, and takes medians over repeats.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func main() {
	if err := run(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "table:", err)
		os.Exit(1)
	}
}

// row is one measure of one benchmark.
type row struct {
	name, unit   string
	crikit, peer []float64
}

// rank puts the counts of calls first, and the rest in the table's order.
func (r *row) rank() int {
	if r.unit == "calls/op" {
		return -1
	}
	if i := slices.IndexFunc(order(), func(prefix string) bool { return strings.HasPrefix(r.name, prefix) }); i >= 0 {
		return i
	}
	return len(order())
}

func run(in io.Reader, out io.Writer) error {
	rows, err := parse(in)
	if err != nil {
		return err
	}
	table := "| Benchmark | Measure | crikit | Baseline | Ratio | Target | Met |\n|---|---|--:|--:|--:|---|---|\n"
	slices.SortStableFunc(rows, func(a, b *row) int { return a.rank() - b.rank() })
	for _, r := range rows {
		t, aimed := targetFor(r.name, r.unit)
		if len(r.crikit) == 0 || len(r.peer) == 0 && !t.absolute {
			return fmt.Errorf("%s has %s for only one side", r.name, r.unit)
		}
		if !aimed {
			continue
		}
		crikit := median(r.crikit)
		var peer float64
		var baseline, ratio string
		if len(r.peer) > 0 {
			peer = median(r.peer)
			baseline = number(peer)
		}
		if peer != 0 {
			ratio = number(crikit / peer)
		}
		met := "**no**"
		if t.met(crikit, peer) {
			met = "yes"
		}
		cells := []string{r.name, r.unit, number(crikit), baseline, ratio, t.text, met}
		table += "|" + strings.Join(cells, "|") + "|\n"
	}
	_, err = io.WriteString(out, table)
	return err
}

// parse returns the rows in the order in which they first appear.
func parse(in io.Reader) ([]*row, error) {
	result := regexp.MustCompile(`^Benchmark(\S+)/impl=(crikit|peer)(?:-\d+)?\s+\d+\s+(.*)`)
	var rows []*row
	lines := bufio.NewScanner(in)
	for lines.Scan() {
		m := result.FindStringSubmatch(lines.Text())
		if m == nil {
			continue
		}
		for pair := range slices.Chunk(strings.Fields(m[3]), 2) {
			value, err := strconv.ParseFloat(pair[0], 64)
			if err != nil || len(pair) != 2 {
				return nil, fmt.Errorf("not values and units: %q", m[0])
			}
			i := slices.IndexFunc(rows, func(r *row) bool { return r.name == m[1] && r.unit == pair[1] })
			if i < 0 {
				i, rows = len(rows), append(rows, &row{name: m[1], unit: pair[1]})
			}
			if r := rows[i]; m[2] == "crikit" {
				r.crikit = append(r.crikit, value)
			} else {
				r.peer = append(r.peer, value)
			}
		}
	}
	if lines.Err() == nil && len(rows) == 0 {
		return nil, errors.New("the input has no benchmark results")
	}
	return rows, lines.Err()
}

func median(values []float64) float64 {
	s := slices.Sorted(slices.Values(values))
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

// number keeps three digits, with k, M or G for the large ones.
func number(v float64) string {
	for _, suffix := range []string{"", "k", "M"} {
		if v < 999.5 {
			return strconv.FormatFloat(v, 'g', 3, 64) + suffix
		}
		v /= 1000
	}
	return strconv.FormatFloat(v, 'g', 3, 64) + "G"
}
