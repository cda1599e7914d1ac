package main

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	// crictl gave up.
	fatal = regexp.MustCompile(`^(FATA\[|time="[^"]*" level=fatal|F\d{4} \d\d:)`)
	// Rows were left out, by a person or by grep -A.
	gap = regexp.MustCompile(`^[-=.…\s]+$|^[\[(<](\.\.\.|…|snip)[\])>]$`)
	// A shell prompt or a command, an HTML tag, or the name of a file from head.
	boundary = regexp.MustCompile(`^(\[.*\]|PS .*|\S*@\S+( \S+)?|\S*) ?[$#%>❯](\s|$)|^#|^➜|\bcrictl\s|^<.*>$|^==> .* <==$`)
	// A command that prints the IDs it was given.
	echoes = regexp.MustCompile(`\bcrictl\s(.*\s)?(rm|stop|start)\s`)
	// A line that holds a listing's data, though it could not be read as such.
	debris = regexp.MustCompile(`(?i:\bago\W+(container_|sandbox_)?(created|running|exited|unknown|(not)?ready)\W+\S+\W+(\S+\W+)?\d+\b)|` +
		`^\W*[0-9a-f]{13}([0-9a-f]{51})?([\s,;|]|$)|` +
		`^(- )?"?(id|ID|podSandboxId|createdAt|attributes|containers|items|stats)"?\s*:(\s|$)`)
)

// parser finds listings among the prompts and prose of a bug report. It skips a
// line only if that line cannot be part of a listing.
type parser struct {
	rest     string // the text from the current line on
	line     int
	listings []*listing
	table    *table  // the one being read, if any
	scrape   *scrape // likewise
	// adjacent is set when the line above was the table's.
	adjacent bool
	// echoing is set from a command that matches echoes to the next command or listing.
	echoing bool
	// failure is crictl's own error, until a listing follows it.
	failure error
}

func parse(data string) ([]*listing, error) {
	text, err := clean(data)
	if err != nil {
		return nil, err
	}
	p := &parser{rest: text, line: 1}
	for p.rest != "" {
		if err := p.step(); err != nil {
			return nil, fmt.Errorf("line %d: %w", p.line, err)
		}
	}
	p.endTable()
	switch {
	case p.failure != nil:
		return nil, p.failure
	case strings.TrimSpace(text) == "":
		return nil, errors.New("is empty, or holds only warnings")
	case len(p.listings) == 0:
		return nil, errors.New("holds no output of crictl ps, pods or stats")
	}
	return p.listings, nil
}

func (p *parser) peek() string {
	line, _, _ := strings.Cut(p.rest, "\n")
	return line
}

// advance moves on by n bytes.
func (p *parser) advance(n int) {
	n = min(n, len(p.rest))
	p.line += strings.Count(p.rest[:n], "\n")
	p.rest = p.rest[n:]
}

func (p *parser) add(l *listing) {
	p.endTable()
	p.listings, p.scrape, p.failure, p.echoing = append(p.listings, l), nil, nil, false
}

func (p *parser) endTable() {
	if p.table != nil {
		p.table.finish()
	}
	p.table, p.adjacent = nil, false
}

// step reads a document or a line.
func (p *parser) step() error {
	if strings.HasPrefix(strings.TrimLeft(p.rest, " \t"), "{") {
		return p.readJSON()
	}
	raw := p.peek()
	line := strings.TrimSpace(raw)
	if strings.HasPrefix(line, "```") || strings.HasPrefix(line, "~~~") {
		// A fence has a language after it or, by mistake, the first line.
		p.endTable()
		if line = strings.TrimLeft(line, "`~ "); line != "" {
			p.advance(strings.Index(raw, line))
			return nil
		}
	}
	switch {
	case line == "":
		p.adjacent = false
	case yamlStart.MatchString(line):
		return p.readYAML()
	default:
		if err := p.readLine(strings.TrimLeft(line, "`")); err != nil {
			return fmt.Errorf("%w: %s", err, excerpt(line))
		}
	}
	p.advance(len(raw) + 1)
	return nil
}

// maxLine is far above the length of any row.
const maxLine = 64 << 10

func (p *parser) readLine(line string) error {
	if len(line) > maxLine {
		return fmt.Errorf("a line outside JSON and YAML exceeds %d KiB", maxLine>>10)
	}
	if t, err := fromHeader(line); t != nil || err != nil {
		if err == nil {
			p.startTable(t)
		}
		return err
	}
	var rowErr error
	if p.table != nil {
		if rowErr = p.table.add(line); rowErr == nil {
			p.adjacent = true
			return nil
		}
	}
	if t := fromRow(line); t != nil && (p.table == nil || t.kind != p.table.kind) {
		p.startTable(t)
		return t.add(line)
	}
	switch {
	case p.readSeries(line), gap.MatchString(line), p.echoing && !strings.ContainsAny(line, " \t"):
	case fatal.MatchString(line):
		p.endTable()
		p.failure = fmt.Errorf("line %d: crictl failed: %s", p.line, excerpt(line))
	case debris.MatchString(line), p.adjacent && !boundary.MatchString(line):
		if rowErr != nil && (p.adjacent || strings.Contains(line, " ago ")) {
			return fmt.Errorf("cannot read the row, as %w", rowErr)
		}
		return errors.New("this is a piece of a listing, or a form that is not read, such as -v or -q; give crictl's table, -o json or -o yaml unchanged")
	case boundary.MatchString(line):
		p.endTable()
		p.scrape, p.echoing = nil, echoes.MatchString(line)
	}
	return nil
}

func (p *parser) startTable(t *table) {
	p.add(t.listing)
	p.table, p.adjacent = t, true
}

// excerpt quotes the start of some input for an error message.
func excerpt(s string) string {
	const limit = 200
	if len(s) > 10*limit {
		s = s[:10*limit]
	}
	if s = strings.Join(strings.Fields(s), " "); len(s) > limit {
		s = s[:limit] + "..."
	}
	return fmt.Sprintf("%q", s)
}
