//go:build linux

package cgroupsdtest

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/godbus/dbus/v5"

	"github.com/crikit/crikit/internal/systemdapi"
)

func busError(name, format string, args ...any) *dbus.Error {
	return dbus.NewError(systemdapi.Bus+".Error."+name, []any{fmt.Sprintf(format, args...)})
}

func systemdError(name, format string, args ...any) *dbus.Error {
	return dbus.NewError(systemdapi.Service+"."+name, []any{fmt.Sprintf(format, args...)})
}

func store(body []any, into ...any) *dbus.Error {
	if err := dbus.Store(body, into...); err != nil {
		return busError("InvalidArgs", "%v", err)
	}
	return nil
}

func (s *Systemd) handle(c *client, call *dbus.Message) {
	method, _ := call.Headers[dbus.FieldMember].Value().(string)
	destination, _ := call.Headers[dbus.FieldDestination].Value().(string)
	s.calls[method]++
	changes := slices.Contains([]string{"StartTransientUnit", "StartUnit", "StopUnit", "SetUnitProperties", "KillUnit", "ResetFailedUnit"}, method)
	var (
		body []any
		err  *dbus.Error
	)
	switch {
	case c.bus && destination == systemdapi.Bus:
		c.matched = c.matched || method == "AddMatch"
		if method == "Hello" {
			body = []any{fmt.Sprint(":1.", s.calls[method])}
		}
	case c.bus && s.faults.BusTimesOut:
		err = busError("TimedOut", "Failed to activate service '%s': timed out", systemdapi.Service)
	case s.faults.Hang:
		return
	case changes && s.faults.Deny:
		err = busError("AccessDenied", "Access denied")
	case changes:
		if body, err = s.change(method, call.Body); spend(&s.faults.DropConnections) {
			s.drop(c)
		}
	default:
		body, err = s.query(method, call.Body)
	}
	s.reply(c, call, body, err)
	s.settle()
}

func (s *Systemd) query(method string, args []any) ([]any, *dbus.Error) {
	switch method {
	case "Ping", "Subscribe":
		return nil, nil
	case "Reload":
		s.reload()
		return nil, nil
	case "Get":
		var iface, name string
		if store(args, &iface, &name) != nil || name != "UnitPath" {
			return nil, busError("UnknownProperty", "The fake has no property %q.", name)
		}
		return []any{dbus.MakeVariant(s.searchPath())}, nil
	case "GetAll":
		// Only the root slice's are served, and they tell which exist.
		all := map[string]dbus.Variant{"AllowedCPUs": dbus.MakeVariant([]byte{}), "AllowedMemoryNodes": dbus.MakeVariant([]byte{})}
		for _, name := range strings.Fields(numberProperties) {
			all[name] = dbus.MakeVariant(uint64(infinity))
		}
		return []any{all}, nil
	case "ListJobs":
		rows := []systemdapi.Job{}
		for _, u := range s.units {
			if u.job != nil {
				rows = append(rows, systemdapi.Job{ID: u.job.id, Unit: u.name, Type: u.job.kind, State: "waiting", Path: u.job.path(), UnitPath: u.objectPath()})
			}
		}
		return []any{rows}, nil
	case "ListUnitsByNames":
		var names []string
		err := store(args, &names)
		rows := []systemdapi.Unit{}
		for _, name := range names {
			if validUnit(name) {
				rows = append(rows, s.load(name).row())
			}
		}
		return []any{rows}, err
	case "ListUnitsByPatterns":
		var states, patterns []string
		err := store(args, &states, &patterns)
		rows := []systemdapi.Unit{}
		for _, name := range slices.Sorted(maps.Keys(s.units)) {
			row := s.units[name].row()
			matches := func(pattern string) bool {
				ok, _ := path.Match(strings.ReplaceAll(pattern, `\`, `\\`), name)
				return ok
			}
			if (len(states) == 0 || slices.Contains(states, row.ActiveState)) && (len(patterns) == 0 || slices.ContainsFunc(patterns, matches)) {
				rows = append(rows, row)
			}
		}
		return []any{rows}, err
	}
	return nil, busError("UnknownMethod", "The fake has no method %q.", method)
}

func (s *Systemd) change(method string, args []any) ([]any, *dbus.Error) {
	var (
		name, mode string
		runtime    bool
		signal     int32
		properties []systemdapi.Property
		auxiliary  []systemdapi.AuxiliaryUnit
	)
	into := []any{&name, &mode}
	switch method {
	case "StartTransientUnit":
		into = append(into, &properties, &auxiliary)
	case "SetUnitProperties":
		into = []any{&name, &runtime, &properties}
	case "KillUnit":
		into = append(into, &signal)
	case "ResetFailedUnit":
		into = into[:1]
	}
	if err := store(args, into...); err != nil {
		return nil, err
	}
	if !validUnit(name) {
		return nil, busError("InvalidArgs", "Unit name %s is not valid.", name)
	}
	u := s.load(name)
	switch {
	case method == "StartTransientUnit":
		if u.fragment != "" || u.job != nil || spend(&s.faults.UnitExists) {
			return nil, systemdError("UnitExists", "Unit %s was already loaded or has a fragment file.", name)
		}
		if err := s.makeTransient(u, properties); err != nil {
			return nil, err
		}
		return []any{s.start(u).path()}, nil
	case u.masked && method != "StopUnit":
		return nil, systemdError("UnitMasked", "Unit %s is masked.", name)
	case u.masked && !u.active, !u.isSlice() && u.fragment == "":
		return nil, systemdError("NoSuchUnit", "Unit %s not loaded.", name)
	case method == "StartUnit":
		return []any{s.start(u).path()}, nil
	case method == "StopUnit":
		return []any{s.stop(u).path()}, nil
	case method == "SetUnitProperties":
		return nil, s.setProperties(u, runtime, properties)
	case method == "ResetFailedUnit":
		u.failed = false
	case method == "KillUnit" && signal == 9 && !u.isSlice():
		s.deactivate(u)
		if u.job != nil {
			u.job.ready = true
		}
	}
	return nil, nil
}
