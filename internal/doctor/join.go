package doctor

import (
	"cmp"
	"slices"

	"github.com/crikit/crikit/internal/doctor/evidence"
)

type (
	listing = evidence.Listing
	record  = evidence.Record
	sign    = evidence.Sign
)

// join fills the gaps in each record from the others about the same container or
// sandbox: a table lacks UIDs and whole IDs, and stats lack states.
func join(listings []*listing) {
	var all []*record
	for _, l := range listings {
		all = append(all, l.Records...)
	}
	expandIDs(all)

	type key struct {
		isSandbox bool
		id        string
	}
	known := make(map[key]*record, len(all))
	about := func(isSandbox bool, id string) *record {
		k := key{isSandbox, id}
		if id == "" {
			return &record{Stateless: true}
		}
		if known[k] == nil {
			known[k] = &record{Stateless: true}
		}
		return known[k]
	}
	for _, l := range listings {
		for _, r := range l.Records {
			k := about(r.IsSandbox, r.ID)
			k.Pod.Fill(r.Pod)
			k.Name, k.Sandbox, k.Attempt = cmp.Or(k.Name, r.Name), cmp.Or(k.Sandbox, r.Sandbox), max(k.Attempt, r.Attempt)
			k.Grace = max(k.Grace, r.Grace)
			if !l.Kind.IsStats() {
				k.State, k.Stateless, k.Contradicted = r.State, false, r.Contradicted
			}
		}
	}
	for _, r := range all {
		k := about(r.IsSandbox, r.ID)
		about(true, k.Sandbox).Pod.Fill(k.Pod)
	}
	for _, l := range listings {
		for _, r := range l.Records {
			k := about(r.IsSandbox, r.ID)
			pod := about(true, k.Sandbox).Pod
			pod.Fill(k.Pod)
			pod.Fill(r.Pod)
			r.Pod, r.Sandbox, r.Grace = pod, k.Sandbox, k.Grace
			if l.Kind.IsStats() {
				r.Name, r.Attempt, r.State, r.Stateless, r.Contradicted = k.Name, k.Attempt, k.State, k.Stateless, k.Contradicted
			}
		}
	}
}

// expandIDs replaces each short ID with the whole one, if exactly one fits.
func expandIDs(all []*record) {
	whole := map[string]string{}
	each := func(f func(id *string)) {
		for _, r := range all {
			f(&r.ID)
			f(&r.Sandbox)
		}
	}
	each(func(id *string) {
		if len(*id) <= evidence.ShortID {
			return
		}
		if other, seen := whole[short(*id)]; seen && other != *id {
			whole[short(*id)] = ""
		} else {
			whole[short(*id)] = *id
		}
	})
	each(func(id *string) { *id = cmp.Or(whole[*id], *id) })
}

// distinct keeps the first record of each ID, and none that lacks one.
func distinct(records []*record) []*record {
	seen := map[string]bool{"": true}
	return slices.DeleteFunc(records, func(r *record) bool {
		repeat := seen[r.ID]
		seen[r.ID] = true
		return repeat
	})
}

// groups splits records by key, keeping their order. It leaves out those for
// which key returns false.
func groups[K comparable](records []*record, key func(*record) (K, bool)) [][]*record {
	var out [][]*record
	index := map[K]int{}
	for _, r := range records {
		k, ok := key(r)
		if !ok {
			continue
		}
		i, seen := index[k]
		if !seen {
			i, index[k], out = len(out), len(out), append(out, nil)
		}
		out[i] = append(out[i], r)
	}
	return out
}

// where returns the records for which keep is true.
func where(records []*record, keep func(*record) bool) (kept []*record) {
	for _, r := range records {
		if keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}
