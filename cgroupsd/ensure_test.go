//go:build linux

package cgroupsd_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/cgroups"

	"github.com/crikit/crikit/cgroupsd"
	"github.com/crikit/crikit/cgroupsd/cgroupsdtest"
	"github.com/crikit/crikit/internal/systemdapi"
)

// watchFiles returns a function that lists the fake's files changed since.
func (n *node) watchFiles() func() []string {
	long := time.Unix(1e9, 0)
	walk := func(visit func(path string, info fs.FileInfo)) {
		must(n.t, filepath.Walk(n.systemd.Root(), func(path string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().IsRegular() {
				visit(path, info)
			}
			return err
		}))
	}
	before := map[string]bool{}
	walk(func(path string, _ fs.FileInfo) {
		before[path] = true
		must(n.t, os.Chtimes(path, long, long))
	})
	return func() (changed []string) {
		gone := maps.Clone(before)
		walk(func(path string, info fs.FileInfo) {
			if delete(gone, path); !info.ModTime().Equal(long) {
				changed = append(changed, filepath.Base(path))
			}
		})
		return slices.AppendSeq(changed, maps.Keys(gone))
	}
}

// kubernetes/kubernetes#104280
func TestNoChangeNoWriteAndNoFreeze(t *testing.T) {
	n := newNode(t, v1)
	r := resources(t, `{"memory": 1000000, "cpu_shares": 512, "cpu_quota": 12345, "hugetlb_limit": [{"page_size": "2MB"}]}`)
	n.ensure(r, cgroupsd.Created)
	n.startScope()
	must(t, os.WriteFile(n.file("freezer.state"), []byte("THAWED"), 0o644))
	changed, calls := n.watchFiles(), n.changes()
	for range 100 {
		n.ensure(r, cgroupsd.Unchanged)
	}
	wantEqual(t, "files written", fmt.Sprint(changed()), "[]")
	r.CpuShares = 2
	n.ensure(r, cgroupsd.Updated)
	wantEqual(t, "files written", fmt.Sprint(changed()), "[50-CPUShares.conf cpu.shares]")
	wantEqual(t, "calls that change a unit", n.changes()-calls, 1)
}

func TestCreationIsOneCall(t *testing.T) {
	n := newNode(t, v2)
	n.ensure(limits, cgroupsd.Created)
	wantEqual(t, "calls", n.changes()+n.systemd.Calls("ListUnitsByNames"), 1)
}

// kubernetes/kubernetes#125923
func TestDroppedControllerIsReportedAndRestored(t *testing.T) {
	n := newNode(t, v2)
	n.ensure(limits, cgroupsd.Created)
	n.startScope()
	n.systemd.Reload()
	missing := func() string {
		s, err := n.Get(t.Context(), pod)
		must(t, err)
		return fmt.Sprint(s.MissingControllers)
	}
	wantEqual(t, "missing controllers", missing(), "[cpuset]")
	adapter, err := n.For(&cgroups.Cgroup{Systemd: true, Name: pod.String()})
	must(t, err)
	wantEqual(t, "Exists", adapter.Exists(), true)
	n.ensure(limits, cgroupsd.Updated)
	wantEqual(t, "missing controllers", missing(), "[]")
	wantEqual(t, "stop calls", n.systemd.Calls("StopUnit"), 0)
}

func TestAdministratorsDropIns(t *testing.T) {
	const etc, own = "etc/systemd/system/", "kubepods-pod1.slice.d/"
	for _, c := range []struct {
		v1         bool
		path, text string
		overrides  bool
	}{
		{v2, etc + own + "override.conf", "[Slice]\n MemoryMax = 1G", true},
		{v2, etc + own + "override.conf", "[Slice]\nMemoryMax=50%", true},
		{v2, etc + own + "override.conf", "[Slice]\nMemoryMax=", true},
		{v2, etc + "kubepods-.slice.d/90.conf", "[Slice]\nMemoryMax=1G", true},
		{v2, etc + "slice.d/90.conf", "[Slice]\nMemoryMax=1G", true},
		{v2, "run/systemd/system/" + own + "override.conf", "[Slice]\nMemoryMax=1G", true},
		{v1, etc + own + "10.conf", "[Slice]\nMemoryMax=1G", true},
		{v2, etc + own + "override.conf", "[Slice]\nMemoryMax=256M", false},
		{v2, etc + own + "override.conf", "[Slice]\n#MemoryMax=1G\nTasksMax=5", false},
		{v2, etc + own + "override.conf.bak", "[Slice]\nMemoryMax=1G", false},
		{v2, etc + own + "50-MemoryMax.conf", "[Slice]\nMemoryMax=1G", false},
		{v2, etc + "kubepods.slice.d/override.conf", "[Slice]\nMemoryMax=1G", false},
	} {
		t.Run("", func(t *testing.T) {
			t.Log(c.path, c.text)
			n := newNode(t, c.v1)
			path := n.put(c.path, c.text)
			_, err := n.Ensure(t.Context(), pod, limits)
			var override *cgroupsd.OverrideError
			if c.overrides {
				if !errors.As(err, &override) || override.Path != path || n.changes() > 0 {
					t.Errorf("got %v after %d changes", err, n.changes())
				}
			} else {
				must(t, err)
				n.systemd.Reload()
				n.wantFile("memory.max", "268435456")
			}
			if data, _ := os.ReadFile(path); string(data) != c.text {
				t.Errorf("their file became %q", data)
			}
		})
	}
}

// The limit holds now, and would not after the next reload.
func TestOverrideIsReportedBeforeItBites(t *testing.T) {
	n := newNode(t, v2)
	n.ensure(limits, cgroupsd.Created)
	n.put("etc/systemd/system/kubepods-pod1.slice.d/override.conf", "[Slice]\nMemoryMax=1G")
	_, err := n.Update(t.Context(), pod, limits)
	wantError(t, err, nil, "MemoryMax=1G in ", "override.conf overrides")
}

func TestLeftoverIsClearedAndReported(t *testing.T) {
	n := newNode(t, v2)
	path := n.put("run/systemd/system.control/kubepods-pod1.slice.d/50-MemoryMax.conf", "[Slice]\nMemoryMax=65536")
	n.ensure(limits, cgroupsd.Created)
	wantEqual(t, "events", fmt.Sprint(n.events), "[slice kubepods-pod1.slice: drop-in cleared: "+path+"]")
}

func TestAlreadyExistsNeverReachesTheCaller(t *testing.T) {
	n := newNode(t, v2)
	n.systemd.SetFaults(cgroupsdtest.Faults{UnitExists: 100})
	n.ensure(limits, cgroupsd.Created)
	n.wantFile("memory.max", "268435456")
}

func TestFailedJobIsAnError(t *testing.T) {
	n := newNode(t, v2)
	n.systemd.SetFaults(cgroupsdtest.Faults{FailJobs: 2})
	_, err := n.Ensure(t.Context(), pod, limits)
	wantError(t, err, nil, `"failed"`, pod.String())
	n.ensure(limits, cgroupsd.Created)
	n.systemd.SetFaults(cgroupsdtest.Faults{FailJobs: 1})
	wantError(t, n.Remove(t.Context(), pod, cgroupsd.RemoveOptions{}), nil, `"failed"`, pod.String())
}

func TestMaskedSlice(t *testing.T) {
	n := newNode(t, v2)
	n.put("etc/systemd/system/"+pod.String(), "")
	_, err := n.Update(t.Context(), pod, limits)
	wantError(t, err, cgroupsd.ErrMasked)
	s, err := n.Get(t.Context(), pod)
	must(t, err)
	wantEqual(t, "state", s.State.String(), "masked")
	must(t, n.Remove(t.Context(), pod, cgroupsd.RemoveOptions{}))
}

func TestUpdateLeavesAStoppingSliceAlone(t *testing.T) {
	n := newNode(t, v2)
	n.ensure(nil, cgroupsd.Created)
	n.startScope()
	n.call("StopUnit", pod.String(), "replace")
	calls := n.changes()
	_, err := n.Update(t.Context(), pod, limits)
	wantError(t, err, cgroupsd.ErrNotFound, "stopping")
	wantEqual(t, "calls that change a unit", n.changes()-calls, 0)
}

// interposed calls before with each message that the manager is about to send.
type interposed struct {
	net.Conn
	before func(message string)
}

func (c interposed) Write(p []byte) (int, error) {
	c.before(string(p))
	return c.Conn.Write(p)
}

func interpose(before func(message string)) func(*cgroupsd.Options) {
	return func(opts *cgroupsd.Options) {
		dial := opts.Dial
		opts.Dial = func(ctx context.Context, socket string) (net.Conn, error) {
			c, err := dial(ctx, socket)
			return interposed{c, before}, err
		}
	}
}

// stopBefore has someone else stop the pod just before the manager's first
// call of a method.
func stopBefore(t *testing.T, method string) (n *node) {
	stopped := false
	n = newNode(t, v2, interpose(func(message string) {
		if strings.Contains(message, method) && !stopped {
			stopped = true
			n.call("StopUnit", pod.String(), "replace")
		}
	}))
	return n
}

func TestUpdateThatLosesToARemovalLeavesNothing(t *testing.T) {
	n := stopBefore(t, "SetUnitProperties")
	n.ensure(nil, cgroupsd.Created)
	_, err := n.Update(t.Context(), pod, limits)
	wantError(t, err, cgroupsd.ErrNotFound)
	_, err = n.Get(t.Context(), pod)
	wantError(t, err, cgroupsd.ErrNotFound)
	left, _ := filepath.Glob(n.systemd.Root() + "/run/systemd/system.control/*")
	wantEqual(t, "drop-ins", len(left), 0)
}

func TestEnsureThatLosesToARemovalStartsAgain(t *testing.T) {
	n := stopBefore(t, "SetUnitProperties")
	n.ensure(nil, cgroupsd.Created)
	n.ensure(limits, cgroupsd.Created)
	n.systemd.Reload()
	n.wantFile("memory.max", "268435456")
}

// The properties went to a transient unit that was then unloaded with them.
func TestPropertiesLostBeforeTheStartAreSetAgain(t *testing.T) {
	var n *node
	n = newNode(t, v2, interpose(func(message string) {
		if strings.Contains(message, "StartUnit") {
			n.call("KillUnit", "app.scope", "all", int32(9))
		}
	}))
	n.ensure(nil, cgroupsd.Created)
	n.startScope()
	n.call("StopUnit", pod.String(), "replace")
	_, err := n.Ensure(t.Context(), pod, limits)
	must(t, err)
	n.systemd.Reload()
	n.wantFile("memory.max", "268435456")
}

func TestEndlessRivalIsAnError(t *testing.T) {
	var n *node
	n = newNode(t, v2, interpose(func(message string) {
		if strings.Contains(message, "ListUnitsByNames") {
			n.call("SetUnitProperties", pod.String(), true, []systemdapi.Property{systemdapi.NewProperty("MemoryMax", uint64(65536))})
		}
	}))
	n.ensure(nil, cgroupsd.Created)
	_, err := n.Ensure(t.Context(), pod, limits)
	wantError(t, err, nil, "keeps changing", pod.String())
}

func TestListOfTheRoot(t *testing.T) {
	n := newNode(t, v2)
	n.ensure(nil, cgroupsd.Created)
	n.put("sys/fs/cgroup/init.scope/cgroup.procs", "1")
	must(t, os.RemoveAll(n.systemd.Root()+"/sys/fs/cgroup/kubepods.slice"))
	n.put("sys/fs/cgroup/a.slice/cgroup.procs", "")
	names, err := n.List(t.Context(), nil)
	must(t, err)
	wantEqual(t, "List", fmt.Sprint(names), "[a.slice kubepods.slice]")
}

func TestAdapterRefusesWhatIsNoSlice(t *testing.T) {
	n := newNode(t, v2)
	for cause, change := range map[string]func(*cgroups.Cgroup){
		"name of a slice": func(c *cgroups.Cgroup) { c.Name = "abc" },
		"Systemd":         func(c *cgroups.Cgroup) { c.Systemd = false },
		"parent is":       func(c *cgroups.Cgroup) { c.Parent = "system.slice" },
		"Path":            func(c *cgroups.Cgroup) { c.Path = "/a" },
		"Rootless":        func(c *cgroups.Cgroup) { c.Rootless = true },
		"OwnerUID":        func(c *cgroups.Cgroup) { c.OwnerUID = new(int) },
		"SystemdProps":    func(c *cgroups.Cgroup) { c.SystemdProps = slices.Grow(c.SystemdProps, 1)[:1] },
	} {
		config := &cgroups.Cgroup{Systemd: true, Parent: "-.slice", Name: "kubepods.slice"}
		change(config)
		_, err := n.For(config)
		wantError(t, err, cgroupsd.ErrInvalid, cause)
	}
	_, err := n.For(nil)
	wantError(t, err, cgroupsd.ErrInvalid)
}

func TestAdapterAppliesTheLastLimitsSet(t *testing.T) {
	n := newNode(t, v2)
	config := &cgroups.Cgroup{Systemd: true, Name: pod.String(), Resources: &cgroups.Resources{Memory: 65536}}
	adapter, err := n.For(config)
	must(t, err)
	wantError(t, adapter.Apply(1), cgroupsd.ErrInvalid, "must be -1")
	must(t, errors.Join(adapter.Apply(-1), adapter.Set(limits), adapter.Set(nil), adapter.Apply(-1)))
	n.wantFile("memory.max", "268435456")
	got, _ := adapter.GetCgroups()
	wantEqual(t, "the adapter's Memory", got.Memory, limits.Memory)
	wantEqual(t, "the caller's Memory", config.Memory, 65536)
	wantEqual(t, "connections", n.systemd.Connections(), 1)
}
