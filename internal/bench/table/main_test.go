package main

import (
	"strings"
	"testing"
)

func TestTablePairsMediansAndJudgesThem(t *testing.T) {
	const input = `goos: linux
BenchmarkDedupe/entries=2500/impl=crikit-2   10   900 ns/op  5 B/op
BenchmarkDedupe/entries=2500/impl=peer-2     10  2000 ns/op  9 B/op
BenchmarkDedupe/entries=2500/impl=crikit-2   10   800 ns/op  5 B/op
BenchmarkDedupe/entries=2500/impl=crikit-2   10   100 ns/op  5 B/op
BenchmarkReserveRelease/names=250/impl=crikit  10  251 ns/op  0 allocs/op
BenchmarkReserveRelease/names=250/impl=peer    10  100 ns/op  0 allocs/op
BenchmarkStopsWithoutHandler/stops=110/impl=crikit  1  0.04 cores
BenchmarkProxy/status/impl=crikit  10  7 calls/op
BenchmarkProxy/status/impl=peer    10  6 calls/op
PASS
`
	const want = `|Proxy/status|calls/op|7|6|1.17|≤1|**no**|
|StopsWithoutHandler/stops=110|cores|0.04|||under 0.15|yes|
|Dedupe/entries=2500|ns/op|800|2k|0.4|≤1|yes|
|ReserveRelease/names=250|ns/op|251|100|2.51|≤2.5|**no**|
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
