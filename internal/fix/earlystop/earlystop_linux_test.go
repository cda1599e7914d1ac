//go:build go1.25

package earlystop

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/testing/pid1"
	"github.com/crikit/crikit/internal/testing/pid1/pid1test"
)

func TestMain(m *testing.M) {
	pid1.Main()
	m.Run()
}

// The runtime sends one SIGTERM, as soon as it has the call.
func TestRealPID1SeesTheSignalOfAHeldStop(t *testing.T) {
	cgroups, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		t.Fatal(err)
	}
	// A poll that catches the child as it falls asleep is a doubt, and holds nothing.
	for range 10 {
		child := pid1test.Start(t, pid1.Program{Late: true, ExitOn: 1})
		e, held := newEarlyStop(), false
		e.fix = New(e.fix.node, e, e.fix.settings) // This one reads the real /proc.
		e.resp.Status.Id = strings.TrimSpace(string(cgroups))
		e.resp.Info["info"] = strings.Replace(e.resp.Info["info"], "7", fmt.Sprint(child.PID()), 1)
		e.onHold = func() {
			held = true
			child.Install(100 * time.Millisecond)
		}
		e.next = func(context.Context, *runtimeapi.StopContainerRequest) error {
			return syscall.Kill(child.PID(), syscall.SIGTERM)
		}
		if err := e.stop(t.Context()); err != nil {
			t.Error(err)
		}
		if held {
			defer time.AfterFunc(20*time.Second, child.Release).Stop()
			child.AwaitExit()
		}
		if seen, state := child.End(); held {
			if seen != 1 || !state.Success() {
				t.Errorf("the child saw %d signals and ended with %v", seen, state)
			}
			return
		}
	}
	t.Error("the stop was never held")
}
