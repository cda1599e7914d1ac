package lifecycletest

import "errors"

// ErrInvalid is wrapped by the errors for bad input.
var ErrInvalid = errors.New("invalid argument")
