//go:build linux

package cgroupsd_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/crikit/crikit/cgroupsd"
)

func TestNameConverts(t *testing.T) {
	name := cgroupsd.Name{"kubepods", "burstable", "pod12-34"}
	const (
		unit = "kubepods-burstable-pod12_34.slice"
		path = "/kubepods.slice/kubepods-burstable.slice/" + unit
	)
	gotUnit, _ := name.Unit()
	gotPath, _ := name.Path()
	wantEqual(t, "Unit", gotUnit, unit)
	wantEqual(t, "Path", gotPath, path)
	if parsed, err := cgroupsd.ParsePath(path); !slices.Equal(parsed, name) {
		t.Errorf("ParsePath = %q, %v", []string(parsed), err)
	}
}

func TestBadNamesTouchNothing(t *testing.T) {
	n, ctx := newNode(t, v2), t.Context()
	for cause, name := range map[string]cgroupsd.Name{
		"empty": nil, `part ""`: {"a", ""}, `".."`: {"a", ".."}, "'/'": {"a/../../b"}, "'_'": {"a_b"}, "'*'": {"a*"},
		`'\n'`: {"a\n"}, "'é'": {"é"}, "'@'": {"a@b"}, "longer than 253": {strings.Repeat("x", 248)}, "253 bytes": {strings.Repeat("x", 1<<20)},
		`begin with "cpu"`: {"cpu", "a"}, `begin with "-a"`: {"-a"}, `begin with ".a"`: {".a"}, `begin with "cgroup.x"`: {"cgroup.x"},
	} {
		_, unitErr := name.Unit()
		_, pathErr := name.Path()
		_, ensureErr := n.Ensure(ctx, name, limits)
		_, updateErr := n.Update(ctx, name, limits)
		_, getErr := n.Get(ctx, name)
		errs := []error{unitErr, pathErr, ensureErr, updateErr, getErr, n.Remove(ctx, name, cgroupsd.RemoveOptions{Force: true})}
		if len(name) > 0 {
			_, listErr := n.List(ctx, name)
			errs = append(errs, listErr)
		}
		for _, err := range errs {
			if wantError(t, err, cgroupsd.ErrInvalid, cause); len(err.Error()) > 300 {
				t.Errorf("an error of %d bytes", len(err.Error()))
			}
		}
	}
	wantEqual(t, "connections", n.systemd.Connections(), 0)
}

func TestParseRefuses(t *testing.T) {
	for _, path := range []string{"", "/", "/-.slice", "/a.scope", "a.slice", "/a.slice/", "/a-b.slice", "/b.slice/a-b.slice", "/a.slice/a--b.slice", "/../a.slice"} {
		_, err := cgroupsd.ParsePath(path)
		wantError(t, err, cgroupsd.ErrInvalid)
	}
}

// A name that comes back whole from its unit shares that unit with no other.
func FuzzName(f *testing.F) {
	for _, seed := range []string{"kubepods burstable pod1-2", "a_b", "a ..", "a -", `a\x2d b:c`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, parts string) {
		name := cgroupsd.Name(strings.Split(parts, " "))
		path, err := name.Path()
		if err != nil {
			return
		}
		if back, err := cgroupsd.ParsePath(path); !slices.Equal(back, name) || filepath.Clean(path) != path || strings.Count(path, "/") != len(name) {
			t.Errorf("%q has the path %s, which gives %q, %v", parts, path, []string(back), err)
		}
	})
}
