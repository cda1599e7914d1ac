package kubelet_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	cadvisorv2 "github.com/google/cadvisor/info/v2"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-base/metrics"
	internalapi "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	cadvisortest "k8s.io/kubernetes/pkg/kubelet/cadvisor/testing"
	containertest "k8s.io/kubernetes/pkg/kubelet/container/testing"
	"k8s.io/kubernetes/pkg/kubelet/metrics/collectors"
	serverstats "k8s.io/kubernetes/pkg/kubelet/server/stats"
	"k8s.io/kubernetes/pkg/kubelet/stats"
	"k8s.io/utils/ptr"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/statskey/statskeycri"
)

// rootOnly is a cAdvisor that knows no container.
type rootOnly struct{ cadvisortest.Fake }

func (*rootOnly) ContainerInfoV2(string, cadvisorv2.RequestOptions) (map[string]cadvisorv2.ContainerInfo, error) {
	return map[string]cadvisorv2.ContainerInfo{"/": {}}, nil
}

type noVolumes struct{ serverstats.ResourceAnalyzer }

func (noVolumes) GetPodVolumeStats(types.UID) (serverstats.PodVolumeStats, bool) {
	return serverstats.PodVolumeStats{}, false
}

// scrapeLogSizes serves /metrics from the kubelet's stats provider and log collector.
// fromCRI is the feature gate PodAndContainerStatsFromCRI.
func scrapeLogSizes(service internalapi.RuntimeService, fromCRI bool) *httptest.ResponseRecorder {
	host := stats.NewFakeHostStatsProvider(&containertest.FakeOS{})
	provider := stats.NewCRIStatsProvider(&rootOnly{}, noVolumes{}, nil, service, nil, host, fromCRI, nil)
	registry := metrics.NewKubeRegistry()
	registry.CustomMustRegister(collectors.NewLogMetricsCollector(func(ctx context.Context) ([]statsapi.PodStats, error) {
		pods, err := provider.ListPodStats(ctx)
		for _, pod := range pods {
			for i := range pod.Containers {
				pod.Containers[i].Logs = &statsapi.FsStats{UsedBytes: ptr.To[uint64](1)} // the fake has no log files
			}
		}
		return pods, err
	}))
	w := httptest.NewRecorder()
	metrics.HandlerFor(registry, metrics.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w
}

// kubernetes/kubernetes#137724
func TestTwoRunningInstancesDoNotBreakMetrics(t *testing.T) {
	for _, fromCRI := range []bool{false, true} {
		t.Run(fmt.Sprint("PodAndContainerStatsFromCRI=", fromCRI), func(t *testing.T) {
			r, pod := newRuntime(lifecycletest.Containerd), lifecycletest.Pod{Name: "web"}
			sandbox, err := r.RunPodSandbox(t.Context(), pod.RunRequest(0))
			must(t, err)
			for attempt := range 2 {
				created, err := r.CreateContainer(t.Context(), pod.CreateRequest(sandbox.PodSandboxId, "app", attempt))
				must(t, err)
				_, err = r.StartContainer(t.Context(), &runtimeapi.StartContainerRequest{ContainerId: created.ContainerId})
				must(t, err)
			}

			service := newNode(t, r, nodeOptions{with: stock}).service
			if got := scrapeLogSizes(service, fromCRI); got.Code != http.StatusInternalServerError {
				t.Errorf("the stock kubelet answers %d, so the fault did not show: %s", got.Code, got.Body)
			}
			got := scrapeLogSizes(statskeycri.WrapRuntime(service, statskeycri.Options{}), fromCRI)
			if got.Code != http.StatusOK || strings.Count(got.Body.String(), `container="app"`) != 1 {
				t.Errorf("got %d, want 200 with one series: %s", got.Code, got.Body)
			}
		})
	}
}
