package lifecycletest

import (
	"regexp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// KubeletPromises returns what the real kubelet needs of a runtime beyond
// [Promises]. Check them with [ContractOptions.Extra].
//
// containerd and CRI-O break SandboxTimesAgreeWithAttempts, and CRI-O breaks
// ExitedMeansProcessEnded.
func KubeletPromises() []Promise {
	return []Promise{
		{"VersionIsAccepted", `Version gives the API version "0.1.0", a name, and a runtime version that parses.`, nil, versionIsAccepted},
		{"RuntimeReportsReady", "Status says that the runtime is ready, and whether its network is.", nil, runtimeReportsReady},
		{"ImageIsFound", "The image service answers ImageFsInfo, and gives the ID and size of an image that is present.", nil, imageIsFound},
		{"ContainerIsFullyReported", "A container's status and listing agree on its state, and have its metadata, image, times, labels and annotations.", nil, inPod(containerIsFullyReported)},
		{"SandboxIsFullyReported", "A sandbox's status and listing have its metadata, state, time and labels, and its status has its network namespace and IP.", nil, inPod(sandboxIsFullyReported)},
		{"FiltersAreApplied", "Listings apply each field of their filter.", nil, inPod(filtersAreApplied)},
		{"FailedContainerFreesName", "A container whose creation failed leaves its name free for the retry.", nil, inPod(failedContainerFreesName)},
		{"FailedSandboxFreesName", "A sandbox whose creation failed leaves its name free for the retry, or is listed so that the kubelet moves on.", nil, inPod(failedSandboxFreesName)},
		{"SandboxTimesAgreeWithAttempts", "A later sandbox of a pod has a later creation time, even if the clock stepped back.", []string{"StepClock"}, inPod(sandboxTimesAgreeWithAttempts)},
		{"ExitedMeansProcessEnded", "No container is reported as exited while its process lives.", []string{"Alive"}, inPod(exitedMeansProcessEnded)},
	}
}

// parsableVersion matches what the kubelet can parse: at least two numbers.
var parsableVersion = regexp.MustCompile(`^\s*v?\d+\.\d+`)

func versionIsAccepted(tr *trial) {
	const api = "0.1.0"
	v := must(tr, "Version", tr.Client.Version, &runtimeapi.VersionRequest{Version: api})
	tr.require(v.GetVersion() == api, "Version is %q, and the kubelet refuses to start unless it is %q", v.GetVersion(), api)
	tr.require(v.GetRuntimeName() != "", "RuntimeName is empty")
	tr.require(v.GetRuntimeApiVersion() != "", "RuntimeApiVersion is empty")
	tr.require(parsableVersion.MatchString(v.GetRuntimeVersion()), "RuntimeVersion %q does not parse as a version such as 1.2.3", v.GetRuntimeVersion())
}

func runtimeReportsReady(tr *trial) {
	conditions := map[string]bool{}
	for _, c := range must(tr, "Status", tr.Client.Status, &runtimeapi.StatusRequest{}).GetStatus().GetConditions() {
		conditions[c.GetType()] = c.GetStatus()
	}
	_, hasNetwork := conditions[runtimeapi.NetworkReady]
	tr.require(conditions[runtimeapi.RuntimeReady], "the condition %s is missing or false", runtimeapi.RuntimeReady)
	tr.require(hasNetwork, "the condition %s is missing", runtimeapi.NetworkReady)
}

func imageIsFound(tr *trial) {
	if tr.Images == nil {
		tr.skip("Subject.Images")
		return
	}
	must(tr, "ImageFsInfo", tr.Images.ImageFsInfo, &runtimeapi.ImageFsInfoRequest{})
	tr.pullImage()
	spec := tr.createRequest(0).Config.Image
	found := must(tr, "ImageStatus", tr.Images.ImageStatus, &runtimeapi.ImageStatusRequest{Image: spec}).GetImage()
	tr.require(found.GetId() != "", "the status of the image %q has no ID", spec.GetImage())
	tr.require(found.GetSize() != 0, "the status of the image %q has no size", spec.GetImage())
}

// reportedContainer is a container as its status or a listing has it.
type reportedContainer interface {
	GetId() string
	GetMetadata() *runtimeapi.ContainerMetadata
	GetState() runtimeapi.ContainerState
	GetCreatedAt() int64
	GetImage() *runtimeapi.ImageSpec
	GetImageRef() string
	GetLabels() map[string]string
	GetAnnotations() map[string]string
}

func containerIsFullyReported(tr *trial) {
	// Attempt 1, so that a runtime that drops the number is seen to.
	config, id := tr.createRequest(1).Config, tr.create(1)
	check := func(state runtimeapi.ContainerState) *runtimeapi.ContainerStatus {
		status, item := tr.status(id), tr.listed(id, &runtimeapi.ContainerFilter{})
		tr.requireContainer("the status of "+id, status, id, config, state)
		tr.requireContainer("the listing of "+id, item, id, config, state)
		tr.require(item.GetPodSandboxId() == tr.sandboxID, "the listing of %s has the PodSandboxId %q, want %s", id, item.GetPodSandboxId(), tr.sandboxID)
		return status
	}
	check(created)
	tr.start(id)
	tr.require(check(running).GetStartedAt() != 0, "the status of the running %s has no StartedAt", id)
	tr.kill(id)
	tr.require(check(exited).GetFinishedAt() != 0, "the status of the exited %s has no FinishedAt", id)
}

func (tr *trial) requireContainer(where string, got reportedContainer, id string, want *runtimeapi.ContainerConfig, state runtimeapi.ContainerState) {
	tr.require(got.GetId() == id, "%s has the ID %q", where, got.GetId())
	tr.require(got.GetState() == state, "%s has the state %s, want %s", where, got.GetState(), state)
	tr.require(proto.Equal(got.GetMetadata(), want.Metadata), "%s has the metadata {%v}, want {%v}", where, got.GetMetadata(), want.Metadata)
	tr.require(got.GetCreatedAt() != 0, "%s has no CreatedAt", where)
	tr.require(got.GetImage() != nil, "%s has no Image", where)
	tr.require(got.GetImageRef() != "", "%s has no ImageRef", where)
	tr.require(selects(want.Labels, got.GetLabels()), "%s has the labels %v, want %v", where, got.GetLabels(), want.Labels)
	tr.require(selects(want.Annotations, got.GetAnnotations()), "%s has the annotations %v, want %v", where, got.GetAnnotations(), want.Annotations)
}

// reportedSandbox is a sandbox as its status or a listing has it.
type reportedSandbox interface {
	GetId() string
	GetMetadata() *runtimeapi.PodSandboxMetadata
	GetState() runtimeapi.PodSandboxState
	GetCreatedAt() int64
	GetLabels() map[string]string
}

func sandboxIsFullyReported(tr *trial) {
	tr.requireSandbox(tr.sandboxID, tr.Pod.RunRequest(0).Config, sandboxReady)
	tr.stopSandbox(tr.sandboxID)
	tr.requireSandbox(tr.sandboxID, tr.Pod.RunRequest(0).Config, sandboxNotReady)

	// A status without namespaces reads as the pod's own network, and the
	// kubelet then replaces a host-network pod's sandbox in every sync.
	req := tr.Pod.RunRequest(1)
	req.Config.Hostname = ""
	proto.Merge(req.Config, &runtimeapi.PodSandboxConfig{Linux: &runtimeapi.LinuxPodSandboxConfig{
		SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{NamespaceOptions: &runtimeapi.NamespaceOption{Network: runtimeapi.NamespaceMode_NODE}},
	}})
	// A runtime whose pods are virtual machines has no host network to give.
	if id, err := tr.tryRunSandbox(req); err == nil {
		tr.requireSandbox(id, req.Config, sandboxReady)
	}
}

func (tr *trial) requireSandbox(id string, want *runtimeapi.PodSandboxConfig, state runtimeapi.PodSandboxState) {
	check := func(where string, got reportedSandbox) {
		tr.require(got.GetId() == id, "%s has the ID %q", where, got.GetId())
		tr.require(got.GetState() == state, "%s has the state %s, want %s", where, got.GetState(), state)
		tr.require(proto.Equal(got.GetMetadata(), want.Metadata), "%s has the metadata {%v}, want {%v}", where, got.GetMetadata(), want.Metadata)
		tr.require(got.GetCreatedAt() != 0, "%s has no CreatedAt", where)
		tr.require(selects(want.Labels, got.GetLabels()), "%s has the labels %v, want %v", where, got.GetLabels(), want.Labels)
	}
	status := tr.sandboxStatus(id)
	check("the status of "+id, status)
	check("the listing of "+id, tr.listedSandbox(id))
	if state != sandboxReady {
		return
	}
	network := status.GetLinux().GetNamespaces().GetOptions().GetNetwork()
	wantNetwork := want.GetLinux().GetSecurityContext().GetNamespaceOptions().GetNetwork()
	tr.require(network == wantNetwork, "the status of %s has the network namespace %s, want %s", id, network, wantNetwork)
	tr.require(network == runtimeapi.NamespaceMode_NODE || status.GetNetwork().GetIp() != "", "the status of %s has no IP", id)
}

func filtersAreApplied(tr *trial) {
	twin := tr.twin()
	ready, stopped := tr.sandboxID, tr.runSandbox(twin.RunRequest(0))
	live, ended := tr.run(0), tr.createIn(twin, stopped)
	tr.start(ended)
	tr.stopSandbox(stopped)
	tr.waitFor(ended, exited)
	// One label is the twin's too, so a runtime must require both.
	both := map[string]string{labelPodUID: tr.Pod.UID, "io.kubernetes.pod.name": tr.Pod.Name}

	containers := func(by string, filter *runtimeapi.ContainerFilter, want ...string) {
		tr.requireIDs("ListContainers "+by, among(tr.list(filter), live, ended), want)
	}
	containers("with no filter", nil, live, ended)
	containers("by ID", &runtimeapi.ContainerFilter{Id: ended}, ended)
	containers("by sandbox", &runtimeapi.ContainerFilter{PodSandboxId: stopped}, ended)
	containers("by labels", &runtimeapi.ContainerFilter{LabelSelector: both}, live)
	containers("by the state running", &runtimeapi.ContainerFilter{State: &runtimeapi.ContainerStateValue{State: running}}, live)
	containers("by the state created", &runtimeapi.ContainerFilter{State: &runtimeapi.ContainerStateValue{State: created}})
	containers("by labels and state", &runtimeapi.ContainerFilter{LabelSelector: both, State: &runtimeapi.ContainerStateValue{State: exited}})

	sandboxes := func(by string, filter *runtimeapi.PodSandboxFilter, want ...string) {
		tr.requireIDs("ListPodSandbox "+by, among(tr.listSandboxes(filter), ready, stopped), want)
	}
	sandboxes("with no filter", nil, ready, stopped)
	sandboxes("by ID", &runtimeapi.PodSandboxFilter{Id: stopped}, stopped)
	sandboxes("by labels", &runtimeapi.PodSandboxFilter{LabelSelector: both}, ready)
	sandboxes("by the state ready", &runtimeapi.PodSandboxFilter{State: &runtimeapi.PodSandboxStateValue{State: sandboxReady}}, ready)
}

// among returns the items' IDs that are ours: the runtime may have other pods.
func among[T interface{ GetId() string }](items []T, ours ...string) []string {
	return slices.DeleteFunc(idsOf(items), func(id string) bool { return !slices.Contains(ours, id) })
}

const missingImage = "localhost/no-such-image:1"

// failCreation makes a creation fail: by Hooks.FailNext, or else by spoiling
// its request. It returns the creation's error.
func (tr *trial) failCreation(method string, spoil func(), create func() error) error {
	if tr.Hooks.FailNext != nil {
		tr.hook("FailNext", func() error { return tr.Hooks.FailNext(method) })
	} else {
		spoil()
	}
	err := create()
	if tr.Hooks.FailNext == nil && err == nil {
		tr.skip("Hooks.FailNext, since the runtime accepts an image or runtime handler that does not exist")
	}
	tr.require(err != nil, "%s succeeded after Hooks.FailNext", method)
	return err
}

func failedContainerFreesName(tr *trial) {
	req := tr.createRequest(0)
	first := tr.failCreation("CreateContainer",
		func() { req.Config.Image = &runtimeapi.ImageSpec{Image: missingImage} },
		func() error { _, err := try(tr, tr.Client.CreateContainer, req); return err })
	id, err := tr.tryCreate(0)
	tr.requireRetried(first, err)
	tr.requireOnly(id)
	tr.start(id)
}

func failedSandboxFreesName(tr *trial) {
	tr.stopSandbox(tr.sandboxID)
	req := tr.Pod.RunRequest(1)
	first := tr.failCreation("RunPodSandbox",
		func() { req.RuntimeHandler = "no-such-handler" },
		func() error { _, err := tr.tryRunSandbox(req); return err })
	// The kubelet asks for the attempt after the highest that is listed.
	next := 1
	for _, s := range tr.listSandboxes(&runtimeapi.PodSandboxFilter{LabelSelector: tr.podLabels()}) {
		next = max(next, int(s.GetMetadata().GetAttempt())+1)
	}
	_, err := tr.tryRunSandbox(tr.Pod.RunRequest(next))
	tr.requireRetried(first, err)
}

func (tr *trial) requireRetried(first, retry error) {
	tr.require(retry == nil, "a creation failed: %w\nand so did its retry: %w", first, retry)
}

func sandboxTimesAgreeWithAttempts(tr *trial) {
	first := tr.sandboxID
	tr.stopSandbox(first)
	defer tr.stepClock(-time.Hour)()
	second := tr.runSandbox(tr.Pod.RunRequest(1))
	tr.requireOrdered("by the pod's listing", first, second, func(id string) int64 { return tr.listedSandbox(id).GetCreatedAt() })
	tr.requireOrdered("by their statuses", first, second, func(id string) int64 { return tr.sandboxStatus(id).GetCreatedAt() })
}

func exitedMeansProcessEnded(tr *trial) {
	id := tr.run(0)
	check := func(when string) {
		status, item := tr.status(id).GetState(), tr.listed(id, &runtimeapi.ContainerFilter{}).GetState()
		tr.require(status != exited || !tr.alive(id), "%s, the status of %s says exited and its process lives", when, id)
		tr.require(item != exited || !tr.alive(id), "%s, %s is listed as exited and its process lives", when, id)
	}
	check("after its start")
	if tr.Hooks.FailStateQuery != nil {
		tr.hook("FailStateQuery", func() error { return tr.Hooks.FailStateQuery(id) })
		tr.awaitAnswer()
		check("after a failed query of its state")
	}
	tr.kill(id)
	check("after a stop")
}
