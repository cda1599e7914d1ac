package main

import (
	"cmp"
	"slices"

	"github.com/crikit/crikit/lifecycle"
)

// kind says what a listing lists.
type kind int

// They are in the order of how much they say about which pod is current.
const (
	sandboxes      kind = iota // crictl pods
	containers                 // crictl ps
	containerStats             // crictl stats
	sandboxStats               // crictl statsp
	series                     // the kubelet's metrics; only repeats are recorded
)

func (k kind) isStats() bool { return k == containerStats || k == sandboxStats }

// listing is the output of one command. Two listings may be from different
// moments, so records are compared only within one.
type listing struct {
	kind    kind
	records []*record
	// table is set if times come from the ages and the order of rows, and
	// shuffled if those rows are no longer newest first.
	table, shuffled bool
	// live is set if it came from a runtime, and so is unfiltered.
	live bool
}

// record is a container or a sandbox. What its listing does not say is zero.
type record struct {
	lifecycle.Instance
	podRef
	isSandbox bool
	name      string // the container's
	sandbox   string // the ID of the sandbox, which may be this record
	inUse     bool   // its stats show memory in use
	stateless bool   // it is known from stats alone
}

type podRef struct{ namespace, pod, uid string }

func (r *record) instance() lifecycle.Instance { return r.Instance }

// incarnation tells the pods of one name apart as well as the input allows.
func (r *record) incarnation() string { return cmp.Or(r.uid, r.sandbox) }

func (p *podRef) fill(from podRef) {
	*p = podRef{cmp.Or(p.namespace, from.namespace), cmp.Or(p.pod, from.pod), cmp.Or(p.uid, from.uid)}
}

// shortID is how much of an ID crictl's tables show.
const shortID = 13

// join fills the gaps in each record from the others about the same container or
// sandbox: a table lacks UIDs and whole IDs, and stats lack states.
func join(listings []*listing) {
	var all []*record
	for _, l := range listings {
		all = append(all, l.records...)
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
			return &record{stateless: true}
		}
		if known[k] == nil {
			known[k] = &record{stateless: true}
		}
		return known[k]
	}
	for _, l := range listings {
		for _, r := range l.records {
			k := about(r.isSandbox, r.ID)
			k.fill(r.podRef)
			k.name, k.sandbox, k.Attempt = cmp.Or(k.name, r.name), cmp.Or(k.sandbox, r.sandbox), max(k.Attempt, r.Attempt)
			if !l.kind.isStats() {
				k.State, k.stateless = r.State, false
			}
		}
	}
	for _, r := range all {
		k := about(r.isSandbox, r.ID)
		about(true, k.sandbox).fill(k.podRef)
	}
	for _, l := range listings {
		for _, r := range l.records {
			k := about(r.isSandbox, r.ID)
			pod := about(true, k.sandbox).podRef
			pod.fill(k.podRef)
			pod.fill(r.podRef)
			r.podRef, r.sandbox = pod, k.sandbox
			if l.kind.isStats() {
				r.name, r.Attempt, r.State, r.stateless = k.name, k.Attempt, k.State, k.stateless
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
			f(&r.sandbox)
		}
	}
	each(func(id *string) {
		if len(*id) <= shortID {
			return
		}
		short := (*id)[:shortID]
		if other, seen := whole[short]; seen && other != *id {
			whole[short] = ""
		} else {
			whole[short] = *id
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
