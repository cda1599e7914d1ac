package doctor

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

const (
	psHeader   = "CONTAINER IMAGE CREATED STATE NAME ATTEMPT POD ID POD NAMESPACE\n"
	podsHeader = "POD ID CREATED STATE NAME NAMESPACE ATTEMPT RUNTIME\n"
)

// psJSON takes a line of "ID sandbox UID attempt state time" for each container.
func psJSON(lines ...string) string {
	var items []string
	for _, line := range lines {
		f := strings.Fields(line)
		items = append(items, fmt.Sprintf(`{"id": %q, "podSandboxId": %q, "labels": {"io.kubernetes.pod.uid": %q,
			"io.kubernetes.pod.name": "web", "io.kubernetes.pod.namespace": "ns"},
			"metadata": {"name": "app", "attempt": %s}, "state": "CONTAINER_%s", "createdAt": %q}`, f[0], f[1], f[2], f[3], f[4], f[5]))
	}
	return `{"containers": [` + strings.Join(items, ",") + "]}\n"
}

// ifEmpty is the command that stops a sandbox in which nothing runs.
func ifEmpty(sandbox string) string {
	return `[ -z "$(crictl ps -q --pod=` + sandbox + `)" ] && crictl stopp ` + sandbox
}

func withGrace(seconds, listing string) string {
	return strings.ReplaceAll(listing, `"state"`, `"annotations": {"io.kubernetes.pod.terminationGracePeriod": "`+seconds+`"}, "state"`)
}

func TestFindingsAndTheirCommands(t *testing.T) {
	const statsAll = "CONTAINER NAME CPU % MEM DISK INODES SWAP\nc1 app 0.00 0B 20.48kB 8 0B\nc2 app 0.10 1.2MB 20.48kB 8 0B\n"
	replaced := psJSON("c1 s1 u1 5 EXITED 1", "c2 s2 u2 0 RUNNING 2")
	for name, tt := range map[string]struct{ input, want, commands string }{
		"an ordinary restart history":  {input: psJSON("c3 s2 u1 2 RUNNING 3", "c2 s1 u1 1 EXITED 2", "c1 s1 u1 0 EXITED 1")},
		"an ordinary replacement":      {input: replaced},
		"a step that is history":       {input: psJSON("c1 s1 u1 0 EXITED 2", "c2 s1 u1 1 EXITED 1", "c3 s1 u1 2 RUNNING 3")},
		"a name that was taken over":   {input: psJSON("c1 s1 u1 1 EXITED 2", "c2 s1 u1 1 RUNNING 1")},
		"an entry listed twice":        {input: psJSON("c1 s1 u1 0 RUNNING 1", "c1 s1 u1 0 RUNNING 1")},
		"two moments are not compared": {input: psJSON("c1 s1 u1 0 RUNNING 1") + psJSON("c2 s1 u1 1 RUNNING 2")},
		"every misdated attempt goes": {
			psJSON("c1 s1 u1 0 EXITED 1", "c2 s1 u1 1 EXITED 8", "c3 s1 u1 2 EXITED 9", "c4 s2 u1 3 EXITED 5"),
			"1 c2 c3 c4", "crictl rm c3 c2",
		},
		"a misdated attempt that runs is only stopped": {
			psJSON("c1 s1 u1 0 RUNNING 2", "c2 s1 u1 1 EXITED 1"), "1 c1 c2", "crictl stop --timeout 30 c1",
		},
		"no time is not a step of the clock": {
			psJSON("c1 s1 u1 0 EXITED 1", "c2 s1 u1 1 UNKNOWN 0"), "2 c2", "crictl stop --timeout 30 c2",
		},
		"nor is it in a table": {
			"c1 i 2 hours ago Exited app 0 s1 web ns\nc2 i 57 years ago Unknown app 1 s1 web ns", "2 c2", "crictl stop --timeout 30 c2",
		},
		"a clock that was reset to 1970 is": {
			"c1 i 2 hours ago Exited app 0 s1 web ns\nc2 i 57 years ago Running app 1 s1 web ns", "1 c1 c2", "crictl rm c1",
		},
		"two running instances": {
			psJSON("c1 s1 u1 0 RUNNING 1", "c2 s2 u1 1 RUNNING 2"), "2 c1 c2", "crictl stop --timeout 30 c1",
		},
		"of two running UIDs the older goes, whatever its attempt": {
			psJSON("c1 s1 u2 7 RUNNING 1", "c2 s2 u1 0 RUNNING 2"), "5 c1 c2", "crictl stop --timeout 30 c1; " + ifEmpty("s1"),
		},
		"a draining pod keeps its own grace period": {
			withGrace("150", psJSON("c1 s1 u1 0 RUNNING 1", "c2 s2 u2 0 RUNNING 2")), "5 c1 c2", "crictl stop --timeout 150 c1; " + ifEmpty("s1"),
		},
		"and so does a second instance": {
			withGrace("600", psJSON("c1 s1 u1 0 RUNNING 1", "c2 s1 u1 1 RUNNING 2")), "2 c1 c2", "crictl stop --timeout 600 c1",
		},
		"sandboxes alone do not show what drains in them": {capture(t, "same-name-both-running/pods.json"), "5 522a 7e3d", "crictl ps -a -o json"},
		"attempts that were created and never started":    {input: psJSON("c1 s1 u1 0 EXITED 1", "c2 s1 u1 1 CREATED 2", "c3 s1 u1 2 CREATED 3"), want: "1 c2 c3"},
		"still show once a later one runs":                {input: psJSON("c1 s1 u1 0 CREATED 1", "c2 s1 u1 1 CREATED 2", "c3 s1 u1 2 RUNNING 3"), want: "1 c1 c2"},
		"and one is about to start":                       {input: psJSON("c1 s1 u1 0 EXITED 1", "c2 s1 u1 1 CREATED 2")},
		"one name in two namespaces":                      {input: "c1 i 2 hours ago Running app 0 s1 web a\nc2 i 3 hours ago Running app 0 s2 web b"},
		"pods without labels":                             {input: "c1 i 2 hours ago Running app 0 s1 unknown unknown\nc2 i 3 hours ago Running app 0 s2 unknown unknown"},
		"a replacement in a table":                        {input: "c2 i 2 hours ago Running app 0 s2 web ns\nc1 i 2 hours ago Exited app 5 s1 web ns"},
		"rows of one age show a step by their order": {
			"c1 i 2 days ago Exited app 1 s1 web ns\nc2 i 2 days ago Running app 2 s1 web ns", "1 c1 c2", "crictl rm c1",
		},
		"and a restart by theirs":        {input: "c2 i 2 days ago Running app 2 s1 web ns\nc1 i 2 days ago Exited app 1 s1 web ns"},
		"sorted rows are judged by ages": {input: "c1 i 3 days ago Exited app 1 s1 web ns\nc2 i 2 days ago Running app 2 s1 web ns"},
		"two greps are two listings":     {input: "c1 i 2 days ago Exited app 1 s1 web ns\n$ crictl ps | grep app\nc2 i 2 days ago Running app 2 s1 web ns"},
		"a step across a reboot": {
			"c1 i Less than a second ago Exited app 1 s1 web ns\nc2 i 2 hours ago Running app 2 s2 web ns", "1 c1 c2", "crictl rm c1",
		},
		"unless UIDs show two pods": {
			input: "c1 i 1 second ago Exited app 1 s1 web ns\nc2 i 2 hours ago Running app 2 s2 web ns\n" + psJSON("c1 s1 u1 1 EXITED 9", "c2 s2 u2 2 RUNNING 1"),
		},
		// kubernetes/kubernetes#127948
		"sandboxes out of order": {
			podsHeader + "s0 2 days ago NotReady web ns 0 (default)\ns1 10 months ago Ready web ns 1 (default)", "1 s0 s1", ifEmpty("s0") + " && crictl rmp s0",
		},
		"a table from before POD": {"c1 i 2 days ago Exited app 1 s1\nc2 i 2 days ago Running app 2 s1", "1 c1 c2", "crictl rm c1"},
		"which crictl pods completes": {
			"c2 i 1 second ago Running app 0 s2\nc1 i 2 days ago Running app 0 s1\ns2 1 second ago Ready web ns 0\ns1 2 days ago NotReady web ns 0",
			"5 c1 c2", "crictl ps -a -o json",
		},
		"a table from before POD ID": {"c1 i 2 days ago Unknown app 1\nc2 i 2 days ago Running db 2", "2 c1", "crictl stop --timeout 30 c1"},
		"a table of stats":           {replaced + statsAll, "5 c1 c2", ifEmpty("s1") + " && crictl rmp s1"},
		"without its header":         {replaced + headless(statsAll), "5 c1 c2", ifEmpty("s1") + " && crictl rmp s1"},
		"from before NAME":           {replaced + "c1 0.00 0B 20kB 8\nc2 0.10 1MB 20kB 8", "5 c1 c2", ifEmpty("s1") + " && crictl rmp s1"},
		"a table of statsp":          {replaced + "POD POD ID CPU % MEM\nweb s1 0.00 0B\nweb s2 0.10 1MB", "5 s1 s2", ""},
		"and without its header":     {replaced + "web s1 0.00 1MB\nweb s2 0.10 1MB", "5 s1 s2", ""},
		"stats alone go by usage": {
			capture(t, "same-name-old-stopped/stats.json"), "5 2065 f063",
			"crictl pods --quiet --label=io.kubernetes.pod.uid=ue1 | xargs -r crictl rmp",
		},
		"and remove nothing on a guess": {
			replace(`("workingSetBytes": +\{\s+"value": +)"0"`, `$1"1"`)(capture(t, "same-name-both-running/stats.json")), "5 1349 44ad",
			"crictl pods -o json '--namespace=^default$' '--name=^web-guest$'",
		},
		"an exited row of 1970 is a stopped unknown container": {input: "c1 i 2 hours ago Exited app 0 s1 web ns\nc2 i 57 years ago Exited app 1 s1 web ns"},
		"a sandbox in which something runs is only stopped": {
			"s0 2 days ago NotReady web ns 0\ns1 10 months ago Ready web ns 1\nc1 i 2 days ago Running app 0 s0 web ns", "1 s0 s1", "crictl stop --timeout 30 c1; " + ifEmpty("s0"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := read(t, tt.input)
			r.want(t, tt.want)
			if tt.commands != "" && len(r.Findings) > 0 && strings.Join(r.Findings[0].Commands, "; ") != tt.commands {
				t.Errorf("commands: got %q, want %q", r.Findings[0].Commands, tt.commands)
			}
		})
	}
}

func TestOpenQuestionsAreNeverHealthy(t *testing.T) {
	for input, cause := range map[string]string{
		"c1 i Less than a second ago Exited app 0 s1 job ns":                                                                                  "since the last attempt of container app c1 in pod ns/job",
		"c1 i 2 days ago Exited app 1\nc2 i 2 days ago Running app 2":                                                                         "no POD ID column",
		"c1 i 2 days ago Running app 0\nc2 i 2 days ago Running app 0":                                                                        "no POD ID column",
		"c1 i 2 days ago Running app 0 s1 web\nc2 i 2 days ago Running app 0 s2 web":                                                          "no NAMESPACE column",
		"c1 i 2 days ago Exited app 1 s1 web\nc2 i 2 days ago Running app 2 s2 web":                                                           "no NAMESPACE column",
		"c1 i 9 seconds ago Exited app 1 s1 web ns\nc2 i 2 days ago Running app 2 s2 web ns":                                                  "add crictl pods -o json",
		"$ crictl ps -a | sort\nc2 i 2 days ago Running app 2 s1 web ns\nc1 i 2 days ago Exited app 1 s1 web ns":                              "no longer newest first",
		"CONTAINER NAME CPU % MEM DISK INODES\nc1 app 0.00 196.6kB 20.48kB 8":                                                                 "add crictl ps -a",
		psHeader + "c1 i 2 days ago Exited app 1 s1 web ns\nc2 i 2 days ago Running app 2 s1 web ns\nc3 i 1 second ago Running db 0 s2 db ns": "no longer newest first",
	} {
		read(t, input).wantRefusal(t, cause)
	}
}

func TestSaysWhatTheInputCannotShow(t *testing.T) {
	for _, tt := range []struct {
		input string
		want  []int
	}{
		{capture(t, "clock-step/ps.json") + capture(t, "clock-step/stats.json"), []int{3, 4}},
		{capture(t, "clock-step/ps.json"), []int{3, 4, 5}},
		{capture(t, "healthy/ps.json"), []int{1, 3, 4, 5}},
		{capture(t, "healthy/stats.json"), []int{1, 2, 3, 4}},
		{"c1 i 2 days ago Exited app 1", []int{1, 2, 3, 4, 5}},
	} {
		var got []int
		for _, n := range read(t, tt.input).NotShown {
			got = append(got, n.Fault)
		}
		if !slices.Equal(got, tt.want) {
			t.Errorf("got %v, want %v, for:\n%s", got, tt.want, tt.input)
		}
	}
}

func TestIDsThatStartAlikeStayApart(t *testing.T) {
	id := func(n int) string { return fmt.Sprintf("%064d", n) }
	r := read(t, psJSON(id(1)+" s1 u1 0 RUNNING 1", id(2)+" s1 u1 1 RUNNING 2")+"0000000000000 i 2 days ago Unknown app 0")
	if len(r.Findings) != 2 || r.Findings[0].IDs[0] != "0000000000000" || !slices.Equal(r.Findings[1].IDs, []string{id(2), id(1)}) {
		t.Errorf("got %v", r)
	}
}
