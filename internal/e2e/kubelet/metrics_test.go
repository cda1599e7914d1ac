//go:build linux

package kubelet

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/internal/e2e/node"
)

const (
	logSize   = "kubelet_container_log_filesystem_used_bytes"
	memory    = "container_memory_working_set_bytes"
	startTime = "container_start_time_seconds"
)

// One pod gets two running instances under one UID, and another two UIDs under one
// name. Only the first turns /metrics into a 500: its series have the UID.
func (k *kubelet) duplicateSeries(t *testing.T) {
	twoInstances, twoUIDs := k.name("web"), k.name("recreated")
	newest := map[string]string{twoUIDs: k.recreate(t, twoUIDs)}
	await(t, "a log size for each UID", func() bool { return len(scrape(t, "/metrics").series(logSize, twoUIDs)) == 2 })

	newest[twoInstances] = k.startSecondInstance(t, twoInstances)
	metrics := scrape(t, "/metrics")
	if k.fixed && len(metrics.series(logSize, twoInstances)) != 1 {
		t.Errorf("/metrics answers %d with the log sizes %q, want one", metrics.status, metrics.series(logSize, twoInstances))
	}
	refused := metrics.status == http.StatusInternalServerError && strings.Contains(metrics.body, logSize)
	if !k.fixed && !refused {
		t.Errorf("/metrics answers %d, so the fault did not show: %.300s", metrics.status, metrics.body)
	}

	// cAdvisor takes a moment to see a container.
	var cadvisor page
	await(t, "the newest containers on /metrics/cadvisor", func() bool {
		cadvisor = scrape(t, "/metrics/cadvisor")
		has := func(pod string) bool {
			return slices.ContainsFunc(cadvisor.series(memory, pod), func(s string) bool { return strings.Contains(s, newest[pod]) })
		}
		return has(twoInstances) && has(twoUIDs)
	})
	resource := scrape(t, "/metrics/resource")
	for pod, id := range newest {
		for _, p := range []page{cadvisor, resource} {
			if got, want := p.series(memory, pod), either(k, 2, 1); len(got) != want {
				t.Errorf("%s has %q, want %d series", p.path, got, want)
			}
		}
		if k.fixed {
			k.wantStartTimeOf(t, id, resource.series(startTime, pod))
		}
	}

	k.remove(t, twoUIDs)
	for _, c := range k.Attempts(t, twoUIDs) {
		_, _ = k.Runtime.StopContainer(t.Context(), &runtimeapi.StopContainerRequest{ContainerId: c.Id}) // the kubelet may be first
	}
}

func (k *kubelet) wantStartTimeOf(t *testing.T, id string, series []string) {
	t.Helper()
	if len(series) != 1 {
		t.Fatalf("the start times are %q, want one", series)
	}
	got, err := strconv.ParseFloat(strings.Fields(series[0])[1], 64)
	must(t, err)
	want := time.Unix(0, k.Runtime.StatusOf(t, id).CreatedAt)
	if time.UnixMilli(int64(got*1000)).Sub(want).Abs() > 10*time.Millisecond {
		t.Errorf("%s is not of the newest container, which was created at %d", series[0], want.Unix())
	}
}

// recreate runs a pod that is slow to stop, deletes it by force, and runs another
// of its name. It returns the second one's container.
func (k *kubelet) recreate(t *testing.T, pod string) (id string) {
	k.pods[pod] = newPod(pod, time.Hour, "sleep", "86400")
	k.publish(t)
	first := k.Running(t, pod, 0)

	k.pods[pod] = newPod(pod, 2*time.Second, "/bin/pause")
	k.pods[pod]["metadata"].(object)["uid"] = pod + "again"
	k.publish(t)
	await(t, "the second pod to run", func() bool {
		for _, c := range k.Attempts(t, pod) {
			if c.Id != first && c.State == runtimeapi.ContainerState_CONTAINER_RUNNING {
				id = c.Id
			}
		}
		return id != ""
	})
	return id
}

// startSecondInstance starts attempt 1 beside attempt 0, as the kubelet does when
// the runtime has misreported an exit. The kubelet is paused meanwhile, since it
// would replace a container that it found created but not started.
func (k *kubelet) startSecondInstance(t *testing.T, pod string) (id string) {
	systemctl(t, "kill", "--signal=STOP", "kubelet")
	defer systemctl(t, "kill", "--signal=CONT", "kubelet")

	first := k.Attempts(t, pod)[0]
	first.Annotations["io.kubernetes.container.restartCount"] = "1"
	slice, err := sliceOf(pod).Path()
	must(t, err)
	namespaces := &runtimeapi.NamespaceOption{Network: runtimeapi.NamespaceMode_NODE, Pid: runtimeapi.NamespaceMode_CONTAINER}
	created, err := k.Runtime.CreateContainer(t.Context(), &runtimeapi.CreateContainerRequest{
		PodSandboxId: first.PodSandboxId,
		SandboxConfig: &runtimeapi.PodSandboxConfig{
			Metadata:     &runtimeapi.PodSandboxMetadata{Name: node.PodName(pod), Namespace: "default", Uid: pod},
			LogDirectory: "/var/log/pods/default_" + node.PodName(pod) + "_" + pod,
			Linux: &runtimeapi.LinuxPodSandboxConfig{
				CgroupParent: slice, SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{NamespaceOptions: namespaces},
			},
		},
		Config: &runtimeapi.ContainerConfig{
			Metadata: &runtimeapi.ContainerMetadata{Name: pod, Attempt: 1}, Image: &runtimeapi.ImageSpec{Image: guest.Image},
			LogPath: pod + "/1.log", Labels: first.Labels, Annotations: first.Annotations,
			Linux: &runtimeapi.LinuxContainerConfig{SecurityContext: &runtimeapi.LinuxContainerSecurityContext{NamespaceOptions: namespaces}},
		},
	})
	must(t, err)
	_, err = k.Runtime.StartContainer(t.Context(), &runtimeapi.StartContainerRequest{ContainerId: created.ContainerId})
	must(t, err)
	return created.ContainerId
}

// page is one answer of the kubelet's read-only server.
type page struct {
	path   string
	status int
	body   string
}

func scrape(t *testing.T, path string) page {
	t.Helper()
	client := http.Client{Timeout: guest.Patience}
	resp, err := client.Get("http://127.0.0.1:10255" + path)
	must(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(t, err)
	return page{path, resp.StatusCode, string(body)}
}

// series returns the lines of a metric that are about a pod's container.
func (p page) series(metric, pod string) (lines []string) {
	for line := range strings.Lines(p.body) {
		if strings.HasPrefix(line, metric+"{") && strings.Contains(line, `container="`+pod+`"`) {
			lines = append(lines, line)
		}
	}
	return lines
}
