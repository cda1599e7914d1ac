//go:build linux

package statskey_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/statskey"
	"github.com/crikit/crikit/statskey/statskeycri"
)

var (
	memory = prometheus.NewDesc("container_memory_working_set_bytes", "Memory in use.", []string{"namespace", "pod", "container"}, nil)
	info   = prometheus.NewDesc("container_info", "Whose figures these are.", []string{"namespace", "pod", "container", "uid"}, nil)
)

// scrape serves the stats from a registry, labelled as the kubelet labels them.
func scrape(stats []*runtimeapi.ContainerStats) (code int, body string) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
		for _, s := range stats {
			key, uid := statskey.FromLabels(s.Attributes.Labels)
			bytes := float64(s.GetMemory().GetWorkingSetBytes().GetValue())
			ch <- prometheus.MustNewConstMetric(memory, prometheus.GaugeValue, bytes, key.Namespace, key.Pod, key.Container)
			ch <- prometheus.MustNewConstMetric(info, prometheus.GaugeValue, 1, key.Namespace, key.Pod, key.Container, uid)
		}
	}))
	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w.Code, w.Body.String()
}

// Red Hat bug 1748073
func TestDuplicateSeries(t *testing.T) {
	rt, ctx := guest.Containerd(t), t.Context()
	// The rival has the greater UID, the later time and the higher attempt, so
	// once it has stopped, only its state can be why it loses.
	current := rt.RunPod(t, "twice", "uid-a-live")
	rival := rt.RunPod(t, "twice", "uid-z-rival")
	currentID := current.Start(t, "app", 0)
	rivalID := rival.Start(t, "app", 3)

	list := func() *runtimeapi.ListContainerStatsResponse {
		resp, err := rt.ListContainerStats(ctx, &runtimeapi.ListContainerStatsRequest{
			Filter: &runtimeapi.ContainerStatsFilter{LabelSelector: map[string]string{"io.kubernetes.pod.name": "twice"}},
		})
		if err != nil || len(resp.Stats) != 2 {
			t.Fatalf("want the stats of both incarnations, got %v, %v", resp, err)
		}
		return resp
	}
	faultThenFix := func(wantUID string) {
		t.Helper()
		stats := list().Stats
		if code, body := scrape(stats); code != http.StatusInternalServerError || !strings.Contains(body, "collected before with the same name and label values") {
			t.Fatalf("without statskey: got %d, want 500 for a duplicate:\n%s", code, body)
		}
		sandboxes, err := rt.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
		if err != nil {
			t.Fatal(err)
		}
		containers, err := rt.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
		if err != nil {
			t.Fatal(err)
		}
		kept, _ := statskeycri.NewIndex(sandboxes.Items, containers.Containers).ContainerStats(stats, statskey.Options{})
		code, body := scrape(kept)
		if code != http.StatusOK || strings.Count(body, "container_info{") != 1 || !strings.Contains(body, `uid="`+wantUID+`"`) ||
			kept[0].GetMemory().GetWorkingSetBytes().GetValue() == 0 {
			t.Fatalf("with statskey: got %d, want 200 with the figures of %s:\n%s", code, wantUID, body)
		}
		t.Logf("500 without statskey; with it 200:\n%s", body)
	}
	intercepted := func() []*runtimeapi.ContainerStats {
		interceptor, err := statskeycri.NewInterceptor(rt.Server(), statskeycri.Options{ListTimeout: guest.Patience}) //nolint:staticcheck // The deprecated adapter is under test.
		if err != nil {
			t.Fatal(err)
		}
		resp, err := interceptor.UnaryServerInterceptor()(ctx, nil,
			&grpc.UnaryServerInfo{FullMethod: runtimeapi.RuntimeService_ListContainerStats_FullMethodName},
			func(context.Context, any) (any, error) { return list(), nil })
		if err != nil {
			t.Fatal(err)
		}
		return resp.(*runtimeapi.ListContainerStatsResponse).Stats
	}

	// While both run, only the clock can choose, and eviction must see both.
	faultThenFix("uid-z-rival")
	if stats := intercepted(); len(stats) != 2 {
		t.Errorf("the interceptor left %d of two live UIDs", len(stats))
	}

	if _, err := rt.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: rival.ID}); err != nil {
		t.Fatal(err)
	}
	rt.WaitFor(t, rivalID, runtimeapi.ContainerState_CONTAINER_EXITED)
	faultThenFix("uid-a-live")
	if stats := intercepted(); len(stats) != 1 || stats[0].Attributes.Id != currentID {
		t.Errorf("the interceptor left %v, want %s alone", stats, currentID)
	}
}
