package statskey_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/statskey"
	"github.com/crikit/crikit/statskey/statskeycri"
)

// scrape serves one series for each set of values of the labels.
func scrape(labels []string, series [][]string) (code int, body string) {
	desc := prometheus.NewDesc("memory_bytes", "Memory in use.", labels, nil)
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
		for _, values := range series {
			ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, 1, values...)
		}
	}))
	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w.Code, w.Body.String()
}

var names = []string{"namespace", "pod", "container"}

// eachSeed checks that what after holds is always gathered whole, and that what
// before holds is often refused, or the check would show nothing.
func eachSeed(t *testing.T, labels []string, draw func(r *rand.Rand) (before, after [][]string)) {
	rounds, refused := 300, 0
	if os.Getenv("CRIKIT_FULL") != "" {
		rounds = 20_000
	}
	for seed := range rounds {
		before, after := draw(rand.New(rand.NewPCG(uint64(seed), 0)))
		if code, _ := scrape(labels, before); code == http.StatusInternalServerError {
			refused++
		}
		if code, body := scrape(labels, after); code != http.StatusOK || strings.Count(body, "memory_bytes{") != len(after) || len(after) == 0 {
			t.Fatalf("seed %d: %d for %q:\n%s", seed, code, after, body)
		}
	}
	if refused < rounds/2 {
		t.Errorf("only %d of %d inputs were refused without Dedupe", refused, rounds)
	}
}

func TestRegistryGathersWhatDedupeKeeps(t *testing.T) {
	for _, opts := range []statskey.Options{{}, {PerUID: true}} {
		labels := names
		if opts.PerUID {
			labels = []string{"namespace", "pod", "container", "uid"}
		}
		series := func(entries []statskey.Entry) (out [][]string) {
			for _, e := range entries {
				out = append(out, []string{e.Key.Namespace, e.Key.Pod, e.Key.Container, e.UID}[:len(labels)])
			}
			return out
		}
		eachSeed(t, labels, func(r *rand.Rand) (before, after [][]string) {
			pick := func(from ...string) string { return from[r.IntN(len(from))] }
			entries := make([]statskey.Entry, 1+r.IntN(40))
			for i := range entries {
				entries[i] = statskey.Entry{
					Key: statskey.Key{Namespace: pick("a", "b"), Pod: pick("web", "db"), Container: pick("", "app", "log")},
					UID: pick("u1", "u2", ""), ID: pick("c1", "c2"),
					State: statskey.State(r.IntN(3)), PodState: statskey.State(r.IntN(3)),
					Attempt: r.IntN(2), CreatedAt: time.Unix(r.Int64N(3), 0), Usage: r.Uint64N(2),
				}
			}
			kept, _ := statskey.Dedupe(entries, func(e statskey.Entry) statskey.Entry { return e }, opts)
			return series(entries), series(kept)
		})
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var ctx = context.Background()

func start(rt *lifecycletest.Runtime, pod lifecycletest.Pod, sandbox string, attempt int) string {
	id := must(rt.CreateContainer(ctx, pod.CreateRequest(sandbox, "app", attempt))).ContainerId
	must(rt.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: id}))
	return id
}

func index(rt *lifecycletest.Runtime) *statskeycri.Index {
	return statskeycri.NewIndex(
		must(rt.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})).Items,
		must(rt.ListContainers(ctx, &runtimeapi.ListContainersRequest{})).Containers)
}

func TestRegistryGathersDedupedSandboxMetrics(t *testing.T) {
	eachSeed(t, names, func(r *rand.Rand) (before, after [][]string) {
		rt := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{})
		for i := range 1 + r.IntN(5) {
			pod := lifecycletest.Pod{Name: "web-" + strconv.Itoa(r.IntN(2)), UID: "u" + strconv.Itoa(r.IntN(2))}
			sandbox := must(rt.RunPodSandbox(ctx, pod.RunRequest(i))).PodSandboxId
			for attempt := range r.IntN(3) {
				rt.StepClock(time.Duration(r.IntN(3)-1) * time.Hour)
				if id := start(rt, pod, sandbox, 3*i+attempt); r.IntN(2) == 0 {
					must(0, rt.Exit(id, 1))
				}
			}
			if r.IntN(2) == 0 {
				must(rt.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox}))
			}
		}
		all, index := must(rt.ListPodSandboxMetrics(ctx, &runtimeapi.ListPodSandboxMetricsRequest{})).PodMetrics, index(rt)
		series := func(sandbox *runtimeapi.PodSandboxMetrics, containers []*runtimeapi.ContainerMetrics) [][]string {
			out := [][]string{sandbox.Metrics[0].LabelValues}
			for _, c := range containers {
				out = append(out, c.Metrics[0].LabelValues)
			}
			return out
		}
		for _, m := range all {
			before = append(before, series(m, m.ContainerMetrics)...)
		}
		kept, _ := index.SandboxMetrics(all, statskey.Options{})
		for _, m := range kept {
			containers, _ := index.ContainerMetrics(m.ContainerMetrics, statskey.Options{})
			after = append(after, series(m, containers)...)
		}
		return before, after
	})
}

// kubernetes/kubernetes#77426
func TestScrapeSurvivesARebuiltSandbox(t *testing.T) {
	rt, pod := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{}), lifecycletest.Pod{Name: "web-0", UID: "u1"}
	s0 := must(rt.RunPodSandbox(ctx, pod.RunRequest(0))).PodSandboxId
	start(rt, pod, s0, 0)
	must(rt.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: s0}))
	s1 := must(rt.RunPodSandbox(ctx, pod.RunRequest(1))).PodSandboxId
	c1 := start(rt, pod, s1, 1)

	sandboxes := must(rt.ListPodSandboxStats(ctx, &runtimeapi.ListPodSandboxStatsRequest{})).Stats
	containers := must(rt.ListContainerStats(ctx, &runtimeapi.ListContainerStatsRequest{})).Stats
	status := func() int {
		var series [][]string
		add := func(labels map[string]string) {
			key, _ := statskey.FromLabels(labels)
			series = append(series, []string{key.Namespace, key.Pod, key.Container})
		}
		for _, s := range sandboxes {
			add(s.Attributes.Labels)
		}
		for _, c := range containers {
			add(c.Attributes.Labels)
		}
		code, _ := scrape(names, series)
		return code
	}
	if code := status(); code != http.StatusInternalServerError {
		t.Errorf("without statskey: %d", code)
	}
	sandboxes, _ = index(rt).SandboxStats(sandboxes, statskey.Options{})
	containers, _ = index(rt).ContainerStats(containers, statskey.Options{})
	if code := status(); code != http.StatusOK || sandboxes[0].Attributes.Id != s1 || containers[0].Attributes.Id != c1 {
		t.Errorf("with statskey: %d for %v and %v", code, sandboxes, containers)
	}
}
