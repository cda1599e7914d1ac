package main

import (
	"strings"
	"testing"
)

func TestTablePairsMediansAndJudgesThem(t *testing.T) {
	const input = `goos: linux
BenchmarkDedupe/entries=250/impl=crikit-2   10   900 ns/op  5 B/op
BenchmarkDedupe/entries=250/impl=peer-2     10  2000 ns/op  9 B/op
BenchmarkDedupe/entries=250/impl=crikit-2   10   800 ns/op  5 B/op
BenchmarkDedupe/entries=250/impl=crikit-2   10   100 ns/op  5 B/op
BenchmarkReserveRelease/names=250/impl=crikit  10  101 ns/op  0 allocs/op
BenchmarkReserveRelease/names=250/impl=peer    10  100 ns/op  0 allocs/op
PASS
`
	const want = `| Dedupe/entries=250 | ns/op | 800 | 2 k | 0.4 | 2.5 times as fast (ratio ≤ 0.40) | yes |
| ReserveRelease/names=250 | ns/op | 101 | 100 | 1.01 | ratio ≤ 1 | **no** |
| ReserveRelease/names=250 | allocs/op | 0 | 0 |  | none | yes |
`
	var out strings.Builder
	if err := run(strings.NewReader(input), &out); err != nil {
		t.Fatal(err)
	}
	if got := strings.SplitAfterN(out.String(), "\n", 3)[2]; got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}

func TestTableRefusesWhatItCannotPair(t *testing.T) {
	for input, want := range map[string]string{
		"PASS":                             "no benchmark results",
		"BenchmarkX/impl=crikit 1 5 ns/op": "only one side",
		"BenchmarkX/impl=crikit 1 5":       "not values and units",
	} {
		if err := run(strings.NewReader(input), new(strings.Builder)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", input, err, want)
		}
	}
}
