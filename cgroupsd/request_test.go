//go:build linux

package cgroupsd_test

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/cgroups"

	"github.com/crikit/crikit/cgroupsd"
)

func TestLimitsReachTheirFilesAndLast(t *testing.T) {
	type files = map[string]string
	for _, c := range []struct {
		v1        bool
		resources string
		want      files
	}{
		{v2, `{"memory": 1048577, "memory_swap": 3145729, "memory_reservation": 65536}`, files{"memory.max": "1048576", "memory.swap.max": "2097152", "memory.low": "65536"}},
		{v2, `{"memory": 1048576, "memory_swap": -1}`, files{"memory.swap.max": "max"}},
		{v2, `{"memory": -1, "memory_swap": 65536}`, files{"memory.max": "max", "memory.swap.max": "65536"}},
		{v2, `{"cpu_shares": 262144}`, files{"cpu.weight": "10000"}},
		{v2, `{"cpu_shares": 262144, "cpu_weight": 7}`, files{"cpu.weight": "7"}},
		{v2, `{"cpu_quota": 12345}`, files{"cpu.max": "13000 100000"}},
		{v2, `{"cpu_quota": 500, "cpu_period": 100000}`, files{"cpu.max": "1000 100000"}},
		{v2, `{"cpu_quota": 12345, "cpu_period": 12345}`, files{"cpu.max": "12345 12345"}},
		{v2, `{"cpuset_cpus": "9,0-2,3", "cpuset_mems": "0"}`, files{"cpuset.cpus": "0-3,9", "cpuset.mems": "0"}},
		{v2, `{"hugetlb_limit": [{"page_size": "2MB", "limit": 3145728}]}`, files{"hugetlb.2MB.max": "2097152", "hugetlb.2MB.rsvd.max": "2097152"}},
		{v2, `{"memory": 1048576, "unified": {"memory.max": "2M", "memory.min": "65536\n", "memory.high": "max"}}`, files{"memory.max": "2097152", "memory.min": "65536"}},
		{v2, `{"unified": {"cpu.max": "12345 50000", "cpu.weight": "3", "pids.max": "0", "cpuset.cpus": "1"}}`, files{"cpu.max": "12500 50000", "cpu.weight": "3", "pids.max": "1", "cpuset.cpus": "1"}},
		{v2, `{"unified": {"io.weight": "50", "io.max": "8:0 rbps=5", "cpu.idle": "1", "hugetlb.2MB.max": "1"}}`, files{"io.weight": "default 50", "io.max": "8:0 rbps=5", "cpu.idle": "1", "hugetlb.2MB.max": "0"}},
		{v1, `{"memory": 1048576, "memory_swap": 2097152, "memory_reservation": 65536}`, files{"memory.limit_in_bytes": "1048576", "memory.memsw.limit_in_bytes": "2097152", "memory.soft_limit_in_bytes": "65536"}},
		{v1, `{"cpu_shares": 2, "cpu_weight": 7, "pids_limit": 5, "cpuset_cpus": "1"}`, files{"cpu.shares": "2", "pids.max": "5", "cpuset.cpus": "1", "cpuset.mems": "0"}},
		{v1, `{"unified": {}, "devices": []}`, files{"cpuset.cpus": "0-3"}},
	} {
		t.Run("", func(t *testing.T) {
			t.Log(c.resources)
			n, r := newNode(t, c.v1), resources(t, c.resources)
			n.ensure(r, cgroupsd.Created)
			n.ensure(r, cgroupsd.Unchanged)
			n.systemd.Reload()
			for file, text := range c.want {
				n.wantFile(file, text)
			}
			if !reflect.DeepEqual(r, resources(t, c.resources)) {
				t.Errorf("the caller's resources became %+v", r)
			}
		})
	}
}

func TestBadLimitsAreRefusedByName(t *testing.T) {
	nodes := map[bool]*node{v2: newNode(t, v2), v1: newNode(t, v1)}
	many := map[string]string{}
	for i := range 257 {
		many[fmt.Sprint("io.", i)] = "1"
	}
	_, err := nodes[v2].Ensure(t.Context(), pod, &cgroups.Resources{Unified: many})
	wantError(t, err, cgroupsd.ErrInvalid, "more than 256 keys")
	for _, c := range []struct {
		v1               bool
		resources, cause string
	}{
		{v2, `{"memory": -2}`, "Memory: -2"},
		{v2, `{"memory_swap": 5}`, "needs Memory"},
		{v2, `{"memory": 6, "memory_swap": 5}`, "less than Memory"},
		{v1, `{"memory": -1, "memory_swap": 5}`, "less than Memory"},
		{v2, `{"cpu_shares": 1}`, "CpuShares"},
		{v2, `{"cpu_weight": 10001}`, "CpuWeight"},
		{v1, `{"cpu_weight": 1}`, "CpuWeight"},
		{v2, `{"cpu_period": 999}`, "period 999"},
		{v2, `{"cpu_quota": 1, "cpu_period": 1000}`, "quota 1 is less"},
		{v2, `{"cpu_quota": 9223372036854775807, "cpu_period": 1000}`, "more than systemd"},
		{v2, `{"pids_limit": 4194305}`, "PidsLimit"},
		{v2, `{"cpuset_cpus": "0-4294967295"}`, "CpusetCpus"},
		{v2, `{"cpuset_cpus": "3-1"}`, "CpusetCpus"},
		{v2, `{"cpuset_mems": ","}`, "CpusetMems"},
		{v2, `{"hugetlb_limit": [null]}`, "HugetlbLimit"},
		{v2, `{"hugetlb_limit": [{"page_size": "/../2MB"}]}`, "page size"},
		{v2, `{"hugetlb_limit": [{"page_size": "0KB"}]}`, "page size"},
		{v1, `{"unified": {"memory.max": "1"}}`, "needs cgroup v2"},
		{v2, `{"unified": {"memory.x/../../memory.max": "1"}}`, "not a file name"},
		{v2, `{"unified": {"..": "1"}}`, "not a file name"},
		{v2, `{"unified": {"cgroup.kill": "1"}}`, "an action"},
		{v2, `{"unified": {"cgroup.freeze": "1"}}`, "an action"},
		{v2, `{"unified": {"memory.reclaim": "1"}}`, "an action"},
		{v2, `{"unified": {"io.max": " "}}`, "empty"},
		{v2, `{"unified": {"memory.max": "lots"}}`, `"lots" is not a number`},
		{v2, `{"unified": {"memory.max": "0"}}`, "memory.max"},
		{v2, `{"unified": {"io.weight": "0"}}`, "io.weight"},
		{v2, `{"unified": {"cpu.max": "0"}}`, "has a zero"},
		{v2, `{"unified": {"cpu.idle": "1"}, "cpu_weight": 5}`, "cpu.idle"},
		{v2, `{"unified": {"rdma.max": "x"}}`, "no rdma controller"},
	} {
		_, err := nodes[c.v1].Ensure(t.Context(), pod, resources(t, c.resources))
		wantError(t, err, cgroupsd.ErrInvalid, c.cause, pod.String())
	}
	wantEqual(t, "calls that change a unit", nodes[v2].changes()+nodes[v1].changes(), 0)
}

// Whatever fields this version of the cgroups module has, none is skipped.
func TestEveryOtherFieldIsRefused(t *testing.T) {
	n := newNode(t, v2)
	known := strings.Fields(`Memory MemoryReservation MemorySwap CpuShares CpuWeight CpuQuota CpuPeriod
		CpusetCpus CpusetMems PidsLimit HugetlbLimit Unified SkipDevices SkipFreezeOnSet`)
	for _, field := range reflect.VisibleFields(reflect.TypeFor[cgroups.Resources]()) {
		if slices.Contains(known, field.Name) {
			continue
		}
		var r cgroups.Resources
		switch v := reflect.ValueOf(&r).Elem().FieldByIndex(field.Index); v.Kind() {
		case reflect.Bool:
			v.SetBool(true)
		case reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		case reflect.Map:
			v.Set(reflect.MakeMap(v.Type()))
			v.SetMapIndex(reflect.Zero(v.Type().Key()), reflect.Zero(v.Type().Elem()))
		default:
			v.Set(reflect.ValueOf('1').Convert(v.Type()))
		}
		_, err := n.Ensure(t.Context(), pod, &r)
		wantError(t, err, cgroupsd.ErrInvalid, field.Name+" cannot be applied")
	}
	skipped := resources(t, `{"devices": [{}]}`)
	skipped.SkipDevices = true
	n.ensure(skipped, cgroupsd.Created)
}

func TestLimitThatTheKernelLacks(t *testing.T) {
	n := newNode(t, v2)
	_, err := n.Ensure(t.Context(), pod, resources(t, `{"hugetlb_limit": [{"page_size": "1GB"}]}`))
	wantError(t, err, cgroupsd.ErrInvalid, "HugetlbLimit", "hugetlb.1GB.max", pod.String())

	// The count of reservations came later, and is not insisted on.
	must(t, os.Remove(n.file("hugetlb.2MB.rsvd.max")))
	n.ensure(resources(t, `{"hugetlb_limit": [{"page_size": "2MB"}]}`), cgroupsd.Updated)
}

func TestLimitsAreReadBack(t *testing.T) {
	n := newNode(t, v2)
	n.ensure(nil, cgroupsd.Created)
	must(t, os.Symlink(os.DevNull, n.file("memory.swap.high")))
	_, err := n.Ensure(t.Context(), pod, resources(t, `{"unified": {"memory.swap.high": "65536"}}`))
	wantError(t, err, cgroupsd.ErrInvalid, `memory.swap.high reads "" after "65536" was written`)
}

// The fake, like systemd 252, has no MemoryZSwapMax.
func TestCgroupfsServesWhereSystemdHasNoProperty(t *testing.T) {
	n := newNode(t, v2)
	n.ensure(nil, cgroupsd.Created)
	must(t, os.WriteFile(n.file("memory.zswap.max"), []byte("max"), 0o644))
	n.ensure(resources(t, `{"unified": {"memory.zswap.max": "0"}}`), cgroupsd.Updated)
	n.wantFile("memory.zswap.max", "0")
	wantEqual(t, "events", fmt.Sprint(n.events), "[slice kubepods-pod1.slice: file written: "+n.file("memory.zswap.max")+"]")
}

func TestKernelsWordingIsNoDrift(t *testing.T) {
	n := newNode(t, v2)
	n.ensure(nil, cgroupsd.Created)
	for _, c := range []struct {
		asked, shown string
		want         cgroupsd.Outcome
	}{
		{"8:0 wbps=5", "8:16 rbps=1\n8:0 rbps=max wbps=5", cgroupsd.Unchanged},
		{"8:0 wbps=5\n\n8:16 rbps=1", "8:16 rbps=1\n8:0 rbps=max wbps=5", cgroupsd.Unchanged},
		{"8:0 wbps=max", "", cgroupsd.Unchanged},
		{"10", "10.00", cgroupsd.Unchanged},
		{"8:0 wbps=max", "8:0 wbps=5", cgroupsd.Updated},
		{"8:0 wbps=5", "8:16 wbps=5", cgroupsd.Updated},
		{"8:0 wbps=5", "8:0 wbps=50", cgroupsd.Updated},
		{"9007199254740993", "9007199254740992", cgroupsd.Updated},
	} {
		must(t, os.WriteFile(n.file("io.max"), []byte(c.shown), 0o644))
		got, err := n.Ensure(t.Context(), pod, &cgroups.Resources{Unified: map[string]string{"io.max": c.asked}})
		if got != c.want {
			t.Errorf("%q shown as %q: %v, %v; want %v", c.asked, c.shown, got, err, c.want)
		}
	}
}
