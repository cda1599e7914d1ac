package terminate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crikit/crikit/internal/group"
	"github.com/crikit/crikit/internal/localproc"
	"github.com/crikit/crikit/internal/proc"
)

const (
	// inspectLimit bounds how long an Inspector can hold a signal up.
	inspectLimit = 250 * time.Millisecond
	// beforeKillLimit bounds how long Request.BeforeKill can hold SIGKILL up.
	beforeKillLimit = time.Second
	// killLimit bounds one attempt to send SIGKILL.
	killLimit = 10 * time.Second
	// replyLimit is how long a Signal call may go on after the process's exit.
	replyLimit = time.Second
)

// stop is the one stop of a container, which all its callers share.
type stop struct {
	Request
	opts  Options
	pacer *proc.Pacer // the Terminator's

	deadline time.Time // guarded by Terminator.mu
	graceEnd *time.Timer
	abort    context.CancelCauseFunc

	signalled, killed atomic.Bool
	failure           atomic.Pointer[error] // the latest

	done    chan struct{} // closed once outcome and err are set
	outcome Outcome
	err     error
}

// run returns when the process has exited or ctx has ended. Each duty has its
// own goroutine, so that no slow call or hook can make SIGKILL late.
func (s *stop) run(ctx context.Context) (Outcome, error) {
	defer s.abort(nil)
	alive, exited := context.WithCancel(ctx)
	inGrace, endGrace := context.WithCancel(alive)
	defer endGrace()

	var duties sync.WaitGroup
	start := func(duty func()) {
		duties.Add(1)
		go func() {
			defer duties.Done()
			duty()
		}()
	}
	if s.Grace > 0 {
		start(func() { s.ask(ctx, inGrace.Done()) })
	}
	start(func() {
		select {
		case <-alive.Done():
		case <-s.graceEnd.C:
			endGrace()
			if s.BeforeKill != nil {
				s.beforeKill(alive, start)
			}
			if alive.Err() == nil {
				s.kill(ctx, alive.Done())
			}
		}
	})
	start(func() { s.reportStalls(alive) })

	err := s.wait(ctx)
	exited()
	// The signal that ended the process may not have been answered yet, and the
	// outcome depends on that answer.
	impatience := time.AfterFunc(replyLimit, func() { s.abort(nil) })
	defer impatience.Stop()
	duties.Wait()

	switch {
	case err != nil:
		return 0, err
	case s.killed.Load():
		return Killed, nil
	case s.signalled.Load():
		return Exited, nil
	}
	return AlreadyGone, nil
}

// wait is the only judge of whether the process has exited.
func (s *stop) wait(ctx context.Context) error {
	for retry := (backoff{}); ; {
		err := group.Safely(func() error { return s.waitOnce(ctx) })
		if err == nil {
			return nil
		}
		s.fail(ctx, s.lastSignal(), fmt.Errorf("wait for the process: %w", err))
		if !sleep(ctx.Done(), retry.after(err)) {
			return context.Cause(ctx)
		}
	}
}

func (s *stop) waitOnce(ctx context.Context) error {
	if local, ok := s.Process.(*LocalProcess); ok {
		// Without a pidfd it polls, and those polls count with the Terminator's others.
		return localproc.Wait(ctx, local, s.pacer)
	}
	return s.Process.Wait(ctx)
}

// beforeKill runs the host's hook, and returns when it does or its time is up.
func (s *stop) beforeKill(alive context.Context, start func(duty func())) {
	ctx, cancel := context.WithTimeout(alive, beforeKillLimit)
	start(func() {
		defer cancel()
		s.callHook(ctx, "BeforeKill", func() { s.BeforeKill(ctx) })
	})
	<-ctx.Done()
}

// kill sends SIGKILL until over is closed. One that was sent is sent again,
// since an OCI runtime can report a signal that it did not deliver.
func (s *stop) kill(ctx context.Context, over <-chan struct{}) {
	reported := false
	for retry := (backoff{}); ; {
		err := s.try(ctx, SIGKILL)
		delay := retry.after(err)
		if err == nil {
			delay = lastRetry
			if !reported {
				reported = true
				s.emit(ctx, Event{Kind: EventSent, Signal: SIGKILL})
			}
		}
		if !sleep(over, delay) {
			return
		}
	}
}

// try makes one attempt to send a signal, and records how it went.
func (s *stop) try(ctx context.Context, sig Signal) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	call, sent := ctx, &s.signalled
	if sig == SIGKILL {
		var cancel context.CancelFunc
		call, cancel = context.WithTimeout(ctx, killLimit)
		defer cancel()
		sent = &s.killed
	}
	err := group.Safely(func() error { return s.Process.Signal(call, sig) })
	switch {
	case errors.Is(err, os.ErrProcessDone):
	case err == nil, call.Err() != nil:
		// A call that was cut short may well have done its work.
		sent.Store(true)
	}
	if err != nil && !errors.Is(err, os.ErrProcessDone) {
		err = fmt.Errorf("send %v: %w", sig, err)
		s.fail(ctx, sig, err)
		if errors.Is(err, os.ErrPermission) || errors.Is(err, ErrInvalid) {
			s.abort(err)
		}
	}
	return err
}

func (s *stop) reportStalls(alive context.Context) {
	for s.opts.OnEvent != nil && sleep(alive.Done(), s.opts.StallInterval) {
		sig := s.lastSignal()
		status, err := s.inspect(alive, sig)
		if alive.Err() == nil && !errors.Is(err, os.ErrProcessDone) {
			s.emit(alive, Event{Kind: EventStalled, Signal: sig, Status: status, Err: err})
		}
	}
}

func (s *stop) lastSignal() Signal {
	if s.killed.Load() {
		return SIGKILL
	}
	return s.Signal
}

// inspect returns the zero Status unless the process can be inspected.
func (s *stop) inspect(ctx context.Context, sig Signal) (Status, error) {
	inspector, ok := s.Process.(Inspector)
	if !ok {
		return Status{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, inspectLimit)
	defer cancel()
	for {
		var status Status
		err := group.Safely(func() (err error) {
			status, err = inspector.Inspect(ctx, sig)
			return err
		})
		if err == nil {
			return status, nil
		}
		if !proc.OutOfFiles(err) || !sleep(ctx.Done(), s.pacer.Interval()) {
			return Status{}, err
		}
	}
}

// explain adds what is known of the stop to the error of a caller that leaves.
func (s *stop) explain(ctx context.Context) error {
	sig := s.lastSignal()
	status, _ := s.inspect(context.WithoutCancel(ctx), sig)
	failure := s.failure.Load()
	outOfReach := status.Frozen || status.Stopped || status.Uninterruptible
	switch {
	case failure != nil && outOfReach:
		return fmt.Errorf("%w, after: %w (%v)", ctx.Err(), *failure, status)
	case failure != nil:
		return fmt.Errorf("%w, after: %w", ctx.Err(), *failure)
	case known(status):
		return fmt.Errorf("%w: still alive after %v (%v)", ctx.Err(), sig, status)
	}
	return ctx.Err()
}

// fail reports an error, unless it comes of the stop's own end. A lack of file
// descriptors is retried often, so a run of them is reported once.
func (s *stop) fail(ctx context.Context, sig Signal, err error) {
	if ctx.Err() != nil {
		return
	}
	previous := s.failure.Swap(&err)
	if repeated := proc.OutOfFiles(err) && previous != nil && proc.OutOfFiles(*previous); !repeated {
		s.emit(ctx, Event{Kind: EventFailed, Signal: sig, Err: err})
	}
}

// callHook reports a hook's panic as an event. The hook runs on a goroutine of the
// Terminator, where the host could not recover from it.
func (s *stop) callHook(ctx context.Context, name string, hook func()) {
	err := group.Safely(func() error {
		hook()
		return nil
	})
	if err != nil {
		s.emit(ctx, Event{Kind: EventFailed, Signal: s.lastSignal(), Err: fmt.Errorf("%s: %w", name, err)})
	}
}

// emit drops a panic of OnEvent, since there is nothing else to report it to.
func (s *stop) emit(ctx context.Context, e Event) {
	if s.opts.OnEvent == nil {
		return
	}
	e.ID = s.ID
	_ = group.Safely(func() error {
		s.opts.OnEvent(context.WithoutCancel(ctx), e)
		return nil
	})
}
