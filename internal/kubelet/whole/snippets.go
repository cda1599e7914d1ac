//go:build linux

package main

import (
	"context"
	"slices"
	"time"

	cadvisorapi "github.com/google/cadvisor/info/v1"
	cadvisorv2 "github.com/google/cadvisor/info/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/kubelet"
	"k8s.io/kubernetes/pkg/kubelet/cadvisor"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	serverstats "k8s.io/kubernetes/pkg/kubelet/server/stats"
	"k8s.io/kubernetes/pkg/kubelet/status"

	"github.com/crikit/crikit/cgroupsd"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
	"github.com/crikit/crikit/statskey"
	"github.com/crikit/crikit/statskey/statskeycri"
)

// Kubelet has the fields of kubelet.Kubelet that the snippets use, under the same
// names and types, so that they compile here as they would in its package.
type Kubelet struct {
	podWorkers       kubelet.PodWorkers
	statusManager    status.Manager
	cadvisor         cadvisor.Interface
	resourceAnalyzer serverstats.ResourceAnalyzer
	containerManager cm.ContainerManager

	sliceManager *cgroupsd.Manager
}

// The bodies of the next five functions are pasted into NewMainKubelet.

func wrapRuntime(klet *Kubelet, kubeDeps *kubelet.Dependencies) (_ *Kubelet, err error) {
	kubeDeps.RemoteRuntimeService, _, err = lifecyclecri.WrapRuntime(kubeDeps.RemoteRuntimeService, lifecyclecri.Options{
		PodDeleted: func(uid string) bool { return klet.podWorkers.IsPodTerminationRequested(types.UID(uid)) },
		OnEvent:    func(ctx context.Context, e lifecyclecri.Event) { klog.FromContext(ctx).Info("crikit", "event", e) },
	})
	if err != nil {
		return nil, err
	}
	return klet, nil
}

func wrapStats(kubeDeps *kubelet.Dependencies) {
	kubeDeps.RemoteRuntimeService = statskeycri.WrapRuntime(kubeDeps.RemoteRuntimeService, statskeycri.Options{})
}

func wrapCadvisor(klet *Kubelet) {
	klet.cadvisor = uniqueCgroups{klet.cadvisor}
}

func wrapResourceAnalyzer(klet *Kubelet) {
	klet.resourceAnalyzer = uniqueSeries{klet.resourceAnalyzer, klet.podWorkers.ShouldPodRuntimeBeRemoved}
}

func addSliceManager(klet *Kubelet) {
	logSlice := func(ctx context.Context, e cgroupsd.Event) { klog.FromContext(ctx).Info("crikit", "event", e) }
	klet.sliceManager = cgroupsd.New(cgroupsd.Options{AdapterTimeout: 10 * time.Second, OnEvent: logSlice})
}

// syncPod has the line that is pasted into SyncPod.
func (kl *Kubelet) syncPod(ctx context.Context, pcm cm.PodContainerManager, pod *v1.Pod) {
	utilruntime.HandleError(kl.ensureSlice(ctx, pcm, pod))
}

type uniqueCgroups struct{ cadvisor.Interface }

func (u uniqueCgroups) GetRequestedContainersInfo(name string, o cadvisorv2.RequestOptions) (map[string]*cadvisorapi.ContainerInfo, error) {
	all, err := u.Interface.GetRequestedContainersInfo(name, o)
	kept, _ := statskey.DedupeMap(all, func(path string, c *cadvisorapi.ContainerInfo) statskey.Entry {
		key, uid := statskey.FromLabels(c.Spec.Labels)
		return statskey.Entry{Key: key, UID: uid, ID: path, CreatedAt: c.Spec.CreationTime}
	}, statskey.Options{})
	return kept, err
}

type uniqueSeries struct {
	serverstats.ResourceAnalyzer
	dead func(types.UID) bool
}

func (u uniqueSeries) GetCPUAndMemoryStats(ctx context.Context) (*statsapi.Summary, error) {
	s, err := u.ResourceAnalyzer.GetCPUAndMemoryStats(ctx)
	if err != nil {
		return nil, err
	}
	s.Pods = slices.DeleteFunc(s.Pods, func(p statsapi.PodStats) bool { return u.dead(types.UID(p.PodRef.UID)) })
	s.Pods, _ = statskey.Dedupe(s.Pods, func(p statsapi.PodStats) statskey.Entry {
		return statskey.Entry{Key: statskey.Key{Namespace: p.PodRef.Namespace, Pod: p.PodRef.Name}, UID: p.PodRef.UID, CreatedAt: p.StartTime.Time}
	}, statskey.Options{})
	for i, p := range s.Pods {
		s.Pods[i].Containers, _ = statskey.Dedupe(p.Containers, func(c statsapi.ContainerStats) statskey.Entry {
			return statskey.Entry{Key: statskey.Key{Namespace: p.PodRef.Namespace, Pod: p.PodRef.Name, Container: c.Name}, CreatedAt: c.StartTime.Time}
		}, statskey.Options{})
	}
	return s, nil
}

func (kl *Kubelet) ensureSlice(ctx context.Context, pcm cm.PodContainerManager, pod *v1.Pod) error {
	node, enabled := kl.containerManager.GetNodeConfig(), utilfeature.DefaultFeatureGate.Enabled
	if node.CgroupDriver != "systemd" || !node.CgroupsPerQOS || len(kl.statusManager.GetPodResizeConditions(pod.UID)) > 0 {
		return nil
	}
	exclusive := enabled(features.DisableCPUQuotaWithExclusiveCPUs) && kl.containerManager.PodHasExclusiveCPUs(pod)
	r := cm.ResourceConfigForPod(pod, node.EnforceCPULimits && !exclusive, uint64(node.CPUCFSQuotaPeriod.Microseconds()), enabled(features.MemoryQoS))
	name, _ := pcm.GetPodContainerName(pod)
	outcome, err := kl.sliceManager.EnsurePod(ctx, cgroupsd.Name(name), cgroupsd.PodLimits{Memory: r.Memory, CPUShares: r.CPUShares,
		CPUQuota: r.CPUQuota, CPUPeriod: r.CPUPeriod, HugePageLimit: r.HugePageLimit, Unified: r.Unified, PidsLimit: node.PodPidsLimit})
	if outcome == cgroupsd.Created {
		return kl.containerManager.UpdateQOSCgroups()
	}
	return err
}
