package terminate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// inspectLimit bounds how long an Inspector can hold a signal up.
	inspectLimit = 250 * time.Millisecond
	// killLimit bounds one attempt to send SIGKILL.
	killLimit = 10 * time.Second
	// replyLimit is how long a Signal call may go on after the process's exit.
	replyLimit = time.Second
	// A failed call is tried again after firstRetry, doubling to lastRetry.
	firstRetry, lastRetry = 100 * time.Millisecond, 10 * time.Second
)

// stop is the one stop of a container, which all its callers share.
type stop struct {
	opts    Options
	id      string
	process Process
	signal  Signal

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
func (s *stop) run(ctx context.Context, graceful bool) (Outcome, error) {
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
	if graceful {
		start(func() { s.ask(ctx, inGrace.Done()) })
	}
	start(func() {
		select {
		case <-alive.Done():
		case <-s.graceEnd.C:
			endGrace()
			s.kill(ctx, alive.Done())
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
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		err := s.process.Wait(ctx)
		if err == nil {
			return nil
		}
		s.fail(ctx, s.lastSignal(), fmt.Errorf("wait for the process: %w", err))
		if !sleep(ctx.Done(), delay) {
			return context.Cause(ctx)
		}
	}
}

// ask delivers the stop signal: once, again if the kernel discarded it, and
// once more if the repeat is due. It returns when over is closed, or when
// nothing is left to send.
func (s *stop) ask(ctx context.Context, over <-chan struct{}) {
	before, ok := s.send(ctx, over)
	if !ok {
		return
	}
	sent := time.Now()
	// Nothing may come between the signal and this look, not even the hook: a
	// handler that appears before it leaves the signal's fate undecided.
	status, _ := s.inspect(ctx, s.signal)
	s.emit(ctx, Event{Kind: EventSent, Signal: s.signal, Status: before})

	f := newFate(before)
	for f.observe(status) == unsettled {
		if !sleep(over, f.nextLook(time.Since(sent))) {
			return
		}
		status, _ = s.inspect(ctx, s.signal)
	}
	switch f.verdict {
	case undecided:
		s.emit(ctx, Event{Kind: EventUndecided, Signal: s.signal, Status: status})
	case resend:
		if before, ok = s.send(ctx, over); !ok {
			return
		}
		sent = time.Now()
		s.emit(ctx, Event{Kind: EventResent, Signal: s.signal, Status: before})
	}

	startingUp := before.Age > 0 && before.Age <= s.opts.StartupWindow
	if s.opts.RepeatAfter <= 0 || !startingUp || !sleep(over, s.opts.RepeatAfter-time.Since(sent)) {
		return
	}
	// A process that has yet to take the first signal has not forgotten it.
	if status, _ = s.inspect(ctx, s.signal); status.Pending {
		return
	}
	if s.try(ctx, s.signal) == nil {
		s.emit(ctx, Event{Kind: EventRepeated, Signal: s.signal, Status: status})
	}
}

// send sends the stop signal, trying until over is closed, and returns the
// status just before it went.
func (s *stop) send(ctx context.Context, over <-chan struct{}) (before Status, ok bool) {
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		before, _ = s.inspect(ctx, s.signal)
		err := s.try(ctx, s.signal)
		if err == nil || errors.Is(err, os.ErrProcessDone) || !sleep(over, delay) {
			return before, err == nil
		}
	}
}

// kill sends SIGKILL until over is closed. One that was sent is sent again,
// since an OCI runtime can report a signal that it did not deliver.
func (s *stop) kill(ctx context.Context, over <-chan struct{}) {
	reported := false
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		if s.try(ctx, SIGKILL) == nil {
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
	err := s.process.Signal(call, sig)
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
	return s.signal
}

// inspect returns the zero Status unless the process can be inspected.
func (s *stop) inspect(ctx context.Context, sig Signal) (Status, error) {
	inspector, ok := s.process.(Inspector)
	if !ok {
		return Status{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, inspectLimit)
	defer cancel()
	status, err := inspector.Inspect(ctx, sig)
	if err != nil {
		return Status{}, err
	}
	return status, nil
}

// fail reports an error, unless it comes of the stop's own end.
func (s *stop) fail(ctx context.Context, sig Signal, err error) {
	if ctx.Err() == nil {
		s.failure.Store(&err)
		s.emit(ctx, Event{Kind: EventFailed, Signal: sig, Err: err})
	}
}

func (s *stop) emit(ctx context.Context, e Event) {
	if s.opts.OnEvent != nil {
		e.ID = s.id
		s.opts.OnEvent(context.WithoutCancel(ctx), e)
	}
}

// sleep waits for d, and reports whether over is still open.
func sleep(over <-chan struct{}, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-over:
	case <-timer.C:
	}
	select {
	case <-over:
		return false
	default:
		return true
	}
}
