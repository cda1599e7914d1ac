package proc

import (
	"testing"
	"time"
)

func TestPacerSlowsDownOnlyWhileManyProcessesArePolled(t *testing.T) {
	var pacer Pacer
	var leaves []func()
	for polled := 1; polled <= 600; polled++ {
		leaves = append(leaves, pacer.Join())
		if perSecond := polled * int(time.Second) / int(pacer.Interval()); perSecond > maxPollsPerSecond {
			t.Fatalf("%d processes get %d polls a second", polled, perSecond)
		}
	}
	if got := pacer.Interval(); got != 2*time.Second {
		t.Errorf("the interval for 600 processes is %v, want 2s", got)
	}
	for _, leave := range leaves[1:] {
		leave()
	}
	if got := pacer.Interval(); got != MinInterval {
		t.Errorf("the interval for the last process is %v, want %v", got, MinInterval)
	}
}
