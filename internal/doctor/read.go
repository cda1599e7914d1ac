package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/crikit/crikit/internal/doctor/document"
	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/internal/doctor/paste"
	"github.com/crikit/crikit/internal/doctor/series"
	"github.com/crikit/crikit/internal/doctor/table"
)

var (
	// crictl gave up.
	fatal = regexp.MustCompile(`^(FATA\[|time="[^"]*" level=fatal msg="(listing|validate|connect))`)
	// Lines were left out, by a person or by grep -A.
	gap = regexp.MustCompile(`^([-=.…\s]*|[\[(<](\.\.\.|…|snip)[\])>])$`)
	// A shell prompt or a command, an HTML tag, or the name of a file from head.
	boundary = regexp.MustCompile(`^(\[.*\]|PS .*|\S*@\S+( \S+)?|\S*) ?[$#%>❯](\s|$)|^#|^➜|\bcrictl\s|^<.*>$|^==> .* <==$`)
	// A command whose output is no longer in crictl's order.
	sorts = regexp.MustCompile(`\|\s*(sort|tac|shuf)\b`)
	// A field of crictl's JSON or YAML.
	fragment = regexp.MustCompile(`createdAt"?: *"?\d{19}`)
)

// file hands each line of one file to the reader that it is for. The reader of
// logs sees every line besides.
type file struct {
	*input
	lines   *paste.Lines
	tables  table.Reader
	series  series.Reader
	inTable bool // more rows may follow
}

// read reads a file to its end, past whatever is damaged, and returns the first
// error.
func (in *input) read(r io.Reader) error {
	in.logs.NextFile()
	empty := true
	f := &file{input: in, tables: table.Reader{Set: &in.set}, series: series.Reader{Set: &in.set}}
	f.lines = paste.New(r, func(line string) {
		empty = empty && strings.TrimSpace(line) == ""
		in.logs.Read(line)
	})
	defer f.tables.End()
	var first error
	for f.lines.Next() {
		err := f.step()
		if errors.Is(err, evidence.ErrTooMany) {
			return evidence.ErrTooMany
		}
		first = cmp.Or(first, err)
	}
	if empty {
		first = errors.New("is empty")
	}
	return cmp.Or(f.lines.Err(), first)
}

// step reads a document or a line.
func (f *file) step() error {
	line := strings.TrimSpace(f.lines.Text)
	if f.lines.Fenced {
		f.endOutput()
	}
	switch {
	case isJournals(line):
		return nil
	case document.StartsJSON(line):
		f.endOutput()
		return document.ReadJSON(f.lines, &f.set)
	case document.StartsYAML(line):
		f.endOutput()
		return document.ReadYAML(f.lines, &f.set)
	case f.series.Read(line):
		return nil
	}
	if err := f.readLine(line); err != nil {
		return fmt.Errorf("line %d: %w: %s", f.lines.Number, err, evidence.Excerpt(line))
	}
	return nil
}

// isJournals reports whether a line starts as journalctl's do, "Mar 04 15:10:00",
// and has no row of a table. It is then of no use to any reader but that of logs.
func isJournals(line string) bool {
	hasTime := len(line) > 15 && line[3] == ' ' && line[6] == ' ' && line[9] == ':' && line[12] == ':'
	return hasTime && !strings.Contains(line, " ago ")
}

func (f *file) readLine(line string) error {
	if taken, err := f.tables.Read(line); taken || err != nil || gap.MatchString(line) {
		f.inTable = f.inTable || taken
		return err
	}
	f.series.End()
	switch {
	case fragment.MatchString(line), strings.HasPrefix(line, "PodID: "):
		return errors.New("this is a piece of a listing, or a form that is not read, such as -v; give crictl's table, -o json or -o yaml unchanged")
	case fatal.MatchString(line):
		f.failure = evidence.Excerpt(line)
		f.psFailed = f.psFailed || strings.Contains(line, "listing containers")
	case strings.Contains(line, "|") && sorts.MatchString(line):
		f.endOutput()
		f.tables.Sorted = true
	case f.inTable && boundary.MatchString(line):
		f.endOutput()
	}
	return nil
}

// endOutput says that the output of one command has ended.
func (f *file) endOutput() {
	f.tables.End()
	f.series.End()
	f.inTable = false
}
