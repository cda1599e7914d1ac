package reservation_test

import (
	"context"
	"runtime"
	"strconv"
	"testing"

	"github.com/crikit/crikit/reservation"
)

func heap() int {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestCyclesLeaveNothing(t *testing.T) {
	ctx := t.Context()
	r, err := reservation.New(reservation.NoRecords, reservation.Options{})
	if err != nil {
		t.Fatal(err)
	}
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	// A listing that has failed must not go on collecting news.
	_ = r.Reconcile(ctx, func(context.Context) ([]holder, error) { return nil, errBusy })
	goroutines, before := runtime.NumGoroutine(), heap()
	for i := range scale(1_000_000, 20) {
		name, id := "name"+strconv.Itoa(i), strconv.Itoa(i)
		if i%4 == 0 {
			_, err = r.Create(ctx, reservation.Creation{Name: name, ID: id, Run: func(context.Context) error { return nil }})
		} else {
			_, err = r.Reserve(ctx, name, id)
		}
		must(err)
		must(r.Observe(id, exited))
		if i%4 == 1 {
			id += "-successor"
			_, err = r.Reserve(ctx, name, id)
			must(err)
		}
		must(r.Release(id))
		must(r.Observe(id, exited))
	}
	if left := len(r.List()); left != 0 {
		t.Errorf("%d entries are left", left)
	}
	if now := runtime.NumGoroutine(); now > goroutines {
		t.Errorf("%d goroutines, from %d", now, goroutines)
	}
	if kept := heap() - before; kept > 200_000 {
		t.Errorf("%d bytes are kept", kept)
	}
	runtime.KeepAlive(r)
}
