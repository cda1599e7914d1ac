// Package pid1test starts package pid1's programs in tests. It is apart from pid1 so
// that the demo, which uses that too, does not import package testing.
package pid1test

import (
	"errors"
	"os"
	"testing"

	"github.com/crikit/crikit/internal/testing/pid1"
)

// Start runs a program until the test ends. If this machine lacks what the program
// needs, the test is skipped, or fails in CI.
func Start(t testing.TB, program pid1.Program) *pid1.Child {
	t.Helper()
	child, err := pid1.Start(program)
	if errors.Is(err, errors.ErrUnsupported) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { child.End() })
	return child
}
