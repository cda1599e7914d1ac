package cri

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/group"
)

// A runtime ignores the end of a call's context while it waits for a lock, and
// so does a read of cgroupfs. These limits bound the goroutines that stay behind.
// The first is far below the second, so that a hang in one pod leaves the lookups
// of the others working.
const (
	maxOverduePerQuestion = 8
	maxOverdue            = 4096
)

var (
	errNoAnswer = fmt.Errorf("no answer in time: %w", context.DeadlineExceeded)
	errBacklog  = errors.New("too many earlier calls have not returned")
)

// question is one kind of call about one pod, or about an ID whose pod is not known.
type question struct{ subject, what string }

// Within calls ask on a goroutine of the node's, and returns when ask does, the
// limit passes or ctx ends. A panic in ask is an error.
func (n *Node) Within(ctx context.Context, limit time.Duration, about Record, what string, ask func(context.Context) error) error {
	q := question{cmp.Or(about.UID, about.ID), what}
	if limit <= 0 {
		return errNoAnswer
	}
	if n.isBacklogged(q) {
		return errBacklog
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()

	done := make(chan error, 1)
	n.Group.Go(ctx, func(ctx context.Context) {
		err := errors.New("its goroutine exited")
		defer func() { done <- err }()
		err = group.Safely(func() error { return ask(ctx) })
	})
	select {
	case err := <-done:
		if err == nil || !Ended(ctx) {
			return err
		}
	case <-ctx.Done():
		n.countOverdue(q, done)
	}
	return errNoAnswer
}

func (n *Node) isBacklogged(q question) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	same := 0
	for _, other := range n.overdue {
		if other == q {
			same++
		}
	}
	return same >= maxOverduePerQuestion || len(n.overdue) >= maxOverdue
}

// countOverdue counts a question as overdue until it returns.
func (n *Node) countOverdue(q question, done <-chan error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.overdue = append(n.overdue, q)
	n.Group.Go(context.Background(), func(context.Context) {
		<-done
		n.mu.Lock()
		defer n.mu.Unlock()
		at := slices.Index(n.overdue, q)
		n.overdue = slices.Delete(n.overdue, at, at+1)
	})
}

// Lookup asks the runtime or the host a question of our own, within the call's
// [Call.TimeLeft], and reports whether it was answered. A failure is an event.
func Lookup[T any](ctx context.Context, c *Call, about Record, what string, ask func(context.Context) (T, error)) (answer T, ok bool) {
	var value T
	began := time.Now()
	err := c.node.Within(ctx, c.TimeLeft(), about, what, func(ctx context.Context) (err error) {
		value, err = ask(ctx)
		return err
	})
	c.spent.Add(int64(time.Since(began)))
	if err == nil {
		return value, true
	}
	if errors.Is(err, errNoAnswer) {
		c.spent.Store(int64(c.node.LookupTimeout))
	}
	c.Failed(ctx, about, what, err)
	return answer, false
}

// ListContainers is a [Lookup] of the containers that match a filter. A runtime
// may ignore the filter, so check what comes back before acting on it.
func (c *Call) ListContainers(ctx context.Context, about Record, filter *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, bool) {
	return Lookup(ctx, c, about, "list containers", func(ctx context.Context) ([]*runtimeapi.Container, error) {
		resp, err := c.node.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: filter})
		return resp.GetContainers(), err
	})
}

// ListSandboxes is [Call.ListContainers] for sandboxes.
func (c *Call) ListSandboxes(ctx context.Context, about Record, filter *runtimeapi.PodSandboxFilter) ([]*runtimeapi.PodSandbox, bool) {
	return Lookup(ctx, c, about, "list sandboxes", func(ctx context.Context) ([]*runtimeapi.PodSandbox, error) {
		resp, err := c.node.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{Filter: filter})
		return resp.GetItems(), err
	})
}

// FindContainer looks up the container that a runtime takes an ID, or a unique
// prefix of one, for. It returns nil if there is none or the lookup fails. It
// asks for a listing, because the status of a damaged container may fail for ever.
func (c *Call) FindContainer(ctx context.Context, id string) *runtimeapi.Container {
	listed, _ := c.ListContainers(ctx, Record{ID: id}, &runtimeapi.ContainerFilter{Id: id})
	var matches []*runtimeapi.Container
	for _, container := range listed {
		if container.GetId() == id {
			return container
		}
		if strings.HasPrefix(container.GetId(), id) {
			matches = append(matches, container)
		}
	}
	if len(matches) != 1 {
		return nil
	}
	return matches[0]
}

// Liveness is whether anything runs in a container or a sandbox.
type Liveness int

// The answers of [Call.Liveness].
const (
	CannotTell Liveness = iota
	Alive
	Gone
)

// Liveness asks the host's hook and, if that is unset or fails, the kernel. The
// pod's cgroup parent narrows the search, and may be empty.
//
// The kernel cannot tell for any virtual machine. So that is an event only if the
// answer is needed, or if the host has a hook that should have given it.
func (c *Call) Liveness(ctx context.Context, r Record, cgroupParent string, needed bool) Liveness {
	answer, _ := Lookup(ctx, c, r, "check for a live process", func(ctx context.Context) (Liveness, error) {
		var hookErr error
		if c.node.IsAlive != nil {
			alive, err := c.node.IsAlive(ctx, r.ID)
			if err == nil {
				return livenessOf(alive), nil
			}
			hookErr = err
		}
		alive, err := c.node.Cgroups.Read(ctx, r.ID, r.SandboxID, cgroupParent)
		switch {
		case err == nil:
			return livenessOf(alive), nil
		case needed || hookErr != nil:
			return CannotTell, errors.Join(hookErr, err)
		}
		return CannotTell, nil
	})
	return answer
}

func livenessOf(alive bool) Liveness {
	if alive {
		return Alive
	}
	return Gone
}
