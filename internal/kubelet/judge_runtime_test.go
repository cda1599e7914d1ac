package kubelet_test

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubetypes "k8s.io/kubelet/pkg/types"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// callRuntime passes a call to the fake runtime. It makes creations as slow as
// the history says, and records what each write did.
func (n *timedNode) callRuntime(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if isRead(info.FullMethod) {
		return handler(ctx, req)
	}
	caller, _ := ctx.Value(kubeletCallKey{}).(*call)
	c := n.beginCall(&n.runtimeCalls, path.Base(info.FullMethod), req, caller)
	if create, ok := req.(*runtimeapi.CreateContainerRequest); ok {
		req = n.marked(create)
	}
	if c.isCreation() {
		n.checkMessage(c)
		defer n.slowDown(ctx, c)()
	}
	live := n.runtime.Live()
	resp, err := handler(ctx, req)
	n.endCall("  runtime", c, resp, err)
	if c.method == "StartContainer" && err == nil {
		n.started(c)
	} else if !c.isCreation() {
		n.checkEnded(c, live)
	}
	return resp, err
}

// requestMark is an annotation of the image. It says which request a container
// was made from, since a caller that leaves early never learns the ID.
const requestMark = "request"

func (n *timedNode) marked(req *runtimeapi.CreateContainerRequest) *runtimeapi.CreateContainerRequest {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.requests = append(n.requests, req)
	req = proto.Clone(req).(*runtimeapi.CreateContainerRequest)
	req.Config.Image.Annotations = map[string]string{requestMark: strconv.Itoa(len(n.requests) - 1)}
	return req
}

// madeFrom returns the request that made a container, or nil if it is not listed.
func (n *timedNode) madeFrom(id string) *runtimeapi.CreateContainerRequest {
	n.mu.Lock()
	defer n.mu.Unlock()
	i, err := strconv.Atoi(n.statusOf(id).GetImage().GetAnnotations()[requestMark])
	if err != nil {
		return nil
	}
	return n.requests[i]
}

// slowDown injects the subject's slowness for one call, and returns what to do
// after it. Only a call that the runtime works on uses up a single slow creation.
func (n *timedNode) slowDown(ctx context.Context, c *call) (after func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	e, isSlow := n.slow[c.subject]
	once := e.slowness.lasts == 0
	nameHeld := slices.ContainsFunc(n.runtimeCalls, func(other *call) bool {
		return other.slowedBy != nil && other.to == forever && other.subject == c.subject && other.attempt == c.attempt
	})
	if !isSlow || nameHeld || !once && c.from > e.at+e.slowness.lasts {
		return func() {}
	}
	if once {
		delete(n.slow, c.subject)
	}
	c.slowedBy = &e
	// The fraction keeps its end apart from the kubelet's own timers.
	delay := e.slowness.takes + 300*time.Millisecond
	lift := n.runtime.Inject(lifecycletest.Fault{Method: c.method, ID: c.sandbox, Times: 1, Delay: delay, IgnoreCancel: e.slowness.ignoresCancel})
	stopWatching := context.AfterFunc(ctx, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		c.cancelled = n.now()
	})
	return func() {
		lift()
		stopWatching()
		n.mu.Lock()
		defer n.mu.Unlock()
		if _, replaced := n.slow[c.subject]; c.from == c.to && !replaced {
			n.slow[c.subject] = e
		}
	}
}

// started gives a new process its behaviour.
func (n *timedNode) started(start *call) {
	n.checkStart(start, n.madeFrom(start.id))
	if n.pod(start.pod).ignoresSIGTERM {
		_ = n.runtime.IgnoreSignals(start.id) // it was just started
	}
	if start.isInit() {
		n.goroutines.Go(func() {
			time.Sleep(2500 * time.Millisecond)
			_ = n.runtime.Exit(start.id, 0) // it may have been stopped
			n.kubelet.Load().requestRelists(1)
		})
	}
}

// containers returns the runtime's own listing, in the order of creation.
func (n *timedNode) containers() []*runtimeapi.Container {
	resp, _ := n.runtime.ListContainers(context.Background(), &runtimeapi.ListContainersRequest{})
	return slices.SortedFunc(slices.Values(resp.GetContainers()), func(a, b *runtimeapi.Container) int {
		return cmp.Or(cmp.Compare(len(a.Id), len(b.Id)), cmp.Compare(a.Id, b.Id))
	})
}

func (n *timedNode) sandboxes() []*runtimeapi.PodSandbox {
	resp, _ := n.runtime.ListPodSandbox(context.Background(), &runtimeapi.ListPodSandboxRequest{})
	return resp.GetItems()
}

// statusOf returns the runtime's own status of a container, or nil.
func (n *timedNode) statusOf(id string) *runtimeapi.ContainerStatus {
	resp, _ := n.runtime.ContainerStatus(context.Background(), &runtimeapi.ContainerStatusRequest{ContainerId: id})
	return resp.GetStatus()
}

func subjectOf(c interface{ GetLabels() map[string]string }) subject {
	labels := c.GetLabels()
	return subject{types.UID(labels[kubetypes.KubernetesPodUIDLabel]), labels[kubetypes.KubernetesContainerNameLabel]}
}
