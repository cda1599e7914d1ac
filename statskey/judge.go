package statskey

import (
	"cmp"
	"hash/maphash"
	"math/bits"
	"slices"
	"strings"
	"time"
)

// judge returns the reason to drop each entry, or zero to keep it, and the
// number to drop. Of entries that are equal, the first by tie is kept.
func judge(entries []Entry, opts Options, tie func(i, j int) int) (reasons []Reason, dropped int) {
	reasons = make([]Reason, len(entries))
	eachPod(entries, func(pod []int) {
		// This puts each UID's entries together, and among them each
		// container's, the best first.
		slices.SortFunc(pod, func(i, j int) int {
			a, b := &entries[i], &entries[j]
			if a.UID != b.UID {
				return strings.Compare(a.UID, b.UID)
			}
			if c := strings.Compare(a.Key.Container, b.Key.Container); c != 0 {
				return c
			}
			return cmp.Or(compare(b, a), tie(i, j))
		})
		dropped += judgePod(entries, pod, opts, reasons)
	})
	return reasons, dropped
}

// judgePod sets the reasons for the sorted entries of one pod name.
func judgePod(entries []Entry, pod []int, opts Options, reasons []Reason) (dropped int) {
	chosen := entries[pod[0]].UID
	rivals := !opts.PerUID && chosen != entries[pod[len(pod)-1]].UID
	if rivals {
		chosen = chooseUID(entries, pod)
	}
	var previous *Entry
	var keepUID bool
	for n, i := range pod {
		e := &entries[i]
		first := previous == nil || previous.UID != e.UID
		if first {
			keepUID = !rivals || e.UID == chosen || opts.KeepLiveUIDs && firstIncarnation(entries, pod[n:]).best.keepsPodLive()
		}
		switch {
		case !keepUID:
			reasons[i] = OtherUID
		case !first && previous.Key.Container == e.Key.Container:
			reasons[i] = Duplicate
		}
		if e.terminated() && (reasons[i] != 0 || opts.LiveOnly) {
			reasons[i] = Terminated
		}
		if reasons[i] != 0 {
			dropped++
		}
		previous = e
	}
	return dropped
}

// incarnation sums up the entries of one pod name and UID.
type incarnation struct {
	size int
	best *Entry // the most surely live
	// start is the earliest time, since an old pod's container may have
	// restarted after the new pod began.
	start time.Time
}

// firstIncarnation sums up the entries of the first UID in a sorted pod.
func firstIncarnation(entries []Entry, pod []int) incarnation {
	in := incarnation{best: &entries[pod[0]]}
	for _, i := range pod {
		e := &entries[i]
		if e.UID != in.best.UID {
			break
		}
		in.size++
		if e.liveness() > in.best.liveness() {
			in.best = e
		}
		if !e.CreatedAt.IsZero() && (in.start.IsZero() || compareTimes(e.CreatedAt, in.start) < 0) {
			in.start = e.CreatedAt
		}
	}
	return in
}

func chooseUID(entries []Entry, pod []int) string {
	var chosen incarnation
	for len(pod) > 0 {
		in := firstIncarnation(entries, pod)
		if chosen.best == nil || cmp.Or(cmp.Compare(in.best.liveness(), chosen.best.liveness()), compareTimes(in.start, chosen.start)) >= 0 {
			chosen = in
		}
		pod = pod[in.size:]
	}
	return chosen.best.UID
}

// eachPod calls f with the indexes of each pod name's entries, in a slice that
// it reuses. It skips entries that belong to no pod.
//
// It chains entries through an open hash table of indexes. A map of slices
// would allocate for every pod and copy every key.
func eachPod(entries []Entry, f func(pod []int)) {
	seed := maphash.MakeSeed()
	// Links are an index plus one, so that zero ends a chain.
	heads := make([]int32, 2<<bits.Len(uint(len(entries))))
	next := make([]int32, len(entries))
	followed := make([]bool, len(entries))
	mask := uint64(len(heads) - 1)
	for i := range entries {
		key := &entries[i].Key
		if key.Namespace == "" || key.Pod == "" {
			followed[i] = true
			continue
		}
		slot := (31*maphash.String(seed, key.Namespace) + maphash.String(seed, key.Pod)) & mask
		for ; heads[slot] != 0; slot = (slot + 1) & mask {
			if other := &entries[heads[slot]-1].Key; other.Pod == key.Pod && other.Namespace == key.Namespace {
				followed[heads[slot]-1] = true
				break
			}
		}
		next[i], heads[slot] = heads[slot], int32(i+1)
	}
	pod := make([]int, 0, 16)
	for i := range entries {
		if followed[i] {
			continue
		}
		pod = pod[:0]
		for link := int32(i + 1); link != 0; link = next[link-1] {
			pod = append(pod, int(link-1))
		}
		f(pod)
	}
}
