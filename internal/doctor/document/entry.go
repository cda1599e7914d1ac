// Package document reads crictl's JSON and YAML, one entry at a time, and
// passes over other programs'.
package document

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/lifecycle"
)

// maxEntry bounds the parsers' memory, which for YAML is many times the input.
const maxEntry = 4 << 20

var (
	errLargeEntry = fmt.Errorf("an entry exceeds %d MiB", maxEntry>>20)
	// errForeign ends the reading of a document that is not crictl's.
	errForeign = errors.New("not crictl's")
)

// entry is an item of a list, or the status from crictl inspect. It is not read
// into the CRI's own types, where a state that is missing or misspelled would
// pass for the first one.
type entry struct {
	attributes
	PodSandboxID string `json:"podSandboxId"`
	State        scalar `json:"state"`
	CreatedAt    scalar `json:"createdAt"`

	// The rest is in stats.
	Attributes attributes `json:"attributes"`
	figures
	Linux   *figures `json:"linux"`
	Windows *figures `json:"windows"`
}

type attributes struct {
	ID       string `json:"id"`
	Metadata *struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
		UID       string `json:"uid"`
		Attempt   scalar `json:"attempt"`
	} `json:"metadata"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

type figures struct {
	Memory struct {
		WorkingSetBytes struct {
			Value scalar `json:"value"`
		} `json:"workingSetBytes"`
	} `json:"memory"`
}

// scalar is a number or a word, quoted or not.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	*s = scalar(strings.Trim(string(data), `"`))
	return nil
}

// crictlField shows that an entry is crictl's, even if it cannot be decoded.
var crictlField = regexp.MustCompile(`\b(id"?: +"?[0-9a-f]{64}|createdAt"?: +"?\d{10}|podSandboxId"?:)`)

// isCrictls tells crictl's entries from those of kubectl and of a pod's manifest,
// whose lists have the same names.
func (e *entry) isCrictls() bool {
	return e.ID != "" && e.Metadata != nil || e.Attributes.ID != ""
}

// isSandbox is for stats and statuses, which are under the same key as a container's.
func (e *entry) isSandbox() bool {
	m := cmp.Or(e.Metadata, e.Attributes.Metadata)
	return e.Linux != nil && e.Attributes.ID != "" || e.Windows != nil || m != nil && m.UID != ""
}

// kinds has the top-level keys that hold entries.
var kinds = map[string]evidence.Kind{
	"containers": evidence.Containers, "items": evidence.Sandboxes, "stats": evidence.ContainerStats, inspected: evidence.Containers,
}

const inspected = "status"

// list turns the entries under one key into a listing.
type list struct {
	set     *evidence.Set
	key     string
	listing *evidence.Listing // nil until an entry shows that this is crictl's
}

// add takes an entry, and its text and the error if it could not be decoded.
func (l *list) add(e *entry, text []byte, err error) error {
	if l.listing == nil {
		if !e.isCrictls() && !crictlField.Match(text[:min(len(text), 64<<10)]) {
			return cmp.Or(err, errForeign)
		}
		if err := l.begin(e.isSandbox()); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	r, err := e.record(l.listing)
	if err != nil {
		return fmt.Errorf("entry %d of %q %w; is this crictl's output, and whole?", len(l.listing.Records)+1, l.key, err)
	}
	return l.set.Add(l.listing, r)
}

func (l *list) begin(ofSandboxes bool) error {
	l.listing = &evidence.Listing{Kind: kinds[l.key], Inspected: l.key == inspected}
	if ofSandboxes && l.key == inspected {
		l.listing.Kind = evidence.Sandboxes
	} else if ofSandboxes && l.listing.Kind.IsStats() {
		l.listing.Kind = evidence.SandboxStats
	}
	return l.set.AddListing(l.listing)
}

// outcome is the error to report. Only a listing of crictl's must be whole:
// people cut down other documents, and those of crictl inspect, as they like.
func (l *list) outcome(err error) error {
	mustBeWhole := l.listing != nil && !l.listing.Inspected
	mayBeListing := l.key != "" && l.key != inspected
	if mustBeWhole || errors.Is(err, evidence.ErrTooMany) || errors.Is(err, errLargeEntry) && mayBeListing {
		return err
	}
	return nil
}

func (e *entry) record(l *evidence.Listing) (*evidence.Record, error) {
	a, k := e.attributes, l.Kind
	if k.IsStats() {
		a = e.Attributes
	}
	if a.ID == "" || a.Metadata == nil {
		return nil, errors.New(`lacks its "id" or "metadata"`)
	}
	attempt, err := strconv.ParseUint(string(cmp.Or(a.Metadata.Attempt, "0")), 10, 32)
	if err != nil {
		return nil, fmt.Errorf("has the attempt %s", evidence.Excerpt(string(a.Metadata.Attempt)))
	}
	r := &evidence.Record{Instance: lifecycle.Instance{ID: a.ID, Attempt: int(attempt)}}
	pod, container := evidence.FromLabels(a.Labels)
	if k == evidence.Sandboxes || k == evidence.SandboxStats {
		r.IsSandbox, r.Sandbox, r.Pod = true, a.ID, evidence.Pod{Namespace: a.Metadata.Namespace, Name: a.Metadata.Name, UID: a.Metadata.UID}
	} else {
		// The kubelet groups attempts by the label.
		r.Name, r.Sandbox = cmp.Or(container, a.Metadata.Name), e.PodSandboxID
		r.Grace = evidence.GraceOf(a.Annotations)
	}
	r.Pod.Fill(pod)
	if r.IsSandbox && r.Pod.Name == "" || !r.IsSandbox && r.Name == "" {
		return nil, errors.New(`lacks its "name"`)
	}
	if k.IsStats() {
		r.InUse = cmp.Or(cmp.Or(e.Linux, e.Windows, &e.figures).Memory.WorkingSetBytes.Value, "0") != "0"
		return r, nil
	}
	if r.State, err = parseState(k, string(e.State)); err != nil || l.Inspected {
		return r, err // The time of a record that stands alone does not matter.
	}
	nanos, err := strconv.ParseInt(string(e.CreatedAt), 10, 64)
	if err != nil {
		return nil, errors.New(`lacks a "createdAt" in whole nanoseconds`)
	}
	if nanos > 0 {
		r.CreatedAt = time.Unix(0, nanos)
	}
	return r, nil
}

// parseState reads the CRI's name or number for a state.
func parseState(k evidence.Kind, word string) (lifecycle.State, error) {
	if word == "" {
		return 0, errors.New(`lacks its "state"`)
	}
	name := word
	if n, err := strconv.ParseInt(word, 10, 32); err == nil && k == evidence.Sandboxes {
		name = runtimeapi.PodSandboxState(n).String()
	} else if err == nil {
		name = runtimeapi.ContainerState(n).String()
	}
	state, ok := evidence.ParseState(k, name)
	if !ok {
		return 0, fmt.Errorf("has the state %s", evidence.Excerpt(word))
	}
	return state, nil
}
