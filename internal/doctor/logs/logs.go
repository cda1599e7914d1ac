// Package logs finds the signs of faults in logs, events and error messages.
// What it knows of other programs is in signatures.go.
//
// It does not parse a log's format. It splits a line into entries, undoes their
// quoting, and looks for a message anywhere in each, so that it makes no
// difference what a journal, a logger or a person has put around the message.
package logs

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/crikit/crikit/internal/doctor/evidence"
)

// Reader reads the lines of any number of files into a set. Its memory is
// bounded, however many lines there are.
type Reader struct {
	set                *evidence.Set
	keywords, subjects *wordFinder
	marks              map[string]bool // the keywords that show a distribution
	words              []string        // the keywords of the current line

	block       int
	description description
	// folded is the last name conflict, if its holder may be on the next line.
	folded *evidence.Sign

	deletions recent[deletion]  // by namespace and pod name
	runs      recent[run]       // by the container's ID
	pods      recent[podEvents] // by pod name
	creations recent[creations] // by sandbox and container name
}

// NewReader returns a reader that adds to a set.
func NewReader(set *evidence.Set) *Reader {
	r := &Reader{set: set, keywords: newWordFinder(Keywords()), subjects: newWordFinder(subjectWords())}
	r.marks = map[string]bool{}
	for _, mark := range evidence.DistributionMarks() {
		r.marks[mark] = true
	}
	r.runs.forget, r.pods.forget = r.judgeRun, r.judgeEvents
	return r
}

// NextFile says that the lines to come are of another file.
func (r *Reader) NextFile() { r.newBlock(evidence.Pod{}) }

// Close adds the signs that only the whole input shows.
func (r *Reader) Close() {
	r.runs.forgetAll()
	r.pods.forgetAll()
}

var unquote = strings.NewReplacer(`\n`, " ", `\t`, " ", `\`, "", "“", `"`, "”", `"`, "&quot;", `"`, "&#34;", `"`)

// Read reads one line.
func (r *Reader) Read(line string) {
	r.words = r.keywords.appendFound(r.words[:0], line)
	for _, word := range r.words {
		if r.marks[word] {
			r.set.NoteDistribution(word)
		}
	}
	if len(r.words) == 0 {
		return
	}
	if slices.ContainsFunc([]string{`\`, "“", "”", "&"}, func(mark string) bool { return strings.Contains(line, mark) }) {
		line = unquote.Replace(line)
	}
	for line != "" {
		n := entryLength(line)
		r.readEntry(line[:n])
		line = line[n:]
	}
}

// entryStart matches the head of an entry: the journal's, klog's, logrus's, a
// JSON log's, an event's, or that of one error of a /metrics body.
var entryStart = regexp.MustCompile(`^(([A-Z][a-z]{2} +\d+ [\d:.]{8,} \S+ \S+: )?([IWEF]\d{4} \d\d:|time="\d|\{"ts":)|` +
	`(\d\w*\s+(\(x[^)]*\)\s+)?)?(Normal|Warning)\s+[A-Z]|(\* )?collected metric )`)

// mayStartEntry spares most words the cost of entryStart. Any word can be the age
// of an event, if the line has events.
func mayStartEntry(text string, hasEvents bool) bool {
	if len(text) < 8 {
		return false
	}
	isDigit := func(c byte) bool { return '0' <= c && c <= '9' }
	switch first := text[0]; {
	case 'A' <= first && first <= 'Z':
		isMonth := text[3] == ' ' && (isDigit(text[4]) || isDigit(text[5]))
		isKlog := isDigit(text[1])
		return isMonth || isKlog || hasEvents
	case isDigit(first):
		return hasEvents
	}
	return text[0] == '*' || strings.HasPrefix(text, `time="`) || strings.HasPrefix(text, `{"ts":`) || strings.HasPrefix(text, "collected")
}

// entryLength finds where a second entry starts, in lines that were run together.
func entryLength(line string) int {
	const longestHead = 400
	hasEvents := strings.Contains(line, "Normal") || strings.Contains(line, "Warning")
	first := true
	for i := 0; i < len(line); i++ {
		startsWord := i == 0 || line[i-1] == ' ' || line[i-1] == '"' || line[i-1] == '}' || line[i-1] == '\t'
		if !startsWord || !mayStartEntry(line[i:], hasEvents) {
			continue
		}
		// The journal's head is long, and so slow to match. At the start of a line it
		// ends nothing, and the program's own head follows it.
		if i == 0 && line[3] == ' ' && !hasEvents {
			continue
		}
		if head := entryStart.FindString(line[i:min(i+longestHead, len(line))]); head != "" {
			// What precedes the first head belongs to it, unless it is a message itself.
			if !first || i > longestHead/4 {
				return i
			}
			first, i = false, i+len(head)-1
		}
	}
	return len(line)
}

func (r *Reader) readEntry(entry string) {
	for _, s := range steps {
		if !slices.Contains(r.words, s.words) {
			continue
		}
		if f := (facts{}); f.fill(s.pattern, entry) {
			f.addSubject(entry, r.subjects)
			s.note(r, entry, &f)
		}
	}
	var found [evidence.SignKinds]bool
	for _, s := range signatures {
		if found[s.kind] || !slices.Contains(r.words, s.words) {
			continue
		}
		var f facts
		if !f.fill(s.pattern, entry) {
			continue
		}
		if s.unless != "" && strings.Contains(entry, s.unless) || s.when != nil && !s.when(entry, &f) {
			continue
		}
		found[s.kind] = true
		f.addSubject(entry, r.subjects)
		r.add(s, entry, &f)
	}
}

func (r *Reader) add(s signature, entry string, f *facts) {
	sign := evidence.Sign{
		Kind: s.kind, Pod: r.podOf(entry, f), Container: f.container, IsSandbox: f.noun != "", Attempt: evidence.NoAttempt,
		ID: f.id, Program: s.program, Detail: f.detail, Block: r.block,
	}
	switch s.kind {
	case evidence.NameConflict, evidence.HolderReturned, evidence.DuplicateRecords:
		sign.ID, sign.Sandbox = f.holder, f.sandbox
		sign.First, sign.Lasted = timeOf(entry), repeatedFor(entry)
		sign.Last = sign.First
		if !isCombined(entry) {
			sign.Age = ageOfEvent(entry)
		}
		named := readName(entry, &sign)
		if r.folded != nil && sign.ID != "" && (!named || sign.Pod == r.folded.Pod) && !isLogged(entry) {
			r.folded.ID = sign.ID
			sign = *r.folded
		}
		if r.folded = nil; sign.ID == "" {
			r.folded = &sign
		}
	case evidence.TimedOut:
		readName(entry, &sign)
		sign.ID, sign.Sandbox, sign.Attempt, sign.Age = "", f.sandbox, evidence.NoAttempt, ageOfEvent(entry)
	case evidence.ProcessGone:
		sign.Lasted = repeatedFor(entry)
	case evidence.TeardownFailed, evidence.StopFailed, evidence.RemoveFailed:
		if f.id != "" {
			sign = evidence.Sign{Kind: s.kind, ID: f.id, Detail: f.detail}
		}
	case evidence.BusClosed, evidence.BusUnavailable, evidence.SliceMissing, evidence.SliceTimedOut, evidence.CgroupFailed, evidence.FutureBackOff:
		sign.ID, sign.Container = "", ""
	}
	r.set.AddSign(sign)
}

// podOf returns the pod that an entry names or, for an event, the one that is
// being described.
func (r *Reader) podOf(entry string, f *facts) evidence.Pod {
	pod := f.pod
	if described := r.description.pod; pod.Name == described.Name || pod.Name == "" && !isLogged(entry) {
		pod.Namespace, pod.Name = cmp.Or(pod.Namespace, described.Namespace), described.Name
	}
	return pod
}
