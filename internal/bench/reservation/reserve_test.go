// Package reservation_test compares the name registry with a baseline. The
// runtimes' own registrars are internal packages, and cannot be imported.
package reservation_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/crikit/crikit/reservation"
)

type registry interface {
	Reserve(ctx context.Context, name, id string) ([]reservation.Holder, error)
	Release(id string) error
}

// baseline is the least that a registrar can be: one mutex and two maps. It
// knows no state and no time, and checks no input.
type baseline struct {
	mu    sync.Mutex
	ids   map[string]string // by name
	names map[string]string // by ID
}

var errTaken = errors.New("taken")

func (b *baseline) Reserve(_ context.Context, name, id string) ([]reservation.Holder, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if holder, ok := b.ids[name]; ok && holder != id {
		return nil, errTaken
	}
	if held, ok := b.names[id]; ok && held != name {
		return nil, errTaken
	}
	b.ids[name], b.names[id] = id, name
	return nil, nil
}

func (b *baseline) Release(id string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if name, ok := b.names[id]; ok {
		delete(b.ids, name)
		delete(b.names, id)
	}
	return nil
}

// compare runs a benchmark on an empty registry of each kind.
func compare(b *testing.B, name string, run func(b *testing.B, empty func() registry)) {
	b.Run(name+"/impl=crikit", func(b *testing.B) {
		run(b, func() registry {
			r, err := reservation.New(reservation.NoRecords, reservation.Options{})
			if err != nil {
				b.Fatal(err)
			}
			return r
		})
	})
	b.Run(name+"/impl=peer", func(b *testing.B) {
		run(b, func() registry { return &baseline{ids: map[string]string{}, names: map[string]string{}} })
	})
}

// record has a name and an ID as long as real ones.
type record struct{ name, id string }

func records(n int) []record {
	rs := make([]record, n)
	for i := range rs {
		rs[i] = record{fmt.Sprintf("k8s_app_web-%d_default_0b6e1c52-7d3a-4f0e-9c41-%012x_0", i, i), fmt.Sprintf("%064x", i)}
	}
	return rs
}

func fill(b *testing.B, r registry, rs []record) {
	ctx := b.Context()
	for _, rec := range rs {
		if _, err := r.Reserve(ctx, rec.name, rec.id); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkReserveRelease keeps a number of names held. Each operation reserves
// a new one and releases the oldest, as containers come and go.
func BenchmarkReserveRelease(b *testing.B) {
	for _, held := range []int{250, 10_000, 1_000_000} {
		compare(b, fmt.Sprintf("names=%d", held), func(b *testing.B, empty func() registry) {
			r, rs, ctx := empty(), records(2*held), b.Context()
			fill(b, r, rs[:held])
			runtime.GC()
			b.ReportAllocs()
			oldest, next := 0, held
			for b.Loop() {
				if _, err := r.Reserve(ctx, rs[next].name, rs[next].id); err != nil {
					b.Fatal(err)
				}
				if err := r.Release(rs[oldest].id); err != nil {
					b.Fatal(err)
				}
				oldest, next = (oldest+1)%len(rs), (next+1)%len(rs)
			}
		})
	}
}
