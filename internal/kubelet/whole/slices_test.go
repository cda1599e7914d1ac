//go:build linux

package main

import (
	"errors"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/status"

	"github.com/crikit/crikit/cgroupsd"
	"github.com/crikit/crikit/cgroupsd/cgroupsdtest"
)

// fakeNode is what ensureSlice asks of the kubelet, in the states that the test VM
// does not have.
type fakeNode struct {
	cm.ContainerManager
	config        cm.NodeConfig
	exclusiveCPUs bool
	qosUpdates    int
}

func (n *fakeNode) GetNodeConfig() cm.NodeConfig     { return n.config }
func (n *fakeNode) PodHasExclusiveCPUs(*v1.Pod) bool { return n.exclusiveCPUs }
func (n *fakeNode) UpdateQOSCgroups() error          { n.qosUpdates++; return nil }

type fakePodManager struct{ cm.PodContainerManager }

func (fakePodManager) GetPodContainerName(*v1.Pod) (cm.CgroupName, string) {
	return cm.CgroupName{"kubepods", "pod1"}, ""
}

type resizes struct {
	status.Manager
	conditions []*v1.PodCondition
}

func (r resizes) GetPodResizeConditions(types.UID) []*v1.PodCondition { return r.conditions }

func TestEnsureSliceFollowsTheKubelet(t *testing.T) {
	featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.CPUCFSQuotaPeriod, true)
	const leftAlone = 0
	limits := v1.ResourceList{v1.ResourceCPU: resource.MustParse("2"), v1.ResourceMemory: resource.MustParse("128Mi")}
	pod := &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Resources: v1.ResourceRequirements{Requests: limits, Limits: limits}}}}}
	for name, c := range map[string]struct {
		change func(*fakeNode, *resizes)
		quota  int64
	}{
		"defaults":          {func(*fakeNode, *resizes) {}, 200_000},
		"cpuCFSQuotaPeriod": {func(n *fakeNode, _ *resizes) { n.config.CPUCFSQuotaPeriod /= 10 }, 20_000},
		"no cpuCFSQuota":    {func(n *fakeNode, _ *resizes) { n.config.EnforceCPULimits = false }, -1},
		"exclusive CPUs":    {func(n *fakeNode, _ *resizes) { n.exclusiveCPUs = true }, -1},
		"cgroupfs driver":   {func(n *fakeNode, _ *resizes) { n.config.CgroupDriver = "cgroupfs" }, leftAlone},
		"no cgroupsPerQOS":  {func(n *fakeNode, _ *resizes) { n.config.CgroupsPerQOS = false }, leftAlone},
		"resize":            {func(_ *fakeNode, r *resizes) { r.conditions = []*v1.PodCondition{{Type: v1.PodResizeInProgress}} }, leftAlone},
	} {
		t.Run(name, func(t *testing.T) {
			node := &fakeNode{config: cm.NodeConfig{
				CgroupDriver: "systemd", CgroupsPerQOS: true, EnforceCPULimits: true, CPUCFSQuotaPeriod: 100 * time.Millisecond,
			}}
			var statuses resizes
			c.change(node, &statuses)
			slices := cgroupsd.New(cgroupsdtest.Start(t, cgroupsdtest.Options{}).ManagerOptions())
			defer slices.Close()

			kl := &Kubelet{containerManager: node, statusManager: statuses, sliceManager: slices}
			for range 2 {
				if err := kl.ensureSlice(t.Context(), fakePodManager{}, pod); err != nil {
					t.Fatal(err)
				}
			}
			slice, err := slices.Get(t.Context(), cgroupsd.Name{"kubepods", "pod1"})
			switch {
			case c.quota == leftAlone && !errors.Is(err, cgroupsd.ErrNotFound):
				t.Errorf("got %+v, %v; want no slice", slice, err)
			case c.quota == leftAlone:
			case err != nil:
				t.Error(err)
			case slice.Resources.CpuQuota != c.quota || node.qosUpdates != 1:
				t.Errorf("the quota is %d after %d updates of the QoS cgroups, want %d after 1", slice.Resources.CpuQuota, node.qosUpdates, c.quota)
			}
		})
	}
}
