package lifecycletest

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Promise is one rule of the contract.
type Promise struct {
	// Name is the name of its subtest, such as "ExitedHolderGivesUpName".
	Name string
	// Rule states it in a sentence.
	Rule string

	needs []string // fields of Hooks
	check func(*trial)
}

// AllPromises returns every set: [Promises], [KubeletPromises] and [NodePromises].
// It will include the sets of later releases, so an upgrade may find more faults.
// To choose when that happens, name the sets instead.
func AllPromises() []Promise {
	return slices.Concat(Promises(), KubeletPromises(), NodePromises())
}

// NewPromise returns a promise of your own, for [ContractOptions.Extra].
//
// check gets the subject with its defaults filled in, and the ID of a ready
// sandbox of s.Pod. It returns nil if the promise is kept, an error that wraps
// [errors.ErrUnsupported] to be skipped, and otherwise an error that says what
// happened. It sets the deadlines of its own calls. The sandboxes of s.Pod are
// removed afterwards.
func NewPromise(name, rule string, check func(ctx context.Context, s Subject, sandboxID string) error) Promise {
	if check == nil {
		return Promise{Name: name, Rule: rule}
	}
	return Promise{Name: name, Rule: rule, check: inPod(func(tr *trial) {
		if tr.err != nil {
			return
		}
		if err := check(tr.ctx, tr.Subject, tr.sandboxID); errors.Is(err, errors.ErrUnsupported) {
			tr.skip("what its check lacks: " + err.Error())
		} else {
			tr.err = err
		}
	})}
}

// Check tries the promise on a subject, and removes the pods that it ran. If the
// promise is broken, the error states the rule, what happened and the containers
// that there were. It wraps [errors.ErrUnsupported] only if the promise could not
// be tried, as when a hook is missing, and nothing failed.
func (p Promise) Check(ctx context.Context, s Subject) error {
	_, err := p.try(ctx, s)
	return err
}

// try is Check, and also reports whether a container was seen running.
func (p Promise) try(ctx context.Context, s Subject) (ranPod bool, err error) {
	if p.check == nil {
		return false, fmt.Errorf("%w: promise %q has no check: take it from AllPromises or NewPromise", ErrInvalid, p.Name)
	}
	if hook := p.missingHook(s.Hooks); hook != "" && s.Client != nil {
		return false, fmt.Errorf("%w: %s needs Hooks.%s", errors.ErrUnsupported, p.Name, hook)
	}
	tr, err := newTrial(ctx, s)
	if err != nil {
		return false, failure(err)
	}
	// This is deferred because a hook may call t.Fatal, which does not return.
	defer func() {
		if cleanUpErr := tr.cleanUp(); cleanUpErr != nil {
			err = failure(errors.Join(err, cleanUpErr))
		}
	}()
	p.check(tr)
	switch {
	case tr.lacks != "":
		err = fmt.Errorf("%w: %s needs %s", errors.ErrUnsupported, p.Name, tr.lacks)
	case tr.err != nil:
		err = failure(fmt.Errorf("%s is broken. %s\n%w\n%s", p.Name, p.Rule, tr.err, tr.describe()))
	}
	return tr.ranPod, err
}

// missingHook names a hook that the promise needs and h lacks, if there is one.
func (p Promise) missingHook(h Hooks) string {
	has := map[string]bool{
		"Alive": h.Alive != nil, "IgnoreSignals": h.IgnoreSignals != nil, "MakeUnknown": h.MakeUnknown != nil,
		"StepClock": h.StepClock != nil, "Restart": h.Restart != nil,
	}
	for _, hook := range p.needs {
		if !has[hook] {
			return hook
		}
	}
	return ""
}

// failure keeps an error from being taken for a skip. A hook's ENOSYS or ENOTSUP,
// for one, matches errors.ErrUnsupported.
func failure(err error) error {
	if errors.Is(err, errors.ErrUnsupported) {
		return errors.New(err.Error())
	}
	return err
}
