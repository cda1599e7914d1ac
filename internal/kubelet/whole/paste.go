//go:build linux

package main

import (
	"context"
	"reflect"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet"
	"k8s.io/kubernetes/pkg/kubelet/cadvisor"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	serverstats "k8s.io/kubernetes/pkg/kubelet/server/stats"
	"k8s.io/kubernetes/pkg/kubelet/status"
)

// This file has the tricks that reach, from outside, the places where a patch
// would paste the snippets. A patch needs none of them.

// beforeNewMainKubelet has app.Run call f once it has made the kubelet's
// dependencies. Run replaces any runtime service that it is given, and its only
// call to a dependency between that and NewMainKubelet sets its own OOM score.
func beforeNewMainKubelet(deps *kubelet.Dependencies, f func() error) {
	adjust := deps.OOMAdjuster.ApplyOOMScoreAdj
	deps.OOMAdjuster.ApplyOOMScoreAdj = func(pid, score int) error {
		deps.OOMAdjuster.ApplyOOMScoreAdj = adjust
		if err := f(); err != nil {
			klog.Fatal(err) // Run would only log it
		}
		return adjust(pid, score)
	}
}

// paste applies the snippets that fixes names.
func paste(deps *kubelet.Dependencies, fixes []string) error {
	klet := &Kubelet{containerManager: deps.ContainerManager}
	if slices.Contains(fixes, "runtime") {
		if _, err := wrapRuntime(klet, deps); err != nil {
			return err
		}
	}
	if slices.Contains(fixes, "stats") {
		wrapStats(deps)
	}
	deps.Options = append(deps.Options, func(k *kubelet.Kubelet) {
		klet.podWorkers = *field[kubelet.PodWorkers](k, "podWorkers")
		klet.statusManager = *field[status.Manager](k, "statusManager")
		if slices.Contains(fixes, "cadvisor") {
			inPlace := field[cadvisor.Interface](k, "cadvisor")
			klet.cadvisor = *inPlace
			wrapCadvisor(klet)
			*inPlace = klet.cadvisor
		}
		if slices.Contains(fixes, "resource") {
			inPlace := field[serverstats.ResourceAnalyzer](k, "resourceAnalyzer")
			klet.resourceAnalyzer = *inPlace
			wrapResourceAnalyzer(klet)
			*inPlace = klet.resourceAnalyzer
		}
		if slices.Contains(fixes, "slices") {
			addSliceManager(klet)
			*field[cm.ContainerManager](k, "containerManager") = containerManager{klet.containerManager, klet}
		}
	})
	return nil
}

// field returns an unexported field of the kubelet. It panics if the kubelet has
// no field of that name and type.
func field[T any](k *kubelet.Kubelet, name string) *T {
	f := reflect.ValueOf(k).Elem().FieldByName(name)
	return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Interface().(*T)
}

type containerManager struct {
	cm.ContainerManager
	klet *Kubelet
}

func (m containerManager) NewPodContainerManager() cm.PodContainerManager {
	return &podContainerManager{PodContainerManager: m.ContainerManager.NewPodContainerManager(), klet: m.klet}
}

// podContainerManager reaches the line above SyncPod's second call of Exists.
// Each sync makes a manager of its own, and nothing else calls Exists.
type podContainerManager struct {
	cm.PodContainerManager
	klet  *Kubelet
	calls int
}

func (m *podContainerManager) Exists(pod *v1.Pod) bool {
	m.calls++
	if m.calls == 2 {
		m.klet.syncPod(context.Background(), m.PodContainerManager, pod)
	}
	return m.PodContainerManager.Exists(pod)
}
