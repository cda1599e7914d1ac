// Package fakenode is the harness of the interceptors' tests: a fake runtime
// behind real gRPC. It uses only the public API, so that those tests hold however
// the interceptors are built.
package fakenode

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// Node is a fake runtime and the server in front of it. The runtime's IDs count
// up: s1, s2 and c1, c2.
//
// The methods that are named after a CRI call go through the server and its
// interceptors. The others arrange the runtime's state directly, as another
// client would.
type Node struct {
	*testing.T
	*lifecycletest.Server // nil until Serve or Intercept
	Runtime               *lifecycletest.Runtime

	pods map[string]lifecycletest.Pod // by sandbox ID

	mu     sync.Mutex
	events []string
}

// New returns a node with an empty runtime and no server.
func New(t *testing.T, flavor lifecycletest.Flavor) *Node {
	runtime := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: flavor})
	return &Node{T: t, Runtime: runtime, pods: map[string]lifecycletest.Pod{}}
}

// Serve replaces the node's server.
func (n *Node) Serve(server runtimeapi.RuntimeServiceServer, opts lifecycletest.ServerOptions) {
	opts.ListStreams = true
	n.Server = lifecycletest.Start(n, server, opts)
}

// Interceptor is any of crikit's interceptors.
type Interceptor interface {
	UnaryServerInterceptor() grpc.UnaryServerInterceptor
	StreamServerInterceptor() grpc.StreamServerInterceptor
	Close() error
}

// Intercept serves the runtime behind interceptors, outermost first, and closes
// them when the test ends.
func (n *Node) Intercept(interceptors ...Interceptor) {
	var opts lifecycletest.ServerOptions
	for _, i := range interceptors {
		opts.Unary = append(opts.Unary, i.UnaryServerInterceptor())
		opts.Stream = append(opts.Stream, i.StreamServerInterceptor())
	}
	n.Serve(n.Runtime, opts)
	for _, i := range interceptors {
		n.Cleanup(func() { n.Must(i.Close()) })
	}
}

// Must ends the test on an error.
func (n *Node) Must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

// Sandbox runs a sandbox and returns its ID.
func (n *Node) Sandbox(pod lifecycletest.Pod, attempt int) string {
	n.Helper()
	resp, err := n.Runtime.RunPodSandbox(n.Context(), pod.RunRequest(attempt))
	n.Must(err)
	n.pods[resp.PodSandboxId] = pod
	return resp.PodSandboxId
}

// StopSandbox stops a sandbox and its containers.
func (n *Node) StopSandbox(id string) {
	n.Helper()
	_, err := n.Runtime.StopPodSandbox(n.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: id})
	n.Must(err)
}

// Request returns the request for a container in a sandbox that Sandbox ran.
func (n *Node) Request(sandbox, name string, attempt int) *runtimeapi.CreateContainerRequest {
	return n.pods[sandbox].CreateRequest(sandbox, name, attempt)
}

// Create creates a container in a sandbox that Sandbox ran, and returns its ID.
func (n *Node) Create(sandbox, name string, attempt int, edits ...func(*runtimeapi.ContainerConfig)) string {
	n.Helper()
	req := n.Request(sandbox, name, attempt)
	for _, edit := range edits {
		edit(req.Config)
	}
	resp, err := n.Runtime.CreateContainer(n.Context(), req)
	n.Must(err)
	return resp.ContainerId
}

// Start is Create for a container that runs.
func (n *Node) Start(sandbox, name string, attempt int, edits ...func(*runtimeapi.ContainerConfig)) string {
	n.Helper()
	id := n.Create(sandbox, name, attempt, edits...)
	_, err := n.Runtime.StartContainer(n.Context(), &runtimeapi.StartContainerRequest{ContainerId: id})
	n.Must(err)
	return id
}

// StartExited is Start for a container that has exited since, with the code 1.
func (n *Node) StartExited(sandbox, name string, attempt int) string {
	n.Helper()
	id := n.Start(sandbox, name, attempt)
	n.Must(n.Runtime.Exit(id, 1))
	return id
}

// StartUnknown is Start for the worst container in unknown state: it stays unknown
// after a stop, and its process outlives a removal that no stop came before.
func (n *Node) StartUnknown(sandbox, name string, attempt int, edits ...func(*runtimeapi.ContainerConfig)) string {
	n.Helper()
	id := n.Start(sandbox, name, attempt, edits...)
	n.Must(n.Runtime.MakeUnknown(id, lifecycletest.UnknownOptions{Persist: true, Orphan: true}))
	return id
}

// Misdate leaves attempt 1 of the container "app" exited, and dated an hour after
// attempt 2, which runs.
func (n *Node) Misdate(sandbox string) {
	n.Helper()
	n.StartExited(sandbox, "app", 1)
	n.Runtime.StepClock(-time.Hour)
	n.Start(sandbox, "app", 2)
}

// Record keeps the text of an event for WantEvents.
func (n *Node) Record(event string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.events = append(n.events, event)
}

// WantEvents compares the events that were recorded since it was last called.
func (n *Node) WantEvents(want ...string) {
	n.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Equal(n.events, want) {
		n.Errorf("events:\n%s\nwant:\n%s", strings.Join(n.events, "\n"), strings.Join(want, "\n"))
	}
	n.events = nil
}

// WantCalls compares the runtime's calls of some methods with a list such as
// "StopContainer c1, RemoveContainer c1".
func (n *Node) WantCalls(want string, methods ...string) {
	n.Helper()
	var calls []string
	for _, call := range n.Runtime.Calls(methods...) {
		calls = append(calls, strings.TrimSpace(call.Method+" "+call.ID))
	}
	if got := strings.Join(calls, ", "); got != want {
		n.Errorf("calls = %q, want %q", got, want)
	}
}

// WantError checks an error's gRPC code and a part of its text.
func (n *Node) WantError(err error, code codes.Code, text string) {
	n.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), text) {
		n.Errorf("got %v, want %v with %q", err, code, text)
	}
}

// ErrOf drops a call's result.
func ErrOf[T any](_ T, err error) error { return err }
