package main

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

	"github.com/crikit/crikit/lifecycle"
)

type report struct {
	Findings []*finding `json:"findings"`
	NotShown []notShown `json:"notShown"`
	// Undecided has the questions that the input raises and cannot answer.
	Undecided []string `json:"undecided,omitempty"`
	// Errors says what could not be read.
	Errors []string `json:"errors,omitempty"`
}

type finding struct {
	Fault     int      `json:"fault"`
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

type notShown struct {
	Fault  int    `json:"fault"`
	Reason string `json:"reason"`
}

// finish leaves one record for each ID, containers before sandboxes.
func (f *finding) finish() {
	f.records = distinct(f.records)
	slices.SortFunc(f.records, func(a, b *record) int {
		return cmp.Or(strings.Compare(a.noun(), b.noun()), strings.Compare(a.name, b.name), cmp.Compare(b.Attempt, a.Attempt), strings.Compare(a.ID, b.ID))
	})
	f.IDs = ids(f.records)
}

func (r *report) status() int {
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

func (r *report) writeJSON(w io.Writer) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	// JSON allows some control characters in a string, but a terminal acts on them.
	out := bufio.NewWriter(w)
	for _, c := range string(data) {
		if strconv.IsPrint(c) {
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

func (r *report) writeText(w io.Writer) error {
	if len(r.Findings) == 0 && r.status() != 0 {
		return nil // The cause goes to standard error.
	}
	out := bufio.NewWriter(w)
	line := func(format string, args ...any) { fmt.Fprintln(out, printable(fmt.Sprintf(format, args...))) }
	for _, f := range r.Findings {
		line("Fault %d in %s", f.Fault, f.where())
		for _, r := range f.records {
			line("  %s", r.describe())
		}
		for _, text := range wrap(f.Problem, 76) {
			line("  %s", text)
		}
		if f.Check != "" {
			line("  Check:")
			line("    %s", f.Check)
		}
		line("  Way out:")
		for _, c := range f.Commands {
			line("    %s", c)
		}
		line("")
	}
	if len(r.Findings) == 0 {
		line("Healthy, as far as this input shows.")
		line("")
	}
	line("This input cannot show:")
	for _, n := range r.NotShown {
		line("  fault %d: %s", n.Fault, n.Reason)
	}
	return out.Flush()
}

func (f *finding) where() string {
	switch {
	case f.Namespace != "":
		return "pod " + f.Namespace + "/" + f.Pod
	case f.Pod != "":
		return "pod " + f.Pod
	case f.records[0].sandbox != "":
		return "the pod of sandbox " + short(f.records[0].sandbox)
	}
	return "a pod that the input does not name"
}

func (r *record) noun() string {
	if r.isSandbox {
		return "sandbox"
	}
	return "container"
}

func (r *record) describe() string {
	facts := []string{r.name, "attempt " + strconv.Itoa(r.Attempt), r.State.String()}
	if r.isSandbox {
		facts = facts[1:]
		if state, ok := map[lifecycle.State]string{lifecycle.Running: "ready", lifecycle.Exited: "not ready"}[r.State]; ok {
			facts[1] = state
		}
	}
	if r.stateless {
		facts = facts[:len(facts)-1]
	}
	if r.uid != "" {
		facts = append(facts, "UID "+r.uid)
	}
	return fmt.Sprintf("%s %s: %s", r.noun(), short(r.ID), strings.Join(facts, ", "))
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
