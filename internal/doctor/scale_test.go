package doctor

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"

	"github.com/crikit/crikit/internal/doctor/logs"
)

// form is one of crictl's outputs. The row's arguments are the ID, the sandbox's
// ID, the pod's number, the attempt, the state, its name in the CRI, and the time.
type form struct{ name, head, row, between, tail string }

var forms = []form{
	{name: "table", head: "CONTAINER  IMAGE  CREATED  STATE  NAME  ATTEMPT  POD ID  POD  NAMESPACE\n",
		row: "%.13[1]s       d6f46cbe9dcad       2 days ago       %[5]s       app       %[4]d       %.13[2]s       web-%[3]d       default\n"},
	{name: "json", head: `{"containers": [`, between: ",", tail: "]}\n", row: `
    {
      "id": "%[1]s",
      "podSandboxId": "%[2]s",
      "metadata": {"name": "app", "attempt": %[4]d},
      "image": {"image": "sha256:%[2]s", "annotations": {}},
      "imageRef": "sha256:%[2]s",
      "state": "%[6]s",
      "createdAt": "%[7]d",
      "labels": {
        "io.kubernetes.container.name": "app",
        "io.kubernetes.pod.name": "web-%[3]d",
        "io.kubernetes.pod.namespace": "default",
        "io.kubernetes.pod.uid": "uid-%[3]d"
      },
      "annotations": {
        "io.kubernetes.container.restartCount": "%[4]d",
        "io.kubernetes.container.terminationMessagePath": "/dev/termination-log",
        "io.kubernetes.pod.terminationGracePeriod": "30"
      }
    }`},
	{name: "yaml", head: "containers:\n", row: `- annotations:
    io.kubernetes.container.restartCount: "%[4]d"
    io.kubernetes.container.terminationMessagePath: /dev/termination-log
    io.kubernetes.pod.terminationGracePeriod: "30"
  createdAt: "%[7]d"
  id: "%[1]s"
  imageRef: sha256:%[2]s
  labels:
    io.kubernetes.container.name: app
    io.kubernetes.pod.name: web-%[3]d
    io.kubernetes.pod.namespace: default
    io.kubernetes.pod.uid: uid-%[3]d
  metadata:
    attempt: %[4]d
    name: app
  podSandboxId: "%[2]s"
  state: %[6]s
`},
}

// write lists n containers, two attempts to a pod. One pod in fifty has them out of order.
func (f form) write(b *testing.B, n int) string {
	file, err := os.Create(filepath.Join(b.TempDir(), f.name))
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	w := bufio.NewWriter(file)
	fmt.Fprint(w, f.head)
	for i := range n {
		pod, attempt, state := i/2, 1, "Running"
		if (i%2 == 0) == (pod%50 == 0) {
			attempt, state = 0, "Exited"
		}
		if i > 0 {
			fmt.Fprint(w, f.between)
		}
		fmt.Fprintf(w, f.row, madeUpID(i), madeUpID(-1-pod), pod, attempt, state, "CONTAINER_"+strings.ToUpper(state), int64(1e18)-int64(i))
	}
	fmt.Fprint(w, f.tail)
	if err := w.Flush(); err != nil {
		b.Fatal(err)
	}
	return file.Name()
}

// podInLog is the life of a pod in a node's journal, beside a pod that is stuck.
const podInLog = `Mar 04 15:10:00 node-a kubelet[912]: I0304 15:10:00.104211     912 kubelet.go:2515] "SyncLoop ADD" source="api" pods=["web/front-%[1]d"]
Mar 04 15:10:00 node-a kubelet[912]: I0304 15:10:00.204211     912 reconciler_common.go:251] "operationExecutor.VerifyControllerAttachedVolume started for volume \"kube-api-access\"" pod="web/front-%[1]d"
Mar 04 15:10:01 node-a containerd[655]: time="2026-03-04T15:10:01.271828182Z" level=info msg="StartContainer for \"%[2]x\" returns successfully"
Mar 04 15:10:01 node-a kubelet[912]: I0304 15:10:01.704211     912 kubelet.go:2546] "SyncLoop (PLEG): event for pod" pod="web/front-%[1]d" event={"ID":"u%[1]d","Type":"ContainerStarted","Data":"%[2]x"}
Mar 04 15:10:02 node-a kubelet[912]: I0304 15:10:02.304211     912 pod_startup_latency_tracker.go:104] "Observed pod startup duration" pod="web/front-%[1]d" podStartSLOduration=2.2
Mar 04 15:19:00 node-a kubelet[912]: I0304 15:19:00.611870     912 kubelet.go:2531] "SyncLoop DELETE" source="api" pods=["web/front-%[1]d"]
Mar 04 15:19:00 node-a kubelet[912]: I0304 15:19:00.631002     912 kuberuntime_container.go:866] "Killing container with a grace period" pod="web/front-%[1]d" containerName="front" containerID="containerd://%[2]x" gracePeriod=30
Mar 04 15:19:01 node-a containerd[655]: time="2026-03-04T15:19:01.071828182Z" level=info msg="shim disconnected" id=%[2]x namespace=k8s.io
Mar 04 15:19:01 node-a containerd[655]: time="2026-03-04T15:19:01.171828182Z" level=info msg="StopContainer for \"%[2]x\" returns successfully"
Mar 04 15:19:02 node-a kubelet[912]: E0304 15:19:02.208930     912 log.go:32] "CreateContainer in sandbox from runtime service failed" err="rpc error: code = Unknown desc = failed to reserve container name \"db_db-0_shop_u_1\": name \"db_db-0_shop_u_1\" is reserved for \"66fa12fab8d98416f74f92619ba30b1ea20166228e3eda098aebfd25cd44cbcf\""
`

// writeFile writes the text of n things, or of fewer if those fill size bytes.
func writeFile(b *testing.B, n, size int, text func(i int) string) string {
	file, err := os.Create(filepath.Join(b.TempDir(), "input"))
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	w := bufio.NewWriter(file)
	for i := 0; i < n && size > 0; i++ {
		written, _ := w.WriteString(text(i)) // Flush returns the error.
		size -= written
	}
	if err := w.Flush(); err != nil {
		b.Fatal(err)
	}
	return file.Name()
}

func madeUpID(i int) string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, i))) }

// memoryWatch notes the most memory that the process held at any read.
type memoryWatch struct {
	io.Reader
	peak uint64
}

func (w *memoryWatch) Read(p []byte) (int, error) {
	held := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(held)
	w.peak = max(w.peak, held[0].Value.Uint64()-held[1].Value.Uint64())
	return w.Reader.Read(p)
}

// benchmarkLog compares the doctor with grep -F for the doctor's keywords.
func benchmarkLog(b *testing.B, size int) {
	path := writeFile(b, math.MaxInt, size, func(pod int) string { return fmt.Sprintf(podInLog, pod, sha256.Sum256(fmt.Append(nil, pod))) })
	b.Run("impl=crikit", func(b *testing.B) {
		debug.FreeOSMemory()
		var watch memoryWatch
		for b.Loop() {
			file, err := os.Open(path)
			if err != nil {
				b.Fatal(err)
			}
			watch.Reader = file
			if r := Files([]string{"-"}, &watch); len(r.Findings) != 1 || r.Status() != 1 {
				b.Fatalf("got %+v", r)
			}
			file.Close()
		}
		b.ReportMetric(float64(watch.peak), "peak-B")
	})
	b.Run("impl=peer", func(b *testing.B) {
		for b.Loop() {
			// It only counts, so that printing the lines is no part of its time.
			if out, err := exec.Command("grep", "-cF", strings.Join(logs.Keywords(), "\n"), path).CombinedOutput(); err != nil {
				b.Fatalf("grep: %v: %s", err, out)
			}
		}
	})
}

// benchmarkJoin gives the doctor a conflict for each of some pods, in CRI-O's
// words or containerd's, and a table with ten times as many rows.
func benchmarkJoin(b *testing.B, conflicts int) {
	log := writeFile(b, conflicts, math.MaxInt, func(i int) string {
		pod := 5*i + 1
		if i%2 == 0 {
			return fmt.Sprintf("error reserving ctr name k8s_app_web-%d_default_u_1 for id %s\n", pod, madeUpID(-i))
		}
		return fmt.Sprintf("failed to reserve container name \"app_web-%d_default_u_1\": it is reserved for %q\n", pod, madeUpID(2*pod))
	})
	table := forms[0].write(b, 10*conflicts)
	for b.Loop() {
		r := Files([]string{log, table}, nil)
		joined := slices.DeleteFunc(r.Findings, func(f *Finding) bool { return f.Kind != "holder-listed" })
		if len(joined) != conflicts {
			b.Fatalf("%d conflicts met their holder, want %d", len(joined), conflicts)
		}
	}
}

// BenchmarkDoctor runs the doctor on a log of 200 MiB, beside grep. It also runs
// it on 2,000 conflicts with 20,000 rows, and on 50,000 containers (impl=crikit),
// and as the baseline of each on a tenth of that (impl=peer).
func BenchmarkDoctor(b *testing.B) {
	b.Run("log", func(b *testing.B) { benchmarkLog(b, 200<<20) })
	b.Run("join/impl=crikit", func(b *testing.B) { benchmarkJoin(b, 2000) })
	b.Run("join/impl=peer", func(b *testing.B) { benchmarkJoin(b, 200) })
	for _, f := range forms {
		for _, size := range []struct {
			impl string
			n    int
		}{{"crikit", 50_000}, {"peer", 5_000}} {
			b.Run(f.name+"/impl="+size.impl, func(b *testing.B) {
				b.ReportAllocs()
				path := f.write(b, size.n)
				for b.Loop() {
					var out strings.Builder
					if err := Files([]string{path}, nil).WriteJSON(&out); err != nil {
						b.Fatal(err)
					}
					if got := strings.Count(out.String(), `"attempts-out-of-order"`); got != size.n/100 {
						b.Fatalf("%d findings, want %d", got, size.n/100)
					}
				}
			})
		}
	}
}
