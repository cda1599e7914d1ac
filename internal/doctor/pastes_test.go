package doctor

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func sample(t testing.TB, name string) string {
	return content(t, filepath.Join("testdata", "pastes", name))
}

// verdict reads "1 slow-creation media/gallery 349a": each finding's fault,
// kind, pod and the start of its IDs.
func (r result) verdict() string {
	var out []string
	for i, f := range r.Findings {
		fault, ids, _ := strings.Cut(result{Report: &Report{Findings: r.Findings[i : i+1]}}.String(), " ")
		pod := strings.Trim(f.Namespace+"/"+f.Pod, "/")
		out = append(out, strings.Join(strings.Fields(fault+" "+f.Kind+" "+pod+" "+ids), " "))
	}
	return strings.Join(out, "; ")
}

// wantText requires each part in the output. A part that starts with ! must not be there.
func (r result) wantText(t *testing.T, parts ...string) {
	t.Helper()
	for _, part := range parts {
		text, unwanted := strings.CutPrefix(part, "!")
		if strings.Contains(r.text+r.remarks(), text) == unwanted {
			t.Errorf("want %q in: %s\n%s", part, r.text, r.remarks())
		}
	}
}

// wantVerdict requires the findings with status 1, or no finding with status 2.
func (r result) wantVerdict(t *testing.T, want string) {
	t.Helper()
	if got := r.verdict(); got != want || r.Status() != 2-min(len(want), 1) {
		t.Errorf("got %q, status %d, %q; want %q", got, r.Status(), r.remarks(), want)
	}
}

type expected struct {
	verdict string
	text    []string
}

func expect(verdict string, text ...string) expected { return expected{verdict, text} }

// The files have the shapes of material in public bug reports. Their names and
// IDs are made up, and these results are model-labelled.
var pasteResults = map[string]expected{
	"alike-cni-failure-events.txt":         expect(""),
	"alike-drain-coarse-ages.txt":          expect("", "pod ci-agents/agent-7hq4d lost its stop signal or is draining"),
	"alike-query-after-restart.txt":        expect(""),
	"gone-crio-probe.txt":                  expect("2 running-but-gone edge/gate-6b7d9c8f5-t5n8r 3f52", "systemctl restart crio"),
	"gone-ctr-task-stopped.txt":            expect("2 running-but-gone jobs/report-29411520-c8v6b 3311", "systemctl restart containerd"),
	"gone-kill-times-out.txt":              expect("", "container cache 4cd9b7672d7fb in pod shop/cache-0", "-kernel"),
	"hung-create-events.txt":               expect("1 slow-creation shop/api-5d8b7c6f9-w7xq2 7dc9", "58 minutes", "systemctl restart containerd", "!runtimeRequestTimeout"),
	"reserved-holder-created.txt":          expect("1 slow-creation shop/store-0 4497 5c88 8b5c ac0f cef7", "5 attempts", "!restart kubelet"),
	"reserved-name-placeholders.txt":       expect("1 name-conflict"),
	"series-leaked-cgroup-after-check.txt": expect("5 cgroup-left-over shop/store-0", "kubepods", "!crictl pods -o json"),
	"slice-create-times-out.txt":           expect("4 slice-timeout", "systemctl list-jobs", "kubepods-burstable-pod189f4003"),
	"slice-not-found.txt":                  expect("4 slice-missing", "kubepods-burstable-pod189f4003"),
	"slice-root-missing.txt":               expect("4 root-cgroup-missing", "cgroup.controllers"),
	"slow-sandbox-k3s-journal.txt":         expect("1 slow-creation kube-system/dns-7c9f5d6b8-k2m4p f55f", "/var/lib/rancher/k3s/agent/containerd/containerd.log", "!journalctl"),
	"slow-sandbox-rst-stream-k3s.txt":      expect("1 slow-creation kube-system/dns-7c9f5d6b8-k2m4p f55f", "!journalctl"),
	"alike-kube-state-metrics.txt":         expect(""),
	"alike-two-scrapes.txt":                expect(""),
	"cadvisor-nested-cgroup.txt":           expect("5 cgroups-nested ci/builder-0", "container builder", "outermost"),
	"dbus-closed-events.txt":               expect("4 dbus-closed cart-0", "systemctl restart kubelet"),
	"deleted-during-pull-describe.txt":     expect("3 signalled-at-start jobs/voice-5b7c8", "11 minutes later", "!kubectl delete"),
	"deleted-pod-started-journal.txt": expect("3 signalled-at-start web/front-6f8d9c7b5-m3n4k f6ee",
		"9 s after its pod was deleted at 15:10:00", "0.2 s after its start", "600 s of grace", "!kubectl delete"),
	"metrics-500-body.txt":                     expect("5 series-repeated shop/till-0", "container app", "under one UID"),
	"reserved-containerd-will-not-start.log":   expect("1 duplicate-records logs/shipper-9dk4f 001a", "containerd exits", "ctr -n k8s.io", "!crictl failed", "!crictl rm"),
	"reserved-crio-old-wording.txt":            expect("1 slow-creation auth/login-58f6b7c9d-hq2lm", "sandbox, attempt 0", "!bb116261b6142"),
	"reserved-docker-conflict.txt":             expect("1 name-conflict shop/queue-1 a36b", "container queue, attempt 4", "docker ps -a"),
	"reserved-events-beside-clean-listing.txt": expect("1 slow-creation media/gallery-6c9d7f5b8-x4tzn 349a", "in no listing", "under way or was lost"),
	"reserved-events-slow-create.txt":          expect("1 slow-creation media/gallery-6c9d7f5b8-x4tzn 349a", "container gallery, attempt 0", "!crictl rm"),
	"reserved-kubelet-journal.txt":             expect("1 name-conflict shop/ledger-0 66fa", "container ledger, attempt 1", "Check: crictl ps -a"),
	"reserved-network-teardown-fails.txt":      expect("1 teardown-fails shop/tally-0 0891", "CNI plugin multus-shim", "!crictl rmp", "!crictl stopp"),
	"reserved-sandboxes-none-ready.txt":        expect("", "crictl pods -o json"),
	"slice-exists-journal.txt":                 expect("4 slice-exists shop/cart-0", "kubepods-burstable-pod595753c8_c8e5_4e0e_8d19_63d5b7a371ec.slice"),
	"static-pod-old-uid-still-runs.txt":        expect("", "crictl pods -o json"),
	"unknown-beside-docker-ps.txt":             expect("2 unknown-state edge/relay-7hx2p 3018"),
	"unknown-inspect-json.json":                expect("2 unknown-state edge/relay-7hx2p 3018"),
	"unknown-then-failed-exec.txt":             expect("2 unknown-state edge/relay-7hx2p 3018"),
	"unlisted-after-failed-load.txt":           expect("2 not-loaded 91fb", "ctr -n k8s.io tasks ls"),
}

func TestPastes(t *testing.T) {
	files, _ := filepath.Glob("testdata/pastes/*")
	if len(files) != len(pasteResults) {
		t.Errorf("%d files have %d results", len(files), len(pasteResults))
	}
	healthy := capture(t, "healthy/ps.txt")
	for file, want := range pasteResults {
		text := sample(t, file)
		t.Run(file, func(t *testing.T) {
			read(t, text).wantText(t, want.text...)
			harmless := strings.HasPrefix(file, "alike") && len(want.text) == 0
			if r := read(t, text+"$ crictl ps -a\n"+healthy); (r.Status() == 0) != harmless {
				t.Errorf("beside a healthy listing: status %d, %q", r.Status(), r.remarks())
			}
		})
		for _, name := range slices.Sorted(maps.Keys(pastes)) {
			// Two copies of a sample, one below the other, are a repeated series.
			if name != "twice" || file != "alike-two-scrapes.txt" {
				t.Run(file+"/"+name, func(t *testing.T) { read(t, pastes[name](text)).wantVerdict(t, want.verdict) })
			}
		}
		if !strings.Contains(text, " ago ") && !strings.HasPrefix(text, "container_") {
			t.Run(file+"/as a paragraph", func(t *testing.T) {
				read(t, strings.Join(strings.Fields(text), " ")).wantVerdict(t, want.verdict)
			})
		}
	}
}

// The files are from a node with CRI-O and kubelet 1.34, after a step of its clock.
func TestStuckCRIONode(t *testing.T) {
	const others = "; 1 attempts-out-of-order default/stuck-exited-guest 06b2 fd60; 1 attempts-out-of-order default/stuck-running-guest 68d1 bf4a"
	const explained = "1 attempts-out-of-order default/doctored-guest 00fd a349" + others
	for pattern, want := range map[string]string{
		"crio.log":     "1 name-conflict default/doctored-guest",
		"kubelet.log":  "1 name-conflict default/doctored-guest a349",
		"*.log":        "1 name-conflict default/doctored-guest a349",
		"*":            explained,
		"*.[lt][ox]*":  explained,
		"[cp]*.[lj]*":  explained,
		"p[os]*.*[tn]": explained,
	} {
		files, _ := filepath.Glob(filepath.Join("testdata", "crio", pattern))
		t.Run(pattern, func(t *testing.T) { diagnoseFiles(t, "", files...).wantVerdict(t, want) })
	}
}

// The files are from a cluster whose clock has stepped back by 20 minutes. The
// kubelet runs the finished pod job-d again and again, svc-d is stuck on its name,
// and the back-off of loop-d does not end.
func TestNodeThatRunsAFinishedPodAgain(t *testing.T) {
	const (
		stepped = "1 clock-stepped default/job-d 2cea; "
		stuck   = "1 attempts-out-of-order default/svc-d 17a8 50e6"
	)
	for pattern, want := range map[string]expected{
		"*":              expect(stepped+stuck+"; 3 signalled-at-start default/late04-d; 3 signalled-at-start default/shorter-d", "crictl rm 2ceae82b", "attempt of pod default/loop-d"),
		"ps.json":        expect(stuck, "attempt of container app 2ceae82b44196 in pod default/job-d"),
		"get-events.txt": expect("1 name-conflict default/svc-d 17a8; 3 signalled-at-start late04-d; 3 signalled-at-start shorter-d", "pod job-d, pod loop-d"),
	} {
		files, _ := filepath.Glob(filepath.Join("testdata", "job-run-again", pattern))
		r := diagnoseFiles(t, "", files...)
		r.wantVerdict(t, want.verdict)
		r.wantText(t, want.text...)
	}
}

// The files are whole logs of kubelet 1.34, containerd 1.6 and CRI-O. Two pods
// start, the clock steps back, and both stick.
func TestLogsOfStuckNodes(t *testing.T) {
	const conflicts = "1 name-conflict default/stuck-exited-guest%s; 1 name-conflict default/stuck-running-guest%s"
	for file, want := range map[string]string{
		"kubelet-on-containerd.log": fmt.Sprintf(conflicts, " 717c", " 04dc"),
		"containerd.log":            fmt.Sprintf(conflicts, " 717c", " 04dc"),
		"kubelet-on-crio.log":       fmt.Sprintf(conflicts, " f028", " 033d"),
		"crio.log":                  fmt.Sprintf(conflicts, "", ""),
	} {
		t.Run(file, func(t *testing.T) {
			log := content(t, filepath.Join("testdata", "stuck", file))
			read(t, log).wantVerdict(t, want)
			read(t, strings.ReplaceAll(log, "\n", " ")).wantVerdict(t, want)
			firstConflict := regexp.MustCompile(`.*(reserv(e container|ing ctr) name|not in created state)`).FindStringIndex(log)[0]
			read(t, log[:firstConflict]+capture(t, "healthy/ps.txt")).want(t, "")
		})
	}
}
