// Package liveness asks the kernel whether anything runs in the cgroup of a
// container or a sandbox. A runtime can list a live container as exited, so its
// word alone is no ground for a removal.
//
// There are three answers: true, false, and an error, which always means
// "cannot tell". An empty or absent cgroup does not make the answer false, since
// that is also how a running container of gVisor or Kata Containers looks: see
// evidence.go. The package only reads, and needs only the standard library.
package liveness

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"
)

// timeLimit bounds Alive and Scan, whatever their context allows.
const timeLimit = 2 * time.Second

// Func is the type of [Cgroups.Alive], and of a hook that takes its place.
type Func = func(ctx context.Context, id, sandboxID, cgroupParent string) (bool, error)

// Cgroups is a mounted cgroup filesystem. The zero value is this machine's.
type Cgroups struct {
	// Root is where it is mounted. The default is /sys/fs/cgroup.
	Root string
	// Proc is where the proc filesystem is mounted. The default is /proc.
	Proc string
}

// Alive reports whether any process is in the cgroup of the container id, or in
// a cgroup below it. For a sandbox, id and sandboxID are the same, and the
// answer is about its infra process, not its containers.
//
// cgroupParent is the pod's, as in its sandbox's configuration. It is a hint:
// if it is empty or wrong, the whole hierarchy is searched.
func (c Cgroups) Alive(ctx context.Context, id, sandboxID, cgroupParent string) (bool, error) {
	return answer(id, sandboxID, func() (bool, error) {
		return bounded(ctx, func(ctx context.Context) (bool, error) { return c.read(ctx, id, sandboxID, cgroupParent) })
	})
}

// Read is [Cgroups.Alive] on the caller's goroutine and with no time limit of its
// own. It looks at ctx between two files, but the read of one file can wait for a
// lock in the kernel for any time, so the caller has to bound it.
func (c Cgroups) Read(ctx context.Context, id, sandboxID, cgroupParent string) (bool, error) {
	return answer(id, sandboxID, func() (bool, error) { return c.read(ctx, id, sandboxID, cgroupParent) })
}

func (c Cgroups) read(ctx context.Context, id, sandboxID, cgroupParent string) (bool, error) {
	s, err := c.newSnapshot()
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return false, err
	}
	// The pod's own cgroup usually has the answer, which spares the search.
	s.scanPod(cgroupParent)
	alive, err := s.populated(s.dirs[id])
	if alive || err != nil || s.runsOnlyPause(ctx, sandboxID) {
		return alive, err
	}
	if err := s.scanAll(ctx); err != nil {
		return false, err
	}
	return s.alive(ctx, id, sandboxID)
}

// Scan searches the hierarchy once, for a caller with many containers to ask
// about. Scan after listing them, since a later cgroup is not seen.
func (c Cgroups) Scan(ctx context.Context) (*Snapshot, error) {
	s, err := bounded(ctx, func(ctx context.Context) (*Snapshot, error) {
		s, err := c.newSnapshot()
		if err != nil {
			return nil, err
		}
		return s, s.scanAll(ctx)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot tell which containers are alive: %w", err)
	}
	return s, nil
}

// Snapshot is where the containers' cgroups were at one time. It is safe for
// concurrent use.
type Snapshot struct {
	hierarchy
	dirs map[string][]string // by ID
	// covered is set if a cgroup of the runtime's could not have been out of
	// sight, as it is from inside another cgroup namespace.
	covered bool
	// commandLines reads /proc when it is first needed, which on most nodes is never.
	commandLines func() (pidsByID, error)
}

func (c Cgroups) newSnapshot() (*Snapshot, error) {
	h, err := c.hierarchy()
	if err != nil {
		return nil, err
	}
	commandLines := sync.OnceValues(func() (pidsByID, error) { return readCommandLines(cmp.Or(c.Proc, "/proc")) })
	return &Snapshot{hierarchy: h, dirs: map[string][]string{}, commandLines: commandLines}, nil
}

// Alive is [Cgroups.Alive] without the search.
func (s *Snapshot) Alive(ctx context.Context, id, sandboxID string) (bool, error) {
	return answer(id, sandboxID, func() (bool, error) {
		return bounded(ctx, func(ctx context.Context) (bool, error) { return s.alive(ctx, id, sandboxID) })
	})
}

func (s *Snapshot) alive(ctx context.Context, id, sandboxID string) (bool, error) {
	alive, err := s.populated(s.dirs[id])
	if alive || err != nil {
		return alive, err
	}
	return false, s.proveGone(ctx, id, sandboxID)
}

// answer checks the IDs, calls ask, and words its error.
func answer(id, sandboxID string, ask func() (bool, error)) (bool, error) {
	alive, err := false, cmp.Or(checkID("ID", id), checkID("sandbox ID", sandboxID))
	if err == nil {
		alive, err = ask()
	}
	if err != nil {
		return false, fmt.Errorf("cannot tell whether %.64q is alive: %w", id, err)
	}
	return alive, nil
}

// checkID refuses what no cgroup is named after. A shortened ID would find
// nothing, and pass for dead.
func checkID(what, id string) error {
	if !IsID(id) {
		return fmt.Errorf("the %s %.64q is not 64 hexadecimal digits", what, id)
	}
	return nil
}

const hexDigits = "0123456789abcdef"

// IsID reports whether s has the form of the IDs of containerd and CRI-O.
func IsID(s string) bool { return len(s) == 64 && strings.Trim(s, hexDigits) == "" }

// bounded returns when read does or the time is up. A read of cgroupfs can wait
// for a lock in the kernel and cannot be interrupted, so it gets a goroutine,
// which ends as soon as the kernel lets it.
func bounded[T any](ctx context.Context, read func(context.Context) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	done := make(chan result, 1)
	if ctx.Err() == nil {
		go func() {
			value, err := read(ctx)
			done <- result{value, err}
		}()
	}
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}
