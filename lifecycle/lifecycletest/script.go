package lifecycletest

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Live returns the IDs of the containers whose process is alive, whatever state
// the runtime reports for them: first those that were removed, then the others
// in the order of their creation.
func (r *Runtime) Live() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	ids := slices.Clone(r.orphans)
	for _, c := range r.containers {
		if c.alive {
			ids = append(ids, c.id)
		}
	}
	return ids
}

// Unlisted returns, sorted, the IDs of the sandboxes and containers that the
// runtime has begun to create and does not list: those under way, those that
// [CRIO] keeps for a retry, and those whose OCI runtime it left running when
// [Runtime.Restart] cut their creation short.
func (r *Runtime) Unlisted() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	ids := slices.Clone(r.strays)
	for name := range r.names {
		if c := r.holder(name); c != nil && !c.listed {
			ids = append(ids, c.id)
		}
	}
	slices.Sort(ids)
	return ids
}

// StepClock moves the wall clock that the runtime stamps its records with.
// Delays and grace periods are not affected.
func (r *Runtime) StepClock(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clockStep += d
}

// Restart fails the calls under way and ends the event streams, with the code
// Unavailable. Sandboxes, containers and their processes carry on, and
// creations that [CRIO] was hiding are listed. For a graceful stop, first wait
// for the calls under way, as [Server.Restart] does.
func (r *Runtime) Restart() {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.restarted)
	r.restarted = make(chan struct{})
	for _, name := range slices.Sorted(maps.Keys(r.names)) {
		if c := r.holder(name); c != nil && c.uncollected() {
			c.collect()
		}
	}
}

// Exit ends a container's process with an exit code. A container in unknown
// state stays so until it is stopped. Exit fails if there is no such process.
func (r *Runtime) Exit(id string, code int) error {
	return r.script(id, func(c *container) error {
		if !c.alive {
			return errNoProcess(c)
		}
		c.endProcess(int32(code))
		if c.state == running {
			r.markExited(c)
		}
		return nil
	})
}

// IgnoreSignals makes a container's process ignore its stop signal, so that a
// stop takes the whole grace and ends with exit code 137. Other processes exit
// with 0 at once. It fails if there is no such container.
func (r *Runtime) IgnoreSignals(id string) error {
	return r.script(id, func(c *container) error {
		c.ignoresSignals = true
		return nil
	})
}

// UnknownOptions says how a container in unknown state behaves. With the zero
// value it is as on containerd: a stop turns it to exited, and a removal kills
// its process without grace.
type UnknownOptions struct {
	// Persist keeps the state unknown after a stop has ended the process.
	Persist bool
	// Orphan leaves the process running if the container is removed without
	// having been stopped.
	Orphan bool
}

// MakeUnknown makes the runtime report a container's state as unknown. Its
// process, if it has one, lives on. It fails if there is no such container.
func (r *Runtime) MakeUnknown(id string, opts UnknownOptions) error {
	return r.script(id, func(c *container) error {
		c.state, c.unknown, c.listsNoTime = unknown, opts, r.flavor.isContainerd()
		return nil
	})
}

// MisreportExit makes the runtime report a container as exited with code 255
// while its process lives on, as CRI-O does after one failed state query. A stop
// or a removal still ends the process. It fails if there is no such process.
func (r *Runtime) MisreportExit(id string) error {
	return r.script(id, func(c *container) error {
		if !c.alive {
			return errNoProcess(c)
		}
		c.exitCode = exitUnknown
		r.markExited(c)
		return nil
	})
}

func errNoProcess(c *container) error {
	return status.Errorf(codes.FailedPrecondition, "container %q has no process", c.id)
}

// MakeNotReady makes a sandbox NotReady while its containers keep running, as
// when its infra process dies. It fails if there is no such sandbox.
func (r *Runtime) MakeNotReady(id string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.sandbox(id)
	if s == nil {
		return notFound("sandbox", id)
	}
	s.stopped = s.stopped || r.flavor == CRIO
	r.markNotReady(s)
	return nil
}

func (r *Runtime) script(id string, do func(*container) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.container(id)
	if c == nil {
		return notFound("container", id)
	}
	return do(c)
}
