package cri

import (
	"slices"
	"sync"
	"time"
)

// Freshness is how long a listing stands in for a lookup. It covers one period
// of the PLEG relist, and is how long another client's change can go unseen.
const Freshness = 2 * time.Second

// Tick orders the listings and the changes of one [Node].
type Tick uint64

// Memory is what the latest listings showed, by pod. The zero value is empty.
//
// It may lead to a corrected time or a dropped stats entry, or show that a call
// needs no lookup. It never leads to a stop, a removal or a refusal. Each whole
// listing replaces it, and without those its entries expire, so its size follows
// what exists.
type Memory struct {
	mu       sync.Mutex
	pods     map[string]entry
	listedAt time.Time // when the last whole listing came
	sweptAt  time.Time
	floor    Tick // a listing that began before it is out of date
}

type entry struct {
	records  []Record
	listedAt time.Time // zero if the records are in doubt
	tick     Tick      // when their listing began, or when they last changed
	changed  bool
}

func fresh(listedAt time.Time) bool { return !listedAt.IsZero() && time.Since(listedAt) <= Freshness }

// Learn takes in the answer to a listing that began at the given tick. It keeps
// whatever it knows to be newer.
func (m *Memory) Learn(began Tick, s Scope, answer Pods) {
	switch {
	case s.Node:
		m.learnNode(began, answer)
	case s.Pod != "":
		m.mu.Lock()
		defer m.mu.Unlock()
		if began > max(m.floor, m.pods[s.Pod].tick) {
			m.put(s.Pod, entry{records: answer[s.Pod], listedAt: time.Now(), tick: began})
		}
	}
}

func (m *Memory) learnNode(began Tick, answer Pods) {
	now, pods := time.Now(), make(map[string]entry, len(answer))
	for uid, records := range answer {
		pods[uid] = entry{records: records, listedAt: now, tick: began}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if began < m.floor {
		return
	}
	for uid, e := range m.pods {
		if e.tick > began {
			pods[uid] = e
		}
	}
	m.pods, m.listedAt, m.sweptAt, m.floor = pods, now, now, began
}

// put stores an entry, and now and then drops those that have expired.
func (m *Memory) put(uid string, e entry) {
	if !fresh(m.sweptAt) {
		pods := map[string]entry{} // A Go map never shrinks, so it is made anew.
		for uid, e := range m.pods {
			if fresh(e.listedAt) {
				pods[uid] = e
			} else if e.changed {
				m.floor = max(m.floor, e.tick)
			}
		}
		m.pods, m.sweptAt = pods, time.Now()
	}
	m.pods[uid] = e
}

// add notes the end of a creation. Without an ID its outcome is not known.
func (m *Memory) add(now Tick, key string, r Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.get(key)
	e.tick, e.changed = now, true
	if r.ID == "" {
		e.listedAt = time.Time{}
	} else if _, ok := Find(e.records, r.ID); !ok {
		e.records = append(slices.Clip(e.records), r)
	}
	m.put(key, e)
}

// remove drops a container, or a sandbox with its containers.
func (m *Memory) remove(now Tick, id string) {
	gone := func(r Record) bool { return r.ID == id || r.SandboxID == id }
	m.mu.Lock()
	defer m.mu.Unlock()
	for uid, e := range m.pods {
		if slices.ContainsFunc(e.records, gone) {
			e.records, e.tick, e.changed = slices.DeleteFunc(slices.Clone(e.records), gone), now, true
			m.pods[uid] = e
		}
	}
}

// Pod returns a pod's records, and whether they are fresh.
func (m *Memory) Pod(uid string) ([]Record, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.get(uid)
	return e.records, fresh(e.listedAt)
}

func (m *Memory) get(uid string) entry {
	if e, ok := m.pods[uid]; ok {
		return e
	}
	return entry{listedAt: m.listedAt} // The last whole listing had nothing of the pod.
}

// Covering returns a pod's records if they are fresh and agree with some of them
// that the runtime has just given. A difference shows that the pod has moved on.
func (m *Memory) Covering(uid string, given []Record) ([]Record, bool) {
	records, ok := m.Pod(uid)
	differs := func(now Record) bool {
		then, listed := Find(records, now.ID)
		timeDiffers := then.CreatedAt > 0 && then.CreatedAt != now.CreatedAt
		return !listed || then.State != now.State || timeDiffers
	}
	return records, ok && !slices.ContainsFunc(given, differs)
}

// Find returns the record with the given ID, if there is a fresh one.
func (m *Memory) Find(id string) (Record, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.pods {
		if r, ok := Find(e.records, id); ok {
			return r, fresh(e.listedAt)
		}
	}
	return Record{}, false
}

// All returns every record, if a whole listing is fresh.
func (m *Memory) All() ([]Record, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !fresh(m.listedAt) {
		return nil, false
	}
	all := make([]Record, 0, len(m.pods))
	for _, e := range m.pods {
		all = append(all, e.records...)
	}
	return all, true
}
