package kubelet_test

import (
	"testing"

	"github.com/opencontainers/cgroups"
	cgroupmanager "github.com/opencontainers/cgroups/manager"

	"github.com/crikit/crikit/cgroupsd"
	"github.com/crikit/crikit/cgroupsd/cgroupsdtest"
)

// cgroupCommon stands in for the kubelet's cgroup manager.
type cgroupCommon struct {
	slices *cgroupsd.Manager // the patch adds this
}

func (m *cgroupCommon) newManager(config *cgroups.Cgroup) (cgroups.Manager, error) {
	if !config.Systemd {
		return cgroupmanager.New(config)
	}
	return m.slices.For(config)
}

func TestAdapterPatchKeepsTheLimitsOfASliceThatExists(t *testing.T) {
	systemd, err := cgroupsdtest.New(cgroupsdtest.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer systemd.Close()
	m := &cgroupCommon{slices: cgroupsd.New(systemd.ManagerOptions())}
	defer m.slices.Close()

	// As in the kubelet, each creation has a manager of its own. The second finds
	// the slice there and the connection gone, and no Set follows it.
	for _, limit := range []int64{128 << 20, 256 << 20} {
		manager, err := m.newManager(&cgroups.Cgroup{
			Systemd: true, Parent: "kubepods.slice", Name: "kubepods-podu1.slice",
			Resources: &cgroups.Resources{SkipDevices: true, SkipFreezeOnSet: true, Memory: limit},
		})
		if err != nil {
			t.Fatal(err)
		}
		if err := manager.Apply(-1); err != nil {
			t.Fatal(err)
		}
		if slice, err := m.slices.Get(t.Context(), cgroupsd.Name{"kubepods", "podu1"}); err != nil || slice.Resources.Memory != limit {
			t.Fatalf("got %+v, %v; want a limit of %d", slice, err, limit)
		}
		systemd.RestartBus()
		systemd.Reexec()
	}
}
