package reservation

// table finds entries by ID and by name. A name has several entries during a
// takeover, or if the host's records clash. They are linked through sameName.
type table struct {
	byID   map[string]*entry
	byName map[string]*entry
}

func newTable() table {
	return table{byID: map[string]*entry{}, byName: map[string]*entry{}}
}

// add makes an entry for an ID that has none.
func (t *table) add(name, id string) *entry {
	e := &entry{Holder: Holder{Name: name, ID: id}, sameName: t.byName[name]}
	t.byID[id], t.byName[name] = e, e
	return e
}

func (t *table) remove(e *entry) {
	delete(t.byID, e.ID)
	switch before := t.byName[e.Name]; {
	case before == e && e.sameName == nil:
		delete(t.byName, e.Name)
	case before == e:
		t.byName[e.Name] = e.sameName
	default:
		for before.sameName != e {
			before = before.sameName
		}
		before.sameName = e.sameName
	}
}

// holder returns the entry with the best claim to a name, or nil if there is none.
// It leaves out except, which may be nil.
func (t *table) holder(name string, except *entry) *entry {
	var best *entry
	for e := t.byName[name]; e != nil; e = e.sameName {
		if e != except && (best == nil || compareClaims(e, best) > 0) {
			best = e
		}
	}
	return best
}
