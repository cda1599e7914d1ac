package lifecycletest

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Subject is a runtime to check against the contract.
type Subject struct {
	// Client calls the runtime. For a RuntimeServiceServer, take it from [Start].
	Client runtimeapi.RuntimeServiceClient
	// Images calls its image service, if it has one. The pod's image is pulled
	// through it if it is absent.
	Images runtimeapi.ImageServiceClient
	Hooks  Hooks
	// Pod is the template of the pods that the checks run and remove again. They
	// set the name and the UID, and give it a temporary log directory. Its
	// container must run until it is stopped and, for [NodePromises], exit on its
	// stop signal. Its grace period is waited out in full by the promises that
	// are about it, and defaults here to one second.
	Pod Pod
	// Timeout limits each call, and each wait for the runtime to reach a state.
	// A kill may be late by a tenth of it. The default is ten seconds.
	Timeout time.Duration
}

// Hooks do to a runtime what the CRI cannot. Each is optional: a promise that
// needs a missing one is skipped, and the skip names it. A hook that returns an
// error fails the promise.
type Hooks struct {
	// Alive reports whether the container's process exists, whatever the runtime
	// says. It is first asked while the container runs, and may be asked again
	// after the container's removal.
	Alive func(id string) bool
	// IgnoreSignals makes a running container ignore its stop signal.
	IgnoreSignals func(id string) error
	// MakeUnknown makes the runtime report a running container as unknown.
	MakeUnknown func(id string) error
	// StepClock moves the runtime's wall clock. A check undoes its steps.
	StepClock func(time.Duration) error
	// Restart restarts the runtime, but not its containers. For a server from
	// [Start], call [Server.Restart].
	Restart func() error
	// FailNext makes the next call of a method, "CreateContainer" or
	// "RunPodSandbox", fail after it has reserved its name. Without it, the
	// checks ask for an image or a runtime handler that does not exist.
	FailNext func(method string) error
	// FailStateQuery makes the runtime ask the layer below it, such as runc, for
	// the state of a running container, and that one query fail. No promise needs
	// it, but ExitedMeansProcessEnded checks more with it.
	FailStateQuery func(id string) error
	// Exit makes a running container's process exit with a code, as if by itself.
	// Only a runtime that runs no real commands needs it. Without it, the checks
	// run a container whose command is "sh -c 'exit 200'".
	Exit func(id string, code int) error
}

// Hooks returns all the hooks of the fake runtime.
func (r *Runtime) Hooks() Hooks {
	return Hooks{
		Alive:         func(id string) bool { return slices.Contains(r.Live(), id) },
		IgnoreSignals: r.IgnoreSignals,
		Exit:          r.Exit,
		MakeUnknown:   func(id string) error { return r.MakeUnknown(id, UnknownOptions{}) },
		StepClock:     func(d time.Duration) error { r.StepClock(d); return nil },
		Restart:       func() error { r.Restart(); return nil },
		FailNext: func(method string) error {
			r.Inject(Fault{Method: method, Times: 1, Err: errors.New("no space left on device")})
			return nil
		},
		FailStateQuery: func(id string) error {
			if r.flavor == CRIO {
				return r.MisreportExit(id)
			}
			return nil
		},
	}
}

// ContractOptions configures [Contract].
type ContractOptions struct {
	// Extra is checked after [Promises]. Set it to [AllPromises], or to the sets
	// that you choose, and append your own from [NewPromise].
	Extra []Promise
	// Skip names the promises that the runtime does not mean to keep. A name that
	// is not among those checked fails the test.
	Skip []string
	// FailOnSkip fails each promise that is skipped without being named in Skip,
	// so that a missing hook cannot pass for a promise kept.
	FailOnSkip bool
	// Wrap, if set, runs each check together with the start of its subject. Set
	// it to synctest.Test and no wait takes any time. (Contract itself cannot be
	// called inside a bubble, where subtests are not allowed.)
	Wrap func(*testing.T, func(*testing.T))
}

// promises returns [Promises], and then those of Extra that are not among them.
func (opts ContractOptions) promises() []Promise {
	basic := Promises()
	extra := slices.DeleteFunc(slices.Clone(opts.Extra), func(p Promise) bool {
		return slices.ContainsFunc(basic, func(b Promise) bool { return b.Name == p.Name && b.Rule == p.Rule })
	})
	return append(basic, extra...)
}

// Contract checks each of the [Promises], and of opts.Extra, in a subtest of that
// name, on a subject from start. If the runtime cannot run the test pod at all,
// one subtest fails and says what to set up, and the rest are not tried.
func Contract(t *testing.T, opts ContractOptions, start func(*testing.T) Subject) {
	t.Helper()
	promises := opts.promises()
	for _, name := range opts.Skip {
		if !slices.ContainsFunc(promises, func(p Promise) bool { return p.Name == name }) {
			t.Errorf("ContractOptions.Skip has %q, which is in neither Promises nor ContractOptions.Extra", name)
		}
	}
	if opts.Wrap == nil {
		opts.Wrap = func(t *testing.T, f func(*testing.T)) { f(t) }
	}
	suite := &suite{opts: opts, start: start}
	for _, p := range promises {
		t.Run(p.Name, func(t *testing.T) { suite.test(t, p) })
		if suite.cannotRunPod.Load() {
			return
		}
	}
}

// suite is one call of [Contract]. Its subtests run at once if start calls
// t.Parallel.
type suite struct {
	opts         ContractOptions
	start        func(*testing.T) Subject
	ranPod       atomic.Bool
	setupIsGood  atomic.Bool
	cannotRunPod atomic.Bool
}

// test is the subtest of one promise.
func (s *suite) test(t *testing.T, p Promise) {
	if slices.Contains(s.opts.Skip, p.Name) {
		t.Skip("in ContractOptions.Skip")
	}
	// This is deferred because start or a hook may call t.Skip, which does not return.
	defer func() {
		if s.opts.FailOnSkip && t.Skipped() && !s.cannotRunPod.Load() {
			t.Errorf("%s was not checked, and ContractOptions.FailOnSkip is set. Supply what it needs, or name it in ContractOptions.Skip.", p.Name)
		}
	}()
	// A skip inside a bubble does not reach the subtest by itself.
	err := fmt.Errorf("%w: start or a hook skipped it", errors.ErrUnsupported)
	s.opts.Wrap(t, func(t *testing.T) { err = s.check(t, p) })
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	} else if err != nil {
		t.Error(err)
	}
}

// check tries a promise. The first failure may be the fault of the test's set-up,
// so it then tries the pod alone before it blames the promise.
func (s *suite) check(t *testing.T, p Promise) error {
	subject := s.start(t)
	ranPod, err := p.try(t.Context(), subject)
	if ranPod {
		s.ranPod.Store(true)
	}
	if err == nil || errors.Is(err, errors.ErrUnsupported) || s.setupIsGood.Load() {
		return err
	}
	setupErr := checkSetup(t.Context(), subject)
	// A runtime that ran the pod before, and cannot now, was wrecked by the check.
	wrecked := s.ranPod.Load() && !errors.Is(setupErr, errExitsByItself)
	if setupErr == nil || wrecked {
		s.setupIsGood.Store(true)
		return err
	}
	reported := s.cannotRunPod.Swap(true)
	if reported {
		return fmt.Errorf("%w: the runtime cannot run the test pod", errors.ErrUnsupported)
	}
	return setupErr
}
