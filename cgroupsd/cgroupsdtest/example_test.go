//go:build linux

package cgroupsdtest_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/opencontainers/cgroups"

	"github.com/crikit/crikit/cgroupsd"
	"github.com/crikit/crikit/cgroupsd/cgroupsdtest"
)

func Example() {
	systemd, err := cgroupsdtest.New(cgroupsdtest.Options{}) // in a test: Start(t, ...)
	if err != nil {
		log.Fatal(err)
	}
	defer systemd.Close()
	m := cgroupsd.New(systemd.ManagerOptions())
	defer m.Close()

	// systemd creates the slice, and the connection drops before its reply.
	systemd.SetFaults(cgroupsdtest.Faults{DropConnections: 1})
	fmt.Println(m.Ensure(context.Background(), cgroupsd.Name{"pod"}, &cgroups.Resources{Memory: 1 << 20}))

	limit, _ := os.ReadFile(systemd.Root() + "/sys/fs/cgroup/pod.slice/memory.max")
	fmt.Printf("%d start call, memory.max %s", systemd.Calls("StartTransientUnit"), limit)
	// Output:
	// created <nil>
	// 1 start call, memory.max 1048576
}
