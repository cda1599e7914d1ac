package doctor

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/lifecycle"
)

// Report is a diagnosis. Its JSON is documented in docs/doctor.md.
type Report struct {
	Findings []*Finding `json:"findings"`
	NotShown []NotShown `json:"notShown"`
	// Undecided has the questions that the input raises and cannot answer.
	Undecided []string `json:"undecided,omitempty"`
	// Errors says what could not be read.
	Errors []string `json:"errors,omitempty"`
}

// Finding is one fault in one place.
type Finding struct {
	Fault     int      `json:"fault"`
	Name      string   `json:"name"` // the fault's
	Kind      string   `json:"kind"`
	Namespace string   `json:"namespace"`
	Pod       string   `json:"pod"`
	IDs       []string `json:"ids"`
	Problem   string   `json:"problem"`
	// Check is a command that changes nothing, to run before Commands.
	Check    string   `json:"check,omitempty"`
	Commands []string `json:"commands"`

	records []*record
}

// NotShown is a fault that the input could not have shown.
type NotShown struct {
	Fault  int    `json:"fault"`
	Reason string `json:"reason"`
}

// faultNames is by the numbers of docs/faults.md.
var faultNames = [...]string{1: "name conflict", 2: "unknown container", 3: "grace period waited out", 4: "slice or D-Bus failure", 5: "duplicate series"}

// finish leaves one record for each ID, containers before sandboxes.
func (f *Finding) finish() {
	f.records = distinct(f.records)
	slices.SortFunc(f.records, func(a, b *record) int {
		return cmp.Or(strings.Compare(noun(a), noun(b)), strings.Compare(a.Name, b.Name), cmp.Compare(b.Attempt, a.Attempt), strings.Compare(a.ID, b.ID))
	})
	f.Name, f.IDs = faultNames[f.Fault], ids(f.records)
	if f.Commands == nil {
		f.Commands = []string{}
	}
}

// Status is the exit status: 0 for a healthy node, 1 for findings, and 2 for
// input that could not be read or leaves the question open.
func (r *Report) Status() int {
	switch {
	case len(r.Errors) > 0:
		return 2
	case len(r.Findings) > 0:
		return 1
	case len(r.Undecided) > 0:
		return 2
	}
	return 0
}

// WriteJSON writes the report as one object.
func (r *Report) WriteJSON(w io.Writer) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	// JSON allows some control characters in a string, but a terminal acts on them.
	out := bufio.NewWriter(w)
	for len(data) > 0 {
		c, size := utf8.DecodeRune(data)
		if data = data[size:]; strconv.IsPrint(c) {
			_, _ = out.WriteRune(c) // Flush returns the error.
			continue
		}
		for _, unit := range utf16.Encode([]rune{c}) {
			fmt.Fprintf(out, `\u%04x`, unit)
		}
	}
	fmt.Fprintln(out)
	return out.Flush()
}

// WriteText writes the findings for a person, or that the node is healthy. It
// leaves out Undecided and Errors.
func (r *Report) WriteText(w io.Writer) error {
	if len(r.Findings) == 0 && r.Status() != 0 {
		return nil
	}
	out := bufio.NewWriter(w)
	line := func(format string, args ...any) { fmt.Fprintln(out, Printable(fmt.Sprintf(format, args...))) }
	for _, f := range r.Findings {
		line("Fault %d (%s)%s: %s", f.Fault, f.Name, f.place(), f.Kind)
		for _, r := range f.records {
			line("  %s", describe(r))
		}
		for _, text := range wrap(f.Problem, 76) {
			line("  %s", text)
		}
		if f.Check != "" {
			line("  Check:")
			line("    %s", f.Check)
		}
		if len(f.Commands) > 0 {
			line("  Way out:")
		}
		for _, c := range f.Commands {
			line("    %s", c)
		}
		line("")
	}
	if len(r.Findings) == 0 {
		line("Healthy, as far as this input shows.")
		line("")
	}
	if len(r.NotShown) > 0 {
		line("This input cannot show:")
	}
	for _, n := range r.NotShown {
		line("  fault %d (%s): %s", n.Fault, faultNames[n.Fault], n.Reason)
	}
	return out.Flush()
}

func (f *Finding) place() string {
	switch {
	case f.Pod != "" && f.Namespace != "":
		return " in pod " + f.Namespace + "/" + f.Pod
	case f.Pod != "":
		return " in pod " + f.Pod
	case len(f.records) > 0 && f.records[0].Sandbox != "":
		return " in the pod of sandbox " + short(f.records[0].Sandbox)
	}
	return ""
}

func noun(r *record) string {
	if r.IsSandbox {
		return "sandbox"
	}
	return "container"
}

// label names a container or a pod in a sentence, as well as the input allows.
func label(r *record) string {
	var parts []string
	if what := strings.TrimSpace(r.Name + " " + short(r.ID)); what != "" {
		parts = append(parts, noun(r)+" "+what)
	}
	if r.Pod.Name != "" {
		parts = append(parts, "pod "+strings.TrimPrefix(r.Pod.Namespace+"/"+r.Pod.Name, "/"))
	}
	return cmp.Or(strings.Join(parts, " in "), "a container")
}

func describe(r *record) string {
	var facts []string
	if r.Name != "" {
		facts = append(facts, r.Name)
	}
	if r.Attempt != evidence.NoAttempt {
		facts = append(facts, "attempt "+strconv.Itoa(r.Attempt))
	}
	switch {
	case r.Stateless:
	case r.IsSandbox && r.State == lifecycle.Running:
		facts = append(facts, "ready")
	case r.IsSandbox:
		facts = append(facts, "not ready")
	default:
		facts = append(facts, r.State.String())
	}
	if r.Pod.UID != "" {
		facts = append(facts, "UID "+r.Pod.UID)
	}
	return strings.TrimSuffix(fmt.Sprintf("%s %s: %s", noun(r), short(r.ID), strings.Join(facts, ", ")), ": ")
}

func wrap(text string, width int) (lines []string) {
	for word := range strings.SplitSeq(text, " ") {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+1+len(word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
