package reservationcri

import "github.com/crikit/crikit/internal/fix/creation"

// IsConflict reports whether an error says that a name is held by another
// container or sandbox. It knows the errors of package reservation, CRI-O,
// containerd and Docker, before and after they cross gRPC, and as a log line
// quotes them. It goes by their text, because no runtime has a code for the
// purpose.
func IsConflict(err error) bool { return creation.IsConflict(err) }
