package reservation

import "slices"

// table finds entries by ID and by name. A name has several entries during a
// takeover, or if the host's records clash.
type table struct {
	byID   map[string]*entry
	byName map[string][]*entry
}

func newTable() table {
	return table{byID: map[string]*entry{}, byName: map[string][]*entry{}}
}

// add makes an entry for an ID that has none.
func (t *table) add(name, id string) *entry {
	e := &entry{Holder: Holder{Name: name, ID: id}}
	t.byID[id] = e
	t.byName[name] = append(t.byName[name], e)
	return e
}

func (t *table) remove(e *entry) {
	delete(t.byID, e.ID)
	others := slices.DeleteFunc(t.byName[e.Name], func(other *entry) bool { return other == e })
	if len(others) == 0 {
		delete(t.byName, e.Name)
	} else {
		t.byName[e.Name] = others
	}
}

// holder returns the entry with the best claim to a name, or nil if there is none.
// It leaves out except, which may be nil.
func (t *table) holder(name string, except *entry) *entry {
	var best *entry
	for _, e := range t.byName[name] {
		if e != except && (best == nil || compareClaims(e, best) > 0) {
			best = e
		}
	}
	return best
}
