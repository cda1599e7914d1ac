package statskeycri

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/statskey"
)

const (
	// maxListingAge is how long a caller's listing is used for its stats.
	maxListingAge = 10 * time.Second
	// wrapperListTimeout is the default of Options.ListTimeout.
	wrapperListTimeout = 5 * time.Second
)

// WrapRuntime returns a RuntimeService whose stats have one running instance of
// each container of a pod UID: the one with the highest attempt. With two, the
// kubelet answers /metrics with a 500. Every other entry passes, so a pod that
// has stats keeps them. The service must not be nil.
//
// The kubelet lists its containers and sandboxes just before it asks for stats,
// and the wrapper goes by those listings. It makes its own only for a caller that
// has not listed lately, and only if the stats have two samples of one container.
// If they fail, the stats pass as they came.
func WrapRuntime(service cri.RuntimeService, opts Options) cri.RuntimeService {
	if opts.ListTimeout <= 0 {
		opts.ListTimeout = wrapperListTimeout
	}
	return &wrapper{RuntimeService: service, opts: opts}
}

// wrapper embeds the service, so that methods added to it pass through.
type wrapper struct {
	cri.RuntimeService
	opts Options

	mu     sync.Mutex
	latest listing
}

// listing is what the stats need of the listings. Its maps are never changed.
type listing struct {
	at time.Time
	// running has the running containers by ID, but only if one runs twice.
	running map[string]runningContainer
	// ready has the IDs of the ready sandboxes.
	ready map[string]bool
}

type runningContainer struct {
	statskey.Entry
	sandboxID string
}

func (w *wrapper) ListContainers(ctx context.Context, filter *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, error) {
	containers, err := w.RuntimeService.ListContainers(ctx, filter)
	if err == nil && proto.Size(filter) == 0 {
		running := runningIfRepeated(containers)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.latest.at, w.latest.running = time.Now(), running
	}
	return containers, err
}

func (w *wrapper) ListPodSandbox(ctx context.Context, filter *runtimeapi.PodSandboxFilter) ([]*runtimeapi.PodSandbox, error) {
	sandboxes, err := w.RuntimeService.ListPodSandbox(ctx, filter)
	if err == nil && proto.Size(filter) == 0 {
		ready := readyIDs(sandboxes)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.latest.ready = ready
	}
	return sandboxes, err
}

func (w *wrapper) ListContainerStats(ctx context.Context, filter *runtimeapi.ContainerStatsFilter) ([]*runtimeapi.ContainerStats, error) {
	listed := w.listed()
	stats, err := w.RuntimeService.ListContainerStats(ctx, filter)
	if err != nil {
		return stats, err
	}
	return withoutIDs(stats, w.surplus(ctx, "ListContainerStats", listed, stats)), nil
}

// ListPodSandboxStats is what the kubelet calls with PodAndContainerStatsFromCRI.
func (w *wrapper) ListPodSandboxStats(ctx context.Context, filter *runtimeapi.PodSandboxStatsFilter) ([]*runtimeapi.PodSandboxStats, error) {
	listed := w.listed()
	pods, err := w.RuntimeService.ListPodSandboxStats(ctx, filter)
	if err != nil {
		return pods, err
	}
	var stats []*runtimeapi.ContainerStats
	for _, pod := range pods {
		stats = append(stats, pod.GetLinux().GetContainers()...)
	}
	surplus := w.surplus(ctx, "ListPodSandboxStats", listed, stats)
	if len(surplus) == 0 {
		return pods, nil
	}
	pods = slices.Clone(pods) // the service's messages are not ours to change
	for i, pod := range pods {
		if pod.GetLinux() != nil {
			pods[i] = proto.Clone(pod).(*runtimeapi.PodSandboxStats)
			pods[i].Linux.Containers = withoutIDs(pod.Linux.Containers, surplus)
		}
	}
	return pods, nil
}

// listed is called before the stats are fetched. The kubelet ignores the stats of a
// container that its own listing did not show as running, so a later listing could
// prefer one that it ignores.
func (w *wrapper) listed() listing {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.latest.at) > maxListingAge {
		return listing{}
	}
	return w.latest
}

// surplus returns the IDs of the stats to drop.
func (w *wrapper) surplus(ctx context.Context, method string, listed listing, stats []*runtimeapi.ContainerStats) map[string]bool {
	if listed.at.IsZero() && !w.opts.ReportOnly && repeats(stats, sampledEntry) {
		var err error
		if listed, err = w.list(ctx); err != nil {
			w.emit(ctx, Event{Kind: EventSkipped, Method: method, Err: err})
		}
	}
	if len(listed.running) == 0 {
		return nil
	}
	_, dropped := statskey.Dedupe(stats, listed.entry, statskey.Options{PerUID: true})
	if len(dropped) == 0 {
		return nil
	}
	ids, event := map[string]bool{}, Event{Kind: EventDropped, Method: method, ReportOnly: w.opts.ReportOnly}
	for _, d := range dropped {
		id := d.Value.GetAttributes().GetId()
		ids[id] = true
		event.Entries = append(event.Entries, listed.running[id].Entry)
	}
	slices.SortFunc(event.Entries, func(a, b statskey.Entry) int { return cmp.Compare(a.ID, b.ID) })
	w.emit(ctx, event)
	if w.opts.ReportOnly {
		return nil
	}
	return ids
}

// list makes the listings that the caller has not.
func (w *wrapper) list(ctx context.Context) (listing, error) {
	timeout := w.opts.ListTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	containers, err := w.RuntimeService.ListContainers(ctx, nil)
	if err != nil {
		return listing{}, err
	}
	sandboxes, err := w.RuntimeService.ListPodSandbox(ctx, nil)
	if err != nil {
		return listing{}, err
	}
	return listing{running: runningIfRepeated(containers), ready: readyIDs(sandboxes)}, nil
}

func (w *wrapper) emit(ctx context.Context, e Event) {
	if w.opts.OnEvent != nil {
		w.opts.OnEvent(ctx, e)
	}
}

// entry is zero, and so passes, for the stats of a container that does not run.
func (l listing) entry(s *runtimeapi.ContainerStats) statskey.Entry {
	c := l.running[s.GetAttributes().GetId()]
	// The kubelet may ignore a sandbox that is not ready, so a container in one
	// must not displace a container in another.
	if !l.ready[c.sandboxID] {
		c.UID = c.sandboxID
	}
	return c.Entry
}

func runningIfRepeated(containers []*runtimeapi.Container) map[string]runningContainer {
	if !repeats(containers, runningEntry) {
		return nil
	}
	running := map[string]runningContainer{}
	for _, c := range containers {
		if e := runningEntry(c); e.ID != "" {
			running[e.ID] = runningContainer{e, c.GetPodSandboxId()}
		}
	}
	return running
}

func readyIDs(sandboxes []*runtimeapi.PodSandbox) map[string]bool {
	ready := make(map[string]bool, len(sandboxes))
	for _, s := range sandboxes {
		ready[s.GetId()] = s.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY
	}
	return ready
}

// repeats reports whether two of the values are of one container and pod UID.
func repeats[T any](values []T, view func(T) statskey.Entry) bool {
	_, dropped := statskey.Dedupe(values, view, statskey.Options{PerUID: true})
	return len(dropped) > 0
}

func runningEntry(c *runtimeapi.Container) statskey.Entry {
	if c.GetState() != runtimeapi.ContainerState_CONTAINER_RUNNING {
		return statskey.Entry{}
	}
	key, uid := statskey.FromLabels(c.GetLabels())
	return statskey.Entry{
		Key: key, UID: uid, ID: c.GetId(), State: statskey.Running,
		Attempt: int(c.GetMetadata().GetAttempt()), CreatedAt: time.Unix(0, c.GetCreatedAt()),
	}
}

// sampledEntry leaves out the exited containers that containerd lists.
func sampledEntry(s *runtimeapi.ContainerStats) statskey.Entry {
	if s.GetCpu() == nil && s.GetMemory() == nil {
		return statskey.Entry{}
	}
	key, uid := statskey.FromLabels(s.GetAttributes().GetLabels())
	return statskey.Entry{Key: key, UID: uid, ID: s.GetAttributes().GetId()}
}

func withoutIDs(stats []*runtimeapi.ContainerStats, ids map[string]bool) []*runtimeapi.ContainerStats {
	if len(ids) == 0 {
		return stats
	}
	return slices.DeleteFunc(slices.Clone(stats), func(s *runtimeapi.ContainerStats) bool { return ids[s.GetAttributes().GetId()] })
}
