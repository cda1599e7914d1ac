package evidence

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/statskey"
)

// Kind says what a listing lists.
type Kind int

// The kinds, in the order of how much they say about which pod is current.
const (
	Sandboxes      Kind = iota // crictl pods
	Containers                 // crictl ps
	ContainerStats             // crictl stats
	SandboxStats               // crictl statsp
)

// IsStats reports whether the listing has figures instead of states.
func (k Kind) IsStats() bool { return k == ContainerStats || k == SandboxStats }

// Listing is the output of one command. Two listings may be from different
// moments, so records are compared only within one.
type Listing struct {
	Kind    Kind
	Records []*Record
	// Table is set if times come from the ages and the order of rows, and
	// Shuffled if those rows are no longer newest first.
	Table, Shuffled bool
	// Live is set if it came from a runtime, and so is unfiltered.
	Live bool
	// Inspected is set for the output of crictl inspect, which says nothing of
	// the rest of the node.
	Inspected bool
}

// Record is a container or a sandbox. What its listing does not say is zero.
type Record struct {
	lifecycle.Instance
	Pod       Pod
	Name      string // the container's
	Sandbox   string // the ID of the sandbox, which may be this record
	IsSandbox bool
	InUse     bool // its stats show memory in use
	Stateless bool // no listing gives its state
	Future    bool // it is dated now or later
	// Contradicted is set if the kernel says that an exited container is alive,
	// or that a running one is gone.
	Contradicted bool
	// Grace is its pod's termination grace period. A table does not give it.
	Grace time.Duration
}

// DefaultGrace is a pod's termination grace period unless it asks for another.
const DefaultGrace = 30 * time.Second

// GraceOf returns the grace period in the kubelet's annotations of a container,
// or the default if that is longer.
func GraceOf(annotations map[string]string) time.Duration {
	seconds, _ := strconv.ParseUint(annotations["io.kubernetes.pod.terminationGracePeriod"], 10, 31) // zero if absent
	return max(time.Duration(seconds)*time.Second, DefaultGrace)
}

// Incarnation tells the pods of one name apart as well as the input allows.
func (r *Record) Incarnation() string { return cmp.Or(r.Pod.UID, r.Sandbox) }

// Pod names a pod, as far as the input does.
type Pod struct{ Namespace, Name, UID string }

// Fill completes p from another mention of the same pod.
func (p *Pod) Fill(from Pod) {
	*p = Pod{cmp.Or(p.Namespace, from.Namespace), cmp.Or(p.Name, from.Name), cmp.Or(p.UID, from.UID)}
}

// Agrees reports whether p and q can be one pod.
func (p Pod) Agrees(q Pod) bool {
	agree := func(a, b string) bool { return a == b || a == "" || b == "" }
	return agree(p.Name, q.Name) && agree(p.Namespace, q.Namespace) && agree(p.UID, q.UID)
}

// FromLabels returns the pod and the container that the kubelet's labels name.
func FromLabels(labels map[string]string) (pod Pod, container string) {
	key, uid := statskey.FromLabels(labels)
	return Pod{key.Namespace, key.Pod, uid}, key.Container
}

// ShortID is how much of an ID crictl's tables show.
const ShortID = 13

// Key is the part of an ID by which a log line and a listing are matched. It is
// as long as Docker's short IDs.
func Key(id string) string { return id[:min(len(id), 12)] }

// ParseState reads a state as a word of a table, or as the CRI's name for it.
func ParseState(k Kind, word string) (state lifecycle.State, ok bool) {
	word = strings.ToLower(word)
	if k == Sandboxes {
		switch strings.TrimPrefix(word, "sandbox_") {
		case "ready":
			return lifecycle.Running, true
		case "notready":
			// Its containers may still run, but they are judged by themselves.
			return lifecycle.Exited, true
		}
		return 0, false
	}
	for _, state := range []lifecycle.State{lifecycle.Created, lifecycle.Running, lifecycle.Exited, lifecycle.Unknown} {
		if strings.TrimPrefix(word, "container_") == state.String() {
			return state, true
		}
	}
	return 0, false
}
