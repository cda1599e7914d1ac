package logs

import (
	"cmp"
	"errors"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/internal/doctor/series"
	"github.com/crikit/crikit/reservation/reservationcri"
)

// signature is a message that is a sign by itself.
type signature struct {
	kind evidence.SignKind
	pattern
	program string                            // which prints it, if only one does
	unless  string                            // words that make it harmless
	when    func(entry string, f *facts) bool // a further condition
}

// step is a message that means something only beside others.
type step struct {
	pattern
	note func(r *Reader, entry string, f *facts)
}

type pattern struct {
	words string
	re    *regexp.Regexp
}

func match(words, expression string) pattern {
	return pattern{words, regexp.MustCompile(shorthand.Replace(expression))}
}

func after(words, expression string) pattern {
	return pattern{words, regexp.MustCompile(regexp.QuoteMeta(words) + shorthand.Replace(expression))}
}

var shorthand = strings.NewReplacer(">ID)", ">[0-9a-f]{12,})", "Q", `"*`)

// facts is what an entry says.
type facts struct {
	pod       evidence.Pod
	container string
	id        string // of the container or sandbox that the entry is about
	holder    string // the ID that holds a name
	sandbox   string // the ID of the container's sandbox
	noun      string // not empty if the entry is about a sandbox
	metric    string
	grace     string // in seconds
	detail    string
}

// fill reports whether p matches, and sets the fields that are still empty.
func (f *facts) fill(p pattern, entry string) bool {
	if !strings.Contains(entry, p.words) {
		return false
	}
	m := p.re.FindStringSubmatch(entry)
	if m == nil {
		return false
	}
	for i, name := range p.re.SubexpNames() {
		if name != "" {
			field := f.field(name)
			*field = cmp.Or(*field, m[i])
		}
	}
	return true
}

func (f *facts) field(group string) *string {
	switch group {
	case "namespace":
		return &f.pod.Namespace
	case "pod":
		return &f.pod.Name
	case "uid":
		return &f.pod.UID
	case "container":
		return &f.container
	case "id":
		return &f.id
	case "holder":
		return &f.holder
	case "sandbox":
		return &f.sandbox
	case "noun":
		return &f.noun
	case "metric":
		return &f.metric
	case "grace":
		return &f.grace
	}
	return &f.detail
}

// addSubject completes f with what the rest of the entry says.
func (f *facts) addSubject(entry string, finder *wordFinder) {
	words := finder.appendFound(make([]string, 0, 8), entry)
	for _, p := range subjects {
		if slices.Contains(words, p.words) {
			f.fill(p, entry)
		}
	}
	if f.pod.Name == "" {
		f.fill(olderSubject, entry)
	}
}

// runtimeName has one expression for each word that can come before a name, since
// the search for one that starts with fixed text is many times as fast.
var runtimeName = []*regexp.Regexp{
	regexp.MustCompile(`name "*(/?)([\w.-]+_\d+)\b`),
	regexp.MustCompile(`reserved: "*(/?)([\w.-]+_\d+)\b`),
	regexp.MustCompile(`Creation of \w+ "*(/?)([\w.-]+_\d+)\b`),
}

// possibleNames yields the first few matches of each expression of runtimeName.
func possibleNames(entry string) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		for _, re := range runtimeName {
			rest := entry
			for range 4 {
				m := re.FindStringSubmatch(rest)
				if m == nil {
					break
				}
				if !yield(m) {
					return
				}
				_, rest, _ = strings.Cut(rest, m[0])
			}
		}
	}
}

// readName completes a sign from the runtime's name for a container or a
// sandbox, and reports whether the entry has one.
func readName(entry string, s *evidence.Sign) bool {
	for m := range possibleNames(entry) {
		style, program := reservationcri.CRIO, "crio"
		if m[1] == "/" {
			program = "docker" // which names containers as CRI-O does
		} else if !strings.HasPrefix(m[2], "k8s_") || strings.Contains(entry, "failed to reserve ") {
			style, program = reservationcri.Containerd, "containerd"
		}
		pod, container, err := style.Parse(m[2])
		if err != nil {
			continue
		}
		s.Program, s.Pod = program, evidence.Pod{Namespace: pod.Namespace, Name: pod.Name, UID: pod.Uid}
		s.Container, s.Attempt = container.GetName(), int(container.GetAttempt())
		if s.IsSandbox = container == nil || container.Name == "POD"; s.IsSandbox {
			s.Container, s.Attempt = "", int(pod.Attempt)
		}
		return true
	}
	return false
}

// isNamedConflict asks for a pod's name too, since prose and other programs
// use the same words.
func isNamedConflict(entry string, _ *facts) bool {
	return reservationcri.IsConflict(errors.New(entry)) && readName(entry, new(evidence.Sign))
}

// withStage also takes the stage of a creation from its error, if that has one.
func withStage(entry string, f *facts) bool {
	f.fill(stage, entry)
	return true
}

// withID asks for the ID of what an entry of containerd's is about.
func withID(entry string, f *facts) bool { return f.id != "" || f.fill(ownID, entry) }

var metricLabel = regexp.MustCompile(`name: ?"+(\w+)"+\s+value: ?"+([\w.-]*)`)

// isNodeMetric also takes the pod from the labels of the repeated series.
func isNodeMetric(entry string, f *facts) (ok bool) {
	labels := map[string]string{}
	for _, m := range metricLabel.FindAllStringSubmatch(entry, 100) {
		labels[m[1]] = m[2]
	}
	f.pod, f.container, ok = series.Subject(f.metric, labels)
	return ok
}
