package lifecycletest

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// RuntimeOptions configures a [Runtime]. The zero value imitates containerd 2.
type RuntimeOptions struct {
	// Flavor is the runtime to imitate.
	Flavor Flavor
	// Manners is used if Flavor is left zero.
	//
	// Deprecated: Use Flavor.
	Manners Manners
	// LogFiles makes an empty file at each container's log path, in a folder
	// that must exist. [CRIO] makes it as the creation begins, and the others
	// when the container starts. None removes it. A kubelet that sees no
	// container takes the next attempt from these files.
	LogFiles bool
}

// Runtime is a fake CRI runtime. Call its RuntimeServiceServer and
// ImageServiceServer methods directly, or put it behind gRPC with [Start] or
// [Serve]; on a socket, the kubelet's own code and crictl run on it. It is safe
// for concurrent use and owns no goroutine.
//
// Sandboxes get the IDs s1, s2, ... and containers c1, c2, ...; a refused
// creation uses up an ID. Listings are shuffled, as real ones are, in the same
// way on every run. Processes are imaginary: one lives from StartContainer until
// it is stopped or told to [Runtime.Exit].
//
// The image "localhost/test:1" is present from the start, and any other can be
// pulled. A container is created whether or not its image is present.
type Runtime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	runtimeapi.UnimplementedImageServiceServer
	flavor   Flavor
	logFiles bool
	tap      tap

	mu         sync.Mutex
	sandboxes  []*sandbox
	containers []*container
	orphans    []string             // removed containers whose process lives on
	strays     []string             // containers whose creation a restart of CRI-O cut short
	names      map[string]*creation // by reserved name, including those under way
	images     []image
	lastID     map[string]int // by prefix
	lastIP     netip.Addr
	shuffle    *rand.Rand
	clockStep  time.Duration
	lastTick   int64
	watchers   map[chan *runtimeapi.ContainerEventResponse]struct{}
	restarted  chan struct{} // closed and replaced by Restart
}

// NewRuntime returns a runtime with no sandboxes. Under testing/synctest, call
// it inside the bubble.
func NewRuntime(opts RuntimeOptions) *Runtime {
	return &Runtime{
		flavor:    cmp.Or(opts.Flavor, opts.Manners),
		logFiles:  opts.LogFiles,
		images:    []image{presentImage},
		names:     map[string]*creation{},
		lastID:    map[string]int{},
		lastIP:    netip.AddrFrom4([4]byte{10, 88, 0, 1}),
		shuffle:   rand.New(rand.NewPCG(1, 2)),
		watchers:  map[chan *runtimeapi.ContainerEventResponse]struct{}{},
		restarted: make(chan struct{}),
	}
}

// Version names the imitated runtime.
func (r *Runtime) Version(ctx context.Context, _ *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return handle(ctx, r, "Version", "", func() (*runtimeapi.VersionResponse, error) {
		name, version := r.flavor.version()
		return &runtimeapi.VersionResponse{Version: "0.1.0", RuntimeName: name, RuntimeVersion: version, RuntimeApiVersion: "v1"}, nil
	})
}

// Status reports that the runtime and the network are ready.
func (r *Runtime) Status(ctx context.Context, _ *runtimeapi.StatusRequest) (*runtimeapi.StatusResponse, error) {
	return handle(ctx, r, "Status", "", func() (*runtimeapi.StatusResponse, error) {
		return &runtimeapi.StatusResponse{Status: &runtimeapi.RuntimeStatus{Conditions: []*runtimeapi.RuntimeCondition{
			{Type: runtimeapi.RuntimeReady, Status: true},
			{Type: runtimeapi.NetworkReady, Status: true},
		}}}, nil
	})
}

// now reads the runtime's wall clock. No two readings are equal, although under
// testing/synctest no time passes between calls.
func (r *Runtime) now() int64 {
	r.lastTick = max(time.Now().UnixNano(), r.lastTick+int64(time.Microsecond))
	return r.lastTick + int64(r.clockStep)
}

func (r *Runtime) newID(prefix string) string {
	r.lastID[prefix]++
	return prefix + strconv.Itoa(r.lastID[prefix])
}

// stamp is when an attempt was created.
type stamp struct {
	attempt   uint32
	createdAt int64
}

// creationTime is the time to record for a new attempt beside its siblings.
func (r *Runtime) creationTime(attempt uint32, siblings []stamp) int64 {
	t := r.now()
	if r.flavor != Strict {
		return t
	}
	for _, s := range siblings {
		if s.attempt < attempt {
			t = max(t, s.createdAt+int64(time.Microsecond))
		}
	}
	for _, s := range siblings {
		if s.attempt > attempt {
			t = min(t, s.createdAt-1)
		}
	}
	return t
}

// listing projects the items that keep accepts, in no useful order.
func listing[T, U any](r *Runtime, items []T, keep func(T) bool, project func(T) U) []U {
	var out []U
	for _, item := range items {
		if keep(item) {
			out = append(out, project(item))
		}
	}
	r.shuffle.Shuffle(len(out), func(i, j int) { out[i], out[j] = out[j], out[i] })
	return out
}

// matches reports whether a filter's field, which may be unset, allows got.
func matches(want, got string) bool { return want == "" || want == got }

func selects(selector, labels map[string]string) bool {
	for k, want := range selector {
		if got, ok := labels[k]; !ok || got != want {
			return false
		}
	}
	return true
}

func clone[M proto.Message](m M) M { return proto.Clone(m).(M) }

func without[T comparable](items []T, item T) []T {
	return slices.DeleteFunc(items, func(other T) bool { return other == item })
}
