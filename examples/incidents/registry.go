package main

import (
	"context"
	"fmt"
	"maps"

	"github.com/crikit/crikit/reservation"
	"github.com/crikit/crikit/reservation/reservationcri"
)

// registrar decides which container has a name.
type registrar interface {
	Reserve(ctx context.Context, name, id string) ([]reservation.Holder, error)
	Observe(id string, state reservation.State) error
	Release(id string) error
}

// plainRegistrar works as CRI-O's and containerd's do: it maps names to IDs, and
// knows nothing of their states.
type plainRegistrar map[string]string

func (r plainRegistrar) Reserve(_ context.Context, name, id string) ([]reservation.Holder, error) {
	if holder, held := r[name]; held {
		return nil, fmt.Errorf("name is reserved: %q has %q", holder, name)
	}
	r[name] = id
	return nil, nil
}

func (plainRegistrar) Observe(string, reservation.State) error { return nil }

func (r plainRegistrar) Release(id string) error {
	maps.DeleteFunc(r, func(_, holder string) bool { return holder == id })
	return nil
}

// smallRuntime is the part of a runtime that deals with containers' names.
type smallRuntime struct {
	names      registrar
	containers map[string]reservation.State // by ID
	removed    int
}

// run creates and starts a container.
func (r *smallRuntime) run(ctx context.Context, name, id string) error {
	if _, err := r.names.Reserve(ctx, name, id); err != nil {
		return err
	}
	return r.set(id, reservation.Running)
}

func (r *smallRuntime) set(id string, state reservation.State) error {
	r.containers[id] = state
	return r.names.Observe(id, state)
}

func (r *smallRuntime) remove(_ context.Context, exited reservation.Holder) error {
	delete(r.containers, exited.ID)
	r.removed++
	return nil
}

// exitedHolder asks again for an attempt, as a kubelet does whose status cache
// is stale: once while the container runs, and once after its exit. No ordering
// fixes that.
func (f fixes) exitedHolder(ctx context.Context, fixed bool) (observation, error) {
	r := &smallRuntime{names: plainRegistrar{}, containers: map[string]reservation.State{}}
	if fixed {
		registry, err := reservation.New(r.remove, f.names)
		if err != nil {
			return observation{}, err
		}
		defer registry.Close()
		r.names = registry
	}
	const name = "k8s_app_web-0_default_old_2"
	// The first creation fails before there is a container, and gives the name back.
	if _, err := r.names.Reserve(ctx, name, "c0"); err != nil {
		return observation{}, err
	}
	if err := r.names.Release("c0"); err != nil {
		return observation{}, err
	}
	if err := r.run(ctx, name, "c1"); err != nil {
		return observation{}, fmt.Errorf("after a release: %w", err)
	}
	if err := r.run(ctx, name, "c2"); !reservationcri.IsConflict(err) {
		return observed(false, "a running container's name was not kept: %v", err)
	}
	if err := r.set("c1", reservation.Exited); err != nil {
		return observation{}, err
	}

	answer := "created"
	if err := r.run(ctx, name, "c3"); reservationcri.IsConflict(err) {
		answer = "refused: name conflict"
	} else if err != nil {
		return observation{}, err
	}
	replaced := len(r.containers) == 1 && r.containers["c3"] == reservation.Running
	return observed(replaced, "%s\n%s removed", answer, count(r.removed, "container", "containers"))
}
