//go:build linux

package cgroupsd

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/crikit/crikit/internal/systemdapi"
)

// unitConfig is what a daemon-reload would make of a slice: its unit file and
// drop-ins, read by the rules of systemd.unit(5). systemd's own properties
// cannot tell that, since they hold the last value set until the reload.
type unitConfig struct {
	fragment  string // the unit file, if any
	transient bool
	settings  map[string]setting // the last assignment to each key
	// dropIns holds the drop-ins in force, by file name.
	dropIns map[string]string
	// leftovers is the slice's drop-in directory under systemdapi.ControlDir.
	leftovers string
}

type setting struct{ path, value string }

func readConfig(searchPath []string, unit string) (*unitConfig, error) {
	c := &unitConfig{settings: map[string]setting{}, dropIns: map[string]string{}}
	// a-b-c.slice also reads a-b-.slice.d and a-.slice.d, and last slice.d.
	names := []string{unit}
	for i := len(unit) - 1; i > 0; i-- {
		if unit[i] == '-' {
			names = append(names, unit[:i+1]+".slice")
		}
	}
	var specific, general []string
	for _, dir := range searchPath {
		if strings.HasSuffix(dir, systemdapi.ControlDir) {
			c.leftovers = dir + "/" + unit + ".d"
		}
		if !exists(dir) {
			continue
		}
		if c.fragment == "" && exists(dir+"/"+unit) {
			c.fragment, c.transient = dir+"/"+unit, strings.HasSuffix(dir, systemdapi.TransientDir)
		}
		for _, name := range names {
			specific = append(specific, dir+"/"+name+".d")
		}
		general = append(general, dir+"/slice.d")
	}
	for _, dir := range append(specific, general...) {
		if !exists(dir) {
			continue
		}
		entries, err := os.ReadDir(dir)
		if err != nil && !gone(err) {
			return nil, err
		}
		for _, e := range entries {
			if name := e.Name(); c.dropIns[name] == "" && strings.HasSuffix(name, ".conf") && name[0] != '.' && !e.IsDir() {
				c.dropIns[name] = dir + "/" + name
			}
		}
	}
	if err := c.read(c.fragment); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(c.dropIns)) {
		if err := c.read(c.dropIns[name]); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *unitConfig) read(path string) error {
	text, err := readFile(path)
	if err != nil && !gone(err) {
		return err
	}
	inSlice := false
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") {
			inSlice = line == "[Slice]"
		} else if key, value, ok := strings.Cut(line, "="); ok && inSlice {
			c.settings[strings.TrimSpace(key)] = setting{path, strings.TrimSpace(value)}
		}
	}
	return nil
}

// agrees reports whether a reload would keep the property. A no is uncertain
// if it rests on a setting that is absent or was not understood.
func (c *unitConfig) agrees(p property) (same, certain bool) {
	if c.rival(p) != nil {
		return false, true
	}
	s := c.settings[p.key]
	value, ok := p.parse(s.value)
	return ok && value == p.canonical, ok && s.path != ""
}

// rival returns a setting of another key that makes systemd ignore p.
func (c *unitConfig) rival(p property) error {
	for _, key := range p.rivals {
		if s := c.settings[key]; s.value != "" && s.value != "infinity" && (s.value != "0" || key == "MemorySwapMax") {
			return &OverrideError{Path: s.path, Setting: key + "=" + s.value}
		}
	}
	return nil
}

// override returns an error if a reload would undo the property even after
// systemd has been given it.
func (c *unitConfig) override(p property) error {
	if err := c.rival(p); err != nil {
		return err
	}
	s := c.settings[p.key]
	if same, _ := c.agrees(p); same || s.path == "" || s.path == c.fragment {
		return nil
	}
	// systemd stores the property under this name. It beats the files that
	// sort before it, and those of the same name outside system.control.
	file, dir := filepath.Base(s.path), filepath.Dir(s.path)
	if own := dropInName(p); file < own || file == own && (dir == c.leftovers || !strings.Contains(dir, "/system.control/")) {
		return nil
	}
	return &OverrideError{Path: s.path, Setting: p.key + "=" + s.value}
}

func dropInName(p property) string { return "50-" + p.key + ".conf" }

// clearLeftover deletes the drop-in that systemd made for the property while
// the slice was not transient, which would hide every later value. It returns
// the file's path, if there was one.
func (c *unitConfig) clearLeftover(p property) (string, error) {
	if c.leftovers == "" {
		return "", nil
	}
	path := c.leftovers + "/" + dropInName(p)
	if err := os.Remove(path); gone(err) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	_ = os.Remove(c.leftovers) // only if it is empty
	return path, nil
}
