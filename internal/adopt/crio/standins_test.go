// Package crio_test compiles and runs the code of docs/adopt-crio.md. This file
// has stand-ins of our own for the parts of CRI-O that the code touches.
package crio_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/reservation"
)

// record is a container or a sandbox in storage.
type record struct {
	id, name  string
	infraName string // a sandbox's
	sandboxID string // a container's
	createdAt time.Time
	state     reservation.State // what the OCI runtime would say
	listed    bool
}

// Server stands for CRI-O's.
type Server struct {
	podNames, ctrNames *reservation.Registry

	stopLock sync.RWMutex // a sandbox's; one serves for all here
	slow     time.Duration
	failWith error

	mu      sync.Mutex
	lastID  int
	storage map[string]*record
	log     []string
	stalls  map[string]int // by stage
}

func (s *Server) newID() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	return fmt.Sprint("id", s.lastID)
}

// store refuses a second record under one name, as CRI-O's storage does.
func (s *Server) store(ctx context.Context, r *record) error {
	_ = s.ctrNames.SetStage(r.name, "container storage creation")
	s.mu.Lock()
	for _, other := range s.storage {
		if other.name == r.name {
			s.mu.Unlock()
			return errors.New("that name is already in use")
		}
	}
	r.state = reservation.Created
	s.storage[r.id] = r
	s.mu.Unlock()
	select {
	case <-time.After(s.slow):
		return s.failWith
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Server) createSandboxContainer(ctx context.Context, id, name string, req *runtimeapi.CreateContainerRequest) error {
	return s.store(ctx, &record{id: id, name: name, sandboxID: req.GetPodSandboxId()})
}

func (s *Server) createSandbox(ctx context.Context, id, name, infraName string) error {
	return s.store(ctx, &record{id: id, name: name, infraName: infraName})
}

func (s *Server) update(id string, f func(*record)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.storage[id]; r != nil {
		f(r)
	}
}

func (s *Server) setCreated(id string) { s.update(id, func(r *record) { r.listed = true }) }

func (s *Server) setState(id string, state reservation.State) {
	s.update(id, func(r *record) { r.state = state })
}

// queryState asks the OCI runtime. What is gone has exited.
func (s *Server) queryState(_ context.Context, id string) reservation.State {
	state := reservation.Exited
	s.update(id, func(r *record) { state = r.state })
	return state
}

func (s *Server) deleteStorage(ctx context.Context, id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() == nil {
		delete(s.storage, id)
	}
	return ctx.Err()
}

func (s *Server) containersOf(sandboxID string) (ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, r := range s.storage {
		if r.sandboxID == sandboxID {
			ids = append(ids, id)
		}
	}
	return ids
}

func (s *Server) stopSandbox(ctx context.Context, id string) error {
	s.stopLock.Lock()
	defer s.stopLock.Unlock()
	for _, id := range append(s.containersOf(id), id) {
		s.setState(id, reservation.Exited)
	}
	return ctx.Err()
}

func (s *Server) restoreCheckpoint(ctx context.Context, id, name string) error {
	if err := s.store(ctx, &record{id: id, name: name, listed: true}); err != nil {
		return errors.Join(err, s.deleteStorage(ctx, id))
	}
	s.setState(id, reservation.Running)
	return nil
}

func (s *Server) warn(_ context.Context, what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log = append(s.log, what)
}

func (s *Server) countStall(stage string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stalls[stage]++
}
