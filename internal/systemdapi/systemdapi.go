// Package systemdapi has the names and structures of systemd's D-Bus API that
// the slice manager, its fake and their contract share.
package systemdapi

import (
	"context"
	"errors"
	"net"
	"os"
	"strconv"

	"github.com/godbus/dbus/v5"
)

// Names on the bus.
const (
	Bus     = "org.freedesktop.DBus"
	Service = "org.freedesktop.systemd1"
	Path    = "/org/freedesktop/systemd1"
	Manager = Service + ".Manager"
)

// The directories in which systemd keeps what it is told at run time.
const (
	// TransientDir is for transient units.
	TransientDir = "/run/systemd/transient"
	// ControlDir is for all others.
	ControlDir = "/run/systemd/system.control"
)

// Property is a unit's property, as an argument.
type Property struct {
	Name  string
	Value dbus.Variant
}

// NewProperty returns a property whose D-Bus type follows from T.
func NewProperty[T any](name string, value T) Property {
	return Property{name, dbus.MakeVariant(value)}
}

// AuxiliaryUnit is the last argument of StartTransientUnit, which is unused.
type AuxiliaryUnit struct {
	Name       string
	Properties []Property
}

// Unit is a row of the unit listings.
type Unit struct {
	Name, Description, LoadState, ActiveState, SubState, Following string

	Path    dbus.ObjectPath
	JobID   uint32
	JobType string
	Job     dbus.ObjectPath
}

// Job is a row of ListJobs.
type Job struct {
	ID                uint32
	Unit, Type, State string
	Path, UnitPath    dbus.ObjectPath
}

// ErrorName returns the name of a D-Bus error, whose text varies by version.
func ErrorName(err error) string {
	var e dbus.Error
	errors.As(err, &e)
	return e.Name
}

// Authenticate proves the process's user to the other end.
func Authenticate(conn *dbus.Conn) error {
	return conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))})
}

// JoinBus turns a stream to a bus into a plain godbus connection.
func JoinBus(ctx context.Context, stream net.Conn) (*dbus.Conn, error) {
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	conn, err := dbus.NewConn(stream)
	if err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	if err = Authenticate(conn); err == nil {
		err = conn.Hello()
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}
