package creation

import (
	"strings"

	"github.com/crikit/crikit/internal/conflict"
	"github.com/crikit/crikit/internal/cri"
)

// IsConflict reports whether an error says that a name is held. It goes by the
// text, because no runtime has a code for the purpose.
func IsConflict(err error) bool {
	if err == nil {
		return false
	}
	// No phrase includes a quotation mark, since each logger escapes those again.
	has := func(first, later string) bool {
		_, rest, found := strings.Cut(err.Error(), first)
		return found && strings.Contains(rest, later)
	}
	return has("name is reserved", "") || // package reservation, CRI-O
		has("error reserving pod name ", " for id ") || // older CRI-O omits the cause
		has("error reserving ctr name ", " for id ") ||
		has("failed to reserve ", " is reserved for ") || // containerd
		has("container name ", " is already in use by ") // Docker, CRI-O's storage
}

// Describe returns a record as the holder of a name.
func Describe(name string, r cri.Record) conflict.Holder {
	h := conflict.Holder{Name: name, ID: r.ID, Since: r.Time()}
	switch r.State {
	case cri.Created, cri.Ready:
		h.State = conflict.Created
	case cri.Running:
		h.State = conflict.Running
	case cri.Exited:
		h.State = conflict.Exited
	}
	return h
}
