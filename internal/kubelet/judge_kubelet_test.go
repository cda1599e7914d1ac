package kubelet_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/flowcontrol"
	kubecontainer "k8s.io/kubernetes/pkg/kubelet/container"
	containertest "k8s.io/kubernetes/pkg/kubelet/container/testing"
	"k8s.io/kubernetes/pkg/kubelet/logs"
	"k8s.io/kubernetes/pkg/kubelet/pleg"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
)

// kubeletProcess is one run of the kubelet. The runtime manager, the PLEG and the
// garbage collector are real. The loops around them are not exported, so they
// are written here after kubelet.go and pod_workers.go.
type kubeletProcess struct {
	node    *timedNode
	ctx     context.Context
	stop    context.CancelFunc
	manager kubecontainer.Runtime
	cache   kubecontainer.Cache
	backOff *flowcontrol.Backoff

	// relists has a token for each second in which the PLEG has reason to run.
	// Leaving out the other relists is what makes a history cheap.
	relists  chan struct{}
	relisted atomic.Pointer[chan struct{}] // closed and replaced after each
}

func (n *timedNode) startKubelet() *kubeletProcess {
	k := &kubeletProcess{node: n, cache: kubecontainer.NewCache(), backOff: newBackOff(), relists: make(chan struct{}, 5)}
	k.ctx, k.stop = context.WithCancel(context.Background())
	k.relisted.Store(ptr.To(make(chan struct{})))
	k.backOff.Clock = steppedClock{offset: &n.clockOffset}
	service, images := connectInMemory(directConn{runtime: n.runtime, intercept: n.serveKubelet})
	k.manager = newRuntimeManager(n.t, managerParts{
		dir: n.dir, service: service, images: images, podWorkers: &n.podWorkers, allocations: n.allocations,
		os: logFolders{&containertest.FakeOS{}}, helper: &secretHelper{version: &n.secretVersion},
		logs: logCleaner{logs.NewStubContainerLogManager(), n},
	})
	n.goroutines.Go(k.runPLEG)
	n.goroutines.Go(k.runGC)
	k.requestRelists(1)
	return k
}

// sleep reports whether the process still runs afterwards. wake may be nil.
func (k *kubeletProcess) sleep(d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-k.ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
	return k.ctx.Err() == nil
}

// requestRelists makes the PLEG run at each of the next n whole seconds.
func (k *kubeletProcess) requestRelists(n int) {
	for range n - len(k.relists) {
		notify(k.relists)
	}
}

func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (k *kubeletProcess) runPLEG() {
	events := make(chan *pleg.PodLifecycleEvent, 100)
	generic := pleg.NewGenericPLEG(logr.Discard(), k.manager, events, ptr.To(relistEachSecond), k.cache, clock.RealClock{})
	for k.sleep(time.Minute, k.relists) && k.sleep(time.Second-k.node.now()%time.Second, nil) {
		generic.(*pleg.GenericPLEG).Relist()
		for len(events) > 0 {
			k.handle(<-events)
		}
		close(*k.relisted.Swap(ptr.To(make(chan struct{}))))
	}
}

func (k *kubeletProcess) handle(e *pleg.PodLifecycleEvent) {
	p := k.node.pod(e.ID)
	status, err := k.cache.Get(e.ID)
	if err != nil || e.Type == pleg.ContainerRemoved {
		return
	}
	notify(p.wake)
	if e.Type == pleg.ContainerDied {
		k.removeOlderExited(status, e.Data.(string))
	}
}

// removeOlderExited keeps the newest exited attempt of the container that died.
func (k *kubeletProcess) removeOlderExited(status *kubecontainer.PodStatus, diedID string) {
	died := slices.IndexFunc(status.ContainerStatuses, func(s *kubecontainer.Status) bool { return s.ID.ID == diedID })
	if died < 0 {
		return
	}
	kept := false
	for _, s := range status.ContainerStatuses { // newest first
		if s.Name != status.ContainerStatuses[died].Name || s.State != kubecontainer.ContainerStateExited {
			continue
		}
		if kept {
			k.node.goroutines.Go(func() {
				if k.sleep(400*time.Millisecond, nil) {
					_ = k.manager.DeleteContainer(k.ctx, s.ID)
				}
			})
		}
		kept = true
	}
}

func (k *kubeletProcess) runGC() {
	for pause := 200 * time.Millisecond; k.sleep(pause, nil); pause = gcPeriod {
		k.killOrphans()
		_ = k.manager.GarbageCollect(k.ctx, defaultGCPolicy, true, false)
	}
}

// killOrphans stops whatever runs for a pod that is gone. The kubelet's
// housekeeping does that sooner, every two seconds.
func (k *kubeletProcess) killOrphans() {
	running, _ := k.manager.GetPods(k.ctx, false) // The next turn tries again.
	for _, pod := range running {
		if k.node.podWorkers.ShouldPodContentBeRemoved(pod.ID) {
			_ = k.manager.KillPod(k.ctx, pod.ToAPIPod(), *pod, ptr.To[int64](1))
		}
	}
}

// runWorker syncs one pod until it has terminated. As in the kubelet, a deletion
// does not cancel the sync under way.
func (k *kubeletProcess) runWorker(p *timedPod) {
	for sync := 0; ; sync++ {
		k.requestRelists(1)
		// The odd microseconds keep a sync apart from other pods', and from the
		// timers that earlier syncs set. The order of a tie would vary.
		if !k.sleep(forever, *k.relisted.Load()) || !k.sleep(time.Duration(p.index*1000+sync%997+1)*time.Microsecond, nil) {
			return
		}
		select {
		case <-p.wake: // this sync answers it
		default:
		}
		terminated, err := k.sync(p)
		pause := resyncPeriod
		if err != nil {
			pause = k.node.retryPeriod - time.Second // the relist takes the rest
		}
		if terminated || !k.sleep(pause, p.wake) {
			return
		}
	}
}

func (k *kubeletProcess) sync(p *timedPod) (terminated bool, err error) {
	pod := p.spec.Load()
	status, err := k.cache.Get(pod.UID)
	if err != nil {
		return false, err
	}
	if p.deleted.Load() || isTerminal(pod, status) {
		err := k.manager.KillPod(k.ctx, pod, kubecontainer.ConvertPodStatusToRunningPod(k.manager.Type(), status), nil)
		if err == nil && k.ctx.Err() == nil {
			k.node.podTerminated(p)
		}
		return err == nil, err
	}
	result := k.manager.SyncPod(k.ctx, pod, status, nil, k.backOff)
	for _, r := range result.SyncResults {
		if errors.Is(r.Error, kubecontainer.ErrCrashLoopBackOff) {
			k.node.noteBackOff(subject{pod.UID, r.Target.(string)}, status)
		}
	}
	err = syncError(result)
	p.failing.Store(err != nil)
	return false, err
}

// isTerminal reports whether the pod's phase is Succeeded or Failed.
func isTerminal(pod *v1.Pod, status *kubecontainer.PodStatus) bool {
	for _, c := range pod.Spec.InitContainers {
		s := status.FindContainerStatusByName(c.Name)
		failed := s != nil && s.State == kubecontainer.ContainerStateExited && s.ExitCode != 0
		if failed && c.RestartPolicy == nil && pod.Spec.RestartPolicy == v1.RestartPolicyNever {
			return true
		}
	}
	return !slices.ContainsFunc(pod.Spec.Containers, func(c v1.Container) bool {
		s := status.FindContainerStatusByName(c.Name)
		return s == nil || s.State != kubecontainer.ContainerStateExited || kubecontainer.ShouldContainerBeRestarted(&c, pod, status)
	})
}

// steppedClock is the node's wall clock, which the runtime reads too.
type steppedClock struct {
	clock.RealClock
	offset *atomic.Int64
}

func (c steppedClock) Now() time.Time                  { return time.Now().Add(time.Duration(c.offset.Load())) }
func (c steppedClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// secretHelper gives each container a Secret's present value, and a folder for
// the termination message, whose file the kubelet names afresh for each try.
type secretHelper struct {
	containertest.FakeRuntimeHelper
	version *atomic.Int64
}

func (h *secretHelper) GenerateRunContainerOptions(_ context.Context, pod *v1.Pod, c *v1.Container, _ string, _ []string, _ kubecontainer.ImageVolumes) (*kubecontainer.RunContainerOptions, func(), error) {
	return &kubecontainer.RunContainerOptions{
		Envs:            []kubecontainer.EnvVar{{Name: "SECRET", Value: strconv.FormatInt(h.version.Load(), 10)}},
		PodContainerDir: filepath.Join(h.GetPodDir(pod.UID), "containers", c.Name),
	}, nil, nil
}

// logFolders makes real folders for logs, because the kubelet reads those past
// its OS interface. It touches nothing else.
type logFolders struct{ *containertest.FakeOS }

func (logFolders) MkdirAll(path string, perm os.FileMode) error { return os.MkdirAll(path, perm) }
func (logFolders) Remove(string) error                          { return nil }

// logCleaner removes a container's log file before the kubelet removes it.
type logCleaner struct {
	logs.ContainerLogManager
	node *timedNode
}

func (l logCleaner) Clean(ctx context.Context, id string) error {
	if req := l.node.madeFrom(id); req != nil {
		_ = os.Remove(filepath.Join(req.SandboxConfig.LogDirectory, req.Config.LogPath)) // there may be none
	}
	return ctx.Err()
}
