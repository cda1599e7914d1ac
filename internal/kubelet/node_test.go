package kubelet_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	cadvisorapi "github.com/google/cadvisor/info/v1"
	"go.opentelemetry.io/otel/trace/noop"
	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/flowcontrol"
	internalapi "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"
	_ "k8s.io/kubernetes/pkg/apis/core/install" // for references to pods in events
	"k8s.io/kubernetes/pkg/kubelet/allocation"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	kubecontainer "k8s.io/kubernetes/pkg/kubelet/container"
	containertest "k8s.io/kubernetes/pkg/kubelet/container/testing"
	"k8s.io/kubernetes/pkg/kubelet/kuberuntime"
	"k8s.io/kubernetes/pkg/kubelet/logs"
	"k8s.io/kubernetes/pkg/kubelet/pleg"
	proberesults "k8s.io/kubernetes/pkg/kubelet/prober/results"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func TestMain(m *testing.M) {
	showLog := flag.Bool("klog", false, "show the kubelet's log")
	if flag.Parse(); !*showLog {
		klog.SetLogger(logr.Discard())
	}
	// One of these sleeps to limit the rate of errors, by the real clock.
	utilruntime.ErrorHandlers = nil
	os.Exit(m.Run())
}

func full() bool { return os.Getenv("CRIKIT_FULL") != "" }

func count(quick, whole int) int {
	if full() {
		return whole
	}
	return quick
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// integration is how crikit gets between the kubelet and the runtime.
type integration string

const (
	stock       integration = "stock"
	wrapped     integration = "WrapRuntime"
	intercepted integration = "interceptor"
)

var fixes = []integration{wrapped, intercepted}

type nodeOptions struct {
	with integration
	// inMemory replaces cri-client and its socket, for testing/synctest.
	inMemory bool
	// unary edits what the runtime answers.
	unary []grpc.UnaryServerInterceptor
}

// node is the kubelet's own code on a runtime.
type node struct {
	t          *testing.T
	service    internalapi.RuntimeService
	manager    kubecontainer.Runtime
	podWorkers podWorkers
	cache      kubecontainer.Cache
	pleg       pleg.PodLifecycleEventGenerator
	relist     func()
	backOff    *flowcontrol.Backoff // of crash loops; nil for none
}

func newNode(t *testing.T, runtime runtimeapi.RuntimeServiceServer, opts nodeOptions) *node {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "kubelet") // TMPDIR may be too long for a socket
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })

	server := lifecycletest.ServerOptions{Unary: opts.unary}
	if opts.with == intercepted {
		interceptor, err := crikit.NewInterceptor(runtime, crikit.Options{})
		must(t, err)
		t.Cleanup(func() { interceptor.Close() })
		server.Unary = append(server.Unary, interceptor.UnaryServerInterceptor())
		server.Stream = append(server.Stream, interceptor.StreamServerInterceptor())
	}
	n := &node{t: t}
	var images internalapi.ImageManagerService
	if opts.inMemory {
		n.service, images = connectInMemory(lifecycletest.Start(t, runtime, server).Conn)
	} else {
		server.Socket = filepath.Join(dir, "s")
		lifecycletest.Start(t, runtime, server)
		n.service, images = connect(t, server.Socket)
	}
	if opts.with == wrapped {
		n.wrapRuntime()
	}

	n.manager = newRuntimeManager(t, managerParts{
		dir: dir, service: n.service, images: images, podWorkers: &n.podWorkers, allocations: newAllocations(),
		os: &containertest.FakeOS{}, helper: &containertest.FakeRuntimeHelper{}, logs: logs.NewStubContainerLogManager(),
	})
	n.restart()
	return n
}

// managerParts is what the kubelet's runtime manager is made from.
type managerParts struct {
	dir         string
	service     internalapi.RuntimeService
	images      internalapi.ImageManagerService
	podWorkers  *podWorkers
	allocations allocation.Manager
	os          kubecontainer.OSInterface
	helper      kubecontainer.RuntimeHelper
	logs        logs.ContainerLogManager
}

func newRuntimeManager(t *testing.T, p managerParts) kubecontainer.Runtime {
	t.Helper()
	const serializePulls = false // the serial puller's goroutine never ends
	manager, _, err := kuberuntime.NewKubeGenericRuntimeManager(t.Context(), &record.FakeRecorder{},
		proberesults.NewManager(), proberesults.NewManager(), proberesults.NewManager(),
		filepath.Join(p.dir, "root"), filepath.Join(p.dir, "logs"), &cadvisorapi.MachineInfo{MemoryCapacity: 8 << 30},
		p.podWorkers, 110, p.os, p.helper, nil,
		newBackOff(), serializePulls, nil, 0, 0, "NeverVerify", nil, "", "",
		ptr.To(false), true, metav1.Duration{Duration: 100 * time.Millisecond},
		p.service, p.images, withPodCgroups{cm.NewFakeContainerManager()}, p.logs, nil, p.allocations,
		false, "", func() v1.ResourceList { return nil }, 0.9, noPullTimes{}, noop.NewTracerProvider(), nil, nil)
	must(t, err)
	return manager
}

// newAllocations returns the kubelet's record of the resources that it has applied.
func newAllocations() allocation.Manager {
	return allocation.NewInMemoryManager(cm.NewFakeContainerManager(), nil, nil, nil, nil, nil)
}

// withPodCgroups gives each pod a cgroup to read, which a resize needs.
type withPodCgroups struct{ cm.ContainerManager }

func (c withPodCgroups) NewPodContainerManager() cm.PodContainerManager {
	return podCgroups{c.ContainerManager.NewPodContainerManager()}
}

type podCgroups struct{ cm.PodContainerManager }

func (podCgroups) GetPodCgroupConfig(*v1.Pod, v1.ResourceName) (*cm.ResourceConfig, error) {
	return &cm.ResourceConfig{Memory: ptr.To[int64](1)}, nil
}

// wrapRuntime is the first snippet of the manual, where klet is the Kubelet.
func (n *node) wrapRuntime() {
	klet, kubeDeps := n, struct{ RemoteRuntimeService internalapi.RuntimeService }{n.service}

	wrapper, closer, err := lifecyclecri.WrapRuntime(kubeDeps.RemoteRuntimeService, lifecyclecri.Options{
		PodDeleted: func(uid string) bool { return klet.podWorkers.IsPodTerminationRequested(types.UID(uid)) },
		OnEvent:    func(ctx context.Context, e lifecyclecri.Event) { klog.FromContext(ctx).Info("crikit", "event", e) },
	})

	must(n.t, err)
	n.t.Cleanup(func() { closer.Close() })
	n.service = wrapper
}

// newBackOff has the kubelet's defaults for crash loops.
func newBackOff() *flowcontrol.Backoff {
	return flowcontrol.NewBackOff(10*time.Second, 5*time.Minute)
}

type noPullTimes struct{}

func (noPullTimes) RecordImageStartedPulling(types.UID)  {}
func (noPullTimes) RecordImageFinishedPulling(types.UID) {}

// podWorkers answers what the runtime manager asks about deleted pods.
type podWorkers struct{ deleted sync.Map }

func (p *podWorkers) IsPodTerminationRequested(uid types.UID) bool {
	_, ok := p.deleted.Load(uid)
	return ok
}

func (p *podWorkers) ShouldPodContentBeRemoved(uid types.UID) bool {
	return p.IsPodTerminationRequested(uid)
}

func (p *podWorkers) ShouldPodRuntimeBeRemoved(uid types.UID) bool {
	return p.IsPodTerminationRequested(uid)
}

var relistEachSecond = pleg.RelistDuration{RelistPeriod: time.Second, RelistThreshold: 3 * time.Minute}

// restart forgets what the kubelet had cached.
func (n *node) restart() {
	n.cache = kubecontainer.NewCache()
	generic := pleg.NewGenericPLEG(logr.Discard(), n.manager, make(chan *pleg.PodLifecycleEvent, 1000), ptr.To(relistEachSecond), n.cache, clock.RealClock{})
	n.pleg, n.relist = generic, generic.(*pleg.GenericPLEG).Relist
}

// sync is one relist, and one SyncPod on the status that the PLEG cached.
func (n *node) sync(pod *v1.Pod) error {
	n.relist()
	status, err := n.cache.Get(pod.UID)
	if err != nil {
		return err
	}
	return n.syncPod(pod, status)
}

func (n *node) syncPod(pod *v1.Pod, status *kubecontainer.PodStatus) error {
	backOff := n.backOff
	if backOff == nil {
		backOff = newBackOff()
	}
	return syncError(n.manager.SyncPod(n.t.Context(), pod, status, nil, backOff))
}

func syncError(result kubecontainer.PodSyncResult) error {
	errs := []error{result.SyncError}
	for _, r := range result.SyncResults {
		if r.Error != nil {
			errs = append(errs, fmt.Errorf("%w: %s", r.Error, r.Message))
		}
	}
	return errors.Join(errs...)
}

func (n *node) mustSync(pod *v1.Pod) {
	n.t.Helper()
	must(n.t, n.sync(pod))
}

func (n *node) status(pod *v1.Pod) *kubecontainer.PodStatus {
	n.t.Helper()
	status, err := n.manager.GetPodStatus(n.t.Context(), pod.UID, pod.Name, pod.Namespace)
	must(n.t, err)
	return status
}

// terminate deletes a pod, and kills it as SyncTerminatingPod does.
func (n *node) terminate(pod *v1.Pod) error {
	n.podWorkers.deleted.Store(pod.UID, true)
	return n.manager.KillPod(n.t.Context(), pod, kubecontainer.ConvertPodStatusToRunningPod(n.manager.Type(), n.status(pod)), nil)
}

// defaultGCPolicy is the kubelet's.
var defaultGCPolicy = kubecontainer.GCPolicy{MaxPerPodContainer: 1, MaxContainers: -1}

func (n *node) collectGarbage() error {
	return n.manager.GarbageCollect(n.t.Context(), defaultGCPolicy, true, false)
}
