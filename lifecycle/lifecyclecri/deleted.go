package lifecyclecri

import (
	"context"

	internalapi "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/recent"
	"github.com/crikit/crikit/lifecycle"
)

// refuseDeleted adds [Options.PodDeleted] to a service.
//
// It cancels no call, since that leaves containers stuck in the runtime. It
// stops nothing either: the kubelet does that next, with the deletion's grace.
func refuseDeleted(service internalapi.RuntimeService, opts Options) internalapi.RuntimeService {
	if opts.PodDeleted == nil {
		return service
	}
	return &deletedGuard{RuntimeService: service, opts: opts}
}

type deletedGuard struct {
	internalapi.RuntimeService
	opts Options

	// StartContainer has only an ID, so each creation notes whose it is. A container
	// that has been forgotten would start unchecked.
	unstarted recent.Map[string, Event]
}

func (g *deletedGuard) RunPodSandbox(ctx context.Context, config *runtimeapi.PodSandboxConfig, handler string) (string, error) {
	meta := config.GetMetadata()
	if err := g.check(ctx, Event{UID: meta.GetUid(), Attempt: int(meta.GetAttempt())}); err != nil {
		return "", err
	}
	return g.RuntimeService.RunPodSandbox(ctx, config, handler)
}

func (g *deletedGuard) CreateContainer(ctx context.Context, sandboxID string, config *runtimeapi.ContainerConfig, sandbox *runtimeapi.PodSandboxConfig) (string, error) {
	meta := config.GetMetadata()
	about := Event{UID: sandbox.GetMetadata().GetUid(), Name: meta.GetName(), Attempt: int(meta.GetAttempt())}
	if err := g.check(ctx, about); err != nil {
		return "", err
	}
	id, err := g.RuntimeService.CreateContainer(ctx, sandboxID, config, sandbox)
	if err == nil {
		about.ID = id
		g.unstarted.Set(id, about)
	}
	return id, err
}

func (g *deletedGuard) StartContainer(ctx context.Context, id string) error {
	about, _ := g.unstarted.Get(id)
	g.unstarted.Delete(id)
	if err := g.check(ctx, about); err != nil {
		return err
	}
	return g.RuntimeService.StartContainer(ctx, id)
}

// check refuses with a fixed text, because a kubelet may make a metric's label
// of it. The event has the pod's UID.
func (g *deletedGuard) check(ctx context.Context, e Event) error {
	if e.UID == "" || !g.opts.PodDeleted(e.UID) {
		return nil
	}
	if g.opts.OnEvent != nil {
		e.Kind, e.ReportOnly = EventPodDeleted, g.opts.ReportOnly
		g.opts.OnEvent(ctx, e)
	}
	if g.opts.ReportOnly {
		return nil
	}
	return lifecycle.ErrPodDeleted
}
