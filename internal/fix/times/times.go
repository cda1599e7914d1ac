// Package times makes the creation times that a runtime reports agree with the
// attempts. The kubelet takes the container with the latest time for the latest
// attempt. After the clock has stepped back it picks the wrong one, asks for an
// attempt that exists, and gets a name conflict for ever.
package times

import (
	"context"
	"maps"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
)

// Runtime is what the fix asks of the runtime, besides listings.
type Runtime interface {
	ContainerStatus(context.Context, *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error)
	PodSandboxStatus(context.Context, *runtimeapi.PodSandboxStatusRequest) (*runtimeapi.PodSandboxStatusResponse, error)
}

// Settings are the fix's switches.
type Settings struct {
	// Disable changes no answer. The node still remembers the listings.
	Disable bool
	// DisableRefresh never lists an exited container as created.
	DisableRefresh bool
}

// Fix corrects the answers of one runtime.
type Fix struct {
	node     *cri.Node
	runtime  Runtime
	settings Settings

	mu         sync.Mutex
	corrected  map[string]*correction // by ID; empty on a healthy node
	refreshes  map[string]int         // by container ID, the listings still to show it as created
	timestamps map[string]int64       // by pod UID, the last one reported
}

// correction is what is kept about a record whose time was wrong or missing.
type correction struct {
	isSandbox bool
	emitted   map[string]bool // the kinds of event that are not to be repeated
	createdAt int64           // from its status, if its listing has none
	askedAt   time.Time       // when that status was last asked for
}

// New returns the fix for a node's runtime.
func New(node *cri.Node, runtime Runtime, settings Settings) *Fix {
	return &Fix{
		node: node, runtime: runtime, settings: settings,
		corrected: map[string]*correction{}, refreshes: map[string]int{}, timestamps: map[string]int64{},
	}
}

// Forget drops what is kept about a container or sandbox that has been removed.
func (f *Fix) Forget(id string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.corrected, id)
}

// forgetUnlisted drops what is kept about the sandboxes, or the containers, that a
// listing of the whole node lacks.
func (f *Fix) forgetUnlisted(listing cri.Pods, isSandbox bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if isSandbox {
		maps.DeleteFunc(f.timestamps, func(uid string, _ int64) bool { return listing[uid] == nil })
	}
	if len(f.corrected) == 0 {
		return
	}
	listed := map[string]bool{}
	for _, records := range listing {
		for _, r := range records {
			listed[r.ID] = true
		}
	}
	maps.DeleteFunc(f.corrected, func(id string, c *correction) bool { return c.isSandbox == isSandbox && !listed[id] })
}

// update calls change, under the lock, with what is kept about a record.
func (f *Fix) update(r cri.Record, change func(*correction)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.corrected[r.ID] == nil {
		f.corrected[r.ID] = &correction{isSandbox: r.IsSandbox, emitted: map[string]bool{}}
	}
	change(f.corrected[r.ID])
}

// emitOnce emits an event unless one of its kind has come for the same record.
func (f *Fix) emitOnce(ctx context.Context, call *cri.Call, e cri.Event) {
	var seen bool
	f.update(e.About, func(c *correction) {
		seen = c.emitted[e.Kind]
		c.emitted[e.Kind] = true
	})
	if !seen {
		call.Emit(ctx, e)
	}
}
