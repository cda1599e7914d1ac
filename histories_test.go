//go:build go1.25

package crikit_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation/reservationcri"
)

// A history is a list of steps on one node, each followed by its indented output:
// the writes that reached the runtime, the events, and the answer. It begins with
// a line "=== name". A line that begins with "#" is a comment.
//
// A step that is named after a CRI call goes through the interceptor, as do the
// kubelet's. The others act on the runtime directly. A pod is written as
// name[/uid[/namespace]], and a time as its distance from the history's start.
const historyFiles = "internal/testing/testdata/histories/*.txt"

var rewriteHistories = flag.Bool("rewrite", false, "write the actual output into the histories, for review in a diff")

func TestHistories(t *testing.T) {
	files, err := filepath.Glob(historyFiles)
	if err != nil || len(files) == 0 {
		t.Fatalf("no file matches %s: %v", historyFiles, err)
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		text := strings.ReplaceAll(string(data), "\r\n", "\n")
		histories := strings.Split(text, "\n=== ") // the first is the file's own comment
		for i := 1; i < len(histories); i++ {
			name, want, _ := strings.Cut(histories[i], "\n")
			t.Run(strings.TrimSuffix(filepath.Base(file), ".txt")+"/"+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					got := replayHistory(t, want)
					if got != want && !*rewriteHistories {
						t.Errorf("%s: %s", file, firstDifference(got, want))
					}
					histories[i] = name + "\n" + got
				})
			})
		}
		if *rewriteHistories {
			if err := os.WriteFile(file, []byte(strings.Join(histories, "\n=== ")), 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func firstDifference(got, want string) string {
	gotLines, wantLines := strings.Split(got+"(the end)", "\n"), strings.Split(want+"(the end)", "\n")
	i := 0
	for gotLines[i] == wantLines[i] {
		i++
	}
	return fmt.Sprintf("after\n%s\n\n got: %s\nwant: %s", strings.Join(gotLines[:i], "\n"), gotLines[i], wantLines[i])
}

// replayHistory returns a history with the output that its steps really have.
func replayHistory(t *testing.T, text string) string {
	p := &historyPlayer{began: time.Now()}
	var out strings.Builder
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, " ") {
			continue
		}
		out.WriteString(line)
		words := strings.Fields(line)
		switch {
		case len(words) == 0 || strings.HasPrefix(line, "#"):
		case words[0] == "node":
			p.boot(t, words[1], words[2:])
		default:
			for _, output := range p.step(words[0], words[1:]) {
				out.WriteString("    " + output + "\n")
			}
		}
	}
	return out.String()
}

type historyPlayer struct {
	*node
	began time.Time
	lift  func() // of the latest fault
}

func (p *historyPlayer) boot(t *testing.T, flavor string, options []string) {
	var opts crikit.Options
	for _, option := range options {
		switch option {
		case "RemoveExited":
			opts.RemoveExited = true
		case "ReportOnly":
			opts.ReportOnly = true
		case "Style=CRIO":
			opts.Style = reservationcri.CRIO
		default:
			t.Fatalf("no such option: %s", option)
		}
	}
	flavors := map[string]lifecycletest.Flavor{"containerd": lifecycletest.Containerd, "containerd-1.6": lifecycletest.Containerd16}
	if _, ok := flavors[flavor]; !ok {
		t.Fatalf("no such runtime: %s", flavor)
	}
	p.node = bareNode(t, flavors[flavor])
	p.intercept(p.rt, opts)
}

func (p *historyPlayer) step(verb string, args []string) (output []string) {
	writes := []string{"RunPodSandbox", "StopPodSandbox", "RemovePodSandbox", "CreateContainer", "StartContainer", "StopContainer", "RemoveContainer"}
	before := len(p.rt.Calls(writes...))
	answer, ok := p.call(verb, args)
	if !ok {
		return p.arrange(verb, args)
	}
	events := p.takeEvents()
	for _, call := range p.rt.Calls(writes...)[before:] {
		output = append(output, strings.TrimSpace("runtime: "+call.Method+" "+call.ID))
	}
	var lines []string
	for _, e := range events {
		e.Namespace, e.Pod, e.Method = "", "", "" // the UID and the step say as much
		lines = append(lines, "event: "+e.String())
	}
	slices.Sort(lines) // under ReportOnly they come in no fixed order
	return slices.Concat(output, lines, answer)
}

// call runs a step that goes through the interceptor, or reports that it is none.
func (p *historyPlayer) call(verb string, args []string) (answer []string, ok bool) {
	switch verb {
	case "RunPodSandbox": // POD ATTEMPT
		return resultLines(p.RunPodSandbox(parsePod(args[0]).RunRequest(p.number(args[1])))), true
	case "CreateContainer": // SANDBOX NAME ATTEMPT [POD, for a sandbox that does not exist]
		req := p.Request(args[0], args[1], p.number(args[2]))
		if len(args) > 3 {
			req = parsePod(args[3]).CreateRequest(args[0], args[1], p.number(args[2]))
		}
		return resultLines(p.CreateContainer(req)), true
	case "StopContainer": // ID
		return resultLines("ok", errOf(p.Client.StopContainer(p.ctx(), &runtimeapi.StopContainerRequest{ContainerId: args[0]}))), true
	case "RemoveContainer": // ID
		return resultLines("ok", p.RemoveContainer(args[0])), true
	case "ListContainers": // [UID]
		var filter *runtimeapi.ContainerFilter
		if len(args) > 0 {
			filter = &runtimeapi.ContainerFilter{LabelSelector: map[string]string{podUIDLabel: args[0]}}
		}
		var listed []string
		for _, c := range p.ListContainers(filter) {
			listed = append(listed, c.Id+" "+stateName(c.State))
		}
		return listLines(listed), true
	case "ListPodSandbox": // [UID]
		var filter *runtimeapi.PodSandboxFilter
		if len(args) > 0 {
			filter = &runtimeapi.PodSandboxFilter{LabelSelector: map[string]string{podUIDLabel: args[0]}}
		}
		var listed []string
		for _, s := range p.ListPodSandbox(filter) {
			listed = append(listed, s.Id)
		}
		return listLines(listed), true
	case "ContainerStatus": // ID
		s := p.ContainerStatus(args[0])
		return []string{stateName(s.State) + ", created at " + p.clock(s.CreatedAt)}, true
	case "PodSandboxStatus": // ID
		return []string{"timestamp " + p.clock(p.PodSandboxStatus(args[0]).Timestamp)}, true
	case "kubelet-sync": // POD
		return resultLines("ok", errOf(p.kubelet.Sync(p.Context(), parsePod(args[0])))), true
	}
	return nil, false
}

// arrange runs a step that acts on the runtime directly.
func (p *historyPlayer) arrange(verb string, args []string) (output []string) {
	switch verb {
	case "sandbox": // POD ATTEMPT
		return []string{p.Sandbox(parsePod(args[0]), p.number(args[1]))}
	case "running": // SANDBOX NAME ATTEMPT
		return []string{p.Start(args[0], args[1], p.number(args[2]))}
	case "exited": // SANDBOX NAME ATTEMPT
		return []string{p.StartExited(args[0], args[1], p.number(args[2]))}
	case "unknown": // SANDBOX NAME ATTEMPT
		return []string{p.StartUnknown(args[0], args[1], p.number(args[2]))}
	case "live":
		return listLines(p.rt.Live())
	case "kubelet-sync-without-crikit": // POD
		kubelet := lifecycletest.StartKubelet(p, p.rt, lifecycletest.KubeletOptions{})
		return resultLines("ok", errOf(kubelet.Sync(p.Context(), parsePod(args[0]))))
	case "exit": // ID
		p.must(p.rt.Exit(args[0], 1))
	case "make-unknown": // ID
		p.must(p.rt.MakeUnknown(args[0], lifecycletest.UnknownOptions{}))
	case "make-not-ready": // SANDBOX
		p.must(p.rt.MakeNotReady(args[0]))
	case "remove-container": // ID
		p.must(errOf(p.rt.RemoveContainer(p.Context(), &runtimeapi.RemoveContainerRequest{ContainerId: args[0]})))
	case "remove-sandbox": // ID
		p.must(errOf(p.rt.RemovePodSandbox(p.Context(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: args[0]})))
	case "restart-runtime":
		p.rt.Restart()
	case "step-clock": // DURATION
		p.rt.StepClock(p.duration(args[0]))
	case "wait": // DURATION
		time.Sleep(p.duration(args[0]))
	case "fail", "fail-once", "lose-reply": // METHOD CODE TEXT...
		var code codes.Code
		p.must(code.UnmarshalJSON([]byte(strconv.Quote(args[1]))))
		fault := lifecycletest.Fault{Method: args[0], Err: status.Error(code, strings.Join(args[2:], " ")), LoseReply: verb == "lose-reply"}
		if verb != "fail" {
			fault.Times = 1
		}
		p.lift = p.rt.Inject(fault)
	case "stop-failing":
		p.lift()
	default:
		p.Fatalf("no such step: %s", verb)
	}
	return nil
}

func (p *historyPlayer) number(word string) int {
	n, err := strconv.Atoi(word)
	p.must(err)
	return n
}

func (p *historyPlayer) duration(word string) time.Duration {
	d, err := time.ParseDuration(word)
	p.must(err)
	return d
}

func (p *historyPlayer) clock(unixNano int64) string {
	return time.Unix(0, unixNano).Sub(p.began).String()
}

func parsePod(word string) lifecycletest.Pod {
	name, rest, _ := strings.Cut(word, "/")
	uid, namespace, _ := strings.Cut(rest, "/")
	return lifecycletest.Pod{Name: name, UID: uid, Namespace: namespace}
}

func stateName(state runtimeapi.ContainerState) string {
	return strings.ToLower(strings.TrimPrefix(state.String(), "CONTAINER_"))
}

func listLines(items []string) []string {
	slices.Sort(items)
	return []string{cmp.Or(strings.Join(items, ", "), "none")}
}

func resultLines(result string, err error) []string {
	if err == nil {
		return []string{result}
	}
	kind := "error"
	if reservationcri.IsConflict(err) {
		kind = "conflict"
	}
	s := status.Convert(err)
	return strings.Split(fmt.Sprintf("%s (%v): %s", kind, s.Code(), s.Message()), "\n")
}
