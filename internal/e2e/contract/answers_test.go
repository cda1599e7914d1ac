//go:build linux

package contract

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// TestFakeAnswersAsTheRealRuntime asks both the same questions.
func TestFakeAnswersAsTheRealRuntime(t *testing.T) {
	runtime := guest.Start(t)
	flavor := flavorOf(t, runtime)
	subjects := map[string]func(*interview){
		"life of a pod":       lifeOfAPod,
		"missing":             missingObjects,
		"lost state":          lostState,
		"abandoned sandbox":   abandonedSandbox,
		"abandoned container": abandonedContainer,
		"pod deleted":         podDeletedDuringACreation,
	}
	if flavor == lifecycletest.CRIO {
		subjects["stalled retry"] = stalledRetry
		subjects["nobody collects"] = nobodyCollects
		subjects["graceful stop"] = func(v *interview) { restartDuringACreation(v, v.daemon.restart) }
		subjects["killed"] = func(v *interview) { restartDuringACreation(v, v.daemon.kill) }
	}
	for name, questions := range subjects {
		t.Run(name, func(t *testing.T) {
			ofReal := &interview{
				T: t, flavor: flavor, pod: interviewPod(t), hooks: hooks(t, runtime),
				RuntimeServiceClient: runtime, daemon: realDaemon{t, runtime},
			}
			questions(ofReal)

			fake := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: flavor, LogFiles: true})
			server := lifecycletest.Start(t, fake, lifecycletest.ServerOptions{})
			ofFake := &interview{
				T: t, flavor: flavor, pod: interviewPod(t), hooks: fake.Hooks(),
				RuntimeServiceClient: server.Client, daemon: fakeDaemon{t, fake, server},
			}
			questions(ofFake)

			for i, want := range ofReal.answers {
				t.Logf("%s: %s", want.question, want.answer)
				if got := ofFake.answers[i]; got.answer != want.answer {
					t.Errorf("%s\n%s: %s %s\nthe fake: %s %s", want.question, flavor, want.answer, want.detail, got.answer, got.detail)
				}
			}
		})
	}
}

// interviewPod has a log directory of its own, so that it starts with no log file.
func interviewPod(t *testing.T) lifecycletest.Pod {
	p, dir := pod(t, "answers"), t.TempDir()
	edit := p.EditSandbox
	p.EditSandbox = func(c *runtimeapi.PodSandboxConfig) {
		edit(c)
		c.LogDirectory = dir
	}
	return p
}

func flavorOf(t *testing.T, runtime *guest.Runtime) lifecycletest.Flavor {
	v, err := runtime.Version(t.Context(), &runtimeapi.VersionRequest{})
	if err != nil {
		t.Fatal(err)
	}
	t.Log(v.RuntimeName, v.RuntimeVersion)
	switch version := strings.TrimPrefix(v.RuntimeVersion, "v"); {
	case guest.OnCRIO():
		return lifecycletest.CRIO
	case strings.HasPrefix(version, "1.6."):
		return lifecycletest.Containerd16
	case !strings.HasPrefix(version, "2."):
		t.Skipf("the fake does not imitate containerd %s", version)
	}
	return lifecycletest.Containerd
}

// interview records one runtime's answers.
type interview struct {
	*testing.T
	runtimeapi.RuntimeServiceClient
	flavor lifecycletest.Flavor
	pod    lifecycletest.Pod
	hooks  lifecycletest.Hooks
	daemon daemon

	answers []answer
}

type answer struct{ question, answer, detail string }

func (v *interview) note(question string, values ...any) {
	v.answers = append(v.answers, answer{question: question, answer: strings.TrimSpace(fmt.Sprintln(values...))})
}

// phrases are the parts of an error's text that clients and operators look for.
var phrases = regexp.MustCompile(`failed to reserve \w+ name "\S+"|is reserved for|is not in created state: \w+`)

// result notes the code of an error, and any of the phrases in it.
func (v *interview) result(question string, err error, values ...any) {
	st := status.Convert(err)
	v.note(question, append([]any{st.Code(), strings.Join(phrases.FindAllString(st.Message(), -1), " ")}, values...)...)
	v.answers[len(v.answers)-1].detail = st.Message()
}

func errOf[T any](_ T, err error) error { return err }

func (v *interview) ok(err error) {
	v.Helper()
	if err != nil {
		v.Fatal(err)
	}
}

func (v *interview) tryRun(ctx context.Context, req *runtimeapi.RunPodSandboxRequest) (string, error) {
	resp, err := v.RunPodSandbox(ctx, req)
	return resp.GetPodSandboxId(), err
}

// run runs the pod's sandbox until remove is called.
func (v *interview) run(req *runtimeapi.RunPodSandboxRequest) (id string, remove func()) {
	id, err := v.tryRun(v.Context(), req)
	v.ok(err)
	return id, func() { v.remove(id) }
}

func (v *interview) stopSandbox(id string) error {
	return errOf(v.StopPodSandbox(v.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: id}))
}

func (v *interview) remove(sandbox string) {
	v.ok(v.stopSandbox(sandbox))
	v.ok(errOf(v.RemovePodSandbox(v.Context(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox})))
}

func (v *interview) create(limit time.Duration, sandbox, name string) (string, error) {
	ctx, cancel := context.WithTimeout(v.Context(), limit)
	defer cancel()
	resp, err := v.CreateContainer(ctx, v.pod.CreateRequest(sandbox, name, 0))
	return resp.GetContainerId(), err
}

func (v *interview) mustCreate(sandbox, name string) string {
	id, err := v.create(guest.Patience, sandbox, name)
	v.ok(err)
	return id
}

func (v *interview) start(id string) error {
	return errOf(v.StartContainer(v.Context(), &runtimeapi.StartContainerRequest{ContainerId: id}))
}

func (v *interview) stop(id string) error {
	return errOf(v.StopContainer(v.Context(), &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: 2}))
}

func (v *interview) status(id string) *runtimeapi.ContainerStatus {
	resp, err := v.ContainerStatus(v.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: id})
	v.ok(err)
	return resp.Status
}

func (v *interview) list(filter *runtimeapi.ContainerFilter) []*runtimeapi.Container {
	resp, err := v.ListContainers(v.Context(), &runtimeapi.ListContainersRequest{Filter: filter})
	v.ok(err)
	return resp.Containers
}

func (v *interview) awaitExit(id string) {
	guest.Eventually(v, id+" to exit", guest.Patience, func() bool {
		return v.status(id).State == runtimeapi.ContainerState_CONTAINER_EXITED
	})
}

// upkeep makes the calls behind a probe and log rotation.
func (v *interview) upkeep(what, id string) {
	v.result("exec in "+what, errOf(v.ExecSync(v.Context(), &runtimeapi.ExecSyncRequest{ContainerId: id, Cmd: []string{"/bin/true"}})))
	v.result("reopen the log of "+what, errOf(v.ReopenContainerLog(v.Context(), &runtimeapi.ReopenContainerLogRequest{ContainerId: id})))
}

func (v *interview) resize(id string) error {
	return errOf(v.UpdateContainerResources(v.Context(), &runtimeapi.UpdateContainerResourcesRequest{
		ContainerId: id, Linux: &runtimeapi.LinuxContainerResources{CpuShares: 512},
	}))
}

func lifeOfAPod(v *interview) {
	ctx, req := v.Context(), v.pod.RunRequest(0)
	req.RuntimeHandler = "runc"
	sandbox, remove := v.run(req)
	defer remove()
	runAgain := func(state string) {
		id, err := v.tryRun(ctx, req)
		v.result("run a sandbox that is "+state, err, id == sandbox)
	}
	runAgain("ready")
	listed, err := v.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{Id: sandbox}})
	v.ok(err)
	v.note("runtime handler in a listing", listed.Items[0].RuntimeHandler)
	v.note("container name among a sandbox's labels", listed.Items[0].Labels["io.kubernetes.container.name"])
	pod, err := v.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: sandbox})
	v.ok(err)
	v.note("runtime handler in a status", pod.Status.RuntimeHandler)
	v.note("network in a status", pod.Status.GetLinux().GetNamespaces().GetOptions().GetNetwork(), pod.Status.GetNetwork().GetIp())

	id := v.mustCreate(sandbox, "app")
	createAgain := func(state string) {
		again, err := v.create(guest.Patience, sandbox, "app")
		v.result("create a container that is "+state, err, again == id)
	}
	createAgain("created")
	v.note("a created container has its log file", v.hasLogFile("app"))
	v.ok(v.start(id))
	v.note("a started container has its log file", v.hasLogFile("app"))
	createAgain("running")
	v.result("start a running container", v.start(id))
	v.upkeep("a running container", id)
	v.result("resize a running container", v.resize(id), v.status(id).GetResources().GetLinux().GetCpuShares())

	v.ok(v.stop(id))
	v.awaitExit(id)
	v.note("exit of a stopped container", v.status(id).ExitCode, v.status(id).Reason)
	createAgain("exited")
	v.result("start an exited container", v.start(id))
	v.result("stop an exited container", v.stop(id))
	v.upkeep("an exited container", id)
	stats, err := v.ListContainerStats(ctx, &runtimeapi.ListContainerStatsRequest{Filter: &runtimeapi.ContainerStatsFilter{Id: id}})
	v.result("stats of an exited container", err, len(stats.GetStats()))

	idle := v.mustCreate(sandbox, "my_app")
	v.result("stop a created container", v.stop(idle), v.status(idle).State)

	unstarted := v.mustCreate(sandbox, "unstarted")
	v.ok(v.stopSandbox(sandbox))
	v.note("a created container after its sandbox's stop", v.status(unstarted).State)
	runAgain("stopped")
	v.result("create in a stopped sandbox", errOf(v.create(guest.Patience, sandbox, "late")))
	podStats, err := v.ListPodSandboxStats(ctx, &runtimeapi.ListPodSandboxStatsRequest{Filter: &runtimeapi.PodSandboxStatsFilter{Id: sandbox}})
	v.result("stats of a stopped sandbox", err, len(podStats.GetStats()))
	v.result("stats of all sandboxes, one of them stopped", errOf(v.ListPodSandboxStats(ctx, &runtimeapi.ListPodSandboxStatsRequest{})))
}

func missingObjects(v *interview) {
	ctx, id := v.Context(), strings.Repeat("f", 64)
	v.result("start a missing container", v.start(id))
	v.result("stop a missing container", v.stop(id))
	v.result("resize a missing container", v.resize(id))
	v.upkeep("a missing container", id)
	v.result("remove a missing container", errOf(v.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: id})))
	v.result("status of a missing container", errOf(v.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})))
	v.result("stop a missing sandbox", errOf(v.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id})))
	v.result("remove a missing sandbox", errOf(v.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id})))
	v.result("status of a missing sandbox", errOf(v.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: id})))
	v.result("create in a missing sandbox", errOf(v.create(guest.Patience, id, "app")))

	config, err := v.RuntimeConfig(ctx, &runtimeapi.RuntimeConfigRequest{})
	v.result("RuntimeConfig", err, config.GetLinux().GetCgroupDriver())
	v.result("UpdateRuntimeConfig", errOf(v.UpdateRuntimeConfig(ctx, &runtimeapi.UpdateRuntimeConfigRequest{})))
	v.result("ListPodSandboxMetrics", errOf(v.ListPodSandboxMetrics(ctx, &runtimeapi.ListPodSandboxMetricsRequest{})))
}

// lostState makes the runtime lose track of a running container.
func lostState(v *interview) {
	sandbox, remove := v.run(v.pod.RunRequest(0))
	defer remove()
	id := v.mustCreate(sandbox, "app")
	v.ok(v.start(id))
	v.note("a started container lives", v.hooks.Alive(id))
	describe := func(when string) {
		st := v.status(id)
		v.note("state, listed time, and life "+when, st.State, v.list(&runtimeapi.ContainerFilter{Id: id})[0].CreatedAt != 0, v.hooks.Alive(id))
	}
	if v.flavor == lifecycletest.CRIO {
		v.ok(v.hooks.FailStateQuery(id))
		v.note("exit code after a failed state query", v.status(id).ExitCode)
	} else {
		v.ok(v.hooks.MakeUnknown(id))
	}
	describe("once its state is lost")
	again, err := v.create(guest.Patience, sandbox, "app")
	v.result("create it again", err, again == id)
	v.result("stop it", v.stop(id))
	v.awaitExit(id)
	describe("after the stop")
	err = errOf(v.RemoveContainer(v.Context(), &runtimeapi.RemoveContainerRequest{ContainerId: id}))
	v.result("remove it", err, v.hooks.Alive(id))
}
