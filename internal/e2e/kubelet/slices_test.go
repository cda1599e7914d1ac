//go:build linux

package kubelet

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/crikit/crikit/cgroupsd"
	"github.com/crikit/crikit/internal/e2e/guest"
)

func sliceOf(pod string) cgroupsd.Name { return cgroupsd.Name{"kubepods", "burstable", "pod" + pod} }

// podLimits is what the kubelet makes of newPod, in a slice of its own making.
func podLimits() map[string]string {
	return map[string]string{
		"memory.max": "134217728", "memory.min": "67108864", "cpu.max": "150000 100000", "cpu.weight": "4",
		"pids.max": "100", "hugetlb.2MB.max": "0",
	}
}

func limitsOf(pod string) map[string]string {
	path, _ := sliceOf(pod).Path()
	limits := podLimits()
	for file := range limits {
		text, _ := os.ReadFile(filepath.Join("/sys/fs/cgroup", path, file))
		limits[file] = strings.TrimSpace(string(text))
	}
	return limits
}

// wantLimits requires that a pod runs with all its limits, or without any on its
// memory and CPU.
func (k *kubelet) wantLimits(t *testing.T, pod string, want bool) {
	t.Helper()
	k.Running(t, pod, 0)
	got := limitsOf(pod)
	if want && !maps.Equal(got, podLimits()) {
		t.Errorf("%s runs with %v, want %v", pod, got, podLimits())
	}
	unlimited := got["memory.max"] == "max" && strings.HasPrefix(got["cpu.max"], "max")
	if !want && !unlimited {
		t.Errorf("%s runs with %v, so the fault did not show", pod, got)
	}
}

func systemctl(t *testing.T, args ...string) string {
	t.Helper()
	return guest.Run(t, "systemctl", args...)
}

// startSlice makes a pod's slice, as an earlier pod with its UID would have.
func startSlice(t *testing.T, pod string) (unit string) {
	m := cgroupsd.New(cgroupsd.Options{})
	defer m.Close()
	_, err := m.Ensure(t.Context(), sliceOf(pod), nil)
	must(t, err)
	return sliceOf(pod).String()
}

// The slice's stop waits for a process that ignores its signal.
func (k *kubelet) addPodOnStoppingSlice(t *testing.T, pod string) {
	slice := startSlice(t, pod)
	guest.Run(t, "systemd-run", "-q", "--collect", "-u", pod, "--slice", slice,
		"-p", "KillSignal=SIGCONT", "-p", "TimeoutStopSec=infinity", "sleep", "infinity")
	systemctl(t, "stop", "--no-block", slice)
	hold(t, "RunPodSandbox", pod)
	k.add(t, pod)
}

// The stop goes on between the kubelet's look at the slice and the pod's start.
func (k *kubelet) stoppingSlice(t *testing.T) {
	pod := k.name("stopping")
	k.awaitCall(t, "RunPodSandbox", pod)
	systemctl(t, "kill", "--signal=KILL", pod)
	await(t, "the slice's job to end", func() bool { return !hasJob(t, pod) })
	k.wantSliceActive(t, pod)
	release(t, "RunPodSandbox", pod)
	k.wantLimits(t, pod, k.fixed)
}

// A failed unit keeps the stopped slice loaded, so that it "already exists".
func (k *kubelet) addPodOnInactiveSlice(t *testing.T, pod string) {
	slice := startSlice(t, pod)
	guest.Run(t, "systemd-run", "-q", "-u", pod, "--slice", slice, "false")
	await(t, "the unit to fail", func() bool { return activeState(t, pod) == "failed" })
	systemctl(t, "stop", slice)
	hold(t, "RunPodSandbox", pod)
	k.add(t, pod)
}

func (k *kubelet) inactiveSlice(t *testing.T) {
	pod := k.name("inactive")
	k.awaitCall(t, "RunPodSandbox", pod)
	systemctl(t, "reset-failed", pod)
	k.wantSliceActive(t, pod)
	release(t, "RunPodSandbox", pod)
	k.wantLimits(t, pod, k.fixed)
	if k.fixed {
		k.remove(t, pod)
	}
}

// wantSliceActive is checked while the pod's sync is held, so no later sync can
// have repaired the slice.
func (k *kubelet) wantSliceActive(t *testing.T, pod string) {
	t.Helper()
	if got, want := activeState(t, sliceOf(pod).String()), either(k, "inactive", "active"); got != want {
		t.Errorf("the slice of %s is %s, want %s", pod, got, want)
	}
	if got := limitsOf(pod); k.fixed && !maps.Equal(got, podLimits()) {
		t.Errorf("%s is about to start with %v, want %v", pod, got, podLimits())
	}
}

func activeState(t *testing.T, unit string) string {
	return systemctl(t, "show", "--value", "-p", "ActiveState", unit)
}

func hasJob(t *testing.T, pod string) bool {
	return strings.Contains(systemctl(t, "list-jobs", "--full"), sliceOf(pod).String())
}

// The stock kubelet has left a pod without limits, and another stuck on its name.
func (k *kubelet) brokenPodsRecover(t *testing.T) {
	const unlimited, stuck = "inactive0", "clock0"
	await(t, "the limits of "+unlimited, func() bool { return maps.Equal(limitsOf(unlimited), podLimits()) })
	k.Running(t, unlimited, 0)
	k.WantReady(t, stuck, 1)
	k.remove(t, unlimited)
	k.DeletePod(t, stuck)
}

// On the stock kubelet this shows that podLimits are the kubelet's own.
func (k *kubelet) newSlice(t *testing.T) {
	k.add(t, k.name("web"))
	k.wantLimits(t, k.name("web"), true)
}

// D-Bus restarts while the kubelet waits for the jobs that start two slices. The
// stock kubelet misses their end and times out. On its next try the cgroups exist,
// so it never sets the limits.
func (k *kubelet) busRestart(t *testing.T) {
	pods, blocker := []string{k.name("busa"), k.name("busb")}, k.name("blocker")
	untouched := unitFiles(t, k.name("web"))
	guest.Run(t, "systemd-run", "-q", "--collect", "--no-block", "-u", blocker, "-p", "Type=oneshot",
		"-p", "Before="+sliceOf(pods[0]).String()+" "+sliceOf(pods[1]).String(), "sleep", "infinity")
	k.add(t, pods...)
	await(t, "the slices' jobs", func() bool { return hasJob(t, pods[0]) && hasJob(t, pods[1]) })

	systemctl(t, "restart", "dbus.service")
	await(t, "systemd to be on the bus", func() bool { return exec.Command("busctl", "status", "org.freedesktop.systemd1").Run() == nil })
	systemctl(t, "stop", blocker)
	for _, pod := range pods {
		k.wantLimits(t, pod, k.fixed)
	}
	k.remove(t, pods...)

	// A healthy pod has been synced several times meanwhile.
	if got := unitFiles(t, k.name("web")); got != untouched {
		t.Errorf("syncs with nothing to repair changed\n%s\nto\n%s", untouched, got)
	}
}

// unitFiles lists a slice's unit file and drop-ins, with the time of each.
func unitFiles(t *testing.T, pod string) string {
	return guest.Run(t, "find", "/run/systemd/transient", "-path", "*/"+sliceOf(pod).String()+"*", "-printf", `%p %T@\n`)
}
