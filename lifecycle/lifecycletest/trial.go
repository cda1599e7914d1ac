package lifecycletest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// trial is one check of one promise, in a pod whose one container is "app". The
// first failure sticks, and turns the later steps into nothing, so that a check
// reads as a list of steps.
type trial struct {
	Subject
	ctx       context.Context
	err       error
	sandboxID string
	sandboxes []string // to remove
}

func (tr *trial) require(ok bool, format string, args ...any) {
	if !ok && tr.err == nil {
		tr.err = fmt.Errorf(format, args...)
	}
}

// try makes a call that may fail.
func try[Req, Resp any](tr *trial, method func(context.Context, Req, ...grpc.CallOption) (*Resp, error), req Req) (*Resp, error) {
	if tr.err != nil {
		return nil, tr.err
	}
	return call(tr.ctx, tr.Timeout, method, req)
}

// must makes a call that has to succeed.
func must[Req, Resp any](tr *trial, what string, method func(context.Context, Req, ...grpc.CallOption) (*Resp, error), req Req) *Resp {
	resp, err := try(tr, method, req)
	tr.require(err == nil, "%s: %w", what, err)
	return resp
}

func (tr *trial) hook(name string, run func() error) {
	if tr.err == nil {
		err := run()
		tr.require(err == nil, "Hooks.%s: %w", name, err)
	}
}

func (tr *trial) pause(d time.Duration) {
	if tr.err == nil {
		tr.err = sleep(tr.ctx, d)
	}
}

func (tr *trial) eventually(what string, ok func() bool) {
	for start := time.Now(); tr.err == nil && !ok(); tr.pause(50 * time.Millisecond) {
		tr.require(time.Since(start) < tr.Timeout, "timed out waiting for %s", what)
	}
}

func (tr *trial) runSandbox(pod Pod) string {
	id := must(tr, "run a sandbox", tr.Client.RunPodSandbox, pod.RunRequest(0)).GetPodSandboxId()
	if id != "" {
		tr.sandboxes = append(tr.sandboxes, id)
	}
	return id
}

func (tr *trial) tryCreate(attempt int) (string, error) {
	resp, err := try(tr, tr.Client.CreateContainer, tr.Pod.CreateRequest(tr.sandboxID, "app", attempt))
	return resp.GetContainerId(), err
}

func (tr *trial) create(attempt int) string {
	id, err := tr.tryCreate(attempt)
	tr.require(err == nil, "create attempt %d: %w", attempt, err)
	return id
}

func (tr *trial) start(id string) {
	must(tr, "start "+id, tr.Client.StartContainer, &runtimeapi.StartContainerRequest{ContainerId: id})
	tr.waitFor(id, running)
	tr.require(tr.Hooks.Alive == nil || tr.alive(id), "%s is reported running and has no process", id)
}

func (tr *trial) run(attempt int) string {
	id := tr.create(attempt)
	tr.start(id)
	return id
}

// alive is false if there is no hook to ask.
func (tr *trial) alive(id string) bool {
	return tr.err == nil && tr.Hooks.Alive != nil && tr.Hooks.Alive(id)
}

func (tr *trial) kill(id string) {
	must(tr, "stop "+id, tr.Client.StopContainer, &runtimeapi.StopContainerRequest{ContainerId: id})
	tr.waitFor(id, exited)
}

func (tr *trial) remove(id string) {
	must(tr, "remove "+id, tr.Client.RemoveContainer, &runtimeapi.RemoveContainerRequest{ContainerId: id})
}

func (tr *trial) status(id string) *runtimeapi.ContainerStatus {
	return must(tr, "status of "+id, tr.Client.ContainerStatus, &runtimeapi.ContainerStatusRequest{ContainerId: id}).GetStatus()
}

func (tr *trial) waitFor(id string, state runtimeapi.ContainerState) {
	tr.eventually(id+" to be "+state.String(), func() bool {
		// An error may be a runtime that is still coming back from a restart.
		resp, err := try(tr, tr.Client.ContainerStatus, &runtimeapi.ContainerStatusRequest{ContainerId: id})
		return err == nil && resp.GetStatus().GetState() == state
	})
}

func (tr *trial) podLabels() map[string]string {
	return map[string]string{labelPodUID: tr.Pod.UID}
}

func (tr *trial) list(filter *runtimeapi.ContainerFilter) []*runtimeapi.Container {
	return must(tr, "list containers", tr.Client.ListContainers, &runtimeapi.ListContainersRequest{Filter: filter}).GetContainers()
}

// requireListed requires that a filter selects exactly these containers.
func (tr *trial) requireListed(what string, filter *runtimeapi.ContainerFilter, want ...string) {
	var got []string
	for _, c := range tr.list(filter) {
		got = append(got, c.Id)
	}
	slices.Sort(got)
	slices.Sort(want)
	tr.require(slices.Equal(got, want), "%s: listed %v, want %v", what, got, want)
}

func (tr *trial) requireOnly(id string) {
	tr.requireListed("containers of the sandbox", &runtimeapi.ContainerFilter{PodSandboxId: tr.sandboxID}, id)
}

// requireRefused judges the answer to a request for a name that holder has. The
// holder's own ID will do, since that is how a lost reply is given again.
func (tr *trial) requireRefused(holder, id string, err error) {
	tr.require(err != nil || id == holder, "%s was created under the name of %s", id, holder)
	tr.require(status.Code(err) != codes.NotFound, "the refusal has the code NotFound, which clients take for absence: %w", err)
}

// requireHolds requires that id keeps the name of attempt 0, and its state.
func (tr *trial) requireHolds(id string, state runtimeapi.ContainerState) {
	second, err := tr.tryCreate(0)
	tr.requireRefused(id, second, err)
	tr.requireOnly(id)
	got := tr.status(id).GetState()
	tr.require(got == state, "the holder %s went from %s to %s", id, state, got)
}

// describe says what the pod has, for the report of a failure.
func (tr *trial) describe() string {
	resp, err := call(tr.ctx, tr.Timeout, tr.Client.ListContainers, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{LabelSelector: tr.podLabels()}})
	if err != nil {
		return "the pod's containers cannot be listed: " + err.Error()
	}
	sortContainers(resp.Containers, true)
	lines := []string{fmt.Sprintf("the pod's containers (%d):", len(resp.Containers))}
	for _, c := range resp.Containers {
		lines = append(lines, fmt.Sprintf("  %s attempt %d %s", c.Id, c.GetMetadata().GetAttempt(), c.State))
	}
	return strings.Join(lines, "\n")
}

// cleanUp runs even if the context has ended, within the limit of each call.
func (tr *trial) cleanUp() error {
	k := NewKubelet(tr.Client, KubeletOptions{Timeout: tr.Timeout})
	var errs []error
	for _, id := range tr.sandboxes {
		if err := k.removeSandbox(context.WithoutCancel(tr.ctx), id); err != nil {
			errs = append(errs, fmt.Errorf("clean up: %w", err))
		}
	}
	return errors.Join(errs...)
}
