package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/crikit/crikit/lifecycle"
)

// table reads the rows of one of crictl's tables.
type table struct {
	*listing
	columns []string
	seen    map[string]*record
}

// layouts has each table's columns as of crictl 1.34. Older versions lack some at
// the end, and older stats lack NAME.
var layouts = map[kind][]string{
	containers:     {"CONTAINER", "IMAGE", "CREATED", "STATE", "NAME", "ATTEMPT", "POD ID", "POD", "NAMESPACE"},
	sandboxes:      {"POD ID", "CREATED", "STATE", "NAME", "NAMESPACE", "ATTEMPT", "RUNTIME"},
	containerStats: {"CONTAINER", "NAME", "CPU %", "MEM", "DISK", "INODES", "SWAP"},
	sandboxStats:   {"POD", "POD ID", "CPU %", "MEM"},
}

var (
	gutter   = regexp.MustCompile(`\s*\t\s*|\s{2,}`)
	size     = regexp.MustCompile(`^[0-9.e+]+[kKMGTP]?i?B$`)
	percent  = regexp.MustCompile(`^\d+\.\d+$`)
	grepMark = regexp.MustCompile(`^(\S*:|\d+-)([0-9a-f]{13}|CONTAINER\s|POD\s)`) // from grep -n or -H
)

func newTable(k kind, columns []string) *table {
	return &table{listing: &listing{kind: k, table: true}, columns: columns, seen: map[string]*record{}}
}

// fromHeader starts a table at its header. It returns nil for any other line.
func fromHeader(line string) (*table, error) {
	if !strings.Contains(line, "CREATED") && !strings.Contains(line, "CPU") {
		return nil, nil
	}
	var columns []string
	for _, word := range words(line) {
		last := len(columns) - 1
		switch {
		case word == "ID" && last >= 0 && columns[last] == "CONTAINER":
		case word == "ID" && last >= 0 && (columns[last] == "SANDBOX" || columns[last] == "PODSANDBOX"):
			columns[last] = "POD ID"
		case (word == "ID" || word == "%") && last >= 0:
			columns[last] += " " + word
		default:
			columns = append(columns, word)
		}
	}
	has := func(column string) bool { return slices.Contains(columns, column) }
	switch {
	case has("CPU %") && has("MEM") && has("CONTAINER"):
		return newTable(containerStats, columns), nil
	case has("CPU %") && has("MEM") && has("POD ID"):
		return newTable(sandboxStats, columns), nil
	case !has("CREATED") || !has("CONTAINER") && !has("POD ID"):
		return nil, nil
	}
	for _, column := range []string{"STATE", "NAME", "ATTEMPT"} {
		if !has(column) {
			return nil, fmt.Errorf("the table lacks crictl's %s column", column)
		}
	}
	if has("CONTAINER") {
		return newTable(containers, columns), nil
	}
	return newTable(sandboxes, columns), nil
}

// fromRow starts a table whose header is gone, going by the shape of a row. It
// returns nil for any other line.
func fromRow(line string) *table {
	cells := words(line)
	if len(cells) > 2 && isAge(cells[1]) && !isState(sandboxes, cells[2]) {
		cells = slices.Insert(cells, 1, "") // no image
	}
	layout := func(k kind, columns []string) *table {
		// Columns past those known have no name, but every row must have them.
		return newTable(k, append(slices.Clone(columns), make([]string, len(cells))...)[:len(cells)])
	}
	stats := layouts[containerStats]
	switch {
	case len(cells) >= 6 && isAge(cells[2]) && isState(containers, cells[3]):
		return layout(containers, layouts[containers])
	case len(cells) == 6 && isAge(cells[1]) && isState(sandboxes, cells[2]):
		return newTable(sandboxes, layouts[sandboxes]) // RUNTIME may be empty in some rows.
	case len(cells) > 6 && isAge(cells[1]) && isState(sandboxes, cells[2]):
		return layout(sandboxes, layouts[sandboxes])
	case len(cells) == 4 && percent.MatchString(cells[2]) && size.MatchString(cells[3]):
		return layout(sandboxStats, layouts[sandboxStats])
	case len(cells) >= 6 && percent.MatchString(cells[2]) && size.MatchString(cells[3]):
		return layout(containerStats, stats)
	case len(cells) == 5 && percent.MatchString(cells[1]) && size.MatchString(cells[2]):
		return layout(containerStats, slices.Concat(stats[:1], stats[2:]))
	}
	return nil
}

func isState(k kind, word string) bool {
	_, ok := parseState(k, word)
	return ok
}

// words splits a row at white space, however much of it survived, but keeps an
// age such as "About a minute ago" whole.
func words(line string) []string {
	if strings.ContainsAny(line[:max(0, strings.IndexAny(line, " \t"))], ":-") {
		line = grepMark.ReplaceAllString(line, "$2")
	}
	cells := strings.Fields(line)
	end := slices.Index(cells, "ago") + 1
	for _, n := range []int{5, 4, 3} {
		if end >= n {
			if age := strings.Join(cells[end-n:end], " "); isAge(age) {
				return slices.Replace(cells, end-n, end, age)
			}
		}
	}
	return cells
}

// cells returns one cell for each column.
func (t *table) cells(line string) ([]string, error) {
	cells := words(line)
	if i := slices.Index(t.columns, "IMAGE"); i >= 0 && i < len(cells) && isAge(cells[i]) {
		cells = slices.Insert(cells, i, "")
	}
	if last := len(t.columns) - 1; len(cells) == last && t.columns[last] == "RUNTIME" {
		cells = append(cells, "")
	}
	if len(cells) == len(t.columns) {
		return cells, nil
	}
	// A cell may hold a space.
	if spaced := gutter.Split(line, -1); len(cells) > len(t.columns) && len(spaced) == len(t.columns) {
		return spaced, nil
	}
	return nil, fmt.Errorf("it has %d columns where the table has %d (is it wrapped, or cut short?)", len(cells), len(t.columns))
}

// add reads a row.
func (t *table) add(line string) error {
	cells, err := t.cells(line)
	if err != nil {
		return err
	}
	cell := func(column string) string {
		if i := slices.Index(t.columns, column); i >= 0 {
			return cells[i]
		}
		return ""
	}
	r := &record{sandbox: cell("POD ID"), podRef: podRef{namespace: cell("NAMESPACE"), pod: cell("POD")}}
	switch t.kind {
	case sandboxes:
		r.ID, r.isSandbox, r.pod = r.sandbox, true, cell("NAME")
	case sandboxStats:
		r.ID, r.isSandbox = r.sandbox, true
	default:
		r.ID, r.name = cell("CONTAINER"), cell("NAME")
		if r.pod == "unknown" && (r.namespace == "unknown" || r.namespace == "") {
			r.podRef = podRef{} // crictl's word for a missing label
		}
	}
	if len(r.ID) >= shortID && r.sandbox != "" && len(r.sandbox) < shortID {
		return errors.New("its POD ID is cut short")
	}
	if t.kind.isStats() {
		if !size.MatchString(cell("MEM")) {
			return errors.New("its MEM is not a size")
		}
		r.inUse = cell("MEM") != "0B"
	} else if err := readInstance(&r.Instance, t.kind, cell); err != nil {
		return err
	}

	if first := t.seen[r.ID]; first == nil {
		t.seen[r.ID], t.records = r, append(t.records, r)
	} else if first.State != r.State || first.Attempt != r.Attempt || first.name != r.name || first.sandbox != r.sandbox {
		return errors.New("an earlier row has its ID and says otherwise (are these two listings run together?)")
	}
	return nil
}

// tableNow stands for the moment at which a table was printed.
var tableNow = time.Unix(1<<32, 0)

func readInstance(in *lifecycle.Instance, k kind, cell func(string) string) error {
	var ok bool
	if in.State, ok = parseState(k, cell("STATE")); !ok {
		return errors.New("its STATE is not one of crictl's")
	}
	attempt, err := strconv.ParseUint(cell("ATTEMPT"), 10, 32)
	if err != nil {
		return errors.New("its ATTEMPT is not a number")
	}
	in.Attempt = int(attempt)
	age, ok := parseAge(cell("CREATED"))
	if !ok {
		return errors.New(`its CREATED is not an age such as "5 minutes ago"`)
	}
	// containerd lists some unknown containers with no time, which is 1970.
	if in.State != lifecycle.Unknown || age < 50*year {
		in.CreatedAt = tableNow.Add(-age)
	}
	return nil
}

// finish breaks the ties between ages. crictl sorts by the exact time, newest
// first, so the order of rows does that, unless the ages show that it was changed.
func (t *table) finish() {
	dated := slices.DeleteFunc(slices.Clone(t.records), func(r *record) bool { return r.CreatedAt.IsZero() })
	t.shuffled = !slices.IsSortedFunc(dated, func(a, b *record) int { return b.CreatedAt.Compare(a.CreatedAt) })
	if t.shuffled {
		return
	}
	for i, r := range dated {
		r.CreatedAt = r.CreatedAt.Add(-time.Duration(i))
	}
}
