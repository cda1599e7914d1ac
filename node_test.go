//go:build go1.25

package crikit_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

const (
	patience    = fakenode.Patience
	lookupLimit = 5 * time.Second // the default
	hang        = 3 * time.Hour
)

var web = lifecycletest.Pod{Name: "web"}

// node is the shared harness with the root's interceptor and a fake kubelet.
// Calls made on rt go behind the interceptor's back.
type node struct {
	*fakenode.Node
	rt          *lifecycletest.Runtime
	interceptor *crikit.Interceptor
	kubelet     *lifecycletest.Kubelet

	mu     sync.Mutex
	events []crikit.Event
}

func onNode(t *testing.T, flavor lifecycletest.Flavor, opts crikit.Options, test func(*node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		n := bareNode(t, flavor)
		n.intercept(n.rt, opts)
		test(n)
	})
}

// bareNode has no interceptor yet.
func bareNode(t *testing.T, flavor lifecycletest.Flavor) *node {
	n := &node{Node: fakenode.New(t, flavor)}
	n.rt = n.Runtime
	t.Cleanup(func() { time.Sleep(hang) }) // for the calls that ignore their context
	n.serve(n.rt, lifecycletest.ServerOptions{})
	return n
}

func (n *node) serve(server runtimeapi.RuntimeServiceServer, opts lifecycletest.ServerOptions) {
	n.Serve(server, opts)
	n.kubelet = lifecycletest.NewKubelet(n.Client, lifecycletest.KubeletOptions{})
}

// intercept puts a new interceptor in front of a server.
func (n *node) intercept(server runtimeapi.RuntimeServiceServer, opts crikit.Options, inner ...grpc.UnaryServerInterceptor) {
	opts.OnEvent = func(_ context.Context, e crikit.Event) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.events = append(n.events, e)
	}
	interceptor, err := crikit.NewInterceptor(server, opts)
	n.must(err)
	n.interceptor = interceptor
	n.serve(server, lifecycletest.ServerOptions{
		Unary:  append([]grpc.UnaryServerInterceptor{interceptor.UnaryServerInterceptor()}, inner...),
		Stream: []grpc.StreamServerInterceptor{interceptor.StreamServerInterceptor()},
	})
	n.Cleanup(func() { _ = interceptor.Close() })
}

// behindProxy is intercept for a runtime that is reached over gRPC, so that a call
// to it ends with its context whatever the runtime does.
func (n *node) behindProxy(opts crikit.Options) {
	n.intercept(remote{n.rt, lifecycletest.Start(n, n.rt, lifecycletest.ServerOptions{}).Client}, opts)
}

type remote struct {
	*lifecycletest.Runtime
	client runtimeapi.RuntimeServiceClient
}

func (r remote) CreateContainer(ctx context.Context, req *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	return r.client.CreateContainer(ctx, req)
}

func (r remote) StartContainer(ctx context.Context, req *runtimeapi.StartContainerRequest) (*runtimeapi.StartContainerResponse, error) {
	return r.client.StartContainer(ctx, req)
}

func (r remote) ListPodSandbox(ctx context.Context, req *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	return r.client.ListPodSandbox(ctx, req)
}

func (n *node) must(err error) {
	n.Helper()
	n.Must(err)
}

func errOf[T any](_ T, err error) error { return err }

// ctx has the kubelet's deadline.
func (n *node) ctx() context.Context {
	ctx, cancel := context.WithTimeout(n.Context(), patience)
	n.Cleanup(cancel)
	return ctx
}

// sync runs a round of the kubelet. The first for web makes s1 and c1.
func (n *node) sync(pod lifecycletest.Pod) lifecycletest.PodStatus {
	n.Helper()
	st, err := n.kubelet.Sync(n.Context(), pod)
	n.must(err)
	return st
}

func (n *node) create(attempt int) (string, error) {
	resp, err := n.Client.CreateContainer(n.ctx(), web.CreateRequest("s1", "app", attempt))
	return resp.GetContainerId(), err
}

func (n *node) list() map[string]*runtimeapi.Container {
	n.Helper()
	resp, err := n.Client.ListContainers(n.ctx(), &runtimeapi.ListContainersRequest{})
	n.must(err)
	byID := map[string]*runtimeapi.Container{}
	for _, c := range resp.GetContainers() {
		byID[c.GetId()] = c
	}
	return byID
}

func (n *node) createdAt(id string) int64 {
	n.Helper()
	resp, err := n.Client.ContainerStatus(n.ctx(), &runtimeapi.ContainerStatusRequest{ContainerId: id})
	n.must(err)
	return resp.GetStatus().GetCreatedAt()
}

// misdate leaves c1, attempt 0, exited and dated an hour after c2, attempt 1.
func (n *node) misdate() {
	n.sync(web)
	n.must(n.rt.Exit("c1", 1))
	n.rt.StepClock(-time.Hour)
	n.sync(web)
}

// takeEvents returns the events since the last time.
func (n *node) takeEvents() []crikit.Event {
	synctest.Wait()
	n.mu.Lock()
	defer n.mu.Unlock()
	events := n.events
	n.events = nil
	return events
}

// wantEvents compares the events since the last time, each as "kind ID".
func (n *node) wantEvents(want ...string) []crikit.Event {
	n.Helper()
	events := n.takeEvents()
	var got []string
	for _, e := range events {
		got = append(got, strings.TrimSpace(string(e.Kind)+" "+e.ID))
	}
	if !slices.Equal(got, want) {
		n.Fatalf("events = %q, want %q", events, want)
	}
	return events
}

func (n *node) wantError(err error, code codes.Code, text string) {
	n.Helper()
	n.WantError(err, code, text)
}

func (n *node) wantCalls(want int, methods ...string) {
	n.Helper()
	if got := n.rt.Calls(methods...); len(got) != want {
		n.Errorf("calls = %v, want %d", got, want)
	}
}

// callsDuring returns how many calls the runtime gets while f runs.
func (n *node) callsDuring(f func()) int {
	before := len(n.rt.Calls())
	f()
	synctest.Wait()
	return len(n.rt.Calls()) - before
}

func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}
