//go:build linux

package hostfs

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestUnitFileThatIsEndlessOrHugeIsNotRead(t *testing.T) {
	pipe, huge := filepath.Join(t.TempDir(), "pipe.conf"), filepath.Join(t.TempDir(), "huge.conf")
	if err := errors.Join(unix.Mkfifo(pipe, 0o600), os.WriteFile(huge, make([]byte, 1<<20+1), 0o600)); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{pipe, os.DevNull} {
		if text, err := readUnitFile(path); text != "" || err != nil {
			t.Errorf("%s: got %q, %v; want no settings", path, text, err)
		}
	}
	if _, err := readUnitFile(huge); err == nil || !strings.Contains(err.Error(), huge) {
		t.Errorf("got %v, want an error that names the file", err)
	}
}
