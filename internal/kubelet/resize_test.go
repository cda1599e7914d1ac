package kubelet_test

import (
	"testing"
	"testing/synctest"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// The kubelet records a container's resources as applied before it asks for the
// container, so it never corrects one that was made from an older request.
func TestResizeDuringASlowCreationTakesEffect(t *testing.T) {
	for _, with := range []integration{stock, intercepted} {
		t.Run(string(with), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, pod := newRuntime(lifecycletest.Containerd), withMemory(newPod("app"), 256<<20)
				n := newNode(t, r, nodeOptions{with: with, inMemory: true})
				r.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: 3 * time.Minute})
				if n.sync(pod) == nil {
					t.Fatal("the creation was not slow")
				}
				pod = withMemory(pod, 1<<30)
				for range 30 {
					time.Sleep(retryPeriod)
					n.mustSync(pod)
				}
				status, err := r.ContainerStatus(t.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: r.Live()[0]})
				must(t, err)
				if got := status.Status.Resources.Linux.MemoryLimitInBytes; got != 1<<30 {
					t.Errorf("the pod asks for 1024 MiB, and after 30 syncs its container has %d MiB", got>>20)
				}
			})
		})
	}
}
