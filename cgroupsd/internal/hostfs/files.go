//go:build linux

// Package hostfs reads and changes what a slice has on the host's filesystems:
// its cgroup and its unit files.
package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

func exists(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil
}

// Gone reports whether a file is missing, or its cgroup was removed under it.
func Gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV)
}

// readFile returns a file's trimmed text.
func readFile(path string) (string, error) {
	data, err := os.ReadFile(path)
	return strings.TrimSpace(string(data)), err
}

// writeLines writes to an existing file, a line at a time as the kernel wants.
func writeLines(path, text string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	for line := range strings.SplitSeq(text, "\n") {
		if _, err := f.WriteString(line + "\n"); err != nil {
			return err
		}
	}
	return nil
}

// list returns nothing for a directory that is gone.
func list(dir string) (files, subdirs []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !Gone(err) {
		return nil, nil, err
	}
	for _, e := range entries {
		if e.IsDir() {
			subdirs = append(subdirs, e.Name())
		} else {
			files = append(files, e.Name())
		}
	}
	return files, subdirs, nil
}
