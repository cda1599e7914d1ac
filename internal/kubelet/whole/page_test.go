//go:build linux

package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestWrappersAreThePagesAndAtMost60Lines(t *testing.T) {
	squeeze := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	read := func(name string) string {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	wrappers, _, _ := strings.Cut(read("../../../docs/adopt-kubelet.md"), "\n## Patches in place")
	snippets, lines := squeeze(read("snippets.go")), 0
	for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(wrappers, -1) {
		if !strings.Contains(snippets, squeeze(block[1])) {
			t.Errorf("this kubelet does not have:\n%s", block[1])
		}
		if !strings.HasPrefix(block[1], `"`) { // the imports
			lines += strings.Count(block[1], "\n")
		}
	}
	t.Log(lines, "lines")
	if lines == 0 || lines > 60 {
		t.Errorf("the wrappers have %d lines, want 1 to 60", lines)
	}
}
