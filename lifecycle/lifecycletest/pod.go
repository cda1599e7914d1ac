package lifecycletest

import (
	"cmp"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/enum"
)

// RestartPolicy says whether a [Kubelet] restarts a container that has exited.
type RestartPolicy int

// The restart policies of a pod spec.
const (
	Always RestartPolicy = iota
	OnFailure
	Never
)

// String returns the policy as a pod spec spells it.
func (p RestartPolicy) String() string {
	return enum.Name(p, "Always", "OnFailure", "Never")
}

func (p RestartPolicy) restarts(exitCode int32) bool {
	return p == Always || p == OnFailure && exitCode != 0
}

// Pod is as much of a pod spec as a container's life cycle depends on. It
// builds requests with the metadata, labels and annotations that the kubelet
// would send.
type Pod struct {
	Name      string
	Namespace string // default "default"
	UID       string // default Name + "-uid"
	// Containers names the containers that a Kubelet keeps running. The
	// default is one, "app".
	Containers    []string
	RestartPolicy RestartPolicy
	// Grace is the termination grace period, rounded up to whole seconds. The
	// default is 30 seconds. A Kubelet gives a stop at least two.
	Grace time.Duration

	// EditSandbox and EditContainer, if set, complete each config with what a
	// real runtime needs, such as an image or a cgroup parent. By default the
	// image is "localhost/test:1", the pod has a network of its own, and its log
	// directory is a path under os.TempDir. If they leave Linux nil, it is set to
	// zero values, since the kubelet never omits it.
	EditSandbox   func(*runtimeapi.PodSandboxConfig)
	EditContainer func(*runtimeapi.ContainerConfig)
}

const (
	labelPodUID     = "io.kubernetes.pod.uid"
	annotationGrace = "io.kubernetes.pod.terminationGracePeriod"
)

func (p Pod) uid() string       { return cmp.Or(p.UID, p.Name+"-uid") }
func (p Pod) namespace() string { return cmp.Or(p.Namespace, "default") }

func (p Pod) containers() []string {
	if len(p.Containers) == 0 {
		return []string{"app"}
	}
	return p.Containers
}

func (p Pod) graceSeconds() int64 {
	return int64((cmp.Or(p.Grace, 30*time.Second) + time.Second - 1) / time.Second)
}

func (p Pod) labels() map[string]string {
	return map[string]string{
		"io.kubernetes.pod.name":      p.Name,
		"io.kubernetes.pod.namespace": p.namespace(),
		labelPodUID:                   p.uid(),
	}
}

func (p Pod) logDirectory() string {
	return filepath.Join(os.TempDir(), url.PathEscape("lifecycletest_"+p.namespace()+"_"+p.Name+"_"+p.uid()))
}

// RunRequest returns the request that runs the given attempt of the pod's
// sandbox.
func (p Pod) RunRequest(attempt int) *runtimeapi.RunPodSandboxRequest {
	req := &runtimeapi.RunPodSandboxRequest{Config: &runtimeapi.PodSandboxConfig{
		Metadata:     &runtimeapi.PodSandboxMetadata{Name: p.Name, Namespace: p.namespace(), Uid: p.uid(), Attempt: uint32(attempt)},
		Labels:       p.labels(),
		LogDirectory: p.logDirectory(),
	}}
	if p.EditSandbox != nil {
		p.EditSandbox(req.Config)
	}
	if req.Config.Linux == nil {
		req.Config.Linux = &runtimeapi.LinuxPodSandboxConfig{
			Resources:       &runtimeapi.LinuxContainerResources{},
			Overhead:        &runtimeapi.LinuxContainerResources{},
			SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{NamespaceOptions: &runtimeapi.NamespaceOption{}},
		}
	}
	return req
}

// CreateRequest returns the request that creates the given attempt of the named
// container in a sandbox of the pod. Its SandboxConfig is that of attempt 0.
func (p Pod) CreateRequest(sandboxID, name string, attempt int) *runtimeapi.CreateContainerRequest {
	return p.createRequest(sandboxID, 0, name, attempt)
}

func (p Pod) createRequest(sandboxID string, sandboxAttempt int, name string, attempt int) *runtimeapi.CreateContainerRequest {
	labels := p.labels()
	labels["io.kubernetes.container.name"] = name
	req := &runtimeapi.CreateContainerRequest{
		PodSandboxId:  sandboxID,
		SandboxConfig: p.RunRequest(sandboxAttempt).Config,
		Config: &runtimeapi.ContainerConfig{
			Metadata: &runtimeapi.ContainerMetadata{Name: name, Attempt: uint32(attempt)},
			Image:    &runtimeapi.ImageSpec{Image: "localhost/test:1"},
			Labels:   labels,
			Annotations: map[string]string{
				"io.kubernetes.container.restartCount": strconv.Itoa(attempt),
				annotationGrace:                        strconv.FormatInt(p.graceSeconds(), 10),
			},
		},
	}
	if p.EditContainer != nil {
		p.EditContainer(req.Config)
	}
	if req.Config.Linux == nil {
		req.Config.Linux = &runtimeapi.LinuxContainerConfig{
			Resources:       &runtimeapi.LinuxContainerResources{},
			SecurityContext: &runtimeapi.LinuxContainerSecurityContext{NamespaceOptions: &runtimeapi.NamespaceOption{}},
		}
	}
	return req
}
