package lifecycletest

import (
	"errors"
	"time"

	"google.golang.org/grpc/status"
)

const (
	// crioStall is how far past its deadline CRI-O would stall a retry.
	crioStall = 4 * time.Minute
	// crioKeeps is the least time for which CRI-O keeps an uncollected creation.
	crioKeeps = time.Minute
	// crioCreateTimeout is how long CRI-O waits for the OCI runtime to create a
	// container, by default.
	crioCreateTimeout = 4 * time.Minute
	// crioNetworkTimeout is how far past the call's deadline CRI-O waits for the
	// CNI plugins.
	crioNetworkTimeout = 5 * time.Minute
)

// creation is the claim of a sandbox or a container on its name.
type creation struct {
	kind      string // "container" or "sandbox"
	name, id  string
	container *container // nil for a sandbox

	finish func() error // makes the object, once the call's delay has passed
	list   func()       // puts it in the listings

	listed  bool
	expires time.Time // set while it is finished and waits to be collected
}

func (c *creation) uncollected() bool { return !c.expires.IsZero() }

func (c *creation) collect() {
	c.listed, c.expires = true, time.Time{}
	c.list()
}

// holder returns the creation that has the name, or nil.
func (r *Runtime) holder(name string) *creation {
	if c := r.names[name]; c != nil && c.uncollected() && time.Now().After(c.expires) {
		delete(r.names, name)
	}
	return r.names[name]
}

// holderID is empty if the name is free.
func (r *Runtime) holderID(name string) string {
	if c := r.holder(name); c != nil {
		return c.id
	}
	return ""
}

// create reserves c's name and carries it out. It returns the ID to answer with.
func (r *Runtime) create(q *request, c *creation) (string, error) {
	if holder := r.holder(c.name); holder != nil {
		return r.answerHeld(q, c, holder)
	}
	r.names[c.name] = c
	err := r.work(q, c)
	if err == nil {
		err = c.finish()
	}
	if err != nil {
		delete(r.names, c.name)
		return "", err
	}
	if gone := q.caller.Err(); gone != nil && r.flavor == CRIO {
		c.expires = time.Now().Add(crioKeeps)
		return "", status.FromContextError(gone).Err()
	}
	c.collect()
	return c.id, nil
}

// work is the part of a creation that takes time.
func (r *Runtime) work(q *request, c *creation) error {
	if r.flavor != CRIO {
		return q.applyFault()
	}
	if c.container == nil {
		return q.applyFaultPastCaller(q.timeLeft() + crioNetworkTimeout)
	}
	if err := r.makeLogFile(c.container); err != nil {
		return err
	}
	err := q.applyFaultPastCaller(crioCreateTimeout)
	if errors.Is(err, errRestarted) {
		r.strays = append(r.strays, c.id)
	}
	return err
}

// uncollectedIn returns the containers of s that wait for a retry to collect them.
func (r *Runtime) uncollectedIn(s *sandbox) []*container {
	var out []*container
	for _, c := range r.names {
		if c.uncollected() && c.container != nil && c.container.sandbox == s {
			out = append(out, c.container)
		}
	}
	return out
}

// answerHeld answers the request for c, whose name holder has.
func (r *Runtime) answerHeld(q *request, c, holder *creation) (string, error) {
	if r.flavor != CRIO {
		return "", r.flavor.conflict(c, holder)
	}
	if holder.uncollected() {
		holder.collect()
	}
	if holder.listed {
		return holder.id, nil
	}
	// CRI-O stalls even if the holder finishes meanwhile.
	q.ctx = q.caller
	if err := q.wait(q.timeLeft()+crioStall, nil); err != nil {
		return "", err
	}
	return "", r.flavor.conflict(c, holder)
}
