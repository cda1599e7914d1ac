package terminate

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/crikit/crikit/internal/proc"
	"github.com/crikit/crikit/internal/testing/pid1"
)

// race has a real PID 1 install its handler after a delay, and stops it after
// the head start. It returns the stop's last event, and how many signals the
// program saw.
func race(t *testing.T, delay, headStart time.Duration) (last EventKind, seen int) {
	child, p := start(t, pid1.Program{Late: true})
	undecided := make(chan struct{})
	terminator := New(Options{StallInterval: time.Hour, OnEvent: func(_ context.Context, e Event) {
		if e.Signal != SIGTERM {
			return
		}
		if last = e.Kind; last == EventUndecided {
			close(undecided)
		}
	}})
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		child.Install(delay)
		pid1.Sleep(headStart)
		_, _ = terminator.Stop(t.Context(), "c0", p, SIGTERM, 20*time.Second)
	}()

	// The child never exits by itself, so it counts whatever follows.
	arrived := make(chan struct{})
	go func() {
		defer close(arrived)
		child.AwaitSignal()
	}()
	select {
	case <-arrived:
	case <-undecided:
	case <-stopped:
	}
	time.Sleep(proc.MinInterval + proc.MinInterval/2) // time for a second to be sent
	terminator.Close()
	<-stopped
	child.Release()
	<-arrived
	seen, _ = child.End()
	return last, seen
}

// The signal is aimed at the moment when a real PID 1 installs its handler. The
// program must see one signal, or none after an EventUndecided.
func TestSignalRacedAgainstItsHandlerIsNeverSeenTwice(t *testing.T) {
	rounds := 30
	if os.Getenv("CRIKIT_FULL") != "" {
		rounds = 1000
	}
	const headStart, step = 500 * time.Microsecond, 40 * time.Microsecond
	random := rand.New(rand.NewPCG(1, 2))
	tally := map[string]int{}
	delay := headStart
	for round := range rounds {
		last, seen := race(t, delay+time.Duration(random.Int64N(int64(4*step))), headStart)
		tally[fmt.Sprintf("%v, seen %d", last, seen)]++
		if seen > 1 || seen == 0 && last != EventUndecided {
			t.Errorf("round %d: the program saw %d signals, and the last event was %q", round, seen, last)
		}
		// Steer towards the moment at which the two collide.
		switch last {
		case EventSent:
			delay += step
		case EventResent:
			delay = max(delay-step, 0)
		}
	}
	t.Log(tally)
}
