// Package creation sees a RunPodSandbox or a CreateContainer through.
//
// containerd abandons a creation when its caller leaves, so one that always takes
// longer than the kubelet waits never ends in a pod. The fix carries it on, and
// hands the result to the kubelet's retry (pending.go). Until then a container is
// hidden (hide.go). CRI-O does all that by itself, so there the fix stands back
// (crio.go). On every runtime it deals with whatever holds the name (holders.go).
package creation

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/group"
	"github.com/crikit/crikit/internal/recent"
)

// Runtime is what the fix asks of the runtime. It also uses Version and
// ContainerStatus, if the runtime has them.
type Runtime interface {
	cri.Lister
	StopPodSandbox(context.Context, *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error)
	RemovePodSandbox(context.Context, *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error)
	RemoveContainer(context.Context, *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error)
}

// Namer makes the runtime's names, and fails for metadata that makes none.
type Namer interface {
	Sandbox(*runtimeapi.PodSandboxMetadata) (string, error)
	Container(*runtimeapi.PodSandboxMetadata, *runtimeapi.ContainerMetadata) (string, error)
}

// Settings configure the fix. crikit.Options describes those of the same name.
type Settings struct {
	Namer Namer
	// IsCRIO says that the runtime is CRI-O. Otherwise its Version decides.
	IsCRIO        bool
	CreateTimeout time.Duration

	DisableJoin           bool
	DisableHiding         bool
	DisableConflictErrors bool
	AbortOnCancel         bool

	RemoveExited bool
	// RemoveAfterClockStep removes an exited holder even if a clock step explains
	// the request, because nothing else will free the kubelet.
	RemoveAfterClockStep bool
	// TrustListedExit takes a listing for proof of an exit if the runtime has no
	// ContainerStatus.
	TrustListedExit bool
}

// Fix serves the creations of one runtime.
type Fix struct {
	node     *cri.Node
	runtime  Runtime
	settings Settings

	runtimeName   atomic.Pointer[string] // nil until a Version has been seen
	askingVersion chan struct{}          // full while Version is being asked for

	// madeFrom holds, by name, the last request that may have created something.
	madeFrom recent.Map[string, fingerprint]

	mu       sync.Mutex
	pending  map[containerKey][]*pending
	timeouts recent.Map[containerKey, timeouts] // changed only under mu
	closed   bool
}

// New returns the fix for a node's runtime.
func New(node *cri.Node, runtime Runtime, settings Settings) *Fix {
	return &Fix{
		node: node, runtime: runtime, settings: settings,
		askingVersion: make(chan struct{}, 1), pending: map[containerKey][]*pending{},
	}
}

// RunPodSandbox serves the creation of a sandbox. See [Fix.CreateContainer].
func (f *Fix) RunPodSandbox(ctx context.Context, c *cri.Creation, req *runtimeapi.RunPodSandboxRequest,
	next cri.Handler[*runtimeapi.RunPodSandboxRequest, *runtimeapi.RunPodSandboxResponse],
) (*runtimeapi.RunPodSandboxResponse, error) {
	r, err := f.sandboxRequest(c, req)
	if err != nil {
		return next(ctx, req) // The runtime decides about metadata that makes no name.
	}
	r.send = sender(req, next, (*runtimeapi.RunPodSandboxResponse).GetPodSandboxId)
	res, err := f.create(ctx, r)
	if own, ok := res.reply.(*runtimeapi.RunPodSandboxResponse); ok || err != nil {
		return own, err
	}
	return &runtimeapi.RunPodSandboxResponse{PodSandboxId: res.id}, nil
}

// HandlerPanic is the error of a creation whose handler panicked on a goroutine of
// the fix's while its caller waited. Raise it again on the calling goroutine.
type HandlerPanic struct{ *group.Panic }

// CreateContainer serves the creation of a container. An error of the fix's own is
// a *conflict.ConflictError or a [*HandlerPanic].
func (f *Fix) CreateContainer(ctx context.Context, c *cri.Creation, req *runtimeapi.CreateContainerRequest,
	next cri.Handler[*runtimeapi.CreateContainerRequest, *runtimeapi.CreateContainerResponse],
) (*runtimeapi.CreateContainerResponse, error) {
	r, err := f.containerRequest(c, req)
	if err != nil {
		return next(ctx, req) // The runtime decides about metadata that makes no name.
	}
	r.send = sender(req, next, (*runtimeapi.CreateContainerResponse).GetContainerId)
	res, err := f.create(ctx, r)
	if own, ok := res.reply.(*runtimeapi.CreateContainerResponse); ok || err != nil {
		return own, err
	}
	return &runtimeapi.CreateContainerResponse{ContainerId: res.id}, nil
}

func (f *Fix) create(ctx context.Context, r *request) (result, error) {
	switch {
	case f.node.ReportOnly:
		_ = cri.Check(ctx, r.Call, func(ctx context.Context) error { return f.reportHolder(ctx, r) })
		return f.callRuntime(ctx, r)
	case f.settings.DisableJoin:
		return f.createUnlessHeld(ctx, r)
	case f.standsBack(ctx, r):
		return f.passThrough(ctx, r)
	}
	return f.carryOn(ctx, r)
}

// result is the answer to a request.
type result struct {
	id string
	// reply is the runtime's own, if the request created the ID. It is nil for an
	// ID that existed before.
	reply proto.Message
}

// sender returns a function that passes a request on, and may be called again at
// any time. The first call gets the caller's own message. A handler may write to its
// request, so each later call gets a copy of the message as it came.
func sender[Req, Resp cri.Message](req Req, next cri.Handler[Req, Resp], idOf func(Resp) string) func(context.Context) (result, error) {
	asItCame := proto.Clone(req)
	var calls atomic.Int32
	return func(ctx context.Context) (result, error) {
		own, call := req, calls.Add(1)
		if call > 1 {
			own = proto.Clone(asItCame).(Req)
		}
		resp, err := next(ctx, own)
		if err != nil {
			return result{}, err
		}
		return result{idOf(resp), resp}, nil
	}
}

// callRuntime passes a request on whose name was free, and notes what it asked for.
// The runtime may have carried out a request whose reply was an error.
func (f *Fix) callRuntime(ctx context.Context, r *request) (result, error) {
	res, err := r.send(ctx)
	if !IsConflict(err) {
		f.madeFrom.Set(r.name, r.fingerprint)
	}
	return res, err
}
