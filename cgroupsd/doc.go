// Package cgroupsd keeps systemd slices as they were asked for: existing,
// active, and with their limits in the cgroup files, from any prior state and
// through restarts of D-Bus and systemd. It works on cgroup v2 and v1, and only
// on Linux.
//
// A program has one [Manager], which owns one connection:
//
//	m := cgroupsd.New(cgroupsd.Options{})
//	defer m.Close()
//	pod := cgroupsd.Name{"kubepods", "burstable", "pod" + uid}
//	outcome, err := m.Ensure(ctx, pod, &cgroups.Resources{Memory: 256 << 20})
//
// [Manager.Ensure] reads the unit, its unit files and its cgroup, changes
// what differs, and reads the result back. When nothing differs it writes
// nothing, so it can be called on every sync. [Manager.Update] does the same
// but never creates, and [Manager.Remove] succeeds when the slice is gone.
// [Manager.Get] and [Manager.List] report what is there.
//
// Limits are the Resources of github.com/opencontainers/cgroups. An unset field
// is left alone, -1 lifts a limit, and a field that cannot be applied is
// refused by name. Memory, swap, CPU shares or weight, quota and period, pids,
// cpuset, hugetlb and Unified are supported. Devices and the freezer are never
// touched.
//
// Every call ends with its context. One that loses systemd reconnects, finds
// out what happened, and goes on.
//
// [Manager.EnsurePod] is for the kubelet's sync of a pod. [Manager.For] returns a
// cgroups.Manager, for code that is written against that interface. Package
// cgroupsdtest has a fake systemd for unit tests.
package cgroupsd
