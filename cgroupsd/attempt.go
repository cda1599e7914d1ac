//go:build linux

package cgroupsd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/crikit/crikit/cgroupsd/internal/hostfs"
	"github.com/crikit/crikit/cgroupsd/internal/systemd"
)

const (
	// maxOutage is how long a call goes without systemd, in all, before it gives
	// up. Dialing counts, as do pauses and waits for an answer that never came.
	// A wait for a slow job does not.
	maxOutage = time.Minute
	minPause  = 10 * time.Millisecond
	maxPause  = time.Second
)

// takeTurn waits until no other call is changing the unit.
func (m *Manager) takeTurn(ctx context.Context, unit string) (release func(), err error) {
	for {
		m.mu.Lock()
		turn, taken := m.busy[unit]
		if !taken {
			turn = make(chan struct{})
			m.busy[unit] = turn
		}
		m.mu.Unlock()
		if !taken {
			return func() {
				m.mu.Lock()
				delete(m.busy, unit)
				m.mu.Unlock()
				close(turn)
			}, nil
		}
		select {
		case <-turn:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// attempt is one try at a call, on one connection.
type attempt struct {
	*connection
	cgroup hostfs.Cgroup
	rmdir  func(dir string) error
	name   Name
	unit   string
	events []Event
	// outage is how long the call has gone without systemd so far.
	outage time.Duration
}

func (a *attempt) report(e Event) {
	e.Name = a.name
	a.events = append(a.events, e)
}

type access bool

const (
	reading  access = false
	changing access = true
)

// do runs step, and again whenever systemd was lost under it. A lost call may
// or may not have been carried out, so step must begin by reading what is
// there.
func (m *Manager) do(caller context.Context, name Name, how access, step func(context.Context, *attempt) error) error {
	if m.lifetime.Err() != nil {
		return ErrClosed
	}
	t, err := m.cgroups()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(caller)
	defer cancel()
	defer context.AfterFunc(m.lifetime, cancel)()

	var (
		cause  error
		outage time.Duration
	)
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		a := &attempt{cgroup: hostfs.Cgroup{Tree: t, Path: name.path()}, rmdir: m.opts.Rmdir, name: name, unit: name.unit(), outage: outage}
		err := m.try(ctx, a, how, step)
		outage = a.outage + pause
		again := errors.As(err, new(*lostError)) && outage < maxOutage && ctx.Err() == nil && m.lifetime.Err() == nil
		if again {
			cause = err
			a.report(Event{Kind: EventRetrying, Err: err})
		}
		if m.opts.OnEvent != nil {
			for _, e := range a.events {
				m.opts.OnEvent(caller, e)
			}
		}
		switch {
		case again && sleep(ctx, pause) == nil:
			continue
		case err == nil:
			return nil
		case m.lifetime.Err() != nil:
			return ErrClosed
		case ctx.Err() != nil && cause != nil:
			return fmt.Errorf("%w (%w)", ctx.Err(), cause)
		case ctx.Err() != nil && !errors.Is(err, ctx.Err()):
			return fmt.Errorf("%w (%w)", ctx.Err(), err)
		}
		return err
	}
}

// try connects before it takes its turn, so that the calls for one slice wait out
// an outage together and not one after another.
func (m *Manager) try(ctx context.Context, a *attempt, how access, step func(context.Context, *attempt) error) (err error) {
	began := time.Now()
	a.connection, err = m.connect(ctx, maxOutage-a.outage)
	connected := time.Now()
	a.outage += connected.Sub(began)
	if err != nil {
		return err
	}
	defer a.conn.Release()
	if how == changing {
		release, err := m.takeTurn(ctx, a.unit)
		if err != nil {
			return err
		}
		defer release()
	}
	err = step(ctx, a)
	var lost *systemd.LostError
	if errors.As(err, &lost) {
		a.outage += min(lost.Silence(), time.Since(connected))
	}
	return classify(err)
}

func acquire(ctx context.Context, tokens chan<- struct{}) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case tokens <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
