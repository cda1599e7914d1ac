package reservation

import (
	"hash/maphash"
	"iter"
)

// The two indexes of a table.
const (
	byName = iota
	byID
)

const (
	minBuckets = 64 // a power of two
	maxSpares  = 64
)

// table finds entries by name and by ID. It is a chained hash table rather than
// two maps because several records may have one name, and because a map never
// gives memory back.
type table struct {
	seed    maphash.Seed
	buckets [2][]*entry
	len     int
	spares  []*entry // removed entries, so that steady churn does not allocate
}

// link is an entry's place in one index.
type link struct {
	hash uint64
	next *entry
}

// key is a name or an ID, hashed once for all its uses.
type key struct {
	text string
	hash uint64
}

func newTable() table {
	t := table{seed: maphash.MakeSeed()}
	t.resize(minBuckets)
	return t
}

// key needs no lock.
func (t *table) key(s string) key { return key{s, maphash.String(t.seed, s)} }

func (t *table) bucket(index int, hash uint64) **entry {
	b := t.buckets[index]
	return &b[hash&uint64(len(b)-1)]
}

// withID returns the entry that has the ID, or nil.
func (t *table) withID(id key) *entry {
	for e := *t.bucket(byID, id.hash); e != nil; e = e.links[byID].next {
		if e.links[byID].hash == id.hash && e.ID == id.text {
			return e
		}
	}
	return nil
}

// withName yields the entries that have the name.
func (t *table) withName(name key) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for e := *t.bucket(byName, name.hash); e != nil; e = e.links[byName].next {
			if e.links[byName].hash == name.hash && e.Name == name.text && !yield(e) {
				return
			}
		}
	}
}

// all returns every entry.
func (t *table) all() []*entry {
	entries := make([]*entry, 0, t.len)
	for _, e := range t.buckets[byID] {
		for ; e != nil; e = e.links[byID].next {
			entries = append(entries, e)
		}
	}
	return entries
}

// add makes an entry for an ID that has none.
func (t *table) add(name, id key) *entry {
	if n := len(t.buckets[byID]); t.len == n/2 {
		t.resize(2 * n)
	}
	var e *entry
	if n := len(t.spares) - 1; n >= 0 {
		e, t.spares[n], t.spares = t.spares[n], nil, t.spares[:n]
	} else {
		e = new(entry)
	}
	e.Name, e.links[byName].hash = name.text, name.hash
	e.ID, e.links[byID].hash = id.text, id.hash
	t.link(e)
	t.len++
	return e
}

// remove takes an entry out. It will be reused, so the caller must forget it.
func (t *table) remove(e *entry) {
	for index := range e.links {
		p := t.bucket(index, e.links[index].hash)
		for *p != e {
			p = &(*p).links[index].next
		}
		*p = e.links[index].next
	}
	t.len--
	*e = entry{}
	if len(t.spares) < maxSpares {
		t.spares = append(t.spares, e)
	}
	if n := len(t.buckets[byID]); n > minBuckets && t.len < n/16 {
		t.resize(n / 2)
	}
}

func (t *table) link(e *entry) {
	for index := range e.links {
		p := t.bucket(index, e.links[index].hash)
		e.links[index].next, *p = *p, e
	}
}

func (t *table) resize(buckets int) {
	entries := t.all()
	t.buckets = [2][]*entry{make([]*entry, buckets), make([]*entry, buckets)}
	for _, e := range entries {
		t.link(e)
	}
}
