package statskey_test

import (
	"fmt"
	"math/rand/v2"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/crikit/crikit/statskey"
)

// container is as much of a CRI container as either side reads. It has its names
// twice, as fields and as labels.
type container struct {
	names
	labels    map[string]string
	id        string
	attempt   int
	running   bool
	createdAt int64
}

type names struct{ namespace, pod, uid, container string }

// containers returns n of them in random order: two to a pod, one in five
// restarted, and one pod in twenty recreated under a new UID.
func containers(n int) []*container {
	r := rand.New(rand.NewPCG(1, 2))
	var all []*container
	add := func(pod int, uid, name string, attempt int, running bool) {
		c := &container{id: fmt.Sprintf("%016x%048d", r.Uint64(), 0), attempt: attempt, running: running, createdAt: int64(len(all)+1) * 1e9}
		c.names = names{
			fmt.Sprintf("namespace-%d", pod%20), fmt.Sprintf("deployment-7d4b9c9f5-%05d", pod),
			fmt.Sprintf("%08x-0000-4000-8000-%012s", pod, uid), name,
		}
		all = append(all, c)
	}
	for pod := 0; len(all) < n; pod++ {
		for _, name := range []string{"app", "sidecar"} {
			add(pod, "2", name, 1, true)
			if r.IntN(5) == 0 {
				add(pod, "2", name, 0, false)
			}
			if pod%20 == 0 {
				add(pod, "1", name, 0, false)
			}
		}
	}
	all = all[:n]
	r.Shuffle(n, func(i, j int) { all[i], all[j] = all[j], all[i] })
	// A listing is decoded, and so laid out in memory, in its own order, and
	// its equal strings share nothing.
	for i := range all {
		c := *all[i]
		c.names = names{strings.Clone(c.namespace), strings.Clone(c.pod), strings.Clone(c.uid), strings.Clone(c.container)}
		c.labels = map[string]string{
			"io.kubernetes.pod.namespace":  c.namespace,
			"io.kubernetes.pod.name":       c.pod,
			"io.kubernetes.pod.uid":        c.uid,
			"io.kubernetes.container.name": c.container,
		}
		all[i] = &c
	}
	return all
}

func dedupe(all []*container, fromLabels bool) []*container {
	kept, _ := statskey.Dedupe(all, func(c *container) statskey.Entry {
		key, uid := statskey.Key{Namespace: c.namespace, Pod: c.pod, Container: c.container}, c.uid
		if fromLabels {
			key, uid = statskey.FromLabels(c.labels)
		}
		state := statskey.Exited
		if c.running {
			state = statskey.Running
		}
		return statskey.Entry{Key: key, UID: uid, ID: c.id, State: state, Attempt: c.attempt, CreatedAt: time.Unix(0, c.createdAt)}
	}, statskey.Options{})
	return kept
}

// baseline takes the kubelet's approach to CRI containers: sort them all by time,
// gather them in a map of slices, and take the running ones of each slice. It has
// less to do than Dedupe: it chooses no UID, and does not return what it drops.
func baseline(all []*container, fromLabels bool) []*container {
	sort.Slice(all, func(i, j int) bool { return all[i].createdAt < all[j].createdAt })
	groups := map[names][]*container{}
	for _, c := range all {
		key := c.names
		if fromLabels {
			key = names{
				c.labels["io.kubernetes.pod.namespace"], c.labels["io.kubernetes.pod.name"],
				c.labels["io.kubernetes.pod.uid"], c.labels["io.kubernetes.container.name"],
			}
		}
		groups[key] = append(groups[key], c)
	}
	var kept []*container
	for _, group := range groups {
		for _, c := range group {
			if c.running {
				kept = append(kept, c)
			}
		}
	}
	return kept
}

// BenchmarkDedupe times the dedupe alone: the names are at hand.
func BenchmarkDedupe(b *testing.B) { compare(b, false) }

// BenchmarkDedupeFromLabels adds four label lookups an entry to both sides.
func BenchmarkDedupeFromLabels(b *testing.B) { compare(b, true) }

func compare(b *testing.B, fromLabels bool) {
	for _, n := range []int{250, 2_500, 25_000} {
		all := containers(n)
		input := append([]*container(nil), all...)
		if got, want := len(dedupe(input, fromLabels)), len(baseline(input, fromLabels)); got != want {
			b.Fatalf("Dedupe keeps %d of %d, the baseline %d", got, n, want)
		}
		for _, impl := range []struct {
			name string
			run  func([]*container, bool) []*container
		}{{"crikit", dedupe}, {"peer", baseline}} {
			b.Run(fmt.Sprintf("entries=%d/impl=%s", n, impl.name), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					copy(input, all) // The baseline sorts in place.
					impl.run(input, fromLabels)
				}
			})
		}
	}
}
