package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// examples is the folder of the program, which has the samples that the manual uses.
const examples = "../../../examples/doctor/"

func Example() {
	status := Run([]string{examples + "testdata/clock-step/ps.txt"}, nil, os.Stdout, os.Stdout)
	fmt.Println("exit status", status)
	// Output:
	// Fault 1 (name conflict) in pod default/app-guest: attempts-out-of-order
	//   container 69f8b9a413339: app, attempt 2, running
	//   container c4bbf2536b0f9: app, attempt 1, exited
	//   Attempt 1 is dated after attempt 2, as when the clock steps back. A kubelet
	//   that sorts by time takes it for the latest, and restarts it under a name
	//   that is taken: "name is reserved". crikit-proxy fixes this by default.
	//   Way out:
	//     crictl rm c4bbf2536b0f9
	//
	// This input cannot show:
	//   fault 3 (grace period waited out): it needs the pod's description, or the kubelet's log at -v=2
	//   fault 4 (slice or D-Bus failure): it needs the pod's events, or the kubelet's log
	//   fault 5 (duplicate series): in part: a stopped pod that still has stats needs crictl stats -o json
	// exit status 1
}

func TestCommandLine(t *testing.T) {
	t.Chdir(examples)
	for _, tt := range []struct {
		args           string
		status         int
		stdout, stderr string
	}{
		{"", 2, "", "either files or -endpoint"},
		{"-endpoint unix:///none file", 2, "", "either files or -endpoint"},
		{"-timeout 0 file", 2, "", "must be positive"},
		{"-frob", 2, "", "not defined: -frob"},
		{"-\x1b[2J", 2, "", `not defined: -\x1b[2J`},
		{"missing\x1b[2J", 2, "", `doctor: missing\x1b[2J: `},
		{"-kernel file", 2, "", "-kernel needs -endpoint"},
		{"-endpoint unix:///none -cgroup-root none", 2, "", "-cgroup-root needs -kernel"},
		{"-h", 0, "Usage:", ""},
		{"-version", 0, "doctor ", ""},
		{"testdata/clock-step/ps.txt -json", 1, `{"findings":[{"fault":1,`, ""},
		{"testdata", 2, "", "testdata: is a directory"},
		{"testdata/healthy/ps.json", 0, "Healthy", ""},
		{"testdata/healthy/ps.json missing", 2, "", "doctor: missing: "},
		{"missing testdata/clock-step/ps.json", 2, "Fault 1", "doctor: missing: "},
		{"testdata/same-name-both-running/pods.txt", 1, "sandbox 522adca2fb0bc: attempt 0, ready\n", ""},
		{"testdata/same-name-old-stopped/stats.json", 1, "container f063ade59ef7b: app, attempt 0, UID ue1\n", ""},
	} {
		var stdout, stderr strings.Builder
		status := Run(strings.Fields(tt.args), nil, &stdout, &stderr)
		has := func(got, want string) bool { return strings.Contains(got, want) && (want != "" || got == "") }
		if status != tt.status || !has(stdout.String(), tt.stdout) || !has(stderr.String(), tt.stderr) {
			t.Errorf("%q: status %d, %q, %q", tt.args, status, &stdout, &stderr)
		}
	}
}
