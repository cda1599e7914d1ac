//go:build linux

package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-base/metrics"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/kubernetes/pkg/kubelet/metrics/collectors"
	serverstats "k8s.io/kubernetes/pkg/kubelet/server/stats"
)

// fixedSummary builds a new summary for each call, as the kubelet's does.
type fixedSummary struct {
	serverstats.ResourceAnalyzer
	pods []statsapi.PodStats
	err  error
}

func (f fixedSummary) GetCPUAndMemoryStats(context.Context) (*statsapi.Summary, error) {
	return &statsapi.Summary{Pods: slices.Clone(f.pods)}, f.err
}

// podStats has one container named "app" for each figure of memory. Each is
// started and sampled at its own time, so that a registry would accept them all.
func podStats(name, uid string, started int64, memory ...uint64) statsapi.PodStats {
	pod := statsapi.PodStats{PodRef: statsapi.PodReference{Name: name, Namespace: "default", UID: uid}}
	if started != 0 {
		pod.StartTime = metav1.Unix(started, 0)
	}
	for _, bytes := range memory {
		at := metav1.Unix(started+int64(bytes), 0)
		pod.Memory = &statsapi.MemoryStats{Time: at, WorkingSetBytes: &bytes}
		pod.Containers = append(pod.Containers, statsapi.ContainerStats{Name: "app", StartTime: at, Memory: pod.Memory})
	}
	return pod
}

// scrape returns the sorted values of a metric at /metrics/resource.
func scrape(provider serverstats.SummaryProvider, metric string) (values []string) {
	registry := metrics.NewKubeRegistry()
	registry.CustomMustRegister(collectors.NewResourceMetricsCollector(provider))
	w := httptest.NewRecorder()
	metrics.HandlerFor(registry, metrics.HandlerOpts{ErrorHandling: metrics.ContinueOnError}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics/resource", nil))
	for line := range strings.Lines(w.Body.String()) {
		if strings.HasPrefix(line, metric) {
			values = append(values, strings.Fields(line)[1])
		}
	}
	slices.Sort(values)
	return values
}

func TestSummaryWrapperKeepsOnlyTheLivePod(t *testing.T) {
	dead := func(uid types.UID) bool { return uid == "dead" }
	// The series to keep has the value 2. That of the other pod has 3.
	for name, pods := range map[string][]statsapi.PodStats{
		"dead pod is older":    {podStats("web", "dead", 100, 1), podStats("web", "live", 200, 2)},
		"clock stepped back":   {podStats("web", "dead", 300, 1), podStats("web", "live", 200, 2)},
		"live pod has no time": {podStats("web", "dead", 100, 1), podStats("web", "live", 0, 2)},
		"both are alive":       {podStats("web", "old", 100, 1), podStats("web", "live", 200, 2)},
		"one pod twice":        {podStats("web", "live", 100, 1), podStats("web", "live", 200, 2)},
		"one container twice":  {podStats("web", "live", 200, 1, 2)},
	} {
		provider := fixedSummary{pods: append(pods, podStats("db", "other", 100, 3))}
		if got := scrape(provider, "container_memory_working_set_bytes"); !slices.Equal(got, []string{"1", "2", "3"}) {
			t.Errorf("%s: the stock collector gave %v, want the duplicate too", name, got)
		}
		for _, metric := range []string{"container_memory_working_set_bytes", "pod_memory_working_set_bytes"} {
			if got := scrape(uniqueSeries{provider, dead}, metric); !slices.Equal(got, []string{"2", "3"}) {
				t.Errorf("%s: %s is %v, want [2 3]", name, metric, got)
			}
		}
	}
	if got := scrape(uniqueSeries{fixedSummary{err: errors.New("no stats")}, dead}, "resource_scrape_error"); !slices.Equal(got, []string{"1"}) {
		t.Errorf("resource_scrape_error is %v after a failure, want 1", got)
	}
}
