package liveness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

const (
	container = "c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0"
	sandbox   = "5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a"

	slice  = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice"
	podDir = "/kubepods/burstable/pod1-2"
)

// tree describes a cgroup filesystem.
type tree struct {
	// processes is by cgroup, with $C and $S for the two IDs.
	processes map[string]int
	v1        bool
	namespace bool // the root is not the kernel's
	// pause is the cgroup whose process has one thread. All others have three.
	pause string
	// commands are the command lines in /proc.
	commands []string
}

// write lays the tree out with the files that the kernel would show.
func (tr tree) write(t testing.TB) Cgroups {
	t.Helper()
	c := Cgroups{Root: t.TempDir(), Proc: t.TempDir()}
	withIDs := strings.NewReplacer("$C", container, "$S", sandbox).Replace
	writeFile(t, filepath.Join(c.Proc, "sys"), "kernel", "")
	for i, command := range tr.commands {
		writeFile(t, filepath.Join(c.Proc, strconv.Itoa(100+i)), "cmdline", strings.ReplaceAll(withIDs(command)+" ", " ", "\x00"))
	}
	root, marker, threadsFile := c.Root, "cgroup.controllers", "cgroup.threads"
	if tr.v1 {
		root, marker, threadsFile = filepath.Join(root, "pids"), "release_agent", "tasks"
	}
	own, below := map[string]int{}, map[string]int{root: 0}
	for name, n := range tr.processes {
		dir := filepath.Join(root, withIDs(name))
		for own[dir] = n; dir != root; dir = filepath.Dir(dir) {
			below[dir] += n
		}
	}
	for dir, n := range below {
		writeFile(t, dir, "cgroup.procs", strings.Repeat("42\n", own[dir]))
		threads := "42\n43\n44\n"
		if dir == filepath.Join(root, withIDs(tr.pause)) {
			threads = "42\n"
		}
		writeFile(t, dir, threadsFile, strings.Repeat(threads, own[dir]))
		switch {
		case dir == root && !tr.namespace:
		case tr.v1:
			writeFile(t, dir, "pids.current", strconv.Itoa(3*n)+"\n") // it counts threads
		default:
			writeFile(t, dir, "cgroup.events", fmt.Sprintf("populated %d\nfrozen 0\n", min(n, 1)))
		}
	}
	if !tr.v1 || !tr.namespace {
		writeFile(t, root, marker, "")
	}
	return c
}

func writeFile(t testing.TB, dir, name, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
}

// check wants "alive", "dead", or a part of the reason why there is no telling.
func check(t *testing.T, alive bool, err error, want string) {
	t.Helper()
	got := map[bool]string{true: "alive", false: "dead"}[alive]
	if definite := want == "alive" || want == "dead"; definite && (err != nil || got != want) {
		t.Errorf("got %s, %v; want %s", got, err, want)
	} else if !definite && (alive || err == nil || !strings.Contains(err.Error(), want)) {
		t.Errorf("got %s, %v; want an error with %q", got, err, want)
	}
}

type cgroups = map[string]int

// The command lines of the two runtimes, and of a shim.
const containerd, crio, shim = "/usr/bin/containerd", "crio --log-level=info", "containerd-shim-kata-v2 -namespace k8s.io -id $S"

// layout is one way in which a runtime arranges a pod.
type layout struct {
	name, parent string
	tree         tree
	want         string
}

// checkLayouts asks about each container in every way, on cgroup v1 and v2.
func checkLayouts(t *testing.T, layouts []layout) {
	for _, tc := range layouts {
		for _, v1 := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/v1=%v", tc.name, v1), func(t *testing.T) {
				tc.tree.v1 = v1
				c := tc.tree.write(t)
				for _, parent := range []string{tc.parent, ""} {
					alive, err := c.Alive(t.Context(), container, sandbox, parent)
					check(t, alive, err, tc.want)
					alive, err = c.Read(t.Context(), container, sandbox, parent)
					check(t, alive, err, tc.want)
				}
				s, err := c.Scan(t.Context())
				if err != nil {
					t.Fatal(err)
				}
				alive, err := s.Alive(t.Context(), container, sandbox)
				check(t, alive, err, tc.want)
			})
		}
	}
}

func TestContainerWithAProcessIsAlive(t *testing.T) {
	checkLayouts(t, []layout{
		{"containerd and systemd", slice, tree{processes: cgroups{slice + "/cri-containerd-$C.scope": 1}}, "alive"},
		{"containerd and cgroupfs", podDir, tree{processes: cgroups{podDir + "/$C": 1}}, "alive"},
		{"containerd with no parent", "", tree{processes: cgroups{"/k8s.io/$C": 1}}, "alive"},
		{"CRI-O and systemd", slice, tree{processes: cgroups{slice + "/crio-$C.scope": 2}}, "alive"},
		{"CRI-O and cgroupfs", podDir, tree{processes: cgroups{podDir + "/crio-$C": 1}}, "alive"},
		{"nested", slice, tree{processes: cgroups{slice + "/crio-$C.scope/container/a": 1}}, "alive"},
		{"drivers that disagree", slice, tree{processes: cgroups{slice + "/crio-$S": 0, "/system.slice/pod1_2.slice:crio:$C": 1}}, "alive"},
		{"wrong parent", podDir, tree{processes: cgroups{podDir: 0, slice + "/crio-$C.scope": 1}}, "alive"},
		{"an empty twin", slice, tree{processes: cgroups{slice + "/crio-$C": 0, slice + "/crio-$C.scope": 1}}, "alive"},
		{"a node in a container", slice, tree{processes: cgroups{slice + "/crio-$C.scope": 1}, namespace: true}, "alive"},
	})
}

func TestOrdinaryContainerWithoutAProcessIsGone(t *testing.T) {
	const scope, crun = slice + "/cri-containerd-$S.scope", slice + "/crio-$S.scope/container"
	checkLayouts(t, []layout{
		{"its cgroup was removed", slice, tree{processes: cgroups{scope: 1}, pause: scope}, "dead"},
		{"its cgroup is empty", podDir, tree{processes: cgroups{podDir + "/$S": 1, podDir + "/$C": 0}, pause: podDir + "/$S"}, "dead"},
		{"only conmon is left", slice, tree{processes: cgroups{slice + "/crio-conmon-$C.scope": 1, slice + "/crio-conmon-$S.scope": 1, crun: 1}, pause: crun}, "dead"},
		{"a node in a container", slice, tree{processes: cgroups{scope: 1}, pause: scope, namespace: true}, "dead"},
		{"drop_infra_ctr", slice, tree{processes: cgroups{slice + "/crio-$S": 0}, commands: []string{crio, "conmon -c $C"}}, "dead"},
		{"drop_infra_ctr, cgroupfs", podDir, tree{processes: cgroups{podDir + "/crio-conmon-$C": 1, podDir + "/crio-$S": 0}, commands: []string{crio}}, "dead"},
		{"a stopped sandbox", slice, tree{processes: cgroups{slice: 0}, commands: []string{"", containerd}}, "dead"},
		{"removed with its pod", slice, tree{processes: cgroups{"/system.slice/crio.service": 1}, commands: []string{crio}}, "dead"},
		{"a VM that has ended", podDir, tree{processes: cgroups{podDir + "/kata_$S": 0}, commands: []string{containerd}}, "dead"},
	})
}

// In each layout the container runs. "Gone" would license its removal.
func TestRunningContainerOfASandboxedRuntimeIsNotGone(t *testing.T) {
	layouts := []layout{
		{name: "gVisor", parent: slice, tree: tree{processes: cgroups{slice + "/cri-containerd-$S.scope": 3, slice + "/cri-containerd-$C.scope": 0}}},
		// Its sentry and gofers are in the pod's cgroup. Those below are for cAdvisor.
		{name: "gVisor in the pod's cgroup", parent: podDir, tree: tree{processes: cgroups{podDir: 4, podDir + "/$S": 0, podDir + "/$C": 0}}},
		{name: "gVisor in the pod's cgroup, CRI-O", parent: podDir, tree: tree{processes: cgroups{podDir: 4, podDir + "/crio-$S": 0, podDir + "/crio-$C": 0}}},
		{name: "gVisor, ignore-cgroups", parent: slice, tree: tree{processes: cgroups{slice: 0, "/system.slice/containerd.service": 6}}},
		{name: "Kata", parent: podDir, tree: tree{processes: cgroups{podDir + "/kata_$S": 1, "/kata_overhead/$S": 2}}},
		{name: "Kata, threaded cgroups", parent: podDir, tree: tree{processes: cgroups{podDir + "/$S/sandbox": 1, podDir + "/$S/overhead": 1}, pause: podDir + "/$S/sandbox"}},
		// Shim and hypervisor are one process, and runtime-rs adds no kata_ prefix.
		{name: "Kata Dragonball, systemd", parent: slice, tree: tree{processes: cgroups{slice + "/cri-containerd-$S.scope": 1}}},
		{name: "Kata Dragonball, cgroupfs", parent: podDir, tree: tree{processes: cgroups{podDir + "/$S": 1}}},
		{name: "Kata Dragonball, CRI-O", parent: podDir, tree: tree{processes: cgroups{podDir + "/crio-$S": 1}}},
		// The VM is on another machine. The shim is all there is.
		{name: "Kata peer pods, systemd", parent: slice, tree: tree{processes: cgroups{slice: 0, "/pod1_2.slice:crio:$S": 0, "/kata_overhead/$S": 1}}},
		{name: "Kata peer pods, cgroupfs", parent: podDir, tree: tree{processes: cgroups{podDir + "/kata_$S": 0, "/kata_overhead/$S": 1}}},
		{name: "Kata peer pods, CRI-O", parent: podDir, tree: tree{processes: cgroups{podDir + "/crio-$S": 0, "/kata_overhead/$S": 1}}},
	}
	for name, commands := range map[string][]string{
		"the shim is in sight":     {containerd, shim},
		"its VM outlived the shim": {crio, "qemu-system-x86_64 -name sandbox-$S,debug-threads=on"},
		"another PID namespace":    {"proxy"},
	} {
		for i := range layouts {
			layouts[i].tree.commands, layouts[i].want = commands, "virtual machine"
		}
		t.Run(name, func(t *testing.T) { checkLayouts(t, layouts) })
	}
}

func TestThreadOfAVirtualCPUIsNotAPauseProcess(t *testing.T) {
	c := tree{processes: cgroups{podDir + "/$S": 1}, v1: true}.write(t)
	writeFile(t, filepath.Join(c.Root, "pids", podDir, sandbox), "tasks", "44\n")
	alive, err := c.Alive(t.Context(), container, sandbox, podDir)
	check(t, alive, err, "virtual machine")
}

func TestPodOutsideTheCgroupNamespaceIsNotGone(t *testing.T) {
	commands := []string{containerd}
	checkLayouts(t, []layout{
		{"its own root", slice, tree{processes: cgroups{"/": 1}, namespace: true, commands: commands}, "cgroup namespace"},
		{"with such a parent", "system.slice", tree{processes: cgroups{"/system.slice": 1}, namespace: true, commands: commands}, "cgroup namespace"},
	})
}

func TestSandbox(t *testing.T) {
	for want, tr := range map[string]tree{
		"alive": {processes: cgroups{podDir + "/kata_$S": 3}},
		// The pod's own cgroup shows that this is the kubelet's namespace.
		"dead":              {processes: cgroups{podDir: 0}, namespace: true, commands: []string{containerd}},
		"process 101 names": {processes: cgroups{podDir: 0}, commands: []string{containerd, shim}},
	} {
		alive, err := tr.write(t).Alive(t.Context(), sandbox, sandbox, podDir)
		check(t, alive, err, want)
	}
}

// A decoy elsewhere shows whether more than the pod's cgroup was read.
func TestKnownParentSparesTheSearch(t *testing.T) {
	c := tree{processes: cgroups{slice + "/crio-$S.scope": 1, "/decoy/$C": 1}, pause: slice + "/crio-$S.scope"}.write(t)
	for parent, want := range map[string]string{slice: "dead", filepath.Base(slice): "dead", "": "alive"} {
		alive, err := c.Alive(t.Context(), container, sandbox, parent)
		check(t, alive, err, want)
	}
}

func TestHostileText(t *testing.T) {
	c := tree{processes: map[string]int{"/inner/" + podDir + "/$S": 1, "/outside/$C": 1}, pause: "/inner/" + podDir + "/$S"}.write(t)
	c.Root = filepath.Join(c.Root, "inner")
	writeFile(t, c.Root, "cgroup.controllers", "")
	for _, id := range []string{"", "*", "..", container[:13], strings.ToUpper(container), "../" + container[3:], "a\nb", container[:31] + "/" + container[32:], strings.Repeat(container, 1<<14)} {
		for _, ids := range [][2]string{{id, sandbox}, {container, id}} {
			alive, err := c.Alive(t.Context(), ids[0], ids[1], podDir)
			check(t, alive, err, "not 64 hexadecimal digits")
			if text := fmt.Sprint(err); len(text) > 300 || strings.Contains(text, "\n") {
				t.Errorf("the error is not one short line: %.400q", text)
			}
		}
	}
	for _, parent := range []string{"../outside", "/../outside", "..-...slice", "-.slice", "\x00", "\xff-\xff.slice", strings.Repeat("a-", 1<<20) + ".slice"} {
		alive, err := c.Alive(t.Context(), container, sandbox, parent)
		check(t, alive, err, "dead")
	}
}

func TestCannotTell(t *testing.T) {
	alive, err := Cgroups{Root: t.TempDir()}.Alive(t.Context(), container, sandbox, "")
	check(t, alive, err, "neither cgroup v2 nor")
	_, err = Cgroups{Root: t.TempDir()}.Scan(t.Context())
	check(t, false, err, "neither cgroup v2 nor")

	c := tree{processes: map[string]int{"/$C": 0}}.write(t)
	writeFile(t, filepath.Join(c.Root, container), "cgroup.events", "")
	alive, err = c.Alive(t.Context(), container, sandbox, "")
	check(t, alive, err, "unexpected text")
	if err := os.Remove(filepath.Join(c.Root, container, "cgroup.events")); err != nil {
		t.Fatal(err)
	}
	alive, err = c.Alive(t.Context(), container, sandbox, "")
	check(t, alive, err, "cgroup.events")

	c = tree{processes: map[string]int{"/$S": 1}, v1: true}.write(t)
	writeFile(t, filepath.Join(c.Root, "pids", sandbox), "cgroup.procs", "")
	alive, err = c.Alive(t.Context(), container, sandbox, "")
	check(t, alive, err, "not seen to be a pause process")

	c = tree{commands: []string{containerd}}.write(t)
	writeFile(t, filepath.Join(c.Proc, "5", "cmdline"), "unreadable", "")
	alive, err = c.Alive(t.Context(), container, sandbox, "")
	check(t, alive, err, "cmdline")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	alive, err = tree{processes: cgroups{podDir + "/$C": 1}}.write(t).Read(ctx, container, sandbox, podDir)
	check(t, alive, err, "context canceled")
}

func TestCgroupRemovedAfterTheScan(t *testing.T) {
	c := tree{processes: cgroups{"/$C": 1}, commands: []string{containerd}}.write(t)
	s, err := c.Scan(t.Context())
	if err := errors.Join(err, os.RemoveAll(filepath.Join(c.Root, container))); err != nil {
		t.Fatal(err)
	}
	alive, err := s.Alive(t.Context(), container, sandbox)
	check(t, alive, err, "dead")
}

func TestReadThatHangs(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	release := make(chan struct{})
	defer close(release)
	alive, err := bounded(ctx, func(ctx context.Context) (bool, error) {
		if _, limited := ctx.Deadline(); !limited {
			t.Error("the read has no time limit")
		}
		cancel()
		<-release
		return true, nil
	})
	check(t, alive, err, "context canceled")
}
