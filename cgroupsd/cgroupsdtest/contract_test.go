//go:build linux

package cgroupsdtest_test

import (
	"testing"

	"github.com/crikit/crikit/cgroupsd/cgroupsdtest"
	"github.com/crikit/crikit/internal/slicetest"
)

func TestContract(t *testing.T) {
	for name, v1 := range map[string]bool{"v2": false, "v1": true} {
		t.Run(name, func(t *testing.T) {
			systemd := cgroupsdtest.Start(t, cgroupsdtest.Options{CgroupV1: v1})
			slicetest.Run(t, slicetest.Subject{
				Options: systemd.ManagerOptions(),
				Root:    systemd.Root(),
				Spawn:   func(*testing.T) int { return 4242 }, // the fake signals nobody
			}, nil)
		})
	}
}
