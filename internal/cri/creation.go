package cri

import (
	"context"
	"slices"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Creation is a call of RunPodSandbox or CreateContainer.
type Creation struct {
	*Call
	// Wanted is what it asks for, without an ID or a time.
	Wanted Record

	remembered []Record // of the pod, when the call came
	answered   chan struct{}
	id         string // set before answered is closed

	// history holds nil until the lookup is made, and nothing while it is made.
	// A mutex that was held that long would stop the clock in a user's synctest.
	history chan *History
}

// History is the attempts of what a creation asks for, as the runtime listed them
// during the call.
type History struct {
	// OK is false if the lookup failed. The rest is then empty.
	OK      bool
	Records []Record
	// One of these has the listed messages, by ID.
	Containers map[string]*runtimeapi.Container
	Sandboxes  map[string]*runtimeapi.PodSandbox
}

// NewCreation returns the call that creates the wanted record. End it with
// [Creation.Answered].
func (n *Node) NewCreation(ctx context.Context, wanted Record) *Creation {
	method := "CreateContainer"
	if wanted.IsSandbox {
		method = "RunPodSandbox"
	}
	c := &Creation{Call: n.NewCall(ctx, method), Wanted: wanted, answered: make(chan struct{}), history: make(chan *History, 1)}
	var fresh bool
	c.remembered, fresh = n.MemoryOf(wanted).Pod(wanted.UID)
	nameIsNew := !slices.ContainsFunc(c.remembered, func(r Record) bool { return r.Name == wanted.Name })
	if fresh && nameIsNew && wanted.Attempt == 0 && wanted.UID != "" {
		c.history <- &History{OK: true} // A listing has just shown that there is none.
	} else {
		c.history <- nil
	}
	return c
}

// Answered notes the ID that the caller gets, which is empty after an error.
func (c *Creation) Answered(id string) {
	c.id = id
	close(c.answered)

	n, r := c.node, c.Wanted
	r.ID, r.Unlisted = id, true
	if r.IsSandbox {
		r.SandboxID = id
	} else {
		n.InSandbox.add(n.tick(), r.SandboxID, r)
	}
	n.MemoryOf(r).add(n.tick(), r.UID, r)
}

// History returns the creation's history. The first to ask makes the lookup.
func (c *Creation) History(ctx context.Context) History {
	h := <-c.history
	defer func() { c.history <- h }()
	if h != nil {
		return *h
	}
	if c.Wanted.IsSandbox {
		h = c.sandboxHistory(ctx)
	} else {
		h = c.containerHistory(ctx)
	}
	if c.unchecked.Load() && len(h.Records) > 0 {
		h.Records = c.withoutResult(ctx, h.Records)
	}
	return *h
}

// ForgetHistory makes the next History ask again, because the pod has changed.
func (c *Creation) ForgetHistory() {
	<-c.history
	c.history <- nil
}

// sandboxHistory has to search all sandboxes if the request lacks the UID label.
func (c *Creation) sandboxHistory(ctx context.Context) *History {
	listed, ok := c.ListSandboxes(ctx, c.Wanted, &runtimeapi.PodSandboxFilter{LabelSelector: PodSelector(c.Wanted.UID)})
	h := &History{OK: ok, Sandboxes: map[string]*runtimeapi.PodSandbox{}}
	for _, sandbox := range listed {
		if r := Sandbox(sandbox); r.InPodOf(c.Wanted) {
			h.Records, h.Sandboxes[r.ID] = append(h.Records, r), sandbox
		}
	}
	return h
}

// containerHistory takes the sandbox for the pod if the request lacks the UID label.
func (c *Creation) containerHistory(ctx context.Context) *History {
	wanted := c.Wanted
	filter := &runtimeapi.ContainerFilter{LabelSelector: PodSelector(wanted.UID)}
	if wanted.UID == "" {
		filter.PodSandboxId = wanted.SandboxID
	}
	listed, ok := c.ListContainers(ctx, wanted, filter)
	h := &History{OK: ok, Containers: map[string]*runtimeapi.Container{}}
	for _, container := range listed {
		r := Container(container)
		onlyUIDMatches := r.Pod == "" && r.UID == wanted.UID
		samePod := r.UID != "" && (r.InPodOf(wanted) || onlyUIDMatches)
		if r.Name == wanted.Name && (samePod || r.SandboxID == wanted.SandboxID) {
			h.Records, h.Containers[r.ID] = append(h.Records, r), container
		}
	}
	return h
}

// withoutResult takes out of a history what the creation itself made, which a
// lookup that ran beside it may have seen. CRI-O answers with the ID of a name's
// holder, so a record that was there before the call stays.
func (c *Creation) withoutResult(ctx context.Context, records []Record) []Record {
	select {
	case <-c.answered:
	case <-ctx.Done():
		return nil
	}
	if _, existed := Find(c.remembered, c.id); existed {
		return records
	}
	return slices.DeleteFunc(records, func(r Record) bool { return r.ID == c.id })
}
