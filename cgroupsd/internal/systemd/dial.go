package systemd

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/crikit/crikit/cgroupsd/internal/wire"
)

// Features is what a systemd said of itself.
type Features struct {
	// Version is its release, such as 252, or 0 if that is not a number.
	Version int
	// UnitPath lists its directories of unit files, the first taking precedence.
	UnitPath []string
	// Properties tells which of the properties given to [Dial] a slice has.
	// Distributions backport them, so the version does not.
	Properties map[string]bool
}

// Dial opens a socket, and returns once systemd has answered on it. The caller
// has acquired the connection.
func Dial(ctx context.Context, open func(context.Context, string) (net.Conn, error), socket string, properties []string) (*Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, replyTimeout, errNoAnswer)
	defer cancel()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	stream, err := open(ctx, socket)
	if err != nil {
		return nil, err
	}
	c := &Conn{
		stream: stream, users: 1, pending: map[uint32]pendingCall{}, jobs: jobs{waiters: map[string]*waiter{}},
		outbox: make(chan wire.Frame, maxInFlight), inFlight: make(chan struct{}, maxInFlight),
	}
	c.ctx, c.fail = context.WithCancelCause(context.Background())
	c.spawn(func() {
		<-c.ctx.Done()
		_ = stream.Close() // ends a read or write that is blocked
	})

	stop := context.AfterFunc(ctx, func() { c.fail(context.Cause(ctx)) })
	err = c.start(ctx, properties)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Conn) start(ctx context.Context, properties []string) error {
	in := bufio.NewReaderSize(c.stream, 64<<10)
	if err := authenticate(in, c.stream); err != nil {
		return fmt.Errorf("authenticate: %w", err)
	}
	c.spawn(func() { c.fail(fmt.Errorf("read: %w", c.readLoop(in))) })
	c.spawn(func() {
		if err := c.writeLoop(); err != nil {
			c.fail(fmt.Errorf("write: %w", err))
		}
	})
	c.spawn(c.pollJobs)
	if err := c.hello(ctx); err != nil {
		return err
	}
	return c.readFeatures(ctx, properties)
}

// authenticate proves the process's user to the other end.
func authenticate(in *bufio.Reader, out io.Writer) error {
	if _, err := fmt.Fprintf(out, "\x00AUTH EXTERNAL %x\r\n", strconv.Itoa(os.Geteuid())); err != nil {
		return err
	}
	line, err := in.ReadSlice('\n')
	if err != nil {
		return err
	}
	if !bytes.HasPrefix(line, []byte("OK ")) {
		return fmt.Errorf("the answer is %.80q", bytes.TrimSpace(line))
	}
	_, err = io.WriteString(out, "BEGIN\r\n")
	return err
}

func busMethod(iface, name string, args ...any) method {
	return method{Bus, "/org/freedesktop/DBus", iface, name, args}
}

func (c *Conn) hello(ctx context.Context) error {
	reply, err := c.send(ctx, busMethod(Bus, "Hello"))
	// systemd overlooks a message that arrives together with the end of the
	// authentication, until another follows. So ping until Hello is answered.
	for pause := time.Millisecond; err == nil; pause *= 2 {
		select {
		case msg := <-reply:
			if msg.Type == dbus.TypeError {
				return nil // only a bus knows Hello, and only a bus needs asking for signals
			}
			return c.call(ctx, busMethod(Bus, "AddMatch", "type='signal',sender='"+Service+"',member='"+jobRemoved+"'"))
		case <-c.ctx.Done():
			return c.lost()
		case <-time.After(pause):
			_, err = c.send(ctx, busMethod(Bus+".Peer", "Ping"))
		}
	}
	return err
}

func (c *Conn) readFeatures(ctx context.Context, properties []string) error {
	get := func(path dbus.ObjectPath, iface, name string) (any, error) {
		var v dbus.Variant
		err := c.call(ctx, method{Service, path, Bus + ".Properties", "Get", []any{iface, name}}, &v)
		return v.Value(), err
	}
	unitPath, err := get(Path, Manager, "UnitPath")
	if err != nil {
		return err
	}
	c.UnitPath, _ = unitPath.([]string)
	version, err := get(Path, Manager, "Version")
	if err != nil {
		return err
	}
	text, _ := version.(string) // such as "252.36-1" or "v245.4"
	_, _ = fmt.Sscanf(strings.TrimPrefix(text, "v"), "%d", &c.Version)

	c.Properties = map[string]bool{}
	for _, name := range properties {
		_, err := get(Path+"/unit/_2d_2eslice", Service+".Slice", name)
		if err != nil && ErrorName(err) != Bus+".Error.UnknownProperty" {
			return err
		}
		c.Properties[name] = err == nil
	}
	return nil
}
