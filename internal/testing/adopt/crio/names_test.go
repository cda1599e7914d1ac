package crio_test

import (
	"context"
	"time"

	types "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/reservation"
	"github.com/crikit/crikit/reservation/reservationcri"
)

func (s *Server) initNames() (err error) {
	opts := reservation.Options{
		KeepOnUndoFailure: true, // storage would refuse the name
		KeepOnClose:       true, // the next start loads the result
		OnEvent:           func(ctx context.Context, e reservation.Event) { log.Warnf(ctx, "%s", e) },
	}
	opts.StateOf = s.containerState
	s.ContainerNames, err = reservation.New(func(ctx context.Context, old reservation.Holder) error {
		_, err := s.RemoveContainer(ctx, &types.RemoveContainerRequest{ContainerId: old.ID})
		return err
	}, opts)
	if err != nil {
		return err
	}
	opts.StateOf = s.sandboxState
	s.PodNames, err = reservation.New(func(ctx context.Context, old reservation.Holder) error {
		_, err := s.RemovePodSandbox(ctx, &types.RemovePodSandboxRequest{PodSandboxId: old.ID})
		return err
	}, opts)
	return err
}

func (s *Server) containerState(ctx context.Context, h reservation.Holder) (reservation.State, error) {
	c := s.GetContainer(ctx, h.ID)
	if c == nil || !c.Created() {
		return reservation.Unknown, nil
	}
	if c.StateNoLock().Status == oci.ContainerStateCreated { // State blocks during a stop
		return reservation.Created, nil
	}
	if alive, err := lifecycle.CgroupAlive(ctx, h.ID, c.Sandbox(), ""); alive || err != nil {
		return reservation.Running, err
	}
	return reservation.Exited, nil
}

func (s *Server) sandboxState(ctx context.Context, h reservation.Holder) (reservation.State, error) {
	sb := s.GetSandbox(h.ID)
	if sb == nil || !sb.Created() {
		return reservation.Unknown, nil
	}
	if !sb.Stopped() {
		return reservation.Created, nil
	}
	for _, c := range append(sb.Containers().List(), sb.InfraContainer()) {
		if alive, err := lifecycle.CgroupAlive(ctx, c.ID(), h.ID, sb.CgroupParent()); alive || err != nil {
			return reservation.Unknown, err
		}
	}
	return reservation.Exited, nil
}

func (s *Server) CreateContainer(ctx context.Context, req *types.CreateContainerRequest, sb *Sandbox, ctr *Container) (*types.CreateContainerResponse, error) {
	cleaner := resourcestore.NewResourceCleaner()
	result, err := s.ContainerNames.Create(ctx, reservation.Creation{
		Name:          ctr.Name(),
		ID:            ctr.ID(),
		Key:           sb.ID() + " " + req.GetConfig().GetImage().GetImage(),
		Run:           func(ctx context.Context) error { return s.buildContainer(ctx, ctr, sb, cleaner) },
		CommitContext: func(ctx context.Context) { s.publishContainer(ctx, sb, ctr.ID()) },
		Undo:          func(context.Context) error { return cleaner.Cleanup() },
	})
	if err != nil {
		return nil, reservationcri.ToStatus(err)
	}
	return &types.CreateContainerResponse{ContainerId: result.ID}, nil
}

func (s *Server) runPodSandbox(ctx context.Context, req *types.RunPodSandboxRequest, sbox *Sandbox) (*types.RunPodSandboxResponse, error) {
	cleaner := resourcestore.NewResourceCleaner()
	result, err := s.PodNames.Create(ctx, reservation.Creation{
		Name:          sbox.Name(),
		ID:            sbox.ID(),
		Key:           "handler " + req.GetRuntimeHandler(),
		Run:           func(ctx context.Context) error { return s.buildSandbox(ctx, req, sbox, cleaner) },
		CommitContext: func(ctx context.Context) { s.publishSandbox(ctx, sbox.ID()) },
		Undo:          func(context.Context) error { return cleaner.Cleanup() },
	})
	if err != nil {
		return nil, reservationcri.ToStatus(err)
	}
	return &types.RunPodSandboxResponse{PodSandboxId: result.ID}, nil
}

func (c *ContainerServer) LoadContainer(ctx context.Context, sb *Sandbox, name, id, userRequestedImage string, created time.Time) {
	if err := c.ContainerNames.Restore(ctx, reservation.Holder{
		Name: name, ID: id, Since: created, Key: sb.ID() + " " + userRequestedImage,
	}); err != nil {
		log.Warnf(ctx, "Restore the name of %s: %v", id, err) // CRI-O deletes what fails to load
	}
}
