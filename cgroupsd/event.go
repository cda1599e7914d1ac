//go:build linux

package cgroupsd

import "fmt"

// EventKind says what an [Event] reports.
type EventKind int

const (
	// Retrying means that systemd was lost, and the call will be tried again.
	Retrying EventKind = iota + 1
	// DropInCleared means that a leftover runtime drop-in was deleted.
	DropInCleared
	// FileWritten means that a limit was written to cgroupfs, because systemd
	// has no property for it or had not applied it.
	FileWritten
)

func (k EventKind) String() string {
	return enumString(int(k), "retrying", "drop-in cleared", "file written")
}

// Event is something that a call did on its way, and that its result does not
// show.
type Event struct {
	Kind EventKind
	Name Name
	// Path is the file, for DropInCleared and FileWritten.
	Path string
	// Err is the cause, for Retrying.
	Err error
}

// String returns a line for a log.
func (e Event) String() string {
	if e.Err != nil {
		return fmt.Sprintf("slice %s: %s: %v", e.Name, e.Kind, e.Err)
	}
	return fmt.Sprintf("slice %s: %s: %s", e.Name, e.Kind, e.Path)
}

// enumString names a value of an enum that counts from one.
func enumString(v int, names ...string) string {
	if v < 1 || v > len(names) {
		return "unknown"
	}
	return names[v-1]
}
