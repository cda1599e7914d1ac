package main

import (
	"context"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation/reservationcri"
)

// clockStep dates attempt 2 before attempt 1. The kubelet, which sorts by time,
// then takes attempt 1 for the latest and keeps creating attempt 2.
func (c cures) clockStep(ctx context.Context, cured bool) (observation, error) {
	n := newNode()
	defer n.close()
	if cured {
		n.withLifecycle(c.order)
	}
	if err := n.start(lifecycletest.KubeletOptions{}); err != nil {
		return observation{}, err
	}
	if _, err := n.crash(ctx, 2); err != nil {
		return observation{}, err
	}
	n.runtime.StepClock(-time.Hour)
	status, err := n.kubelet.Sync(ctx, web)
	if err != nil {
		return observation{}, err
	}

	const syncs = 5
	conflicts := 0
	for range syncs {
		if status, err = n.kubelet.Sync(ctx, web); reservationcri.IsConflict(err) {
			conflicts++
		} else if err != nil {
			return observation{}, err
		}
	}
	return observed(conflicts == 0 && status.Ready, "%s in %d syncs\nkubelet sees attempt %d",
		count(conflicts, "conflict", "conflicts"), syncs, status.Containers["app"].GetMetadata().GetAttempt())
}

// exitedHolder asks again for an attempt that has exited, as a kubelet does
// whose status cache is stale. No ordering cures that.
func (c cures) exitedHolder(ctx context.Context, cured bool) (observation, error) {
	n := newNode()
	defer n.close()
	if cured {
		n.withReservation(c.names)
	}
	if err := n.start(lifecycletest.KubeletOptions{}); err != nil {
		return observation{}, err
	}
	status, err := n.crash(ctx, 3)
	if err != nil {
		return observation{}, err
	}

	answer := "created"
	resp, err := n.server.Client.CreateContainer(ctx, web.CreateRequest(status.SandboxID, "app", 2))
	if reservationcri.IsConflict(err) {
		answer, err = "refused: name conflict", nil
	} else if err == nil {
		_, err = n.server.Client.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: resp.ContainerId})
	}
	if err != nil {
		return observation{}, err
	}
	return observed(n.running() == 1, "%s\n%d evicted, %d running", answer, len(n.runtime.Calls("RemoveContainer")), n.running())
}
