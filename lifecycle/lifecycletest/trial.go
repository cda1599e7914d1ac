package lifecycletest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// moment is long enough for a call to reach the runtime and take effect. No
// promise is broken because a busy machine needs longer.
const moment = 250 * time.Millisecond

// trial is one check of one promise, in a pod whose main container is "app". The
// first failure sticks, and turns the later steps into nothing, so that a check
// reads as a list of steps.
type trial struct {
	Subject
	ctx       context.Context
	err       error
	lacks     string // what the subject would need for the check to go on
	sandboxID string
	sandboxes []string // to remove
	logDir    string
	pullErr   error // why the pod's image could not be pulled
	ranPod    bool  // a container has been seen running
}

// newTrial fills in the subject's defaults. The caller must call cleanUp.
func newTrial(ctx context.Context, s Subject) (*trial, error) {
	if s.Client == nil {
		return nil, fmt.Errorf("%w: the subject has no Client", ErrInvalid)
	}
	logDir, err := os.MkdirTemp("", "lifecycletest")
	if err != nil {
		return nil, fmt.Errorf("make the pod's log directory: %w", err)
	}
	s.Timeout = cmp.Or(s.Timeout, 10*time.Second)
	s.Pod = completePod(s.Pod, logDir)
	s.Pod.Grace = cmp.Or(s.Pod.Grace, time.Second)
	// A fresh UID keeps the check apart from whatever else the runtime has.
	s.Pod.Name, s.Pod.UID = "contract", strings.ToLower(rand.Text())
	return &trial{Subject: s, ctx: ctx, logDir: logDir}, nil
}

// inPod pulls the pod's image and runs its first sandbox before a check.
func inPod(check func(*trial)) func(*trial) {
	return func(tr *trial) {
		tr.pullImage()
		tr.sandboxID = tr.runSandbox(tr.Pod.RunRequest(0))
		check(tr)
	}
}

func (tr *trial) require(ok bool, format string, args ...any) {
	if !ok && tr.err == nil {
		tr.err = fmt.Errorf(format, args...)
	}
}

func (tr *trial) skip(lacks string) {
	if tr.err == nil {
		tr.lacks, tr.err = lacks, errors.ErrUnsupported
	}
}

// requireNoPanic keeps a panic from passing for a refusal.
func (tr *trial) requireNoPanic(err error) {
	tr.require(!isPanic(err), "%w", err)
}

// try makes a call that may fail.
func try[Req, Resp any](tr *trial, method func(context.Context, Req, ...grpc.CallOption) (*Resp, error), req Req) (*Resp, error) {
	return tryWithin(tr, tr.Timeout, method, req)
}

func tryWithin[Req, Resp any](tr *trial, limit time.Duration, method func(context.Context, Req, ...grpc.CallOption) (*Resp, error), req Req) (*Resp, error) {
	if tr.err != nil {
		return nil, tr.err
	}
	resp, err := call(tr.ctx, limit, method, req)
	tr.requireNoPanic(err)
	return resp, err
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

// poll reports whether ok became true within the timeout.
func (tr *trial) poll(ok func() bool) bool {
	for start := time.Now(); tr.err == nil; tr.pause(50 * time.Millisecond) {
		if ok() {
			return true
		}
		if time.Since(start) >= tr.Timeout {
			break
		}
	}
	return false
}

func (tr *trial) eventually(what string, ok func() bool) {
	tr.require(tr.poll(ok), "timed out waiting for %s", what)
}

// timed returns how long the steps took.
func timed(steps func()) time.Duration {
	start := time.Now()
	steps()
	return time.Since(start)
}

// pullImage pulls the pod's image if it is absent. A failure breaks no promise,
// since a runtime under test may well create containers without images.
func (tr *trial) pullImage() {
	if tr.Images == nil {
		return
	}
	req := tr.createRequest(0)
	found, _ := try(tr, tr.Images.ImageStatus, &runtimeapi.ImageStatusRequest{Image: req.Config.Image})
	if found.GetImage() == nil {
		_, tr.pullErr = try(tr, tr.Images.PullImage, &runtimeapi.PullImageRequest{Image: req.Config.Image, SandboxConfig: req.SandboxConfig})
	}
}

// own marks a sandbox for removal.
func (tr *trial) own(id string) {
	if id != "" && !slices.Contains(tr.sandboxes, id) {
		tr.sandboxes = append(tr.sandboxes, id)
	}
}

func (tr *trial) tryRunSandbox(req *runtimeapi.RunPodSandboxRequest) (string, error) {
	resp, err := try(tr, tr.Client.RunPodSandbox, req)
	tr.own(resp.GetPodSandboxId())
	return resp.GetPodSandboxId(), err
}

func (tr *trial) runSandbox(req *runtimeapi.RunPodSandboxRequest) string {
	id, err := tr.tryRunSandbox(req)
	tr.require(err == nil, "run a sandbox: %w", err)
	return id
}

func (tr *trial) stopSandbox(id string) {
	must(tr, "stop the sandbox", tr.Client.StopPodSandbox, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id})
}

func (tr *trial) removeSandbox(id string) {
	must(tr, "remove the sandbox "+id, tr.Client.RemovePodSandbox, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id})
}

func (tr *trial) sandboxStatus(id string) *runtimeapi.PodSandboxStatus {
	return must(tr, "PodSandboxStatus of "+id, tr.Client.PodSandboxStatus, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: id}).GetStatus()
}

func (tr *trial) listSandboxes(filter *runtimeapi.PodSandboxFilter) []*runtimeapi.PodSandbox {
	return must(tr, "list sandboxes", tr.Client.ListPodSandbox, &runtimeapi.ListPodSandboxRequest{Filter: filter}).GetItems()
}

func (tr *trial) listedSandbox(id string) *runtimeapi.PodSandbox {
	return find(tr, id, tr.listSandboxes(&runtimeapi.PodSandboxFilter{LabelSelector: tr.podLabels()}))
}

// owns reports whether a sandbox is of the trial's pod, or of its twin. The
// runtime may have other pods, and its filters are not to be trusted.
func (tr *trial) owns(s *runtimeapi.PodSandbox) bool {
	return strings.HasPrefix(s.GetMetadata().GetUid(), tr.Pod.UID)
}

func (tr *trial) ownSandboxes() []*runtimeapi.PodSandbox {
	return slices.DeleteFunc(tr.listSandboxes(nil), func(s *runtimeapi.PodSandbox) bool { return !tr.owns(s) })
}

// twin is another pod of the same name.
func (tr *trial) twin() Pod {
	twin := tr.Pod
	twin.UID += "2"
	return twin
}

func (tr *trial) createRequest(attempt int) *runtimeapi.CreateContainerRequest {
	return tr.Pod.CreateRequest(tr.sandboxID, "app", attempt)
}

func (tr *trial) tryCreate(attempt int) (string, error) {
	resp, err := try(tr, tr.Client.CreateContainer, tr.createRequest(attempt))
	return resp.GetContainerId(), err
}

func (tr *trial) create(attempt int) string {
	id, err := tr.tryCreate(attempt)
	tr.require(err == nil, "create attempt %d: %w", attempt, err)
	return id
}

// createIn creates attempt 0 in a second pod.
func (tr *trial) createIn(pod Pod, sandboxID string) string {
	return must(tr, "create in the second pod", tr.Client.CreateContainer, pod.CreateRequest(sandboxID, "app", 0)).GetContainerId()
}

func (tr *trial) createFrom(req *runtimeapi.CreateContainerRequest) string {
	meta := req.Config.GetMetadata()
	return must(tr, fmt.Sprintf("create %s attempt %d", meta.GetName(), meta.GetAttempt()), tr.Client.CreateContainer, req).GetContainerId()
}

// createNamed creates attempt 0 of another container of the pod.
func (tr *trial) createNamed(name string) string {
	return tr.createFrom(tr.Pod.CreateRequest(tr.sandboxID, name, 0))
}

func (tr *trial) runNamed(name string) string {
	id := tr.createNamed(name)
	tr.start(id)
	return id
}

func (tr *trial) tryStart(id string) error {
	_, err := try(tr, tr.Client.StartContainer, &runtimeapi.StartContainerRequest{ContainerId: id})
	return err
}

func (tr *trial) start(id string) {
	err := tr.tryStart(id)
	tr.require(err == nil, "start %s: %w", id, err)
	tr.waitFor(id, running)
	tr.ranPod = tr.ranPod || tr.err == nil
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

// requireState requires a state now, in both the status and the listing, since
// the kubelet notices a change in the one and then reads it from the other.
func (tr *trial) requireState(when, id string, want runtimeapi.ContainerState) {
	got := tr.status(id).GetState()
	tr.require(got == want, "%s, the status of %s says %s, want %s", when, id, got, want)
	got = tr.listed(id, nil).GetState()
	tr.require(got == want, "%s, %s is listed as %s, want %s", when, id, got, want)
}

func (tr *trial) requireRunning(when, id string) {
	tr.requireState(when, id, running)
	tr.require(tr.Hooks.Alive == nil || tr.alive(id), "%s, the process of %s has ended", when, id)
}

func (tr *trial) requireExited(when, id string) {
	tr.require(!tr.alive(id), "%s, the process of %s lives", when, id)
	tr.requireState(when, id, exited)
	tr.requireFinishedAt(tr.status(id))
}

// awaitAnswer waits for a runtime that a hook may have restarted.
func (tr *trial) awaitAnswer() {
	tr.eventually("the runtime to answer", func() bool {
		_, err := try(tr, tr.Client.ListPodSandbox, &runtimeapi.ListPodSandboxRequest{})
		return err == nil
	})
}

// stepClock steps the runtime's clock, and returns a function that undoes it.
func (tr *trial) stepClock(d time.Duration) (undo func()) {
	tr.hook("StepClock", func() error { return tr.Hooks.StepClock(d) })
	if tr.err != nil {
		return func() {}
	}
	return func() {
		err := tr.Hooks.StepClock(-d)
		tr.require(err == nil, "Hooks.StepClock: %w", err)
	}
}

// requireOrdered requires that attempt 0 is dated before attempt 1.
func (tr *trial) requireOrdered(where, attempt0, attempt1 string, createdAt func(id string) int64) {
	early := createdAt(attempt0) - createdAt(attempt1)
	tr.require(early < 0, "%s, attempt 1 was created %v before attempt 0", where, time.Duration(early).Round(time.Minute))
}

func (tr *trial) podLabels() map[string]string {
	return map[string]string{labelPodUID: tr.Pod.UID}
}

func (tr *trial) list(filter *runtimeapi.ContainerFilter) []*runtimeapi.Container {
	return must(tr, "list containers", tr.Client.ListContainers, &runtimeapi.ListContainersRequest{Filter: filter}).GetContainers()
}

func (tr *trial) listed(id string, filter *runtimeapi.ContainerFilter) *runtimeapi.Container {
	return find(tr, id, tr.list(filter))
}

// find requires that a listing has id, and returns that item.
func find[T interface{ GetId() string }](tr *trial, id string, items []T) (item T) {
	if i := slices.Index(idsOf(items), id); i >= 0 {
		return items[i]
	}
	tr.require(false, "%s is not listed", id)
	return item
}

func idsOf[T interface{ GetId() string }](items []T) []string {
	var ids []string
	for _, item := range items {
		ids = append(ids, item.GetId())
	}
	return ids
}

func (tr *trial) requireIDs(what string, got, want []string) {
	slices.Sort(got)
	slices.Sort(want)
	tr.require(slices.Equal(got, want), "%s: listed %v, want %v", what, got, want)
}

// requireListed requires that a filter selects exactly these containers.
func (tr *trial) requireListed(what string, filter *runtimeapi.ContainerFilter, want ...string) {
	tr.requireIDs(what, idsOf(tr.list(filter)), want)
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
	slices.SortFunc(resp.Containers, func(a, b *runtimeapi.Container) int {
		return cmp.Or(cmp.Compare(b.GetMetadata().GetAttempt(), a.GetMetadata().GetAttempt()), cmp.Compare(a.Id, b.Id))
	})
	lines := []string{fmt.Sprintf("the pod's containers (%d):", len(resp.Containers))}
	for _, c := range resp.Containers {
		lines = append(lines, fmt.Sprintf("  %s attempt %d %s", c.Id, c.GetMetadata().GetAttempt(), c.State))
	}
	return strings.Join(lines, "\n")
}

// cleanUp runs even if the context has ended, within the limit of each call.
func (tr *trial) cleanUp() error {
	ctx := context.WithoutCancel(tr.ctx)
	defer os.RemoveAll(tr.logDir)
	// A call that failed, or a user's own promise, may have left a sandbox whose
	// ID the trial never saw. Without a listing, the others are still removed.
	listed, _ := call(ctx, tr.Timeout, tr.Client.ListPodSandbox, &runtimeapi.ListPodSandboxRequest{})
	for _, s := range listed.GetItems() {
		if tr.owns(s) {
			tr.own(s.Id)
		}
	}
	var errs []error
	for _, id := range tr.sandboxes {
		if _, err := call(ctx, tr.Timeout, tr.Client.StopPodSandbox, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id}); ignoreNotFound(err) != nil {
			errs = append(errs, fmt.Errorf("clean up: stop sandbox %s: %w", id, err))
		} else if _, err := call(ctx, tr.Timeout, tr.Client.RemovePodSandbox, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id}); ignoreNotFound(err) != nil {
			errs = append(errs, fmt.Errorf("clean up: remove sandbox %s: %w", id, err))
		}
	}
	return errors.Join(errs...)
}
