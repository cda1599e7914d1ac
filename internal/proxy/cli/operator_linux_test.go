package cli

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/doctor"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func (r running) metrics(t *testing.T) string {
	t.Helper()
	resp, err := http.Get(regexp.MustCompile(`http://\S+/metrics`).FindString(r.head))
	ok(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	ok(t, err)
	return string(text)
}

// wantSamples waits for the metrics to have each sample.
func (r running) wantSamples(t *testing.T, samples ...string) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for _, sample := range samples {
		for !strings.Contains(r.metrics(t), "\n"+sample+"\n") {
			if time.Now().After(deadline) {
				t.Fatalf("want %s in:\n%s", sample, r.metrics(t))
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
}

// A kubelet that bypasses the proxy must look different from one that uses it.
func TestMetricsShowThatCallsPass(t *testing.T) {
	proxy, _, client := startBeforeFake(t, "-metrics-listen", "127.0.0.1:0")
	proxy.wantSamples(t, "crikit_proxy_forwarded_calls_total 0", `crikit_proxy_build_info{version="`+version()+`"} 1`)
	_, err := client.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{})
	ok(t, err)
	proxy.wantSamples(t, "crikit_proxy_forwarded_calls_total 1")
}

func TestEveryCounterStartsAtZero(t *testing.T) {
	source, err := os.ReadFile("../../../event.go")
	ok(t, err)
	kinds := regexp.MustCompile(`EventKind = "(\w+)"`).FindAllStringSubmatch(string(source), -1)
	if len(kinds) == 0 {
		t.Fatal("event.go has no kinds")
	}
	proxy, _, _ := startBeforeFake(t, "-metrics-listen", "127.0.0.1:0", "-report-only")
	for _, kind := range kinds {
		sample := `crikit_proxy_interventions_total{kind="` + kind[1] + `",report_only="true"} 0`
		if kind[1] == "lookup_failed" {
			sample = "crikit_proxy_failed_lookups_total 0"
		}
		if !strings.Contains(proxy.metrics(t), sample) {
			t.Errorf("the metrics lack %s", sample)
		}
	}
}

func TestOrdinaryRestartIsNoIntervention(t *testing.T) {
	proxy, _, client := startBeforeFake(t, "-metrics-listen", "127.0.0.1:0")
	created, err := client.CreateContainer(t.Context(), web.CreateRequest("s1", "app", 1))
	ok(t, err)
	_, err = client.StartContainer(t.Context(), &runtimeapi.StartContainerRequest{ContainerId: created.ContainerId})
	ok(t, err)
	_, err = client.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{})
	ok(t, err)
	_, err = client.ListContainerStats(t.Context(), &runtimeapi.ListContainerStatsRequest{})
	ok(t, err)
	if counted := regexp.MustCompile(`interventions_total.* [1-9]\d*`).FindString(proxy.metrics(t)); counted != "" {
		t.Errorf("the metrics have %s", counted)
	}
	if log := proxy.stop(); strings.Contains(log, "msg=event") {
		t.Errorf("the log has an event:\n%s", log)
	}
}

func TestEachOutageOfTheRuntimeIsLoggedAndCounted(t *testing.T) {
	inEmptyFolder(t)
	proxy := start(t, "-listen", "proxy.sock", "-runtime", "runtime.sock", "-metrics-listen", "127.0.0.1:0")
	for _, outages := range []string{"1", "2"} {
		proxy.wantSamples(t, "crikit_proxy_runtime_outages_total "+outages, "crikit_proxy_runtime_up 0")
		server := lifecycletest.Start(t, lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{}), lifecycletest.ServerOptions{Socket: "runtime.sock"})
		proxy.wantSamples(t, "crikit_proxy_runtime_up 1")
		if outages == "1" {
			server.Close()
		}
	}
	if log := proxy.stop(); strings.Count(log, "lost the runtime") != 2 || strings.Count(log, "regained the runtime") != 2 {
		t.Errorf("want two outages:\n%s", log)
	}
}

func TestCheck(t *testing.T) {
	_, _, client := startBeforeFake(t)
	ok(t, os.WriteFile("file", nil, 0o600))
	for _, tc := range []struct {
		args   string
		status int
		says   string
	}{
		{"-listen new/proxy.sock -runtime runtime.sock", 0, "answers on runtime.sock"},
		{"-listen other/proxy.sock -runtime runtime.sock -hold-early-stops", 0, "answers on runtime.sock"},
		{"-listen other/proxy.sock -runtime runtime.sock -hold-early-stop", 2, "not defined"},
		{"-listen other/proxy.sock -runtime runtime.sock -drain-timeout -1s", 2, "must not be negative"},
		{"-listen other/proxy.sock -runtime absent.sock", 1, "no CRI runtime answers on absent.sock"},
		{"-listen runtime.sock -runtime ./runtime.sock", 1, "are both"},
		{"-listen file -runtime runtime.sock", 1, "not a socket"},
		{"-listen file/a -runtime runtime.sock", 1, "not a directory"},
	} {
		var out strings.Builder
		if got := run(t.Context(), &out, strings.Fields("-check "+tc.args)...); got != tc.status || !strings.Contains(out.String(), tc.says) {
			t.Errorf("proxy -check %s: status %d, want %d and %q:\n%s", tc.args, got, tc.status, tc.says, &out)
		}
	}
	if _, err := os.Stat("other"); err == nil {
		t.Error("the check made a folder")
	}
	_, err := client.Version(t.Context(), &runtimeapi.VersionRequest{})
	ok(t, err)
}

func TestDoctorIsNotMisledByTheProxy(t *testing.T) {
	startBeforeFake(t)
	if r := doctor.Endpoint(t.Context(), "unix://runtime.sock", nil); r.Status() != 0 {
		t.Errorf("on the runtime's socket: %+v", r)
	}
	r := doctor.Endpoint(t.Context(), "unix://new/proxy.sock", nil)
	if r.Status() != 2 || !strings.Contains(strings.Join(r.Undecided, ""), "doctor -endpoint unix://runtime.sock") {
		t.Errorf("on the proxy's: %+v", r)
	}
}
