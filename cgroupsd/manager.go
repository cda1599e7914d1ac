//go:build linux

package cgroupsd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// The sockets at which a [Manager] looks for systemd, in this order.
const (
	// PrivateSocket is systemd's own. It needs root, and no dbus-daemon.
	PrivateSocket = "/run/systemd/private"
	// BusSocket is the system bus.
	BusSocket = "/run/dbus/system_bus_socket"
)

// A call that keeps losing systemd gives up after about a minute of pauses.
const (
	maxAttempts = 64
	minPause    = 10 * time.Millisecond
	maxPause    = time.Second
)

// Options configures a [Manager]. The zero value manages this host's slices.
type Options struct {
	// Dial opens [PrivateSocket] or, if that fails, [BusSocket]. It may return
	// a stream to any other place that speaks D-Bus, and must end with its
	// context. The manager authenticates and closes the stream. The default
	// dials the Unix socket.
	Dial func(ctx context.Context, socket string) (net.Conn, error)
	// CgroupRoot is where cgroupfs is mounted or, on cgroup v1, the directory
	// of its hierarchies. The default is /sys/fs/cgroup.
	CgroupRoot string
	// AdapterTimeout bounds each call of the adapters from [Manager.For], which
	// take no context. The default is two minutes.
	AdapterTimeout time.Duration
	// OnEvent, if set, is called on the caller's goroutine with no lock held.
	OnEvent func(context.Context, Event)
}

// Manager creates, updates and removes slices over one connection to systemd.
// It is safe for concurrent use. Changes to one slice take turns.
type Manager struct {
	opts     Options
	lifetime context.Context
	shutdown context.CancelFunc
	tree     atomic.Pointer[tree]

	dialing chan struct{} // a lock that a context can wait for; guards conn
	conn    *conn

	mu   sync.Mutex
	busy map[string]chan struct{} // by unit; closed when the turn ends
}

// New returns a manager, which connects on first use.
func New(opts Options) *Manager {
	if opts.Dial == nil {
		opts.Dial = func(ctx context.Context, socket string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
	}
	opts.CgroupRoot = cmp.Or(opts.CgroupRoot, "/sys/fs/cgroup")
	if opts.AdapterTimeout <= 0 {
		opts.AdapterTimeout = 2 * time.Minute
	}
	m := &Manager{opts: opts, dialing: make(chan struct{}, 1), busy: map[string]chan struct{}{}}
	m.lifetime, m.shutdown = context.WithCancel(context.Background())
	return m
}

// Close ends the calls under way with [ErrClosed] and closes the connection.
// Slices stay as they are. The error is always nil.
func (m *Manager) Close() error {
	m.shutdown()
	m.dialing <- struct{}{}
	defer func() { <-m.dialing }()
	if m.conn != nil {
		m.conn.close()
	}
	return nil
}

// cgroups returns the cgroup tree. Only success is remembered.
func (m *Manager) cgroups() (*tree, error) {
	if t := m.tree.Load(); t != nil {
		return t, nil
	}
	t, err := openTree(m.opts.CgroupRoot)
	if err == nil {
		m.tree.Store(t)
	}
	return t, err
}

// connect returns the current connection, or replaces a broken one. However
// many callers find it broken, one of them dials.
func (m *Manager) connect(ctx context.Context) (*conn, error) {
	if err := acquire(ctx, m.dialing); err != nil {
		return nil, err
	}
	defer func() { <-m.dialing }()
	if m.lifetime.Err() != nil {
		return nil, ErrClosed
	}
	if m.conn != nil {
		if m.conn.ctx.Err() == nil {
			return m.conn, nil
		}
		m.conn.close()
	}
	c, privateErr := dial(ctx, m.opts.Dial, PrivateSocket)
	if privateErr != nil {
		var busErr error
		if c, busErr = dial(ctx, m.opts.Dial, BusSocket); busErr != nil {
			err := fmt.Errorf("%w: private socket: %w; system bus: %w", ErrUnavailable, privateErr, busErr)
			if m.conn == nil && hopeless(privateErr) && hopeless(busErr) {
				return nil, err
			}
			return nil, &lostError{err}
		}
	}
	m.conn = c
	return c, nil
}

// hopeless tells a host with no systemd for us from one whose systemd is
// restarting.
func hopeless(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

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
	*conn
	tree       *tree
	name       Name
	unit, path string
	events     []Event
}

func (a *attempt) report(kind EventKind, path string) {
	a.events = append(a.events, Event{Kind: kind, Name: a.name, Path: path})
}

type access bool

const (
	reading  access = false
	changing access = true
)

// do runs step, and again whenever systemd was lost under it. A lost call may
// or may not have been carried out, so step must begin by looking at what is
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

	var cause error
	for n, pause := 1, minPause; ; n, pause = n+1, min(2*pause, maxPause) {
		a := &attempt{tree: t, name: name, unit: name.unit(), path: name.path()}
		err := m.try(ctx, a, how, step)
		var lost *lostError
		again := errors.As(err, &lost) && n < maxAttempts && ctx.Err() == nil && m.lifetime.Err() == nil
		if again {
			cause = err
			a.events = append(a.events, Event{Kind: Retrying, Name: name, Err: err})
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

func (m *Manager) try(ctx context.Context, a *attempt, how access, step func(context.Context, *attempt) error) (err error) {
	if how == changing {
		release, err := m.takeTurn(ctx, a.unit)
		if err != nil {
			return err
		}
		defer release()
	}
	if a.conn, err = m.connect(ctx); err != nil {
		return err
	}
	return step(ctx, a)
}

// describe puts the verb and the slice in front of an error.
func describe(verb string, name Name, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s slice %s: %w", verb, name, err)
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
