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

	"github.com/crikit/crikit/cgroupsd/internal/hostfs"
	"github.com/crikit/crikit/cgroupsd/internal/limits"
	"github.com/crikit/crikit/cgroupsd/internal/systemd"
)

// The sockets at which a [Manager] looks for systemd, in this order.
const (
	// PrivateSocket is systemd's own. It needs root, and no dbus-daemon.
	PrivateSocket = "/run/systemd/private"
	// BusSocket is the system bus.
	BusSocket = "/run/dbus/system_bus_socket"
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
	// take no context, and of [Manager.EnsurePod]. The default is two minutes.
	AdapterTimeout time.Duration
	// OnEvent, if set, is called on the calling goroutine with no lock held.
	OnEvent func(context.Context, Event)
	// Rmdir removes one cgroup, and fails with EBUSY if it has processes or
	// cgroups in it. The default is rmdir(2), refused outside cgroupfs. Set it
	// only where CgroupRoot is simulated, as cgroupsdtest does.
	Rmdir func(dir string) error
}

// Manager creates, updates and removes slices over one connection to systemd.
// It is safe for concurrent use. Changes to one slice take turns.
type Manager struct {
	opts     Options
	lifetime context.Context
	shutdown context.CancelFunc
	tree     atomic.Pointer[hostfs.Tree]

	dialing chan struct{} // a lock that a context can wait for; guards current
	current *connection

	mu   sync.Mutex
	busy map[string]chan struct{} // by unit; closed when the turn ends
}

type connection struct {
	conn       *systemd.Conn
	searchPath []string // for unit files
}

// New returns a manager. It connects when a call needs to, and disconnects after
// ten seconds without one.
func New(opts Options) *Manager {
	if opts.Dial == nil {
		opts.Dial = func(ctx context.Context, socket string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
	}
	if opts.Rmdir == nil {
		opts.Rmdir = hostfs.Rmdir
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
	if m.current != nil {
		m.current.conn.Close()
	}
	return nil
}

// cgroups returns the cgroup tree. Only success is remembered.
func (m *Manager) cgroups() (*hostfs.Tree, error) {
	if t := m.tree.Load(); t != nil {
		return t, nil
	}
	t, err := hostfs.OpenTree(m.opts.CgroupRoot)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	m.tree.Store(t)
	return t, nil
}

// connect returns the current connection, or replaces a broken one. However
// many callers find it broken, one of them dials. The caller must release it.
func (m *Manager) connect(caller context.Context, limit time.Duration) (*connection, error) {
	ctx, cancel := context.WithTimeoutCause(caller, limit, errOutage)
	defer cancel()
	if acquire(ctx, m.dialing) != nil {
		return nil, cmp.Or(caller.Err(), fmt.Errorf("%w: %w", ErrUnavailable, errOutage))
	}
	defer func() { <-m.dialing }()
	if m.lifetime.Err() != nil {
		return nil, ErrClosed
	}
	if m.current != nil {
		if m.current.conn.Acquire() {
			return m.current, nil
		}
		m.current.conn.Close()
	}
	c, privateErr := systemd.Dial(ctx, m.opts.Dial, PrivateSocket, limits.RecentProperties())
	if privateErr != nil {
		var busErr error
		if c, busErr = systemd.Dial(ctx, m.opts.Dial, BusSocket, limits.RecentProperties()); busErr != nil {
			err := fmt.Errorf("%w: private socket: %w; system bus: %w", ErrUnavailable, privateErr, busErr)
			if m.current == nil && hopeless(privateErr) && hopeless(busErr) {
				return nil, err
			}
			return nil, &lostError{err}
		}
	}
	m.current = &connection{c, hostfs.SearchPath(c.UnitPath)}
	return m.current, nil
}

// hopeless tells a host with no systemd for us from one whose systemd is
// restarting.
func hopeless(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}
