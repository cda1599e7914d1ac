// Package table reads crictl's tables, with or without their headers, and
// passes over prose and other tools' tables.
package table

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/lifecycle"
)

var (
	usage  = regexp.MustCompile(`^\d+\.\d+ [0-9.e+]+[kKMGTP]?i?B$`)                      // CPU % and MEM
	mark   = regexp.MustCompile(`^(\S*:|\d+-|[-*!]\s*)([0-9a-f]{13}|CONTAINER\s|POD\s)`) // from grep -n or -H, or a diff
	middle = regexp.MustCompile(`ago\W+(Created|Running|Exited|Unknown|(Not)?Ready|(CONTAINER|SANDBOX)_\w+)[\s|,;"]+\w\S*\W+(\S+\W+)?\d+\b`)
	start  = regexp.MustCompile(`^\W{0,8}[0-9a-f]{13}(\s\s|\t|\s*\|)`)
	stump  = regexp.MustCompile(`^([0-9a-f]+$|[0-9a-f]{64}\s)`) // a cut row, if it is right below a whole one

	errJoined = errors.New("the rows of a table are run together; give it with its line breaks")
)

// Reader reads the tables of one file into a set.
type Reader struct {
	Set *evidence.Set
	// Sorted says that the next table went through sort.
	Sorted bool

	open     *table
	adjacent bool // the line above was the open table's
}

type table struct {
	evidence.Listing
	columns  []string
	headless bool
	seen     map[string]*evidence.Record
}

// Read reports whether a line is a table's, and fails if it is a damaged one.
func (r *Reader) Read(line string) (taken bool, err error) {
	adjacent := r.adjacent
	defer func() { r.adjacent = taken }()
	if !adjacent && !mayBeTable(line) {
		return false, nil
	}
	cells := words(line[:min(len(line), 4<<10)])
	rows := len(middle.FindAllStringIndex(line, 2))
	switch t, err := fromHeader(cells); {
	case rows > 1, t != nil && strings.ContainsAny(strings.Join(cells, ""), "0123456789"):
		return false, errJoined
	case err != nil:
		return false, err
	case t != nil && adjacent && r.open.headless && r.open.Kind == t.Kind:
		r.Sorted = true // The header was sorted in among the rows.
		return true, nil
	case t != nil:
		return true, r.begin(t)
	}

	cause := errors.New("it is not in crictl's form")
	for _, t := range []*table{r.open, fromRow(cells)} {
		if t == nil || t != r.open && r.open != nil && t.Kind == r.open.Kind {
			continue
		}
		record, err := t.record(cells)
		if err == nil {
			return true, r.add(t, record)
		}
		cause = err
	}
	if rows > 0 || start.MatchString(line) || adjacent && stump.MatchString(line) {
		return false, fmt.Errorf("cannot read the row, as %w", cause)
	}
	return false, nil
}

// mayBeTable spares most lines of a log the cost of splitting them. A header has
// STATE or MEM, a row has an age or a size, and a damaged row starts with an ID.
func mayBeTable(line string) bool {
	hasWord := slices.ContainsFunc([]string{"STATE", "MEM", "ago", "B ", "B\t"}, func(word string) bool { return strings.Contains(line, word) })
	return hasWord || strings.HasSuffix(line, "B") || start.MatchString(line)
}

func (r *Reader) begin(t *table) error {
	r.End()
	r.open, t.Table, t.seen = t, true, map[string]*evidence.Record{}
	return r.Set.AddListing(&t.Listing)
}

func (r *Reader) add(t *table, row *evidence.Record) (err error) {
	if t != r.open {
		err = r.begin(t)
	}
	if first := t.seen[row.ID]; first == nil {
		err = r.Set.Add(&t.Listing, row) // If begin met the limit, so does this.
		t.seen[row.ID] = row
	} else if first.State != row.State || first.Attempt != row.Attempt || first.Name != row.Name || first.Sandbox != row.Sandbox {
		err = errors.New("an earlier row has its ID and says otherwise (are these two listings run together?)")
	}
	return err
}

// End closes the open table, and breaks the ties between its ages. crictl sorts by
// the exact time, newest first, so the order of rows does that, unless it was changed.
func (r *Reader) End() {
	if r.open == nil {
		return
	}
	dated := slices.DeleteFunc(slices.Clone(r.open.Records), func(r *evidence.Record) bool { return r.CreatedAt.IsZero() })
	byAge := slices.IsSortedFunc(dated, func(a, b *evidence.Record) int { return b.CreatedAt.Compare(a.CreatedAt) })
	byID := len(dated) > 4 && slices.IsSortedFunc(dated, func(a, b *evidence.Record) int {
		return strings.Compare(a.ID, b.ID) * strings.Compare(dated[1].ID, dated[0].ID) // in either direction
	})
	if r.open.Shuffled = r.Sorted || byID || !byAge; !r.open.Shuffled {
		for i, row := range dated {
			row.CreatedAt = row.CreatedAt.Add(-time.Duration(i))
		}
	}
	*r = Reader{Set: r.Set}
}

// words splits a row at white space, however much of it survived, but keeps an
// age such as "About a minute ago" whole.
func words(line string) []string {
	if m := mark.FindStringSubmatchIndex(line); m != nil {
		line = line[m[4]:]
	}
	cells := strings.Fields(line)
	end := slices.Index(cells, "ago") + 1
	for n := min(end, 5); n >= 3; n-- {
		if age := strings.Join(cells[end-n:end], " "); isAge(age) {
			return slices.Replace(cells, end-n, end, age)
		}
	}
	return cells
}

// Two words of a header can be one column, and old versions spell some otherwise.
var headings = strings.NewReplacer("CONTAINER ID", "CONTAINER", "PODSANDBOX ID", "POD_ID", "SANDBOX ID", "POD_ID", "POD ID", "POD_ID", "CPU %", "CPU")

// fromHeader starts a table at crictl's header. It returns nil for any other line.
func fromHeader(cells []string) (*table, error) {
	if !slices.Contains(cells, "STATE") && !slices.Contains(cells, "MEM") {
		return nil, nil
	}
	columns := strings.Fields(headings.Replace(strings.Join(cells, " ")))
	has := func(names string) bool {
		return !slices.ContainsFunc(strings.Fields(names), func(name string) bool { return !slices.Contains(columns, name) })
	}
	for kind, names := range []string{
		evidence.Sandboxes: "POD_ID CREATED STATE NAME ATTEMPT", evidence.Containers: "CONTAINER CREATED STATE NAME ATTEMPT",
		evidence.ContainerStats: "CONTAINER CPU MEM DISK", evidence.SandboxStats: "POD POD_ID CPU MEM",
	} {
		if has(names) && has("CONTAINER") == strings.HasPrefix(names, "CONTAINER") {
			return &table{Listing: evidence.Listing{Kind: evidence.Kind(kind)}, columns: columns}, nil
		}
	}
	if has("CONTAINER CREATED STATE") || has("POD_ID CREATED STATE") {
		return nil, errors.New("the table lacks crictl's NAME or ATTEMPT column")
	}
	return nil, nil
}

// fromRow starts a table whose header is gone, if the line could be a row. The
// columns are those of crictl 1.34, and older versions lack some at the end.
func fromRow(cells []string) *table {
	layout := func(k evidence.Kind, columns string, n int) *table {
		names := strings.Fields(columns)
		return &table{Listing: evidence.Listing{Kind: k}, columns: names[:min(n, len(names))], headless: true}
	}
	const ps = "CONTAINER IMAGE CREATED STATE NAME ATTEMPT POD_ID POD NAMESPACE"
	isUsage := func(i int) bool { return len(cells) > i+1 && usage.MatchString(cells[i]+" "+cells[i+1]) }
	switch n := len(cells); {
	case n >= 6 && isAge(cells[2]):
		return layout(evidence.Containers, ps, n)
	case n >= 6 && isAge(cells[1]):
		if _, ok := evidence.ParseState(evidence.Sandboxes, cells[2]); !ok {
			return layout(evidence.Containers, ps, n+1) // no image
		}
		return layout(evidence.Sandboxes, "POD_ID CREATED STATE NAME NAMESPACE ATTEMPT", n)
	case n == 4 && isUsage(2):
		return layout(evidence.SandboxStats, "POD POD_ID CPU MEM", n)
	case n >= 6 && isUsage(2):
		return layout(evidence.ContainerStats, "CONTAINER NAME CPU MEM", n)
	case n == 5 && isUsage(1):
		return layout(evidence.ContainerStats, "CONTAINER CPU MEM", n)
	}
	return nil
}

// printed stands for the moment at which a table was printed.
var printed = time.Unix(1<<32, 0)

// record reads a row. Words after its last column are someone's note.
func (t *table) record(cells []string) (*evidence.Record, error) {
	if i := slices.Index(t.columns, "IMAGE"); i >= 0 && i < len(cells) && isAge(cells[i]) {
		cells = slices.Insert(slices.Clone(cells), i, "")
	}
	if len(cells) < len(t.columns) && t.columns[len(cells)] != "RUNTIME" { // which may be empty
		return nil, fmt.Errorf("it has %d columns where the table has %d (is it wrapped, or cut short?)", len(cells), len(t.columns))
	}
	cell := func(column string) string {
		if i := slices.Index(t.columns, column); i >= 0 && i < len(cells) {
			return cells[i]
		}
		return ""
	}
	r := &evidence.Record{Sandbox: cell("POD_ID"), Name: cell("NAME"), Pod: evidence.Pod{Namespace: cell("NAMESPACE"), Name: cell("POD")}}
	if r.ID = cell("CONTAINER"); r.ID == "" {
		r.ID, r.IsSandbox, r.Pod.Name, r.Name = r.Sandbox, true, r.Pod.Name+r.Name, ""
	} else if r.Pod.Name == "unknown" && (r.Pod.Namespace == "unknown" || r.Pod.Namespace == "") {
		r.Pod = evidence.Pod{} // crictl's word for a missing label
	}
	state, isState := evidence.ParseState(t.Kind, cell("STATE"))
	attempt, err := strconv.ParseUint(cell("ATTEMPT"), 10, 32)
	age := parseAge(cell("CREATED"))
	switch {
	case len(r.ID) >= evidence.ShortID && r.Sandbox != "" && len(r.Sandbox) < evidence.ShortID:
		return nil, errors.New("its POD ID is cut short")
	case t.Kind.IsStats() && !usage.MatchString(cell("CPU")+" "+cell("MEM")):
		return nil, errors.New("its CPU % and MEM are not a number and a size")
	case t.Kind.IsStats():
		r.InUse = cell("MEM") != "0B"
		return r, nil
	case age < 0:
		return nil, errors.New(`its CREATED is not an age such as "5 minutes ago"`)
	case !isState, strings.HasPrefix(r.Name, "("): // Docker has "Exited (0)".
		return nil, errors.New("its STATE is not one of crictl's")
	case err != nil:
		return nil, errors.New("its ATTEMPT is not a number")
	}
	r.State, r.Attempt, r.Future = state, int(attempt), age == 0
	// containerd lists an unknown container with no time, which is 1970, even after its stop.
	if age < 45*year || r.IsSandbox || state == lifecycle.Running {
		r.CreatedAt = printed.Add(-age)
	}
	return r, nil
}
