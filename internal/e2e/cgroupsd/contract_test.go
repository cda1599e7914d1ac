//go:build linux

package cgroupsd_test

import (
	"testing"

	"github.com/crikit/crikit/cgroupsd"
	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/internal/slicetest"
)

// TestContract runs the suite that the fake passes, and logs how the peer fares
// from each prior state.
func TestContract(t *testing.T) {
	guest.Require(t)
	slicetest.Run(t, slicetest.Subject{
		Options: cgroupsd.Options{Dial: dialUnix, CgroupRoot: cgroupRoot},
		Root:    "/",
		Spawn:   spawn,
	}, peerCreate)
}
