package terminate

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/crikit/crikit/internal/proc"
)

// ask delivers the stop signal: once, again if the kernel discarded it, and
// once more if the repeat is due. It returns when over is closed, or when
// nothing is left to send.
func (s *stop) ask(ctx context.Context, over <-chan struct{}) {
	for sends := 0; ; sends++ {
		before, ok := s.send(ctx, over)
		if !ok {
			return
		}
		sent, d := time.Now(), newDelivery(before)
		if sends > 0 && before.Disposition != Awaited {
			d.verdict = received // A re-send can be lost only to a sigwait for other signals.
		}
		// Nothing may come between the signal and this poll, not even the hook: a
		// handler that appears before it leaves the delivery undecided.
		status := s.poll(ctx, d)
		switch {
		case sends == 0:
			s.emit(ctx, Event{Kind: EventSent, Signal: s.Signal, Status: before})
		case sends == 1, !d.dropping: // A loop of such waits is reported once.
			s.emit(ctx, Event{Kind: EventResent, Signal: s.Signal, Status: before})
		}

		startingUp := before.Age > 0 && before.Age <= s.opts.StartupWindow
		repeat := s.opts.RepeatAfter > 0 && startingUp
		if repeat && d.presumedAwaited() && d.verdict == unsettled {
			d.verdict = received // If it was not, the repeat makes up for it.
		}
		if d.verdict == unsettled {
			if status, ok = s.watch(ctx, over, d); !ok {
				return
			}
		}
		if d.verdict == resend {
			continue
		}
		if d.verdict == undecided {
			s.emit(ctx, Event{Kind: EventUndecided, Signal: s.Signal, Status: status})
		}
		if repeat && sleep(over, s.opts.RepeatAfter-time.Since(sent)) {
			s.repeat(ctx)
		}
		return
	}
}

// send sends the stop signal, trying until over is closed, and returns the
// status just before it went.
func (s *stop) send(ctx context.Context, over <-chan struct{}) (before Status, ok bool) {
	for retry := (backoff{}); ; {
		before, _ = s.inspect(ctx, s.Signal)
		err := s.try(ctx, s.Signal)
		if err == nil || errors.Is(err, os.ErrProcessDone) || !sleep(over, retry.after(err)) {
			return before, err == nil
		}
	}
}

// watch polls until the delivery is settled, and returns the last status.
func (s *stop) watch(ctx context.Context, over <-chan struct{}, d *delivery) (status Status, ok bool) {
	leave := s.pacer.Join()
	defer leave()
	for d.verdict == unsettled {
		if !sleep(over, s.pacer.Interval()) {
			return status, false
		}
		status = s.poll(ctx, d)
	}
	return status, true
}

func (s *stop) poll(ctx context.Context, d *delivery) Status {
	if d.verdict != unsettled {
		return Status{}
	}
	status, err := s.inspect(ctx, s.Signal)
	if !proc.OutOfFiles(err) {
		d.observe(status)
	}
	return status
}

func (s *stop) repeat(ctx context.Context) {
	// A process that has yet to take the first signal has not forgotten it.
	if status, _ := s.inspect(ctx, s.Signal); !status.Pending && s.try(ctx, s.Signal) == nil {
		s.emit(ctx, Event{Kind: EventRepeated, Signal: s.Signal, Status: status})
	}
}
