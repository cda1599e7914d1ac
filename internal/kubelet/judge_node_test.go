package kubelet_test

import (
	"context"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/kubernetes/pkg/kubelet/allocation"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// timedNode plays one history in fake time. The kubelet's calls go to
// serveKubelet, through the interceptor if there is one, and on to callRuntime.
type timedNode struct {
	timedHistory
	t          *testing.T
	with       integration
	began      time.Time
	dir        string
	goroutines sync.WaitGroup

	runtime *lifecycletest.Runtime
	server  atomic.Pointer[criServer]
	kubelet atomic.Pointer[kubeletProcess]

	// These outlast a restart of the kubelet.
	podWorkers    podWorkers
	allocations   allocation.Manager
	secretVersion atomic.Int64
	clockOffset   atomic.Int64

	mu   sync.Mutex // guards what follows, and is never held while time passes
	pods map[types.UID]*timedPod
	slow map[subject]event // the latest of kind creationsSlow
	*outcome
}

type timedPod struct {
	podShape
	index int
	wake  chan struct{}

	spec                atomic.Pointer[v1.Pod]
	deleted, terminated atomic.Bool
	failing             atomic.Bool // its latest sync failed
}

// criServer is what answers the kubelet, from one restart to the next.
type criServer struct {
	fixes *crikit.Interceptor // nil on a stock node
	alive context.Context
	crash context.CancelFunc
}

// play returns what became of the history's pods.
func (h timedHistory) play(t *testing.T, with integration) *outcome {
	o := newOutcome(h)
	synctest.Test(t, func(t *testing.T) {
		n := &timedNode{
			timedHistory: h, t: t, with: with, began: time.Now(), dir: t.TempDir(), outcome: o,
			runtime:     lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: h.flavor, LogFiles: true}),
			allocations: newAllocations(), pods: map[types.UID]*timedPod{}, slow: map[subject]event{},
		}
		n.startServer()
		defer n.shutDown()
		// Events come between the whole seconds, on which the PLEG runs.
		const offset = 600 * time.Millisecond
		time.Sleep(offset)
		n.kubelet.Store(n.startKubelet())
		for i, e := range h.events {
			n.watchUntil(e.at + offset)
			n.apply(i, e)
		}
		n.settle()
		n.checkPodsAtEnd()
		for uid := range n.pods {
			n.apply(len(h.events), event{kind: podDeleted, subject: subject{pod: uid}})
		}
		n.settle()
		n.checkNodeIsEmpty()
	})
	return o
}

func (n *timedNode) now() time.Duration { return time.Since(n.began) }

func (n *timedNode) pod(uid types.UID) *timedPod {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.pods[uid]
}

// watchUntil lets time pass, and looks for orphans on each minute.
func (n *timedNode) watchUntil(end time.Duration) {
	for {
		next := n.now().Truncate(time.Minute) + time.Minute + 900*time.Millisecond
		if next > end {
			break
		}
		time.Sleep(next - n.now())
		n.checkOrphans()
	}
	time.Sleep(end - n.now())
}

// settle lets time pass until nothing more is to come, or for settleTime.
func (n *timedNode) settle() {
	for end := n.now() + settleTime; n.now() < end; {
		n.watchUntil(n.now() + 2*time.Minute)
		if n.isQuiet() {
			return
		}
	}
}

func (n *timedNode) isQuiet() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.pods {
		if p.failing.Load() && !p.terminated.Load() {
			return false
		}
	}
	isRecent := func(c *call) bool { return c.to > n.now()-90*time.Second }
	isPending := func(c *runtimeapi.Container) bool {
		_, isHidden := n.hidden[c.Id]
		return isHidden || n.podWorkers.ShouldPodContentBeRemoved(subjectOf(c).pod)
	}
	return !slices.ContainsFunc(n.kubeletCalls, isRecent) && !slices.ContainsFunc(n.runtimeCalls, isRecent) &&
		!slices.ContainsFunc(n.containers(), isPending)
}

func (n *timedNode) shutDown() {
	n.kubelet.Load().stop()
	server := n.server.Load()
	server.crash()
	n.runtime.Restart()
	server.close()
	n.goroutines.Wait()
}

// startServer returns the server that it replaces.
func (n *timedNode) startServer() (old *criServer) {
	s := &criServer{}
	s.alive, s.crash = context.WithCancel(context.Background())
	if n.with == intercepted {
		options := n.options
		options.OnEvent, options.IsAlive = n.onEvent, n.isAlive
		own := directConn{runtime: n.runtime, intercept: func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			return n.forward(ctx, s, req, info, handler)
		}}
		var err error
		s.fixes, err = crikit.NewInterceptor(crikit.FromConn(own), options)
		must(n.t, err)
	}
	return n.server.Swap(s)
}

func (s *criServer) close() {
	if s.fixes != nil {
		_ = s.fixes.Close() // it fails if a creation ignores its cancellation
	}
}

// isAlive stands in for the kernel, since the fake's processes have no cgroups.
func (n *timedNode) isAlive(_ context.Context, id string) (bool, error) {
	ready := func(s *runtimeapi.PodSandbox) bool {
		return s.Id == id && s.State == runtimeapi.PodSandboxState_SANDBOX_READY
	}
	return slices.Contains(n.runtime.Live(), id) || slices.ContainsFunc(n.sandboxes(), ready), nil
}

func (n *timedNode) onEvent(_ context.Context, e crikit.Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.reported = append(n.reported, report{n.now(), e})
	n.logf(n.now(), "    crikit: %v", e)
	if e.Kind == crikit.EventStatusRefreshed || e.Kind == crikit.EventNameConflict {
		n.kubelet.Load().requestRelists(5) // a refresh takes several
	}
}

type kubeletCallKey struct{}

// serveKubelet is the kubelet's connection to the CRI socket.
func (n *timedNode) serveKubelet(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if err := ctx.Err(); err != nil {
		return nil, status.FromContextError(err).Err()
	}
	s := n.server.Load()
	serve := func(ctx context.Context, req any) (any, error) {
		if s.fixes == nil {
			return n.callRuntime(ctx, req, info, handler)
		}
		return n.intercept(ctx, s, req, info, handler)
	}
	if isRead(info.FullMethod) {
		return serve(ctx, req)
	}
	c := n.beginCall(&n.kubeletCalls, path.Base(info.FullMethod), req, nil)
	resp, err := n.callOtherProcess(context.WithValue(ctx, kubeletCallKey{}, c), s.alive, req, serve)
	n.endCall("kubelet", c, resp, err)
	if ctx.Err() == nil {
		n.checkNotCancelled(c)
	}
	return resp, err
}

// intercept passes a call through the interceptor, and notes what that hides.
func (n *timedNode) intercept(ctx context.Context, s *criServer, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	var own []*runtimeapi.Container
	resp, err := s.fixes.UnaryServerInterceptor()(ctx, req, info, func(ctx context.Context, req any) (any, error) {
		resp, err := n.forward(ctx, s, req, info, handler)
		if listing, ok := resp.(*runtimeapi.ListContainersResponse); ok {
			own = slices.Clone(listing.GetContainers())
		}
		return resp, err
	})
	if listing, ok := resp.(*runtimeapi.ListContainersResponse); ok {
		n.checkHidden(own, listing.GetContainers())
	}
	return resp, err
}

// forward is the interceptor's way to the runtime.
func (n *timedNode) forward(ctx context.Context, from *criServer, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	call := func(ctx context.Context, req any) (any, error) { return n.callRuntime(ctx, req, info, handler) }
	switch {
	case from.alive.Err() != nil:
		return nil, errConnectionLost
	case n.proxy && !isRead(info.FullMethod):
		return n.callOtherProcess(ctx, from.alive, req, call)
	}
	return call(ctx, req)
}
