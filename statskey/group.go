package statskey

import (
	"hash/maphash"
	"math/bits"
)

// eachPod calls f with the indexes of each pod name's rows, in a slice that it
// reuses. It skips rows that belong to no pod.
//
// It chains each pod's rows from a slot of an open hash table. A map of slices
// would allocate for every pod, and copy every name.
func eachPod(rows []row, f func(pod []int)) {
	// A link is an index plus one, so that zero ends a chain.
	type slot struct {
		hash uint32
		link int32
	}
	seed := maphash.MakeSeed()
	table := make([]slot, 1<<bits.Len(uint(len(rows)+len(rows)/2)))
	mask := uint32(len(table) - 1)
	for i := range rows {
		key := &rows[i].key
		if key.Namespace == "" || key.Pod == "" {
			continue
		}
		hash := uint32(31*maphash.String(seed, key.Namespace) + maphash.String(seed, key.Pod))
		at := hash & mask
		for ; table[at].link != 0; at = (at + 1) & mask {
			if other := &rows[table[at].link-1].key; table[at].hash == hash && other.Pod == key.Pod && other.Namespace == key.Namespace {
				break
			}
		}
		rows[i].next, table[at] = table[at].link, slot{hash, int32(i + 1)}
	}
	pod := make([]int, 0, 16)
	for _, s := range table {
		if s.link == 0 {
			continue
		}
		pod = pod[:0]
		for link := s.link; link != 0; link = rows[link-1].next {
			pod = append(pod, int(link-1))
		}
		f(pod)
	}
}
