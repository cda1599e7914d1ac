//go:build go1.25

package crio_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	types "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation"
)

var request = lifecycletest.Pod{Name: "web"}.CreateRequest("sb", "app", 0)

// start starts a server on the containers that are in storage.
func start(t *testing.T, containers map[string]*Container) *Server {
	s := &Server{containers: containers}
	if err := s.initNames(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.shutdown(t) })
	for id, c := range containers {
		c.created = true
		s.LoadContainer(t.Context(), &s.sandbox, c.Name(), id, request.GetConfig().GetImage().GetImage(), time.Now())
	}
	return s
}

func (s *Server) shutdown(t *testing.T) {
	if err := errors.Join(s.PodNames.Close(), s.ContainerNames.Close()); err != nil {
		t.Error(err)
	}
}

func (s *Server) create(t *testing.T, id string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	resp, err := s.CreateContainer(ctx, request, &s.sandbox, &Container{id: id})
	return resp.GetContainerId(), err
}

func TestRetryGetsASlowCreation(t *testing.T) {
	for _, restart := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := start(t, map[string]*Container{})
			s.slow = 150 * time.Second
			if _, err := s.create(t, "c1"); !errors.Is(err, context.DeadlineExceeded) || s.containers["c1"].created {
				t.Fatalf("got %v, want a time-out and a hidden container", err)
			}
			if restart {
				s.shutdown(t)
				s = start(t, s.containers)
			}
			if id, err := s.create(t, "c2"); id != "c1" || err != nil || !s.containers["c1"].created {
				t.Errorf("restart %v: got %q and %v, want c1 listed", restart, id, err)
			}
		})
	}
}

func TestRetryGetsASlowSandbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, nil)
		s.slow = 5 * time.Minute
		run := func() (*types.RunPodSandboxResponse, error) {
			ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
			defer cancel()
			return s.runPodSandbox(ctx, lifecycletest.Pod{Name: "web"}.RunRequest(0), &Sandbox{})
		}
		if _, err := run(); !errors.Is(err, context.DeadlineExceeded) || s.sandbox.Created() {
			t.Fatalf("got %v, want a time-out and a hidden sandbox", err)
		}
		if resp, err := run(); resp.GetPodSandboxId() != "sb" || !s.sandbox.Created() {
			t.Errorf("got %v and %v, want sb listed", resp, err)
		}
	})
}

// The kernel cannot tell whether these IDs are alive.
func TestStoppedIsNoProof(t *testing.T) {
	s := start(t, map[string]*Container{"c1": {id: "c1", state: ContainerState{Status: "stopped"}}})
	if _, err := s.create(t, "c2"); status.Code(err) != codes.AlreadyExists {
		t.Errorf("container: got %v, want a conflict", err)
	}
	s.sandbox.stopped = true
	if err := s.PodNames.Restore(t.Context(), reservation.Holder{Name: "pod", ID: "sb", State: reservation.Exited}); err != nil {
		t.Fatal(err)
	}
	if _, err := s.PodNames.Reserve(t.Context(), "pod", "next"); !errors.As(err, new(*reservation.ConflictError)) {
		t.Errorf("sandbox: got %v, want a conflict", err)
	}
	if len(s.removed) > 0 {
		t.Errorf("removed %v", s.removed)
	}
}
