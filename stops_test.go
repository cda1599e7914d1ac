//go:build go1.25

package crikit_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// stop stops c1 with the kubelet's deadline.
func (n *node) stop(grace time.Duration) error {
	ctx, cancel := context.WithTimeout(n.Context(), grace+patience)
	defer cancel()
	return errOf(n.Client.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: "c1", Timeout: int64(grace / time.Second)}))
}

func TestStopIsHeldUntilItsContainerIsOldEnough(t *testing.T) {
	const minAge, young = 4500 * time.Millisecond, 300 * time.Millisecond
	for name, tc := range map[string]struct {
		age, clockStep, grace time.Duration
		reportOnly            bool
		want                  string // when the runtime gets each stop, and with what grace
	}{
		"young":                        {age: young, grace: time.Minute, want: "4.2s:56 1m0s:0"},
		"old enough":                   {age: minAge + time.Millisecond, grace: time.Minute, want: "0s:60"},
		"for half its grace at most":   {age: young, grace: 5 * time.Second, want: "2.5s:3 5s:0"},
		"with no grace":                {age: young, want: "0s:0"},
		"under ReportOnly":             {age: young, grace: time.Minute, reportOnly: true, want: "0s:60"},
		"after the clock stepped back": {age: time.Minute, clockStep: time.Hour, grace: time.Minute, want: "4.5s:56 1m0s:0"},
	} {
		onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
			n.rt.StepClock(tc.clockStep - tc.age) // The runtime dates the start by its own clock.
			n.must(n.rt.IgnoreSignals(n.Start(n.Sandbox(web, 0), "app", 0)))
			began := time.Now()
			n.intercept(n.rt, crikit.Options{MinAgeAtStop: minAge, ReportOnly: tc.reportOnly}, func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
				n.Record(fmt.Sprint(time.Since(began).Round(time.Millisecond), ":", req.(*runtimeapi.StopContainerRequest).Timeout))
				return handler(ctx, req)
			})
			if took := timed(func() { n.must(n.stop(tc.grace)) }); took != tc.grace {
				n.Errorf("%s: it was killed after %v", name, took)
			}
			n.WantEvents(strings.Fields(tc.want)...)
			if held := len(n.takeEvents()) == 1; held == strings.HasPrefix(tc.want, "0s") {
				n.Errorf("%s: an event says that it was held: %t", name, held)
			}
		})
	}
}

func TestFailedStopOfAContainerWithNoProcessIsNamed(t *testing.T) {
	for _, fault := range []lifecycletest.Fault{{Delay: hang}, {Delay: hang / 2, IgnoreCancel: true}, {Err: errors.New("container process not found")}} {
		onNode(t, lifecycletest.Containerd, crikit.Options{IsAlive: nothingIsAlive}, func(n *node) {
			n.sync(web)
			fault.Method = "StopContainer"
			n.rt.Inject(fault)
			if n.stop(30*time.Second) == nil {
				n.Error("the answer was changed")
			}
			time.Sleep(retryPeriod)
			if e := n.wantEvents("exit_missed c1")[0]; e.Pod != "web" || !strings.Contains(e.Detail, "restart the runtime") {
				n.Errorf("event = %v", e)
			}
		})
	}
}

func TestOtherFailedStopsAreNoMissedExit(t *testing.T) {
	alive := func(context.Context, string) (bool, error) { return true, nil }
	for name, tc := range map[string]struct {
		isAlive func(context.Context, string) (bool, error)
		exits   bool
		want    []string
	}{
		"the process lives":                       {isAlive: alive},
		"the runtime learns of it a moment later": {isAlive: nothingIsAlive, exits: true},
		"nobody can tell":                         {want: []string{"lookup_failed c1"}},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, lifecycletest.Containerd, crikit.Options{IsAlive: tc.isAlive}, func(n *node) {
				n.sync(web)
				n.rt.Inject(lifecycletest.Fault{Method: "StopContainer", Err: errors.New("busy")})
				_ = n.stop(0)
				time.Sleep(time.Second)
				if tc.exits {
					n.must(n.rt.Exit("c1", 0))
				}
				time.Sleep(retryPeriod)
				n.wantEvents(tc.want...)
			})
		})
	}
}
