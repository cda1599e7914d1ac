//go:build linux

package lifecycle_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/internal/liveness"
	"github.com/crikit/crikit/lifecycle"
)

// wantAlive asks with the pod's cgroup parent and without.
func wantAlive(t *testing.T, what string, pod *guest.Pod, id string, want bool) {
	t.Helper()
	for _, parent := range []string{pod.Config.Linux.CgroupParent, ""} {
		if got, err := lifecycle.CgroupAlive(t.Context(), id, pod.ID, parent); got != want || err != nil {
			t.Errorf("%s, parent %q: alive = %v, %v; want %v\n%s", what, parent, got, err, want,
				guest.Run(t, "sh", "-c", `find /sys/fs/cgroup -name "*$0*" -o -name "*$1*"`, id, pod.ID))
		}
	}
}

func cgroupV2() bool {
	_, err := os.Stat("/sys/fs/cgroup/cgroup.controllers")
	return err == nil
}

// nest moves a process into a new cgroup below its own, as crun and systemd do.
func nest(t *testing.T, pid int) {
	root, prefix := "/sys/fs/cgroup/pids", ":pids:"
	if cgroupV2() {
		root, prefix = "/sys/fs/cgroup", "0::"
	}
	_, own, _ := strings.Cut(guest.Run(t, "grep", prefix, "/proc/"+strconv.Itoa(pid)+"/cgroup"), prefix)
	t.Log("its cgroup is", own)
	guest.Run(t, "sh", "-ec", `mkdir "$0"; echo "$1" >"$0/cgroup.procs"`, filepath.Join(root, own, "nested"), strconv.Itoa(pid))
}

// fromAnotherNamespace mounts the cgroups as a process in a container sees them.
func fromAnotherNamespace(t *testing.T) liveness.Cgroups {
	root := t.TempDir()
	dir, options := root, []string{"-t", "cgroup2"}
	if !cgroupV2() {
		dir, options = filepath.Join(root, "pids"), []string{"--mkdir", "-t", "cgroup", "-o", "pids"}
	}
	guest.Run(t, "unshare", append([]string{"--cgroup", "mount", "none", dir}, options...)...)
	t.Cleanup(func() { guest.Run(t, "umount", dir) })
	return liveness.Cgroups{Root: root}
}

// useCgroupfs switches the runtime to the cgroupfs driver until the test ends.
func useCgroupfs(t *testing.T, r *guest.Runtime) {
	file, systemd, cgroupfs := "/etc/containerd/config.toml", "SystemdCgroup = true", "SystemdCgroup = false"
	if guest.OnCRIO() {
		file, systemd, cgroupfs = "/etc/crio/crio.conf", `cgroup_manager = "systemd"`, `cgroup_manager = "cgroupfs"`
	}
	replace := func(old, with string) {
		r.Restart(t, func() { guest.Run(t, "sed", "-i", "s/"+old+"/"+with+"/", file) })
	}
	replace(systemd, cgroupfs)
	t.Cleanup(func() { replace(cgroupfs, systemd) })
}

func TestCgroupAlive(t *testing.T) {
	r := guest.Start(t)
	t.Run("systemd", func(t *testing.T) { followPod(t, r, "/e2e.slice/e2e-podalive.slice") })
	t.Run("shared PID namespace", func(t *testing.T) { followPod(t, r.SharingPIDs(), "/e2e.slice/e2e-podalive.slice") })
	t.Run("crun", func(t *testing.T) { followPod(t, r.UnderCrun(t), "/e2e.slice/e2e-podalive.slice") })
	useCgroupfs(t, r)
	t.Run("cgroupfs", func(t *testing.T) { followPod(t, r, "/e2e/podalive") })
	if !guest.OnCRIO() { // which refuses this
		t.Run("cgroupfs under a slice", func(t *testing.T) { followPod(t, r, "/e2e.slice/e2e-podalive.slice") })
	}
}

// followPod asks the kernel at each step of a pod's life.
func followPod(t *testing.T, r *guest.Runtime, cgroupParent string) {
	pod := &guest.Pod{Config: guest.PodConfig(t, "alive", "alive")}
	pod.Config.Linux.CgroupParent = cgroupParent
	n := &node{T: t, runtime: r, pod: pod}
	resp, err := r.RunPodSandbox(t.Context(), &runtimeapi.RunPodSandboxRequest{Config: pod.Config})
	n.must(err)
	pod.ID = resp.PodSandboxId
	t.Cleanup(func() { r.RemovePod(t, pod.ID) })
	// CRI-O drops the infra process, unless the containers need it as their PID 1.
	sharesPIDs := pod.Config.Linux.SecurityContext.NamespaceOptions.Pid == runtimeapi.NamespaceMode_POD
	wantAlive(t, "the sandbox", pod, pod.ID, sharesPIDs || !guest.OnCRIO())

	id := n.create("app", 0)
	wantAlive(t, "created", pod, id, guest.OnCRIO()) // CRI-O has run "runc create"
	n.must(n.start(t.Context(), id))
	wantAlive(t, "running", pod, id, true)
	nest(t, r.PID(t, id))
	wantAlive(t, "nested", pod, id, true)
	if _, err := fromAnotherNamespace(t).Alive(t.Context(), id, pod.ID, cgroupParent); err == nil || !strings.Contains(err.Error(), "cgroup namespace") {
		t.Errorf("from another cgroup namespace: %v, want no answer", err)
	}

	n.exit(id)
	wantAlive(t, "exited", pod, id, false)
	_, err = r.StopPodSandbox(t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: pod.ID})
	n.must(err)
	waitUntilGone(t, pod.ID, pod.ID)
	wantAlive(t, "exited, in a stopped sandbox", pod, id, false)
	r.RemovePod(t, pod.ID)
	wantAlive(t, "the removed sandbox", pod, pod.ID, false)
}

func TestFalselyExitedContainerIsAlive(t *testing.T) {
	r := guest.Start(t)
	if !guest.OnCRIO() {
		t.Skip("needs -crio: containerd does not do this")
	}
	n := newNodeOn(t, r, "falsely-exited")
	live, dead := n.pod.Start(t, "live", 0), n.pod.Start(t, "dead", 0)
	n.exit(dead)
	pid := r.PID(t, live)
	lift := guest.RuncFault(t, "fail-state-"+live, "")
	r.Restart(t, nil)
	lift()
	if status := r.StatusOf(t, live); status.State != exited || !guest.Alive(pid) {
		t.Fatalf("it is listed as %v, and its process lives: %v; want a false exit", status.State, guest.Alive(pid))
	}
	wantAlive(t, "falsely exited", n.pod, live, true)
	wantAlive(t, "truly exited", n.pod, dead, false)
}
