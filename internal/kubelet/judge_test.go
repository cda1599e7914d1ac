package kubelet_test

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

// The judge checks that no pod is worse off with the interceptor than without it.
// It plays a history twice on the kubelet's own code, in fake time, and compares
// what became of each pod. Its files, in the order in which to read them:
//
//	judge_history_test.go     what can happen to a node, and the random histories
//	judge_directed_test.go    histories written by hand
//	judge_harms_test.go       the bad outcomes, and how each is found
//	judge_compare_test.go     the comparison of two runs
//	judge_exceptions_test.go  the only causes for which a pod may fare worse
//	judge_switches_test.go    random options, and the exceptions that they add
//	judge_node_test.go        one run; the other files are its parts
//
// To see both runs of one history, call by call:
//
//	go test -v -run 'TestNoPodIsWorseOff$/seed=7$' -trace-histories

var (
	seeds      = flag.Int("seeds", count(200, 2000), "how many random histories each test of the judge plays")
	showTraces = flag.Bool("trace-histories", false, "print both runs of each history of the judge")
)

func TestNoPodIsWorseOff(t *testing.T) { judgeSeeds(t, randomHistory) }

func TestNoPodIsWorseOffWithRandomSwitches(t *testing.T) {
	judgeSeeds(t, func(seed uint64) timedHistory {
		return randomHistory(seed + 1<<32).withRandomSwitches(seed)
	})
}

func judgeSeeds(t *testing.T, history func(seed uint64) timedHistory) {
	counts := tally{}
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { judge(t, history(seed), counts) })
	}
	t.Log(counts)
}

// judge plays a history without and with the interceptor, and fails if a pod
// fared worse for a cause that is not among the exceptions.
func judge(t *testing.T, h timedHistory, counts tally) {
	without, with := h.play(t, stock), h.play(t, intercepted)
	if *showTraces {
		t.Logf("%v, proxy: %t, %+v\n\nWithout the interceptor:\n%v\n\nWith it:\n%v", h.flavor, h.proxy, h.options, without, with)
	}
	for _, harm := range without.harms {
		counts.add(t, "without the interceptor: "+string(harm.kind), 0)
	}
	for _, harm := range with.harms {
		counts.add(t, "with the interceptor: "+string(harm.kind), 0)
	}
	for _, f := range compare(with, without) {
		if *showTraces {
			t.Logf("%v, because of %v", f, f.causes)
		}
		if len(f.causes) == 0 {
			t.Errorf("on %v: %v", h.flavor, f)
			counts.add(t, "unexplained: "+string(f.kind), f.delay)
		}
		for cause, delay := range f.causes {
			counts.add(t, fmt.Sprintf("%s: %s", cause, f.kind), delay)
		}
	}
}

// tally holds, for each thing that was found, its longest delay in each history.
type tally map[string]map[string]time.Duration

func (c tally) add(t *testing.T, what string, delay time.Duration) {
	if c[what] == nil {
		c[what] = map[string]time.Duration{}
	}
	_, history, _ := strings.Cut(t.Name(), "/")
	c[what][history] = max(c[what][history], delay)
}

func (c tally) String() string {
	lines := []string{"In how many histories each was found, and the worst of them:"}
	for _, what := range slices.Sorted(maps.Keys(c)) {
		delays := c[what]
		worst := slices.MaxFunc(slices.Sorted(maps.Keys(delays)), func(a, b string) int { return cmp.Compare(delays[a], delays[b]) })
		if delays[worst] > 0 {
			worst = fmt.Sprint(delays[worst].Round(time.Second), " in ", worst)
		}
		lines = append(lines, fmt.Sprintf("%5d  %s (%s)", len(delays), what, worst))
	}
	return strings.Join(lines, "\n")
}
