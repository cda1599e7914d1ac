package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// result is one run of the doctor with -json.
type result struct {
	report
	status int
	stderr string
}

func doctor(t *testing.T, stdin string, args ...string) (r result) {
	t.Helper()
	var stdout, stderr strings.Builder
	r.status = run(append(args, "-json"), strings.NewReader(stdin), &stdout, &stderr)
	if err := json.Unmarshal([]byte(stdout.String()), &r.report); err != nil || r.Findings == nil {
		t.Fatalf("output %q, %q: %v", &stdout, &stderr, err)
	}
	r.stderr = stderr.String()
	return r
}

// String reads "1 69f8 c4bb; 2 e214": each fault and the start of its IDs.
func (r result) String() string {
	var out []string
	for _, f := range r.Findings {
		s := fmt.Sprint(f.Fault)
		for _, id := range slices.Sorted(slices.Values(f.IDs)) {
			s += " " + id[:min(4, len(id))]
		}
		out = append(out, s)
	}
	return strings.Join(out, "; ")
}

func (r result) want(t *testing.T, findings string) {
	t.Helper()
	if r.String() != findings || r.status != min(1, len(findings)) || r.stderr != "" {
		t.Errorf("got %q, status %d, %q; want %q", r, r.status, r.stderr, findings)
	}
}

func (r result) wantRefusal(t *testing.T, cause string) {
	t.Helper()
	if r.status != 2 || !strings.Contains(r.stderr, cause) {
		t.Errorf("got %q, status %d, %q; want status 2 and %q", r, r.status, r.stderr, cause)
	}
}

func capture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// The captures are crictl 1.34's output on containerd 2.2.10.
func TestCaptures(t *testing.T) {
	const twins, unknowns = "5 1349 44ad 522a 7e3d", "2 e214; 2 efbd; 2 f54d"
	for _, tt := range []struct{ files, want string }{
		{"healthy/*", ""},
		{"healthy/*.txt", ""},
		{"clock-step/*", "1 69f8 c4bb"},
		{"clock-step/ps.json", "1 69f8 c4bb"},
		{"clock-step/ps.txt", "1 69f8 c4bb"},
		{"clock-step/stats*", ""},
		{"unknown-zero-time/*", unknowns},
		{"unknown-zero-time/ps.json", unknowns},
		{"unknown-zero-time/ps.txt", unknowns},
		{"same-name-both-running/*", twins},
		{"same-name-both-running/p*.txt", twins},
		{"same-name-both-running/ps.*", "5 1349 44ad"},
		{"same-name-both-running/pods.*", "5 522a 7e3d"},
		{"same-name-both-running/stats.json", "5 1349 44ad"},
		{"same-name-both-running/statsp.json", "5 522a 7e3d"},
		{"same-name-both-running/metrics*", "5"},
		{"same-name-old-stopped/p*", ""},
		{"same-name-old-stopped/*.txt", ""},
		{"same-name-old-stopped/stats.json", "5 2065 f063"},
		{"same-name-old-stopped/*", "5 2065 f063"},
	} {
		t.Run(tt.files, func(t *testing.T) {
			files, _ := filepath.Glob(filepath.Join("testdata", tt.files))
			doctor(t, "", files...).want(t, tt.want)

			var pasted string
			for _, f := range slices.Backward(files) {
				pasted += capture(t, strings.TrimPrefix(f, "testdata"))
			}
			doctor(t, pasted, "-").want(t, tt.want)
		})
	}
}

func Example() {
	status := run([]string{"testdata/clock-step/ps.txt"}, nil, os.Stdout, os.Stdout)
	fmt.Println("exit status", status)
	// Output:
	// Fault 1 in pod default/app-guest
	//   container 69f8b9a413339: app, attempt 2, running
	//   container c4bbf2536b0f9: app, attempt 1, exited
	//   Attempt 1 is dated after attempt 2, as when the clock steps back. A kubelet
	//   that sorts by time takes it for the latest, and restarts it under a name
	//   that is taken: "name is reserved".
	//   Way out:
	//     crictl rm c4bbf2536b0f9
	//
	// This input cannot show:
	//   fault 3: listings hold neither a pod's deletion nor a signal
	//   fault 4: systemd slices never cross the CRI
	//   fault 5: in part: a stopped pod that still has stats needs crictl stats -o json
	// exit status 1
}

func TestCommandLine(t *testing.T) {
	for _, tt := range []struct {
		args           string
		status         int
		stdout, stderr string
	}{
		{"", 2, "", "either files or -endpoint"},
		{"-endpoint unix:///none file", 2, "", "either files or -endpoint"},
		{"-timeout 0 file", 2, "", "must be positive"},
		{"-frob", 2, "", "not defined: -frob"},
		{"-h", 0, "Usage:", ""},
		{"testdata", 2, "", "testdata: is a directory"},
		{"testdata/healthy/ps.json", 0, "Healthy", ""},
		{"testdata/healthy/ps.json missing", 2, "", "doctor: missing: "},
		{"missing testdata/clock-step/ps.json", 2, "Fault 1", "doctor: missing: "},
		{"testdata/same-name-both-running/pods.txt", 1, "sandbox 522adca2fb0bc: attempt 0, ready\n", ""},
		{"testdata/same-name-old-stopped/stats.json", 1, "container f063ade59ef7b: app, attempt 0, UID ue1\n", ""},
	} {
		var stdout, stderr strings.Builder
		status := run(strings.Fields(tt.args), nil, &stdout, &stderr)
		has := func(got, want string) bool { return strings.Contains(got, want) && (want != "" || got == "") }
		if status != tt.status || !has(stdout.String(), tt.stdout) || !has(stderr.String(), tt.stderr) {
			t.Errorf("%q: status %d, %q, %q", tt.args, status, &stdout, &stderr)
		}
	}
}

func TestRefusesALargeFileWithoutReadingIt(t *testing.T) {
	f, err := os.Create(filepath.Join(t.TempDir(), "large"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if err := f.Truncate(maxInput + 1); err != nil {
		t.Fatal(err)
	}
	doctor(t, "", f.Name()).wantRefusal(t, "exceeds 256 MiB")
	_, err = readFile("-", f, maxInput)
	if offset, _ := f.Seek(0, io.SeekCurrent); !errors.Is(err, errTooLarge) || offset != 0 {
		t.Errorf("got %v after %d bytes", err, offset)
	}
}

func TestStopsReadingAPipeAtTheLimit(t *testing.T) {
	pipe := strings.NewReader(strings.Repeat("x", 100))
	if _, err := readFile("-", pipe, 10); !errors.Is(err, errTooLarge) || pipe.Len() != 89 {
		t.Errorf("got %v with %d bytes left", err, pipe.Len())
	}
}
