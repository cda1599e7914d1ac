package main

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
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

// write lists n containers, two attempts to a pod. One pod in fifty has fault 1.
func (f form) write(b *testing.B, n int) string {
	file, err := os.Create(filepath.Join(b.TempDir(), f.name))
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	id := func(i int) string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, i))) }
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
		fmt.Fprintf(w, f.row, id(i), id(-1-pod), pod, attempt, state, "CONTAINER_"+strings.ToUpper(state), int64(1e18)-int64(i))
	}
	fmt.Fprint(w, f.tail)
	if err := w.Flush(); err != nil {
		b.Fatal(err)
	}
	return file.Name()
}

// BenchmarkDoctor runs the doctor on 50,000 containers (impl=crikit) and, as its
// baseline, on 5,000 (impl=peer). The first should cost about ten times the second.
func BenchmarkDoctor(b *testing.B) {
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
					run([]string{"-json", path}, nil, &out, &out)
					if got := strings.Count(out.String(), `"attempts-out-of-order"`); got != size.n/100 {
						b.Fatalf("%d findings, want %d", got, size.n/100)
					}
				}
			})
		}
	}
}
