package lifecycletest

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func annotationsAreKept(tr *trial) {
	labels := map[string]string{"example.com/Mixed-Case": "Mixed-Case", "example.com/empty": ""}
	annotations := maps.Clone(labels)
	annotations["example.com/text"] = " {\"a\": \"b=c,d\"}\n\u00e9 " + strings.Repeat("long ", 1000)

	tr.pullImage()
	run := tr.Pod.RunRequest(0)
	proto.Merge(run.Config, &runtimeapi.PodSandboxConfig{Labels: labels, Annotations: annotations})
	tr.sandboxID = tr.runSandbox(run)
	create := tr.createRequest(0)
	create.SandboxConfig = run.Config
	proto.Merge(create.Config, &runtimeapi.ContainerConfig{Labels: labels, Annotations: annotations})
	id := tr.createFrom(create)

	tr.requireAnnotated("the status of "+tr.sandboxID, tr.sandboxStatus(tr.sandboxID), run.Config)
	tr.requireAnnotated("the listing of "+tr.sandboxID, tr.listedSandbox(tr.sandboxID), run.Config)
	tr.requireAnnotated("the status of "+id, tr.status(id), create.Config)
	tr.requireAnnotated("the listing of "+id, tr.listed(id, nil), create.Config)
}

// annotated is a config, a status or an item of a listing.
type annotated interface {
	GetLabels() map[string]string
	GetAnnotations() map[string]string
}

func (tr *trial) requireAnnotated(where string, got, want annotated) {
	check := func(kind string, got, want map[string]string) {
		for _, key := range slices.Sorted(maps.Keys(want)) {
			value, ok := got[key]
			tr.require(ok, "%s lacks the %s %q", where, kind, key)
			tr.require(value == want[key], "%s has altered the %s %q", where, kind, key)
		}
	}
	check("label", got.GetLabels(), want.GetLabels())
	check("annotation", got.GetAnnotations(), want.GetAnnotations())
	// The CRI requires identical annotations, and says no such thing of labels.
	for _, key := range slices.Sorted(maps.Keys(got.GetAnnotations())) {
		_, given := want.GetAnnotations()[key]
		tr.require(given, "%s has added the annotation %q", where, key)
	}
}

// logPathIsReported is about the path that "kubectl logs" and log rotation open.
func logPathIsReported(tr *trial) {
	req := tr.createRequest(0)
	if req.SandboxConfig.LogDirectory == "" || req.Config.LogPath == "" {
		tr.skip("a LogDirectory and a LogPath, which Subject.Pod has cleared")
	}
	id, want := tr.run(0), filepath.Join(req.SandboxConfig.LogDirectory, req.Config.LogPath)
	check := func(state string) {
		got := tr.status(id).GetLogPath()
		tr.require(filepath.Clean(got) == want, "the %s %s has the LogPath %q, want %q", state, id, got, want)
	}
	check("running")
	tr.kill(id)
	check("exited")
}

// logIsReopened rotates the log as the kubelet does, if the runtime has made one.
func logIsReopened(tr *trial) {
	req := tr.createRequest(0)
	id, path := tr.run(0), filepath.Join(req.SandboxConfig.LogDirectory, req.Config.LogPath)
	file, err := os.Stat(path)
	hasLog := tr.err == nil && err == nil && file.Mode().IsRegular()
	if hasLog {
		if err := os.Rename(path, path+".1"); err != nil {
			tr.skip("the right to rename the container's log: " + err.Error())
		}
	}
	_, err = try(tr, tr.Client.ReopenContainerLog, &runtimeapi.ReopenContainerLogRequest{ContainerId: id})
	tr.skipIfUnimplemented("ReopenContainerLog", err)
	tr.requireRunning("after its log was reopened", id)
	if hasLog {
		tr.eventually("a new log file of "+id, func() bool { _, err := os.Stat(path); return err == nil })
	}
}

func filtersAreCombined(tr *trial) {
	live, idle := tr.run(0), tr.createNamed("idle")
	// The ID is as long as a real one, which no runtime can take for a prefix.
	noID := strings.Repeat("f", 64)
	noLabel := map[string]string{"example.com/absent": "absent"}
	inState := func(s runtimeapi.ContainerState) *runtimeapi.ContainerStateValue {
		return &runtimeapi.ContainerStateValue{State: s}
	}
	containers := func(by string, filter *runtimeapi.ContainerFilter, want ...string) {
		tr.requireIDs("ListContainers "+by, among(tr.list(filter), live, idle), want)
	}
	containers("by an ID that is not there", &runtimeapi.ContainerFilter{Id: noID})
	containers("by a sandbox that is not there", &runtimeapi.ContainerFilter{PodSandboxId: noID})
	containers("by a label that is not there", &runtimeapi.ContainerFilter{LabelSelector: noLabel})
	containers("by ID and another state", &runtimeapi.ContainerFilter{Id: live, State: inState(exited)})
	containers("by ID and another sandbox", &runtimeapi.ContainerFilter{Id: live, PodSandboxId: noID})
	containers("by ID and another label", &runtimeapi.ContainerFilter{Id: live, LabelSelector: noLabel})
	containers("by sandbox and another label", &runtimeapi.ContainerFilter{PodSandboxId: tr.sandboxID, LabelSelector: noLabel})
	containers("by sandbox and the state created", &runtimeapi.ContainerFilter{PodSandboxId: tr.sandboxID, State: inState(created)}, idle)
	tr.kill(live)
	containers("by labels and the state exited", &runtimeapi.ContainerFilter{LabelSelector: tr.podLabels(), State: inState(exited)}, live)

	notReady := &runtimeapi.PodSandboxStateValue{State: sandboxNotReady}
	sandboxes := func(by string, filter *runtimeapi.PodSandboxFilter, want ...string) {
		tr.requireIDs("ListPodSandbox "+by, among(tr.listSandboxes(filter), tr.sandboxID), want)
	}
	sandboxes("by an ID that is not there", &runtimeapi.PodSandboxFilter{Id: noID})
	sandboxes("by ID and another state", &runtimeapi.PodSandboxFilter{Id: tr.sandboxID, State: notReady})
	sandboxes("by ID and another label", &runtimeapi.PodSandboxFilter{Id: tr.sandboxID, LabelSelector: noLabel})
	tr.stopSandbox(tr.sandboxID)
	sandboxes("by labels and the state not ready", &runtimeapi.PodSandboxFilter{LabelSelector: tr.podLabels(), State: notReady}, tr.sandboxID)
}

// skipIfUnimplemented is for the calls without which a pod still runs.
func (tr *trial) skipIfUnimplemented(method string, err error) {
	if status.Code(err) == codes.Unimplemented {
		tr.skip(method + ", which the runtime does not implement")
	}
	tr.require(err == nil, "%s: %w", method, err)
}

// resize returns a check of the container's status, by which the kubelet tells
// that a resize is done. A runtime may leave the resources out of a status.
func (tr *trial) resize(id string) (check func(when string)) {
	want := &runtimeapi.LinuxContainerResources{CpuShares: 512, CpuPeriod: 100_000, CpuQuota: 50_000, MemoryLimitInBytes: 256 << 20}
	_, err := try(tr, tr.Client.UpdateContainerResources, &runtimeapi.UpdateContainerResourcesRequest{ContainerId: id, Linux: want})
	tr.skipIfUnimplemented("UpdateContainerResources", err)
	return func(when string) {
		got := tr.status(id).GetResources().GetLinux()
		same := got.GetCpuShares() == want.CpuShares && got.GetCpuQuota() == want.CpuQuota && got.GetMemoryLimitInBytes() == want.MemoryLimitInBytes
		tr.require(got == nil || same, "%s, the status of %s has the resources {%v}, want {%v}", when, id, got, want)
	}
}

func resizeIsReported(tr *trial) {
	id := tr.run(0)
	before := tr.record(id)
	requireResized := tr.resize(id)
	tr.requireRunning("after a resize", id)
	tr.requireUnchanged("after a resize", before)
	requireResized("after a resize")
	tr.kill(id)
	tr.remove(id)
	_, err := try(tr, tr.Client.UpdateContainerResources, &runtimeapi.UpdateContainerResourcesRequest{
		ContainerId: id, Linux: &runtimeapi.LinuxContainerResources{CpuShares: 256},
	})
	tr.require(err != nil, "a resize of the removed %s succeeded", id)
}
