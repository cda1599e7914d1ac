//go:build linux

package hostfs

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/crikit/crikit/cgroupsd/internal/limits"
)

// UnitConfig is what a daemon-reload would make of a slice: its unit file and
// drop-ins, read by the rules of systemd.unit(5). systemd's own properties
// cannot tell that, since they hold the last value set until the reload.
type UnitConfig struct {
	// Fragment is the unit file, if any.
	Fragment  string
	Transient bool

	settings []Setting // in the order in which systemd reads them
	// leftovers is the slice's drop-in directory under ControlDir.
	leftovers string
}

// Setting is an assignment in the [Slice] section of a file.
type Setting struct{ Path, Key, Value string }

// ReadUnitConfig reads a slice's files. Beside an error it returns what it could
// read.
func ReadUnitConfig(searchPath []string, unit string) (*UnitConfig, error) {
	c := new(UnitConfig)
	// a-b-c.slice also reads a-b-.slice.d and a-.slice.d, and last slice.d.
	names := []string{unit}
	for i := len(unit) - 1; i > 0; i-- {
		if unit[i] == '-' {
			names = append(names, unit[:i+1]+".slice")
		}
	}
	var specific, general []string
	for _, dir := range searchPath {
		if strings.HasSuffix(dir, ControlDir) {
			c.leftovers = dir + "/" + unit + ".d"
		}
		if !exists(dir) {
			continue
		}
		if c.Fragment == "" && exists(dir+"/"+unit) {
			c.Fragment, c.Transient = dir+"/"+unit, strings.HasSuffix(dir, TransientDir)
		}
		for _, name := range names {
			specific = append(specific, dir+"/"+name+".d")
		}
		general = append(general, dir+"/slice.d")
	}

	var errs []error
	dropIns := map[string]string{} // by file name; the first of a name hides the others
	for _, dir := range slices.Concat(specific, general) {
		if !exists(dir) {
			continue
		}
		files, _, err := list(dir)
		errs = append(errs, err)
		for _, name := range files {
			if dropIns[name] == "" && strings.HasSuffix(name, ".conf") && name[0] != '.' {
				dropIns[name] = dir + "/" + name
			}
		}
	}
	if c.Fragment != "" {
		errs = append(errs, c.read(c.Fragment))
	}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		errs = append(errs, c.read(dropIns[name]))
	}
	return c, errors.Join(errs...)
}

// maxUnitFileSize bounds what is read of a unit file or a drop-in.
const maxUnitFileSize = 1 << 20

// readUnitFile reads only a regular file, since a pipe or a device may never end.
// Anything else has no settings, like the link to /dev/null that masks a unit.
func readUnitFile(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return "", err
	}
	if info.Size() > maxUnitFileSize {
		return "", fmt.Errorf("%s has more than %d bytes", path, maxUnitFileSize)
	}
	return readFile(path)
}

// read is as forgiving as systemd, which skips a line that it cannot parse.
// go-systemd's parser gives up on the file instead.
func (c *UnitConfig) read(path string) error {
	text, err := readUnitFile(path)
	if err != nil && !Gone(err) {
		return err
	}
	inSlice, continued := false, ""
	for line := range strings.Lines(strings.TrimPrefix(text, "\uFEFF") + "\n\n") {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") {
			continue
		}
		if start, more := strings.CutSuffix(line, `\`); more {
			continued += start + " "
			continue
		}
		line, continued = continued+line, ""
		if strings.HasPrefix(line, "[") {
			inSlice = line == "[Slice]"
		} else if key, value, ok := strings.Cut(line, "="); ok && inSlice {
			c.settings = append(c.settings, Setting{path, strings.TrimSpace(key), strings.TrimSpace(value)})
		}
	}
	return nil
}

// inForce returns the last assignment to a key or, if they add up, those from
// the last empty one on.
func (c *UnitConfig) inForce(key string, additive bool) []Setting {
	var found []Setting
	for _, s := range c.settings {
		if s.Key != key {
			continue
		}
		if !additive || s.Value == "" {
			found = found[:0]
		}
		found = append(found, s)
	}
	return found
}

// Agrees reports whether a reload would keep the property. A no is uncertain if
// it rests on a setting that is absent or was not understood.
func (c *UnitConfig) Agrees(p limits.Property) (same, certain bool) {
	if c.rival(p) != nil {
		return false, true
	}
	var values []string
	for _, s := range c.inForce(p.Key, p.Additive) {
		values = append(values, s.Value)
	}
	same, understood := p.Matches(strings.Join(values, " "))
	return same, understood && len(values) > 0
}

// rival returns a setting of another key that makes systemd ignore p.
func (c *UnitConfig) rival(p limits.Property) *Setting {
	for _, key := range p.Rivals {
		for _, s := range c.inForce(key, false) {
			isDefault := s.Value == "" || s.Value == "infinity" || s.Value == "0" && key != "MemorySwapMax"
			if !isDefault {
				return &s
			}
		}
	}
	return nil
}

// Override returns a setting by which a reload would undo the property even
// after systemd has been given it, or nil.
func (c *UnitConfig) Override(p limits.Property) *Setting {
	if same, _ := c.Agrees(p); same {
		return nil
	}
	if s := c.rival(p); s != nil {
		return s
	}
	settings := c.inForce(p.Key, p.Additive)
	// Before 254, the drop-in that systemd writes for a cpuset does not reset
	// the key. That shows once the drop-in is there.
	addsUp := p.Additive && slices.ContainsFunc(settings, func(s Setting) bool {
		same, _ := p.Matches(s.Value)
		return same && filepath.Base(s.Path) == dropInName(p)
	})
	for _, s := range settings {
		widens := p.Additive && !p.Includes(s.Value)
		replaces := !p.Additive || s.Value == ""
		if widens && addsUp || (widens || replaces) && c.beatsDropIn(s, p) {
			return &s
		}
	}
	return nil
}

// dropInName is the name under which systemd stores a property.
func dropInName(p limits.Property) string { return "50-" + p.Key + ".conf" }

// beatsDropIn reports whether a setting wins over systemd's drop-in for the
// property. Those do that sort after it, and those of the same name that
// systemctl set-property made persistent.
func (c *UnitConfig) beatsDropIn(s Setting, p limits.Property) bool {
	file, dir := filepath.Base(s.Path), filepath.Dir(s.Path)
	hides := file == dropInName(p) && dir != c.leftovers && strings.Contains(dir, "/system.control/")
	return s.Path != c.Fragment && (file > dropInName(p) || hides)
}

// ClearLeftover deletes the drop-in that systemd made for the property while
// the slice was not transient, which would hide every later value. It returns
// the file's path, if there was one.
func (c *UnitConfig) ClearLeftover(p limits.Property) (string, error) {
	if c.leftovers == "" {
		return "", nil
	}
	path := c.leftovers + "/" + dropInName(p)
	if err := os.Remove(path); Gone(err) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	_ = os.Remove(c.leftovers) // only if it is empty
	return path, nil
}
