package cri

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/group"
)

// Lister is what a [Node] asks of the runtime.
type Lister interface {
	ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error)
	ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error)
}

// Node is one runtime, as the fixes know it.
type Node struct {
	Settings
	// Group owns the goroutines of the node and of its fixes.
	Group *group.Group
	// Containers and Sandboxes are by pod UID. InSandbox holds the containers
	// that a sandbox's status showed, by the sandbox's ID.
	Containers, Sandboxes, InSandbox Memory

	runtime Lister
	ticks   atomic.Uint64

	mu      sync.Mutex
	overdue []question // those that were given up and have not returned
}

// NewNode returns a node that remembers nothing yet.
func NewNode(runtime Lister, settings Settings) *Node {
	settings.LookupTimeout = cmp.Or(settings.LookupTimeout, 5*time.Second)
	return &Node{Settings: settings, Group: group.New(), runtime: runtime}
}

// tick returns a tick that is later than all before.
func (n *Node) tick() Tick { return Tick(n.ticks.Add(1)) }

// Removed notes the removal of a container, or of a sandbox with its containers.
func (n *Node) Removed(id string) {
	if id == "" {
		return
	}
	for _, m := range []*Memory{&n.Containers, &n.Sandboxes, &n.InSandbox} {
		m.remove(n.tick(), id)
	}
}

// Close cancels the node's goroutines, and waits for them as long as for a lookup.
func (n *Node) Close() error { return n.Group.Close(n.LookupTimeout) }

// MemoryOf returns the memory that holds records of the same kind as r.
func (n *Node) MemoryOf(r Record) *Memory {
	if r.IsSandbox {
		return &n.Sandboxes
	}
	return &n.Containers
}
