//go:build linux

package cgroupsd_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/opencontainers/cgroups"

	"github.com/crikit/crikit/cgroupsd"
	"github.com/crikit/crikit/cgroupsd/cgroupsdtest"
)

func Example() {
	ctx := context.Background()
	systemd, err := cgroupsdtest.New(cgroupsdtest.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer systemd.Close()
	options := systemd.ManagerOptions() // on a node: cgroupsd.Options{}

	m := cgroupsd.New(options)
	defer m.Close()

	pod := cgroupsd.Name{"kubepods", "burstable", "pod12-34"}
	limits := &cgroups.Resources{Memory: 256 << 20, CpuQuota: 50000, CpuPeriod: 100000}
	fmt.Println(m.Ensure(ctx, pod, limits))                           // created
	fmt.Println(m.Ensure(ctx, pod, limits))                           // unchanged
	fmt.Println(m.Update(ctx, pod, &cgroups.Resources{CpuQuota: -1})) // updated; Memory stays
	fmt.Println(m.Remove(ctx, pod, cgroupsd.RemoveOptions{}))

	_, err = m.Update(ctx, pod, limits)
	fmt.Println(errors.Is(err, cgroupsd.ErrNotFound))
	// Output:
	// created <nil>
	// unchanged <nil>
	// updated <nil>
	// <nil>
	// true
}

func ExampleManager_For() {
	systemd, err := cgroupsdtest.New(cgroupsdtest.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer systemd.Close()
	m := cgroupsd.New(systemd.ManagerOptions())
	defer m.Close()

	config := &cgroups.Cgroup{
		Systemd:   true,
		Parent:    "kubepods.slice",
		Name:      "kubepods-burstable.slice",
		Resources: &cgroups.Resources{SkipDevices: true, CpuWeight: 40},
	}
	manager, err := m.For(config) // in place of manager.New(config)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(manager.Apply(-1), manager.Set(config.Resources), manager.Exists())
	fmt.Println(manager.Destroy(), manager.Exists())
	// Output:
	// <nil> <nil> true
	// <nil> false
}

func ExampleName() {
	pod := cgroupsd.Name{"kubepods", "pod12-34"}
	fmt.Println(pod.Path())
	parsed, _ := cgroupsd.ParseUnit("kubepods-pod12_34.slice")
	fmt.Println([]string(parsed))
	_, err := cgroupsd.Name{"kubepods", "../etc"}.Unit()
	fmt.Println(err)
	// Output:
	// /kubepods.slice/kubepods-pod12_34.slice <nil>
	// [kubepods pod12-34]
	// invalid argument: the name's part "../etc" holds '/'
}
