//go:build linux

// Package kubelet runs internal/kubelet/whole on containerd and systemd, first as
// a stock kubelet and then with the snippets of docs/adopt-kubelet.md.
package kubelet

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/internal/e2e/node"
)

// A kubelet is slow to start, so each of the two meets every fault in turn, and a
// step may go on with the pods of the one before.
func TestWholeKubelet(t *testing.T) {
	guest.Containerd(t)
	k := &kubelet{Node: node.New(t), pods: map[string]object{}}
	t.Cleanup(func() { guest.Run(t, "rm", "-rf", controlDir) })
	node.WriteFile(t, node.KubeletLog, "", 0o644) // the first step reads it at once

	step(t, "Stock", k.meetFaults)
	k.fixed = true
	step(t, "Fixed", k.meetFaults)
}

func (k *kubelet) meetFaults(t *testing.T) {
	k.StopKubelet()
	k.addPodOnStoppingSlice(t, k.name("stopping"))
	k.addPodOnInactiveSlice(t, k.name("inactive"))
	k.start(t)

	step(t, "StoppingSlice", k.stoppingSlice)
	step(t, "InactiveSlice", k.inactiveSlice)
	if k.fixed {
		step(t, "PodsThatTheStockKubeletBroke", k.brokenPodsRecover)
	}
	step(t, "NewSlice", k.newSlice)
	step(t, "BusRestart", k.busRestart)
	step(t, "GracefulDeletion", k.gracefulDeletion)
	step(t, "ForcedDeletion", k.forcedDeletion)
	step(t, "StaticPodReturns", k.staticPodReturns)
	step(t, "DuplicateSeries", k.duplicateSeries)
	step(t, "UnknownContainer", k.unknownContainer)
	step(t, "ClockStep", k.clockStep)
}

func step(t *testing.T, name string, run func(*testing.T)) {
	if !t.Run(name, run) {
		t.FailNow()
	}
}

// controlDir has the files through which the kubelet is controlled.
const controlDir = "/run/whole"

// kubelet is the whole kubelet, and the pods that its API server would have.
type kubelet struct {
	*node.Node
	fixed bool
	pods  map[string]object // by the name that package node knows them by
}

type object = map[string]any

// either returns what is expected of this kubelet.
func either[T any](k *kubelet, stock, fixed T) T {
	if k.fixed {
		return fixed
	}
	return stock
}

// name keeps the pods of the two kubelets apart.
func (k *kubelet) name(pod string) string { return pod + either(k, "0", "1") }

func (k *kubelet) start(t *testing.T) {
	k.Command = []string{
		"whole-kubelet", "--fixes=" + either(k, "", "runtime,stats,cadvisor,resource,slices"),
		// Without it there are no log sizes on /metrics.
		"--local-storage-capacity-isolation=true",
		// Otherwise the garbage collector removes old attempts at a time of its own.
		"--maximum-dead-containers-per-container=5",
		"--vmodule=pod_workers=4",
	}
	k.StartKubelet(t, k.Runtime.Socket, "syncFrequency: 10s", "podPidsLimit: 100", "featureGates: {MemoryQoS: true}")
}

// newPod returns a burstable pod whose UID is its name.
func newPod(name string, grace time.Duration, command ...string) object {
	return object{
		"metadata": object{"name": node.PodName(name), "namespace": "default", "uid": name},
		"spec": object{
			"nodeName": "guest", "hostNetwork": true, "enableServiceLinks": false,
			"terminationGracePeriodSeconds": int(grace.Seconds()),
			"containers": []object{{
				"name": name, "image": guest.Image, "imagePullPolicy": "Never", "command": command,
				"env": []object{{"name": "PROCESS_OF", "value": name}},
				"resources": object{
					"requests": object{"cpu": "100m", "memory": "64Mi"},
					"limits":   object{"cpu": "1500m", "memory": "128Mi"},
				},
			}},
		},
	}
}

func (k *kubelet) add(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		k.pods[name] = newPod(name, 2*time.Second, "/bin/pause")
	}
	k.publish(t)
}

// remove deletes pods by force, and does not wait for the kubelet.
func (k *kubelet) remove(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		delete(k.pods, name)
	}
	k.publish(t)
}

func (k *kubelet) publish(t *testing.T) {
	t.Helper()
	text, err := json.Marshal(slices.Collect(maps.Values(k.pods)))
	must(t, err)
	node.WriteFile(t, controlDir+"/pods.json", string(text), 0o644)
}

// hold keeps a pod's RunPodSandbox or CreateContainer from reaching the runtime.
func hold(t *testing.T, method, pod string) {
	t.Helper()
	node.WriteFile(t, holdFile(method, pod), "", 0o644)
}

func release(t *testing.T, method, pod string) {
	t.Helper()
	must(t, os.Remove(holdFile(method, pod)))
}

func holdFile(method, pod string) string {
	return controlDir + "/hold/" + method + "-" + node.PodName(pod)
}

// awaitLog waits for a line of the kubelet's log that has all the parts.
func (k *kubelet) awaitLog(t *testing.T, parts ...string) {
	t.Helper()
	await(t, "the kubelet to log "+strings.Join(parts, " and "), func() bool { return k.Logged(t, parts...) > 0 })
}

func (k *kubelet) awaitCall(t *testing.T, method, pod string) {
	t.Helper()
	k.awaitLog(t, "Reached "+method, node.PodName(pod))
}

func await(t *testing.T, what string, ok func() bool) {
	t.Helper()
	guest.Eventually(t, what, node.Patience, ok)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
