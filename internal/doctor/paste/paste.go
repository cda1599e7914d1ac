// Package paste splits input into lines, and undoes what terminals, editors and
// web pages do to them. It holds one line at a time.
package paste

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxPiece is the most that is held of one line.
	maxPiece = 1 << 20
	// overlap is how much of a piece the watcher sees again with the next.
	overlap = 8 << 10

	fence = "`+|~~~+|\\{(code|noformat|quote)(:[^}]*)?\\}|</?(pre|code)>" // Markdown, Jira and HTML
)

var (
	// Colours, cursor movements and window titles.
	escapes    = regexp.MustCompile(`\x1b(\[[0-9;?]*[ -/]*[@-~]|\][^\a\x1b\n]*(\a|\x1b\\)|\(B)`)
	invisibles = strings.NewReplacer("\x00", "", "\ufeff", "", "\u200b", "", "\x1a", "", "\u00a0", " ", "\u202f", " ")
	opening    = regexp.MustCompile(`^\s*(` + fence + `)+`)
	closing    = regexp.MustCompile(`(` + fence + `)+$`)
	// What crictl logs, through logrus and klog, in the middle of its output.
	warning = regexp.MustCompile(`^((TRAC|DEBU|INFO|WARN|ERRO)\[|time="[^"]*" level=(trace|debug|info|warn|error)|[IWE]\d{4} \d\d:)`)

	errNotText = errors.New("is neither UTF-8 nor UTF-16 with a byte-order mark; if it is compressed, unpack it first")
)

// Lines is a cursor in the lines of some input.
type Lines struct {
	// Text is the current line, with its indentation. A reader that takes only
	// the start of it cuts that off.
	Text string
	// Number counts lines from 1.
	Number int
	// Fenced is set if the line began with a code fence.
	Fenced bool
	// Partial is set if the line is so long that the next Text goes on with it.
	Partial bool

	scanner  *bufio.Scanner
	watch    func(line string)
	tail     string // of the last piece
	searched int    // how much of the next line is known to have no ending
	held     bool
	err      error
}

// New returns a cursor before the first line. It calls watch once for every
// line, whichever reader takes that line.
func New(r io.Reader, watch func(line string)) *Lines {
	l := &Lines{scanner: bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop))), watch: watch}
	l.scanner.Buffer(make([]byte, 64<<10), 2*maxPiece)
	l.scanner.Split(l.split)
	return l
}

// Next moves to the next line that is not a warning. It returns false at the
// end, or after an error.
func (l *Lines) Next() bool {
	if l.held {
		l.held = false
		return true
	}
	for l.err == nil {
		first := !l.Partial
		if !l.scanner.Scan() {
			l.err = l.scanner.Err()
			break
		}
		if first {
			l.Number++
		}
		// Further on, a crash can have left NULs in a log file.
		if l.Number == 1 && bytes.Contains(bytes.TrimLeft(l.scanner.Bytes(), "\x00"), []byte{0}) {
			l.err = errNotText
			break
		}
		l.clean(l.scanner.Text(), first)
		l.watch(l.tail + l.Text)
		if l.tail = ""; l.Partial {
			l.tail = l.Text[max(0, len(l.Text)-overlap):]
		}
		if !first || !warning.MatchString(strings.TrimLeft(l.Text, " \t")) {
			return true
		}
	}
	return false
}

// Hold makes Next stay on Text once, for another reader.
func (l *Lines) Hold() { l.held = true }

// Err says why the input ended early, if it did.
func (l *Lines) Err() error { return l.err }

// split ends a line at LF, CR, CRLF, or the CRCRLF of a second conversion.
func (l *Lines) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	end := len(data)
	if i := bytes.IndexAny(data[l.searched:], "\r\n"); i >= 0 {
		end = l.searched + i
	}
	// The line may go on, or its ending may.
	unsure := end == len(data) && end < maxPiece || end < len(data) && data[end] == '\r' && len(data) < end+3
	if len(data) == 0 || unsure && !atEOF {
		l.searched = end
		return 0, nil, nil
	}
	if l.searched, l.Partial = 0, end == len(data) && !atEOF; end == len(data) {
		return end, data, nil
	}
	for _, ending := range []string{"\r\n", "\r\r\n"} {
		if bytes.HasPrefix(data[end:], []byte(ending)) {
			return end + len(ending), data[:end], nil
		}
	}
	return end + 1, data[:end], nil
}

// mayEndInFence spares the lines of a JSON log, which end in a brace too, the
// search for a fence.
func mayEndInFence(end string) bool {
	return strings.ContainsAny(end, "`~>") || strings.HasSuffix(end, "}") && strings.Contains(end, "{")
}

// openingFence returns the fence that a line starts with. Most lines are spared
// the search by their first character.
func openingFence(text string) string {
	if start := strings.TrimSpace(text); start == "" || !strings.Contains("`~{<", start[:1]) {
		return ""
	}
	return opening.FindString(text)
}

// isPlain reports whether text has only tabs and printable ASCII.
func isPlain(text string) bool {
	for _, c := range []byte(text) {
		if c < ' ' && c != '\t' || c > '~' {
			return false
		}
	}
	return true
}

// clean sets Text and Fenced from a line, or a piece of one.
func (l *Lines) clean(text string, first bool) {
	if !isPlain(text) {
		text = invisibles.Replace(escapes.ReplaceAllString(text, ""))
	}
	l.Fenced = false
	if first {
		for strings.HasPrefix(text, ">") { // a quotation in mail or Markdown
			text = strings.TrimPrefix(text[1:], " ")
		}
		if strings.HasPrefix(text, "+") { // a diff
			text = " " + text[1:]
		}
		if mark := openingFence(text); mark != "" {
			text, l.Fenced = text[len(mark):], strings.TrimSpace(mark) != "`"
		}
	}
	if !l.Partial {
		text = strings.TrimRight(text, " \t")
		if end := text[max(0, len(text)-24):]; mayEndInFence(end) {
			text = strings.TrimSuffix(text, closing.FindString(end))
		}
	}
	l.Text = text
}
