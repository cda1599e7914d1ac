package stats

import (
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/statskey"
)

// ContainerStats is the view of a container's stats.
func (x *Index) ContainerStats(s *runtimeapi.ContainerStats, opts statskey.Options) statskey.Entry {
	a := s.GetAttributes()
	own := containerEntry(a.GetId(), a.GetMetadata(), a.GetLabels())
	own.Usage = usage(s.GetCpu(), s.GetMemory())
	return x.join(x.containers, own, opts)
}

// SandboxStats is the view of a sandbox's stats.
func (x *Index) SandboxStats(s *runtimeapi.PodSandboxStats, opts statskey.Options) statskey.Entry {
	a := s.GetAttributes()
	own := sandboxEntry(a.GetId(), a.GetMetadata(), a.GetLabels())
	own.Usage = usage(s.GetLinux().GetCpu(), s.GetLinux().GetMemory()) + s.GetWindows().GetCpu().GetUsageCoreNanoSeconds().GetValue()
	return x.join(x.sandboxes, own, opts)
}

// SandboxMetrics is the view of a sandbox's metrics.
func (x *Index) SandboxMetrics(m *runtimeapi.PodSandboxMetrics, opts statskey.Options) statskey.Entry {
	own := statskey.Entry{ID: m.GetPodSandboxId(), Usage: uint64(len(m.GetMetrics()) + len(m.GetContainerMetrics()))}
	return x.join(x.sandboxes, own, opts)
}

// ContainerMetrics is the view of a container's metrics.
func (x *Index) ContainerMetrics(m *runtimeapi.ContainerMetrics, opts statskey.Options) statskey.Entry {
	return x.join(x.containers, statskey.Entry{ID: m.GetContainerId(), Usage: uint64(len(m.GetMetrics()))}, opts)
}

// entry is the view of any message that the fix may drop.
func (x *Index) entry(item proto.Message, opts statskey.Options) statskey.Entry {
	switch item := item.(type) {
	case *runtimeapi.ContainerStats:
		return x.ContainerStats(item, opts)
	case *runtimeapi.WindowsContainerStats:
		return x.ContainerStats(&runtimeapi.ContainerStats{Attributes: item.GetAttributes()}, opts)
	case *runtimeapi.PodSandboxStats:
		return x.SandboxStats(item, opts)
	case *runtimeapi.PodSandboxMetrics:
		return x.SandboxMetrics(item, opts)
	case *runtimeapi.ContainerMetrics:
		return x.ContainerMetrics(item, opts)
	}
	return statskey.Entry{}
}

// usage has no unit. It is zero only for an empty sample.
func usage(cpu *runtimeapi.CpuUsage, memory *runtimeapi.MemoryUsage) uint64 {
	return cpu.GetUsageCoreNanoSeconds().GetValue() + memory.GetWorkingSetBytes().GetValue()
}
