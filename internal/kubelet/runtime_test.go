package kubelet_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubetypes "k8s.io/kubelet/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

var flavors = []lifecycletest.Flavor{lifecycletest.Containerd, lifecycletest.CRIO}

// newPod takes container names, which may start with "init-" or "sidecar-".
func newPod(names ...string) *v1.Pod {
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Namespace: "default", UID: "web-uid"},
		Spec: v1.PodSpec{
			RestartPolicy: v1.RestartPolicyAlways, TerminationGracePeriodSeconds: ptr.To[int64](30),
			SecurityContext: &v1.PodSecurityContext{}, // as the API server sets it
		},
	}
	for _, name := range names {
		c := v1.Container{Name: name, Image: "localhost/test:1", ImagePullPolicy: v1.PullNever}
		switch {
		case strings.HasPrefix(name, "sidecar-"):
			c.RestartPolicy = ptr.To(v1.ContainerRestartPolicyAlways)
			fallthrough
		case strings.HasPrefix(name, "init-"):
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		default:
			pod.Spec.Containers = append(pod.Spec.Containers, c)
		}
	}
	return pod
}

// withMemory returns a copy of the pod whose regular containers have a limit.
func withMemory(pod *v1.Pod, bytes int64) *v1.Pod {
	pod = pod.DeepCopy()
	memory := v1.ResourceList{v1.ResourceMemory: *resource.NewQuantity(bytes, resource.BinarySI)}
	for i := range pod.Spec.Containers {
		pod.Spec.Containers[i].Resources = v1.ResourceRequirements{Requests: memory, Limits: memory}
	}
	return pod
}

// runtime is the fake runtime, with a record of the writes that reach it.
type runtime struct {
	*lifecycletest.Runtime
	// keepsLogs makes a log file for each container. The kubelet takes the next
	// attempt from these when it sees no earlier container.
	keepsLogs bool

	mu     sync.Mutex
	writes []string
}

func newRuntime(flavor lifecycletest.Flavor) *runtime {
	return &runtime{Runtime: lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: flavor})}
}

func (r *runtime) record(err *error, format string, args ...any) {
	if *err != nil {
		format += " failed"
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writes = append(r.writes, fmt.Sprintf(format, args...))
}

// takeWrites returns the writes since it was last called.
func (r *runtime) takeWrites() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	writes := r.writes
	r.writes = nil
	return writes
}

func (r *runtime) wantWrites(t *testing.T, want ...string) {
	t.Helper()
	if got := r.takeWrites(); !slices.Equal(got, want) {
		t.Errorf("writes: %q, want %q", got, want)
	}
}

func (r *runtime) wantLive(t *testing.T, want ...string) {
	t.Helper()
	if got := r.Live(); !slices.Equal(got, want) {
		t.Errorf("live processes: %v, want %v", got, want)
	}
}

func (r *runtime) RunPodSandbox(ctx context.Context, req *runtimeapi.RunPodSandboxRequest) (_ *runtimeapi.RunPodSandboxResponse, err error) {
	defer r.record(&err, "run %s#%d", req.Config.Metadata.Name, req.Config.Metadata.Attempt)
	return r.Runtime.RunPodSandbox(ctx, req)
}

func (r *runtime) StopPodSandbox(ctx context.Context, req *runtimeapi.StopPodSandboxRequest) (_ *runtimeapi.StopPodSandboxResponse, err error) {
	defer r.record(&err, "stop %s", req.PodSandboxId)
	return r.Runtime.StopPodSandbox(ctx, req)
}

func (r *runtime) RemovePodSandbox(ctx context.Context, req *runtimeapi.RemovePodSandboxRequest) (_ *runtimeapi.RemovePodSandboxResponse, err error) {
	defer r.record(&err, "remove %s", req.PodSandboxId)
	return r.Runtime.RemovePodSandbox(ctx, req)
}

func (r *runtime) CreateContainer(ctx context.Context, req *runtimeapi.CreateContainerRequest) (_ *runtimeapi.CreateContainerResponse, err error) {
	defer r.record(&err, "create %s#%d in %s#%d", req.Config.Metadata.Name, req.Config.Metadata.Attempt, req.PodSandboxId, req.SandboxConfig.Metadata.Attempt)
	if r.keepsLogs {
		log := filepath.Join(req.SandboxConfig.LogDirectory, req.Config.LogPath)
		if err := errors.Join(os.MkdirAll(filepath.Dir(log), 0o700), os.WriteFile(log, nil, 0o600)); err != nil {
			return nil, err
		}
	}
	return r.Runtime.CreateContainer(ctx, req)
}

func (r *runtime) StartContainer(ctx context.Context, req *runtimeapi.StartContainerRequest) (_ *runtimeapi.StartContainerResponse, err error) {
	defer r.record(&err, "start %s", req.ContainerId)
	return r.Runtime.StartContainer(ctx, req)
}

func (r *runtime) StopContainer(ctx context.Context, req *runtimeapi.StopContainerRequest) (_ *runtimeapi.StopContainerResponse, err error) {
	defer r.record(&err, "stop %s in %ds", req.ContainerId, req.Timeout)
	return r.Runtime.StopContainer(ctx, req)
}

func (r *runtime) RemoveContainer(ctx context.Context, req *runtimeapi.RemoveContainerRequest) (_ *runtimeapi.RemoveContainerResponse, err error) {
	defer r.record(&err, "remove %s", req.ContainerId)
	return r.Runtime.RemoveContainer(ctx, req)
}

func selecting(pod *v1.Pod) map[string]string {
	return map[string]string{kubetypes.KubernetesPodUIDLabel: string(pod.UID)}
}

// containers returns a pod's containers by name and attempt.
func (r *runtime) containers(t *testing.T, pod *v1.Pod) []*runtimeapi.Container {
	t.Helper()
	resp, err := r.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{LabelSelector: selecting(pod)}})
	must(t, err)
	return slices.SortedFunc(slices.Values(resp.Containers), func(a, b *runtimeapi.Container) int {
		return cmp.Or(cmp.Compare(a.Metadata.Name, b.Metadata.Name), cmp.Compare(a.Metadata.Attempt, b.Metadata.Attempt))
	})
}

// loseSandbox ends the infra process of a pod's ready sandbox, if it has one.
func (r *runtime) loseSandbox(t *testing.T, pod *v1.Pod) {
	t.Helper()
	resp, err := r.ListPodSandbox(t.Context(), &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{LabelSelector: selecting(pod)}})
	must(t, err)
	for _, s := range resp.Items {
		if s.State == runtimeapi.PodSandboxState_SANDBOX_READY {
			must(t, r.MakeNotReady(s.Id))
		}
	}
}
