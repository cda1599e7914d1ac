package statskeycri

import (
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/statskey"
)

// ContainerStats dedupes the result of ListContainerStats, or the containers
// inside one sandbox's stats.
func (x *Index) ContainerStats(stats []*runtimeapi.ContainerStats, opts statskey.Options) (kept []*runtimeapi.ContainerStats, dropped []statskey.Dropped[*runtimeapi.ContainerStats]) {
	return statskey.Dedupe(stats, func(s *runtimeapi.ContainerStats) statskey.Entry { return x.containerStats(s, opts) }, opts)
}

// SandboxStats dedupes the result of ListPodSandboxStats. Survivors are not
// changed: pass the containers inside one to [Index.ContainerStats].
func (x *Index) SandboxStats(stats []*runtimeapi.PodSandboxStats, opts statskey.Options) (kept []*runtimeapi.PodSandboxStats, dropped []statskey.Dropped[*runtimeapi.PodSandboxStats]) {
	return statskey.Dedupe(stats, func(s *runtimeapi.PodSandboxStats) statskey.Entry { return x.sandboxStats(s, opts) }, opts)
}

// SandboxMetrics dedupes the result of ListPodSandboxMetrics. Metrics carry only
// IDs, so those of a sandbox that is not listed pass through. Survivors are not
// changed: pass the containers inside one to [Index.ContainerMetrics].
func (x *Index) SandboxMetrics(metrics []*runtimeapi.PodSandboxMetrics, opts statskey.Options) (kept []*runtimeapi.PodSandboxMetrics, dropped []statskey.Dropped[*runtimeapi.PodSandboxMetrics]) {
	return statskey.Dedupe(metrics, func(m *runtimeapi.PodSandboxMetrics) statskey.Entry { return x.sandboxMetrics(m, opts) }, opts)
}

// ContainerMetrics dedupes the containers inside one sandbox's metrics.
func (x *Index) ContainerMetrics(metrics []*runtimeapi.ContainerMetrics, opts statskey.Options) (kept []*runtimeapi.ContainerMetrics, dropped []statskey.Dropped[*runtimeapi.ContainerMetrics]) {
	return statskey.Dedupe(metrics, func(m *runtimeapi.ContainerMetrics) statskey.Entry { return x.containerMetrics(m, opts) }, opts)
}

func (x *Index) containerStats(s *runtimeapi.ContainerStats, opts statskey.Options) statskey.Entry {
	a := s.GetAttributes()
	own := containerEntry(a.GetId(), a.GetMetadata(), a.GetLabels())
	own.Usage = usage(s.GetCpu(), s.GetMemory())
	return x.join(x.containers, own, opts)
}

func (x *Index) sandboxStats(s *runtimeapi.PodSandboxStats, opts statskey.Options) statskey.Entry {
	a := s.GetAttributes()
	own := sandboxEntry(a.GetId(), a.GetMetadata(), a.GetLabels())
	own.Usage = usage(s.GetLinux().GetCpu(), s.GetLinux().GetMemory()) + s.GetWindows().GetCpu().GetUsageCoreNanoSeconds().GetValue()
	return x.join(x.sandboxes, own, opts)
}

func (x *Index) sandboxMetrics(m *runtimeapi.PodSandboxMetrics, opts statskey.Options) statskey.Entry {
	own := statskey.Entry{ID: m.GetPodSandboxId(), Usage: uint64(len(m.GetMetrics()) + len(m.GetContainerMetrics()))}
	return x.join(x.sandboxes, own, opts)
}

func (x *Index) containerMetrics(m *runtimeapi.ContainerMetrics, opts statskey.Options) statskey.Entry {
	return x.join(x.containers, statskey.Entry{ID: m.GetContainerId(), Usage: uint64(len(m.GetMetrics()))}, opts)
}

// entry is the view of any message that the interceptors may drop.
func (x *Index) entry(item proto.Message, opts statskey.Options) statskey.Entry {
	switch item := item.(type) {
	case *runtimeapi.ContainerStats:
		return x.containerStats(item, opts)
	case *runtimeapi.WindowsContainerStats:
		return x.containerStats(&runtimeapi.ContainerStats{Attributes: item.GetAttributes()}, opts)
	case *runtimeapi.PodSandboxStats:
		return x.sandboxStats(item, opts)
	case *runtimeapi.PodSandboxMetrics:
		return x.sandboxMetrics(item, opts)
	case *runtimeapi.ContainerMetrics:
		return x.containerMetrics(item, opts)
	}
	return statskey.Entry{}
}

// usage has no unit. It is zero only for an empty sample.
func usage(cpu *runtimeapi.CpuUsage, memory *runtimeapi.MemoryUsage) uint64 {
	return cpu.GetUsageCoreNanoSeconds().GetValue() + memory.GetWorkingSetBytes().GetValue()
}
