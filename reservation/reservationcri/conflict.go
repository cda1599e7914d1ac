package reservationcri

import (
	"github.com/crikit/crikit/internal/fix/creation"
	"github.com/crikit/crikit/internal/names"
)

// IsConflict reports whether an error says that a name is held by another
// container or sandbox. It knows the errors of package reservation, CRI-O,
// containerd and Docker, before and after they cross gRPC, and as a log line
// quotes them. It goes by their text, because no runtime has a code for the
// purpose.
func IsConflict(err error) bool { return creation.IsConflict(err) }

// ToStatus gives an error of package reservation its gRPC code, and keeps its
// text. A conflict is AlreadyExists, or has the code of the context that ended
// the wait for its holder. Bad input is InvalidArgument, and use after Close is
// Unavailable. Any other error, and nil, is returned as it is.
func ToStatus(err error) error { return names.ToStatus(err) }
