package lifecycletest

import (
	"context"
	"errors"
	"fmt"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// gcGrace is the grace, in seconds, of an unknown container that is collected.
const gcGrace = 2

// CollectGarbage removes what the kubelet's collector would, from the whole
// runtime. Each pod in keep retains its newest sandbox and, for each container,
// the newest attempt that is not running. Any other pod counts as deleted, and
// loses every container that is not running and every sandbox that is then
// empty and not ready. A container in unknown state is stopped first, and stays
// if that fails.
func (k *Kubelet) CollectGarbage(ctx context.Context, keep ...Pod) error {
	sandboxes, containers, err := k.list(ctx, nil)
	if err != nil {
		return err
	}
	kept := map[string]bool{}
	for _, pod := range keep {
		kept[pod.uid()] = true
	}
	type key struct{ uid, container string }
	seen := map[key]bool{}
	isNewestOfKept := func(k key) bool {
		first := !seen[k]
		seen[k] = true
		return first && kept[k.uid]
	}

	var errs []error
	inUse := map[string]bool{}
	sortContainers(containers, k.opts.ByAttempt)
	for _, c := range containers {
		if c.State == running || isNewestOfKept(key{c.Labels[labelPodUID], c.GetMetadata().GetName()}) {
			inUse[c.PodSandboxId] = true
		} else if err := k.remove(ctx, c); err != nil {
			inUse[c.PodSandboxId] = true
			errs = append(errs, err)
		}
	}
	for _, s := range sandboxes {
		if !isNewestOfKept(key{uid: s.GetMetadata().GetUid()}) && !isReady(s) && !inUse[s.Id] {
			errs = append(errs, k.removeSandbox(ctx, s.Id))
		}
	}
	return errors.Join(errs...)
}

func (k *Kubelet) remove(ctx context.Context, c *runtimeapi.Container) error {
	if c.State == unknown && !k.opts.SkipUnknownStop {
		if err := k.stop(ctx, c.Id, gcGrace); err != nil {
			return err
		}
	}
	_, err := call(ctx, k.opts.Timeout, k.client.RemoveContainer, &runtimeapi.RemoveContainerRequest{ContainerId: c.Id})
	if ignoreNotFound(err) != nil {
		return fmt.Errorf("remove container %s: %w", c.Id, err)
	}
	return nil
}

func (k *Kubelet) removeSandbox(ctx context.Context, id string) error {
	if err := k.stopSandbox(ctx, id); err != nil {
		return err
	}
	_, err := call(ctx, k.opts.Timeout, k.client.RemovePodSandbox, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id})
	if ignoreNotFound(err) != nil {
		return fmt.Errorf("remove sandbox %s: %w", id, err)
	}
	return nil
}
