package systemd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/crikit/crikit/cgroupsd/internal/wire"
)

const (
	// maxInFlight is well under the 128 pending replies that dbus-daemon allows.
	maxInFlight = 32
	// replyTimeout is how long a connection may owe an answer before it is
	// given up.
	replyTimeout = 30 * time.Second
	// maxIdle is how long a connection stays open without a user. systemd writes
	// every signal about every unit to each connection on its private socket,
	// whether or not the other end has asked for it. A new connection costs it
	// as much as the signals of a few units, so calls that are seconds apart, as
	// a kubelet's are, share one.
	maxIdle = 10 * time.Second
)

var errNoAnswer = fmt.Errorf("no answer within %v", replyTimeout)

// LostError is a failure of the connection, not a refusal by systemd. The call
// may or may not have been carried out. It hides its cause from errors.Is,
// since that may be another caller's context.
type LostError struct{ cause error }

func (e *LostError) Error() string { return e.cause.Error() }

// Silence returns how long systemd had owed an answer when the connection failed.
func (e *LostError) Silence() time.Duration {
	if errors.Is(e.cause, errNoAnswer) {
		return replyTimeout
	}
	return 0
}

// Conn is a connection. It is safe for concurrent use, and once broken it stays
// so.
type Conn struct {
	Features

	stream net.Conn
	ctx    context.Context // ends when the connection breaks
	fail   context.CancelCauseFunc
	wg     sync.WaitGroup

	// outbox keeps calls in order, so one that was abandoned cannot overtake
	// a later one.
	outbox   chan wire.Frame
	inFlight chan struct{} // holds a token for each entry of pending
	jobs     jobs

	mu       sync.Mutex
	serial   uint32
	pending  map[uint32]pendingCall
	users    int
	released time.Time // when a user last left
}

type pendingCall struct {
	reply   chan<- *dbus.Message
	timeout *time.Timer
}

// method is a call with its arguments.
type method struct {
	destination string
	path        dbus.ObjectPath
	iface, name string
	args        []any
}

func managerMethod(name string, args ...any) method {
	return method{Service, Path, Manager, name, args}
}

// Broken reports whether the connection has failed or was closed.
func (c *Conn) Broken() bool { return c.ctx.Err() != nil }

// Acquire keeps the connection from closing itself as idle, until [Conn.Release].
// It returns false if the connection is broken.
func (c *Conn) Acquire() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Broken() {
		return false
	}
	c.users++
	return true
}

// Release undoes [Dial] or a successful [Conn.Acquire].
func (c *Conn) Release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.users--
	c.released = time.Now()
}

// closeIfIdle also waits for abandoned calls, which could otherwise be carried out
// after those of the next connection.
func (c *Conn) closeIfIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users == 0 && len(c.pending) == 0 && time.Since(c.released) >= maxIdle {
		c.fail(net.ErrClosed)
	}
}

// Close ends the calls under way, and waits for the connection's goroutines.
func (c *Conn) Close() {
	c.fail(net.ErrClosed)
	c.wg.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, call := range c.pending {
		call.timeout.Stop()
	}
}

// spawn runs f on a goroutine that Close waits for.
func (c *Conn) spawn(f func()) {
	c.wg.Add(1)
	go func() {
		defer c.wg.Done()
		f()
	}()
}

func (c *Conn) lost() error { return &LostError{context.Cause(c.ctx)} }

// call makes a call and stores its results. It ends with ctx even if the socket
// is full.
func (c *Conn) call(ctx context.Context, m method, results ...any) error {
	reply, err := c.send(ctx, m)
	if err != nil {
		return err
	}
	select {
	case msg := <-reply:
		return c.result(m, msg, results...)
	case <-c.ctx.Done():
		return c.lost()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Conn) send(ctx context.Context, m method) (<-chan *dbus.Message, error) {
	frame, err := wire.Encode(dbus.TypeMethodCall, 0, wire.Headers{
		dbus.FieldDestination: dbus.MakeVariant(m.destination),
		dbus.FieldPath:        dbus.MakeVariant(m.path),
		dbus.FieldInterface:   dbus.MakeVariant(m.iface),
		dbus.FieldMember:      dbus.MakeVariant(m.name),
	}, m.args...)
	if err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	select {
	case c.inFlight <- struct{}{}:
	case <-c.ctx.Done():
		return nil, c.lost()
	case <-ctx.Done():
		return nil, ctx.Err()
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Broken() {
		return nil, c.lost()
	}
	c.serial = c.serial%math.MaxUint32 + 1
	frame.SetSerial(c.serial)
	reply := make(chan *dbus.Message, 1)
	c.pending[c.serial] = pendingCall{reply, time.AfterFunc(replyTimeout, func() { c.fail(errNoAnswer) })}
	select {
	case c.outbox <- frame:
	default: // it has room for every call in flight
		c.fail(fmt.Errorf("%s answers calls that it has not read", Service))
	}
	return reply, nil
}

// result tells systemd's refusals from failures of the connection. After one of
// those the connection is given up, so that the next may be the private one.
func (c *Conn) result(m method, reply *dbus.Message, results ...any) error {
	if reply.Type == dbus.TypeMethodReply {
		if err := wire.Store(reply, results...); err != nil {
			c.fail(fmt.Errorf("%s: %w", m.name, err))
			return c.lost()
		}
		return nil
	}
	err := dbus.Error{Name: wire.Header[string](reply, dbus.FieldErrorName), Body: reply.Body}
	switch strings.TrimPrefix(err.Name, Bus+".Error.") {
	case "AccessDenied", "InteractiveAuthorizationRequired":
		return fmt.Errorf("%s: %w: %w", m.name, fs.ErrPermission, err)
	case "NoReply", "Timeout", "TimedOut", "Disconnected", "ServiceUnknown", "NameHasNoOwner", "LimitsExceeded", "Spawn.ChildExited":
		c.fail(err)
		return c.lost()
	}
	return fmt.Errorf("%s: %w", m.name, err)
}

func (c *Conn) writeLoop() error {
	for {
		select {
		case frame := <-c.outbox:
			if _, err := c.stream.Write(frame); err != nil {
				return err
			}
		case <-c.ctx.Done():
			return nil
		}
	}
}

func (c *Conn) readLoop(in *bufio.Reader) error {
	for {
		frame, err := wire.Read(in)
		if err != nil {
			return err
		}
		// The private socket carries every signal about every unit on the node.
		isReply := frame.Type() == dbus.TypeMethodReply || frame.Type() == dbus.TypeError
		if !isReply && !frame.Mentions(jobRemoved) {
			continue
		}
		msg, err := frame.Decode()
		if err != nil {
			return err
		}
		if isReply {
			c.deliver(msg)
		} else {
			c.jobs.deliver(msg)
		}
	}
}

func (c *Conn) deliver(reply *dbus.Message) {
	serial := wire.Header[uint32](reply, dbus.FieldReplySerial)
	c.mu.Lock()
	defer c.mu.Unlock()
	if call, ok := c.pending[serial]; ok {
		delete(c.pending, serial)
		<-c.inFlight
		call.timeout.Stop()
		call.reply <- reply
	}
}
