package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/statskey"
)

// document is crictl's JSON or YAML. It is not read into the CRI's own types,
// where a state that is missing or misspelled would pass for the first one.
type document struct {
	Containers []item `json:"containers"`
	Items      []item `json:"items"`
	Stats      []item `json:"stats"`
}

type item struct {
	attributes
	PodSandboxID string          `json:"podSandboxId"`
	State        json.RawMessage `json:"state"`
	CreatedAt    json.Number     `json:"createdAt"`

	// The rest is in stats.
	Attributes attributes `json:"attributes"`
	figures
	Linux   *figures `json:"linux"`
	Windows *figures `json:"windows"`
}

type attributes struct {
	ID       string `json:"id"`
	Metadata *struct {
		Name      string      `json:"name"`
		Namespace string      `json:"namespace"`
		UID       string      `json:"uid"`
		Attempt   json.Number `json:"attempt"`
	} `json:"metadata"`
	Labels map[string]string `json:"labels"`
}

type figures struct {
	Memory struct {
		WorkingSetBytes struct {
			Value json.Number `json:"value"`
		} `json:"workingSetBytes"`
	} `json:"memory"`
}

func (p *parser) readJSON() error {
	var doc document
	decoder := json.NewDecoder(strings.NewReader(p.rest))
	if err := decoder.Decode(&doc); err != nil {
		var syntax *json.SyntaxError
		var misfit *json.UnmarshalTypeError
		switch {
		case errors.As(err, &syntax):
			p.advance(int(syntax.Offset) - 1)
		case errors.As(err, &misfit):
			return fmt.Errorf("in the JSON that starts here, %q cannot be this %s", strings.TrimLeft(misfit.Field, "."), misfit.Value)
		case errors.Is(err, io.ErrUnexpectedEOF):
			return errors.New("the JSON that starts here is cut short")
		}
		return fmt.Errorf("cannot read the JSON: %w", err)
	}
	if err := p.addDocument(&doc); err != nil {
		return err
	}
	p.advance(int(decoder.InputOffset()))
	return nil
}

var yamlStart = regexp.MustCompile(`^(containers|items|stats):\s*(\[.*|#.*)?$`)

// maxYAMLItem bounds the YAML parser's memory, which is many times its input.
const maxYAMLItem = 4 << 20

// readYAML reads a top-level key and its list, one item at a time.
func (p *parser) readYAML() error {
	head := p.peek()
	margin, dash := indent(head), -1
	var doc document
	chunk := head + "\n"
	start := *p // where the chunk began
	flush := func() error {
		var part document
		err := fmt.Errorf("an item exceeds %d MiB", maxYAMLItem>>20)
		if text := start.rest[:len(start.rest)-len(p.rest)]; len(chunk)+len(text) <= maxYAMLItem {
			err = yaml.Unmarshal([]byte(chunk+text), &part)
		}
		if err != nil {
			p.line = start.line
			return fmt.Errorf("cannot read the YAML that starts here: %w", err)
		}
		doc = document{extend(doc.Containers, part.Containers), extend(doc.Items, part.Items), extend(doc.Stats, part.Stats)}
		start = *p
		return nil
	}
	first := p.line
	p.advance(len(head) + 1)
	for start = *p; p.rest != ""; p.advance(len(p.peek()) + 1) {
		line := p.peek()
		n := indent(line)
		if n == len(line) || line[n] == '#' {
			continue
		}
		isItem := strings.HasPrefix(line[n:], "- ") || line[n:] == "-"
		if n < margin || n == margin && !isItem {
			break
		}
		if isItem && dash < 0 {
			dash = n
		} else if isItem && n == dash {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	if err := flush(); err != nil {
		return err
	}
	err := p.addDocument(&doc)
	if err != nil {
		p.line = first
	}
	return err
}

func indent(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }

// extend is append, but an empty list stays distinct from none.
func extend(list, more []item) []item {
	if list == nil {
		return more
	}
	return append(list, more...)
}

func (p *parser) addDocument(doc *document) error {
	if doc.Containers == nil && doc.Items == nil && doc.Stats == nil {
		return errors.New(`this has no list named "containers", "items" or "stats", so it is not the whole output of crictl ps, pods or stats`)
	}
	statsKind := containerStats
	for _, s := range doc.Stats {
		if m := s.Attributes.Metadata; s.Linux != nil || s.Windows != nil || m != nil && m.UID != "" {
			statsKind = sandboxStats
		}
	}
	for _, list := range []struct {
		key   string
		kind  kind
		items []item
	}{{"containers", containers, doc.Containers}, {"items", sandboxes, doc.Items}, {"stats", statsKind, doc.Stats}} {
		if list.items == nil {
			continue
		}
		l := &listing{kind: list.kind}
		for i := range list.items {
			r, err := list.items[i].record(list.kind)
			if err != nil {
				return fmt.Errorf("entry %d of %q %w; is this crictl's output, and whole?", i+1, list.key, err)
			}
			l.records = append(l.records, r)
		}
		p.add(l)
	}
	return nil
}

func (it *item) record(k kind) (*record, error) {
	a, isStats := it.attributes, k.isStats()
	if isStats {
		a = it.Attributes
	}
	if a.ID == "" || a.Metadata == nil {
		return nil, errors.New(`lacks its "id" or "metadata"`)
	}
	attempt, err := strconv.ParseUint(string(cmp.Or(a.Metadata.Attempt, "0")), 10, 32)
	if err != nil {
		return nil, fmt.Errorf("has the attempt %s", excerpt(string(a.Metadata.Attempt)))
	}
	r := &record{Instance: lifecycle.Instance{ID: a.ID, Attempt: int(attempt)}}
	if k == sandboxes || k == sandboxStats {
		r.isSandbox, r.sandbox, r.podRef = true, a.ID, podRef{a.Metadata.Namespace, a.Metadata.Name, a.Metadata.UID}
	} else {
		r.name, r.sandbox = containerName(a.Labels, a.Metadata.Name), it.PodSandboxID
	}
	r.fill(fromLabels(a.Labels))
	if r.isSandbox && r.pod == "" || !r.isSandbox && r.name == "" {
		return nil, errors.New(`lacks its "name"`)
	}
	if isStats {
		r.inUse = cmp.Or(cmp.Or(it.Linux, it.Windows, &it.figures).Memory.WorkingSetBytes.Value, "0") != "0"
		return r, nil
	}

	var ok bool
	word := strings.Trim(string(it.State), `"`)
	if word == "" {
		return nil, errors.New(`lacks its "state"`)
	} else if r.State, ok = parseState(k, word); !ok {
		return nil, fmt.Errorf("has the state %s", excerpt(word))
	}
	nanos, err := it.CreatedAt.Int64()
	if err != nil {
		return nil, errors.New(`lacks a "createdAt" in whole nanoseconds`)
	}
	if nanos > 0 {
		r.CreatedAt = time.Unix(0, nanos)
	}
	return r, nil
}

func fromLabels(labels map[string]string) podRef {
	key, uid := statskey.FromLabels(labels)
	return podRef{key.Namespace, key.Pod, uid}
}

// containerName prefers the label, by which the kubelet groups attempts.
func containerName(labels map[string]string, fromMetadata string) string {
	key, _ := statskey.FromLabels(labels)
	return cmp.Or(key.Container, fromMetadata)
}

// parseState reads a state as a word of a table, or as the CRI's name or number.
func parseState(k kind, word string) (lifecycle.State, bool) {
	word = strings.ToLower(word)
	if k == sandboxes {
		switch strings.TrimPrefix(word, "sandbox_") {
		case "ready", "0":
			return lifecycle.Running, true
		case "notready", "1":
			// Its containers may still run, but they are judged by themselves.
			return lifecycle.Exited, true
		}
		return 0, false
	}
	switch strings.TrimPrefix(word, "container_") {
	case "created", "0":
		return lifecycle.Created, true
	case "running", "1":
		return lifecycle.Running, true
	case "exited", "2":
		return lifecycle.Exited, true
	case "unknown", "3":
		return lifecycle.Unknown, true
	}
	return 0, false
}
