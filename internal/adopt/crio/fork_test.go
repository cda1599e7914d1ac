package crio_test

import (
	"context"
	"errors"
	"fmt"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/reservation"
	"github.com/crikit/crikit/reservation/reservationcri"
)

func (s *Server) initNames() (err error) {
	opts := reservation.Options{OnEvent: func(ctx context.Context, e reservation.Event) {
		s.warn(ctx, e.String())
		if e.Kind == reservation.EventJoined && e.Holder.State == reservation.Creating {
			s.countStall(e.Holder.Stage)
		}
	}}
	s.ctrNames, err = reservation.New(func(ctx context.Context, old reservation.Holder) error {
		if state := s.queryState(ctx, old.ID); state != reservation.Exited {
			return fmt.Errorf("it is %v after all", state)
		}
		return s.removeContainer(ctx, old.ID)
	}, opts)
	if err != nil {
		return err
	}
	s.podNames, err = reservation.New(func(ctx context.Context, old reservation.Holder) error {
		return s.removeSandbox(ctx, old.ID)
	}, opts)
	return err
}

func (s *Server) Shutdown() error {
	return errors.Join(s.podNames.Close(), s.ctrNames.Close())
}

func (s *Server) CreateContainer(ctx context.Context, req *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	name, err := reservationcri.CRIO.Container(req.GetSandboxConfig().GetMetadata(), req.GetConfig().GetMetadata())
	if err != nil {
		return nil, reservationcri.ToStatus(err)
	}
	s.stopLock.RLock()
	defer s.stopLock.RUnlock()

	id := s.newID()
	result, err := s.ctrNames.Create(ctx, reservation.Creation{
		Name:   name,
		ID:     id,
		Key:    req.GetPodSandboxId() + " " + req.GetConfig().GetImage().GetImage(),
		Run:    func(ctx context.Context) error { return s.createSandboxContainer(ctx, id, name, req) },
		Commit: func() { s.setCreated(id) },
		Undo:   func(ctx context.Context) error { return s.deleteStorage(ctx, id) },
	})
	if err != nil {
		return nil, reservationcri.ToStatus(err)
	}
	return &runtimeapi.CreateContainerResponse{ContainerId: result.ID}, nil
}

func (s *Server) RunPodSandbox(ctx context.Context, req *runtimeapi.RunPodSandboxRequest) (*runtimeapi.RunPodSandboxResponse, error) {
	name, err := reservationcri.CRIO.Sandbox(req.GetConfig().GetMetadata())
	if err != nil {
		return nil, reservationcri.ToStatus(err)
	}
	id := s.newID()
	result, err := s.podNames.Create(ctx, reservation.Creation{
		Name: name,
		ID:   id,
		Key:  req.GetRuntimeHandler(),
		Run: func(ctx context.Context) error {
			infraName, err := reservationcri.CRIO.Infra(req.GetConfig().GetMetadata())
			if err != nil {
				return err
			}
			if _, err := s.ctrNames.Reserve(ctx, infraName, id); err != nil {
				return err
			}
			return s.createSandbox(ctx, id, name, infraName)
		},
		Commit: func() {
			s.setCreated(id)
			_ = s.ctrNames.Observe(id, reservation.Running)
		},
		Undo: func(ctx context.Context) error {
			return errors.Join(s.deleteStorage(ctx, id), s.ctrNames.Release(id))
		},
	})
	if err != nil {
		return nil, reservationcri.ToStatus(err)
	}
	return &runtimeapi.RunPodSandboxResponse{PodSandboxId: result.ID}, nil
}

func (s *Server) handleStart(id string) error { return s.ctrNames.Observe(id, reservation.Running) }

func (s *Server) handleExit(id string) error { return s.ctrNames.Observe(id, reservation.Exited) }

func (s *Server) stopPodSandbox(ctx context.Context, id string) error {
	if err := s.stopSandbox(ctx, id); err != nil {
		return err
	}
	return s.podNames.Observe(id, reservation.Exited)
}

func (s *Server) removeContainer(ctx context.Context, id string) error {
	if err := s.deleteStorage(ctx, id); err != nil {
		return err
	}
	return s.ctrNames.Release(id)
}

func (s *Server) removeSandbox(ctx context.Context, id string) error {
	for _, container := range s.containersOf(id) {
		if err := s.removeContainer(ctx, container); err != nil {
			return err
		}
	}
	if err := s.deleteStorage(ctx, id); err != nil {
		return err
	}
	return errors.Join(s.ctrNames.Release(id), s.podNames.Release(id))
}

func (s *Server) restoreContainer(ctx context.Context, name, oldID string) error {
	if _, err := s.ctrNames.Reserve(ctx, name, oldID); err != nil {
		return reservationcri.ToStatus(err)
	}
	if err := s.restoreCheckpoint(ctx, oldID, name); err != nil {
		return errors.Join(err, s.ctrNames.Release(oldID))
	}
	return s.ctrNames.Observe(oldID, reservation.Running)
}

func (s *Server) loadContainer(ctx context.Context, c *record) {
	err := s.ctrNames.Restore(ctx, reservation.Holder{Name: c.name, ID: c.id, Since: c.createdAt})
	if err == nil {
		err = s.ctrNames.Observe(c.id, s.queryState(ctx, c.id))
	}
	if err != nil {
		s.warn(ctx, err.Error())
	}
}

func (s *Server) loadSandbox(ctx context.Context, sb *record) {
	if err := errors.Join(
		s.podNames.Restore(ctx, reservation.Holder{Name: sb.name, ID: sb.id, Since: sb.createdAt}),
		s.ctrNames.Restore(ctx, reservation.Holder{Name: sb.infraName, ID: sb.id, Since: sb.createdAt}),
	); err != nil {
		s.warn(ctx, err.Error())
	}
}

func (s *Server) ContainerIDForName(name string) (string, bool) {
	holder, ok := s.ctrNames.Holder(name)
	return holder.ID, ok
}
