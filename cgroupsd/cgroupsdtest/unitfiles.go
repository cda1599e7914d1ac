//go:build linux

package cgroupsdtest

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/crikit/crikit/internal/systemdapi"
)

const (
	persistentDir = "/etc/systemd/system.control"
	adminDir      = "/etc/systemd/system"
	runtimeDir    = "/run/systemd/system"

	infinity = math.MaxUint64

	numberProperties = "CPUQuotaPerSecUSec CPUQuotaPeriodUSec CPUShares CPUWeight IOWeight MemoryHigh MemoryLimit MemoryLow MemoryMax MemoryMin MemorySwapMax TasksMax"
	// otherProperties are stored, and only those of scopes are acted on.
	otherProperties = "BlockIOAccounting CPUAccounting DefaultDependencies Delegate Description IOAccounting KillSignal MemoryAccounting PIDs Slice TasksAccounting TimeoutStopUSec Wants"
)

func (s *Systemd) searchPath() []string {
	return []string{s.root + persistentDir, s.root + systemdapi.ControlDir, s.root + systemdapi.TransientDir, s.root + adminDir, s.root + runtimeDir}
}

func (s *Systemd) isTransient(u *unit) bool {
	return filepath.Dir(u.fragment) == s.root+systemdapi.TransientDir
}

func (s *Systemd) readUnitFiles(u *unit) {
	u.fragment, u.masked, u.settings = "", false, map[string]string{}
	dropIns := map[string]string{}
	names := []string{u.name}
	for stem := u.name; strings.Contains(stem, "-"); {
		stem = stem[:strings.LastIndexByte(stem, '-')]
		names = append(names, stem+"-"+filepath.Ext(u.name))
	}
	for _, dir := range s.searchPath() {
		file := filepath.Join(dir, u.name)
		if info, err := os.Stat(file); err == nil && u.fragment == "" {
			u.fragment, u.masked = file, info.Size() == 0
		}
		for _, name := range names {
			entries, _ := os.ReadDir(filepath.Join(dir, name+".d"))
			for _, e := range entries {
				if dropIns[e.Name()] == "" && filepath.Ext(e.Name()) == ".conf" {
					dropIns[e.Name()] = filepath.Join(dir, name+".d", e.Name())
				}
			}
		}
	}
	files := []string{u.fragment}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[name])
	}
	for _, file := range files {
		data, _ := os.ReadFile(file)
		for line := range strings.Lines(string(data)) {
			if key, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok {
				u.settings[key] = value
			}
		}
	}
}

func (s *Systemd) makeTransient(u *unit, properties []systemdapi.Property) *dbus.Error {
	settings, err := toSettings(properties)
	if err != nil {
		return err
	}
	if !u.isSlice() && settings["Slice"] == "" {
		settings["Slice"] = "system.slice"
	}
	if parent, ok := settings["Slice"]; ok && (u.isSlice() || !validUnit(parent) || filepath.Ext(parent) != ".slice") {
		return busError("InvalidArgs", "Invalid slice name %s.", parent)
	}
	text := "[Slice]\n"
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		text += key + "=" + settings[key] + "\n"
	}
	s.write(filepath.Join(s.root, systemdapi.TransientDir, u.name), text)
	// The drop-ins are read now, and so beat the properties just given.
	if s.readUnitFiles(u); u.active {
		s.realize(u)
	}
	return nil
}

func (s *Systemd) setProperties(u *unit, runtime bool, properties []systemdapi.Property) *dbus.Error {
	settings, err := toSettings(properties)
	if err != nil || len(settings) == 0 {
		return err
	}
	if _, ok := settings["Slice"]; ok {
		return busError("PropertyReadOnly", "Cannot set property Slice.")
	}
	dir := persistentDir
	if s.isTransient(u) {
		dir = systemdapi.TransientDir
	} else if runtime {
		dir = systemdapi.ControlDir
	}
	for key, value := range settings {
		u.settings[key] = value
		s.write(filepath.Join(s.root, dir, u.name+".d", "50-"+key+".conf"), "[Slice]\n"+key+"="+value+"\n")
	}
	s.realize(u) // even if it is inactive
	return nil
}

// toSettings puts properties into a unit file's words.
func toSettings(properties []systemdapi.Property) (map[string]string, *dbus.Error) {
	settings := map[string]string{}
	for _, p := range properties {
		n, isNumber := p.Value.Value().(uint64)
		mask, isMask := p.Value.Value().([]byte)
		switch {
		case slices.Contains(strings.Fields(otherProperties), p.Name):
			settings[p.Name] = strings.Join(strings.Fields(strings.Trim(fmt.Sprint(p.Value.Value()), "[]")), " ")
		case isMask && (p.Name == "AllowedCPUs" || p.Name == "AllowedMemoryNodes"):
			settings[p.Name] = formatMask(mask)
		case !isNumber || !slices.Contains(strings.Fields(numberProperties), p.Name):
			return nil, busError("PropertyReadOnly", "Cannot set property %s, or unknown property.", p.Name)
		case n == 0 && !slices.Contains([]string{"CPUWeight", "MemoryLow", "MemoryMin", "MemorySwapMax"}, p.Name):
			return nil, busError("InvalidArgs", "Value specified in %s is out of range", p.Name)
		case p.Name == "CPUQuotaPerSecUSec":
			if settings["CPUQuota"] = ""; n != infinity {
				settings["CPUQuota"] = fmt.Sprint(n/10000, "%")
			}
		case p.Name == "CPUQuotaPeriodUSec":
			settings["CPUQuotaPeriodSec"] = (time.Duration(n) * time.Microsecond).String()
		case n == infinity:
			settings[p.Name] = "infinity"
		case n == 0 && p.Name == "CPUWeight":
			settings[p.Name] = "idle"
		default:
			settings[p.Name] = strconv.FormatUint(n, 10)
		}
	}
	return settings, nil
}

// formatMask gives a list such as "0-3 8".
func formatMask(mask []byte) string {
	set := func(i int) bool { return i < 8*len(mask) && mask[i/8]&(1<<(i%8)) != 0 }
	var items []string
	for i := 0; i < 8*len(mask); i++ {
		if !set(i) {
			continue
		}
		item := strconv.Itoa(i)
		if set(i + 1) {
			for set(i + 1) {
				i++
			}
			item += "-" + strconv.Itoa(i)
		}
		items = append(items, item)
	}
	return strings.Join(items, " ")
}
