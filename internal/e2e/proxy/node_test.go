//go:build linux

package proxy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
)

const (
	manifests  = "/etc/kubernetes/manifests"
	kubeletLog = "/var/log/kubelet.log"
	patience   = 3 * time.Minute
)

// node is a standalone kubelet with static pods, each of one container that has
// the pod's name. The test itself always asks containerd directly.
type node struct{ containerd *guest.Runtime }

func newNode(t *testing.T) *node {
	n := &node{guest.Containerd(t)}
	t.Cleanup(func() {
		stopUnit("kubelet")
		if t.Failed() {
			t.Logf("containers:\n%s", guest.Run(t, "crictl", "ps", "-a"))
			t.Logf("the kubelet's log ends:\n%s", guest.Run(t, "sh", "-c",
				`grep -vE 'node_status|Housekeeping|mirror pod' "$0" | tail -n 40 | cut -c-300`, kubeletLog))
			t.Logf("containerd's warnings end:\n%s", guest.Run(t, "sh", "-c",
				`journalctl -o cat -u containerd | grep -E 'level=(warning|error)' | tail -n 30 | cut -c-300`))
		}
		pods, err := n.containerd.ListPodSandbox(background, &runtimeapi.ListPodSandboxRequest{})
		if err != nil {
			t.Error(err)
		}
		for _, pod := range pods.GetItems() {
			n.containerd.RemovePod(t, pod.Id)
		}
		stopUnit("kubepods.slice")
		guest.Run(t, "rm", "-rf", manifests, kubeletLog, "/var/log/pods")
	})
	return n
}

// startKubelet starts the kubelet, which must not be running, on a CRI socket.
func (n *node) startKubelet(t *testing.T, socket string) {
	t.Helper()
	const config = "/etc/kubernetes/kubelet.yaml"
	write(t, config, `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://`+socket+`
staticPodPath: `+manifests+`
cgroupDriver: systemd
enableServer: false
address: 127.0.0.1
readOnlyPort: 10255
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
makeIPTablesUtilChains: false
# Under emulation, the regular stats would take most of the CPU.
localStorageCapacityIsolation: false
evictionHard: {memory.available: "0%"}
`, 0o644)
	guest.Run(t, "systemd-run", "-q", "--collect", "-u", "kubelet", "-p", "StandardOutput=append:"+kubeletLog,
		"kubelet", "--config", config, "--housekeeping-interval=1m", "-v=2")
}

func marker(pod string) string { return "process-of-" + pod }

func (n *node) addPods(t *testing.T, pods ...string) {
	t.Helper()
	for _, pod := range pods {
		write(t, filepath.Join(manifests, pod+".yaml"), fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: %[1]s, namespace: default}
spec:
  hostNetwork: true
  containers: [{name: %[1]s, image: %[2]q, imagePullPolicy: Never, command: [/bin/pause, %[3]s]}]
`, pod, guest.Image, marker(pod)), 0o644)
	}
}

// running waits for an attempt of a pod's container to run, and returns its ID.
func (n *node) running(t *testing.T, pod string, attempt int) (id string) {
	t.Helper()
	guest.Eventually(t, fmt.Sprintf("%s attempt %d to run", pod, attempt), patience, func() bool {
		resp, _ := n.containerd.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{
			State:         &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING},
			LabelSelector: map[string]string{"io.kubernetes.container.name": pod},
		}})
		for _, c := range resp.GetContainers() {
			if int(c.Metadata.Attempt) == attempt {
				id = c.Id
			}
		}
		return id != ""
	})
	return id
}

// crash waits for an attempt of each pod to run, and kills its process.
func (n *node) crash(t *testing.T, attempt int, pods ...string) {
	t.Helper()
	for _, pod := range pods {
		if err := syscall.Kill(n.containerd.PID(t, n.running(t, pod, attempt)), syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
	}
}

// processes returns the PIDs of a pod's container, from /proc.
func processes(pod string) (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if args, _ := os.ReadFile(file); string(args) == "/bin/pause\x00"+marker(pod)+"\x00" {
			pid, _ := strconv.Atoi(strings.Split(file, "/")[2])
			pids = append(pids, pid)
		}
	}
	return pids
}

// belief is what the kubelet reports of a pod's container.
type belief struct {
	Ready        bool
	RestartCount int
	ContainerID  string
}

// believes reports false if the kubelet does not answer, or has no such status.
func believes(pod string) (belief, bool) {
	client := http.Client{Timeout: 30 * time.Second}
	resp, err := client.Get("http://127.0.0.1:10255/pods")
	if err != nil {
		return belief{}, false
	}
	defer resp.Body.Close()
	var pods struct {
		Items []struct {
			Metadata struct{ Name string }
			Status   struct {
				Conditions        []struct{ Type, Status string }
				ContainerStatuses []belief
			}
		}
	}
	if json.NewDecoder(resp.Body).Decode(&pods) != nil {
		return belief{}, false
	}
	for _, p := range pods.Items {
		if p.Metadata.Name != pod+"-guest" || len(p.Status.ContainerStatuses) != 1 {
			continue
		}
		b := p.Status.ContainerStatuses[0]
		for _, c := range p.Status.Conditions {
			b.Ready = b.Ready && (c.Type != "Ready" || c.Status == "True")
		}
		return b, true
	}
	return belief{}, false
}

// wantReady requires that a pod becomes ready on an attempt, with one process,
// whose PID it returns.
func (n *node) wantReady(t *testing.T, pod string, attempt int) int {
	t.Helper()
	want := belief{Ready: true, RestartCount: attempt, ContainerID: "containerd://" + n.running(t, pod, attempt)}
	guest.Eventually(t, fmt.Sprintf("%s to be ready on attempt %d", pod, attempt), patience, func() bool {
		got, _ := believes(pod)
		return got == want
	})
	pids := processes(pod)
	if len(pids) != 1 {
		t.Fatalf("%s has the processes %v, want one", pod, pids)
	}
	return pids[0]
}

// conflicts counts the kubelet's syncs of a pod that failed on a reserved name.
func conflicts(t *testing.T, pod string) int {
	t.Helper()
	log, err := os.ReadFile(kubeletLog)
	if err != nil {
		t.Fatal(err)
	}
	return countLines(string(log), "Error syncing pod", "is reserved", `pod="default/`+pod+`-guest"`)
}

// wantStuck requires that the kubelet fails twice more on each pod's name, and
// reports it not ready, although attempt 1 runs.
func (n *node) wantStuck(t *testing.T, pods ...string) {
	t.Helper()
	before := map[string]int{}
	for _, pod := range pods {
		before[pod] = conflicts(t, pod)
	}
	for _, pod := range pods {
		n.running(t, pod, 1)
		guest.Eventually(t, "two name conflicts for "+pod, patience, func() bool { return conflicts(t, pod) >= before[pod]+2 })
		if got, ok := believes(pod); !ok || got.Ready {
			t.Fatalf("the kubelet has %+v (%t) for %s, want not ready", got, ok, pod)
		}
	}
}
