package lifecycletest

import (
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Fault makes calls to a [Runtime] or a [Server] slow, or fail, or lose their reply.
type Fault struct {
	// Method is the call to affect, such as "CreateContainer". Empty means all.
	Method string
	// ID restricts the fault to calls whose request names this container or
	// sandbox. For CreateContainer that is the sandbox, and for the image
	// service the image.
	ID string
	// Times is how many calls are affected. Zero means all, until it is lifted.
	Times int

	// Delay passes before the call takes effect. In a Runtime, a creation holds
	// its name meanwhile, and is in no listing.
	Delay time.Duration
	// IgnoreCancel makes the call go on, and take effect, after its caller has
	// given up. Otherwise it ends with its context and has no effect,
	// except that a creation on [CRIO] first goes on for some minutes.
	IgnoreCancel bool
	// Err fails the call after the delay, without effect.
	Err error
	// LoseReply lets the call take effect and then fails it, with Err if that is
	// set and with the code Unavailable if not.
	LoseReply bool
}

// before is the error with which the fault prevents a call.
func (f Fault) before() error {
	if f.LoseReply {
		return nil
	}
	return f.Err
}

// after is the error with which the fault replaces the reply to a call that
// succeeded.
func (f Fault) after() error {
	switch {
	case !f.LoseReply:
		return nil
	case f.Err != nil:
		return f.Err
	default:
		return status.Error(codes.Unavailable, "the reply was lost")
	}
}

// Call is the record of one call to a [Runtime] or a [Server].
type Call struct {
	Method string // such as "StopContainer"
	// ID is the container or sandbox that the request names; for
	// CreateContainer, the sandbox; for the image service, the image.
	ID string
	// Grace is the timeout of a StopContainer call.
	Grace time.Duration
	// Err is what the call returned. It is nil while the call is under way.
	Err error
}

const maxCalls = 10_000

// tap holds the faults to inject and the log of calls.
type tap struct {
	mu     sync.Mutex
	faults []*Fault
	calls  []*Call
}

func (t *tap) inject(f Fault) (lift func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.faults = append(t.faults, &f)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.faults = without(t.faults, &f)
	}
}

func (t *tap) takeFault(call Call) Fault {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range t.faults {
		if !matches(f.Method, call.Method) || !matches(f.ID, call.ID) {
			continue
		}
		if f.Times == 1 {
			t.faults = without(t.faults, f)
		} else if f.Times > 1 {
			f.Times--
		}
		return *f
	}
	return Fault{}
}

// record logs a call's arrival, and returns a function that logs its result.
func (t *tap) record(call Call) (ended func(error)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.calls) == maxCalls {
		t.calls = t.calls[1:]
	}
	t.calls = append(t.calls, &call)
	return func(err error) {
		t.mu.Lock()
		defer t.mu.Unlock()
		call.Err = err
	}
}

func (t *tap) recorded(methods []string) []Call {
	t.mu.Lock()
	defer t.mu.Unlock()
	var out []Call
	for _, c := range t.calls {
		if len(methods) == 0 || slices.Contains(methods, c.Method) {
			out = append(out, *c)
		}
	}
	return out
}
