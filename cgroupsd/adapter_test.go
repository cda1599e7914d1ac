//go:build linux

package cgroupsd_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/opencontainers/cgroups"

	"github.com/crikit/crikit/cgroupsd"
)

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
