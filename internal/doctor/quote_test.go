package doctor

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

var oddNames = []string{"a b", "it's", "$(echo x)", "`echo x`;*", "-f", "~", `a\`, "\x1b[2J\a", "x\ny'1", "\u009b\u202e\x7f\U000e0041"}

func wantPrintable(t testing.TB, out string) {
	t.Helper()
	if !utf8.ValidString(out) || strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) {
		t.Fatalf("unprintable output: %q", out)
	}
}

func TestNamesStayText(t *testing.T) {
	for _, name := range oddNames {
		quoted, _ := json.Marshal(name)
		input := strings.NewReplacer(`"c1"`, string(quoted), `"web"`, string(quoted), `"ns"`, string(quoted), `"app"`, string(quoted), `"u2"`, string(quoted)).
			Replace(psJSON("c1 s1 u1 0 UNKNOWN 1", "c2 s1 u1 1 RUNNING 2", "c3 s2 u2 0 RUNNING 3"))
		r := read(t, input)
		if len(r.Findings) != 2 || r.Findings[0].IDs[0] != name || r.Findings[1].Pod != name {
			t.Fatalf("%q: got %v", name, r)
		}
		if got := r.Findings[0].Commands[0]; got != command("crictl stop --timeout 30", name) {
			t.Errorf("%q: got %q", name, got)
		}
		if got := r.Findings[1].Check; got != command("kubectl get pod -o yaml "+quote("--namespace="+name), name) {
			t.Errorf("%q: got %q", name, got)
		}
	}
}

func TestLogTextStaysText(t *testing.T) {
	files, _ := filepath.Glob("testdata/pastes/*")
	names := regexp.MustCompile(`gallery|ledger|shipper|voice|front|cart|till|tally|multus|burstable|queue`)
	unquoted := regexp.MustCompile(`'[^']*'|"\$\(systemctl show -p TasksCurrent [\w.-]+\)"|"\$\(crictl ps -q --pod=\w+\)"`)
	for _, file := range files {
		for _, name := range oddNames {
			// read fails the test on anything that a terminal would act on.
			for _, f := range read(t, names.ReplaceAllLiteralString(content(t, file), "x"+name+"x")).Findings {
				for _, c := range append(f.Commands, f.Check) {
					if strings.ContainsAny(unquoted.ReplaceAllString(strings.ReplaceAll(c, `'\''`, ""), ""), "`;*(~\\") {
						t.Errorf("%s with %q: %s", file, name, c)
					}
				}
			}
		}
	}
}

func TestCommandQuotes(t *testing.T) {
	if got, want := command("crictl rm", "c1", "-f", "it's", "", "\nx'1"), `crictl rm -- c1 -f 'it'\''s' '' $'\x0ax\x27\x31'`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestShellReadsQuotedNamesBack(t *testing.T) {
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip("needs bash")
	}
	out, err := exec.Command(bash, "-c", command(`printf '%s\0'`, oddNames...)).Output()
	if got := strings.Split(string(out), "\x00"); err != nil || !slices.Equal(got, slices.Concat([]string{"--"}, oddNames, []string{""})) {
		t.Errorf("got %q, %v", got, err)
	}
}
