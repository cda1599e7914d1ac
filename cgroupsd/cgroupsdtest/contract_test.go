//go:build linux

package cgroupsdtest_test

import (
	"testing"

	"github.com/crikit/crikit/cgroupsd/cgroupsdtest"
)

func TestContract(t *testing.T) {
	for name, v1 := range map[string]bool{"v2": false, "v1": true} {
		t.Run(name, func(t *testing.T) {
			cgroupsdtest.Contract(t, cgroupsdtest.Start(t, cgroupsdtest.Options{CgroupV1: v1}).Subject())
		})
	}
}
