package statskeycri

import (
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	dedupe "github.com/crikit/crikit/internal/fix/stats"
	"github.com/crikit/crikit/statskey"
)

// FromMetadata returns the key and the pod UID of a container or, if container
// is nil, of the sandbox. The key is zero if a name is missing.
func FromMetadata(sandbox *runtimeapi.PodSandboxMetadata, container *runtimeapi.ContainerMetadata) (key statskey.Key, uid string) {
	return dedupe.FromMetadata(sandbox, container)
}

// Index holds what a runtime's listings say of each ID. It does not change,
// and is safe for concurrent use. The zero Index has no listings.
//
// Its methods are [statskey.Dedupe] for each kind of CRI stats. Among the
// UIDs of a pod name that have stats, they all prefer the same one. An entry
// that the listings lack is keyed by its own labels or metadata, and counts as
// live. One that cannot be keyed, such as a nil one, passes through.
type Index struct{ listings dedupe.Index }

// NewIndex indexes the unfiltered results of ListPodSandbox and ListContainers.
// Take them after the stats, so that they know every entry that still exists.
func NewIndex(sandboxes []*runtimeapi.PodSandbox, containers []*runtimeapi.Container) *Index {
	return &Index{*dedupe.NewIndex(sandboxes, containers)}
}

// ContainerStats dedupes the result of ListContainerStats, or the containers
// inside one sandbox's stats.
func (x *Index) ContainerStats(stats []*runtimeapi.ContainerStats, opts statskey.Options) (kept []*runtimeapi.ContainerStats, dropped []statskey.Dropped[*runtimeapi.ContainerStats]) {
	return statskey.Dedupe(stats, func(s *runtimeapi.ContainerStats) statskey.Entry { return x.listings.ContainerStats(s, opts) }, opts)
}

// SandboxStats dedupes the result of ListPodSandboxStats. Survivors are not
// changed: pass the containers inside one to [Index.ContainerStats].
func (x *Index) SandboxStats(stats []*runtimeapi.PodSandboxStats, opts statskey.Options) (kept []*runtimeapi.PodSandboxStats, dropped []statskey.Dropped[*runtimeapi.PodSandboxStats]) {
	return statskey.Dedupe(stats, func(s *runtimeapi.PodSandboxStats) statskey.Entry { return x.listings.SandboxStats(s, opts) }, opts)
}

// SandboxMetrics dedupes the result of ListPodSandboxMetrics. Metrics carry only
// IDs, so those of a sandbox that is not listed pass through. Survivors are not
// changed: pass the containers inside one to [Index.ContainerMetrics].
func (x *Index) SandboxMetrics(metrics []*runtimeapi.PodSandboxMetrics, opts statskey.Options) (kept []*runtimeapi.PodSandboxMetrics, dropped []statskey.Dropped[*runtimeapi.PodSandboxMetrics]) {
	return statskey.Dedupe(metrics, func(m *runtimeapi.PodSandboxMetrics) statskey.Entry { return x.listings.SandboxMetrics(m, opts) }, opts)
}

// ContainerMetrics dedupes the containers inside one sandbox's metrics.
func (x *Index) ContainerMetrics(metrics []*runtimeapi.ContainerMetrics, opts statskey.Options) (kept []*runtimeapi.ContainerMetrics, dropped []statskey.Dropped[*runtimeapi.ContainerMetrics]) {
	return statskey.Dedupe(metrics, func(m *runtimeapi.ContainerMetrics) statskey.Entry { return x.listings.ContainerMetrics(m, opts) }, opts)
}
