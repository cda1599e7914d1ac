//go:build go1.25

package earlystop

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/proc"
)

// Verbose statuses, cut down to what is read.
const (
	containerdInfo = `{"pid":7,"config":{"metadata":{"name":"app"}},"runtimeSpec":{"annotations":{}}}`
	crioInfo       = `{"pid":7,"runtimeSpec":{"annotations":{"io.container.manager":"cri-o"%s}}}`
)

// earlyStop is a stop on a synctest clock. It is also the runtime and the process.
type earlyStop struct {
	fix     *Fix
	request *runtimeapi.StopContainerRequest
	next    func(context.Context, *runtimeapi.StopContainerRequest) error
	onHold  func()
	// statusHangs makes ContainerStatus wait for the end of its context.
	statusHangs bool
	// imageInfo is the image's verbose status.
	imageInfo string

	began   time.Time
	resp    *runtimeapi.ContainerStatusResponse
	findErr error
	// timeline gives the process's status at a time. The zero Status is an exit.
	timeline func(time.Duration) proc.Status
	// drain is how long the program takes to exit once the stop is passed on.
	drain time.Duration

	killed chan struct{}
	mu     sync.Mutex
	log    []string
}

func newEarlyStop() *earlyStop {
	e := &earlyStop{began: time.Now(), killed: make(chan struct{}), timeline: becomes(time.Hour, proc.Status{})}
	e.resp = &runtimeapi.ContainerStatusResponse{
		Status: &runtimeapi.ContainerStatus{Id: "c0", State: runtimeapi.ContainerState_CONTAINER_RUNNING, ImageRef: "sha256:1"},
		Info:   map[string]string{"info": fmt.Sprintf(crioInfo, "")},
	}
	e.request = &runtimeapi.StopContainerRequest{ContainerId: "c0", Timeout: 30}
	e.onHold = func() { e.note("held") }
	node := cri.NewNode(nil, cri.Settings{OnEvent: func(_ context.Context, event cri.Event) {
		if event.Kind == cri.StopHeld {
			e.onHold()
		}
	}})
	e.fix = New(node, e, Settings{UntilHandler: true})
	e.fix.find = func(string, string) (inspector, error) { return e, e.findErr }
	e.next = func(ctx context.Context, r *runtimeapi.StopContainerRequest) error {
		if r == e.request {
			e.note("unchanged")
			return nil
		}
		if e.note(fmt.Sprint("grace ", r.Timeout)); r.Timeout == 0 {
			close(e.killed)
		}
		select {
		case <-time.After(e.drain):
		case <-e.killed:
		case <-ctx.Done():
		}
		return ctx.Err()
	}
	return e
}

// becomes is the timeline of a process that discards the signal until a time.
func becomes(at time.Duration, later proc.Status) func(time.Duration) proc.Status {
	return func(now time.Duration) proc.Status {
		if now < at {
			return proc.Status{Disposition: proc.Discarded}
		}
		return later
	}
}

func (e *earlyStop) Inspect(context.Context, proc.Signal) (proc.Status, error) {
	s := e.timeline(time.Since(e.began))
	if s == (proc.Status{}) {
		return s, os.ErrProcessDone
	}
	s.Age = time.Since(e.began) + time.Second
	return s, nil
}

func (e *earlyStop) ContainerStatus(ctx context.Context, _ *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	if e.statusHangs {
		<-ctx.Done()
	}
	return e.resp, ctx.Err()
}

func (e *earlyStop) ImageStatus(_ context.Context, r *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error) {
	if !r.Verbose || r.Image.Image != "sha256:1" {
		return nil, fmt.Errorf("asked for %v", r)
	}
	return &runtimeapi.ImageStatusResponse{Info: map[string]string{"info": e.imageInfo}}, nil
}

func (e *earlyStop) stop(ctx context.Context) error {
	_, err := e.fix.Stop(ctx, e.request, func(ctx context.Context, r *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error) {
		return &runtimeapi.StopContainerResponse{}, e.next(ctx, r)
	})
	return err
}

func (e *earlyStop) note(text string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.log = append(e.log, fmt.Sprint(text, " at ", time.Since(e.began)))
}

func (e *earlyStop) check(ctx context.Context, t *testing.T, want string) {
	t.Helper()
	if err := e.stop(ctx); err != nil {
		e.note(err.Error())
	}
	time.Sleep(time.Hour)
	e.mu.Lock()
	defer e.mu.Unlock()
	if got := strings.Join(e.log, ", "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestEarlyStopIsHeld(t *testing.T) {
	const late = 1490 * time.Millisecond
	type status = proc.Status
	then := func(later status) func(*earlyStop) { return func(e *earlyStop) { e.timeline = becomes(late, later) } }
	handler := then(status{Disposition: proc.Caught})
	for _, tc := range []struct {
		name  string
		setUp func(*earlyStop)
		want  string
	}{
		{"until a handler", handler, "grace 29 at 1.5s"},
		{"until sigwait", then(status{Disposition: proc.Awaited}), "grace 29 at 1.5s"},
		{"until a signalfd", then(status{Disposition: proc.Blocked}), "grace 29 at 1.725s"},
		{"until it sleeps unseen", then(status{Disposition: proc.NoHandler}), "grace 29 at 1.725s"},
		{"until it exits", then(status{}), "grace 29 at 1.5s"},
		{"until it is paused", then(status{Disposition: proc.Discarded, Frozen: true}), "grace 29 at 1.5s"},
		{"until the grace ends", func(*earlyStop) {}, "grace 0 at 30s"},
		{"while it is busy", then(status{Disposition: proc.NoHandler, Running: true}), "grace 0 at 30s"},
		{"while it ignores the signal", then(status{Disposition: proc.Ignored}), "grace 0 at 30s"},
		{"while it waits in vfork", then(status{Disposition: proc.Blocked, Uninterruptible: true}), "grace 0 at 30s"},
		{"while a shell forks", func(e *earlyStop) {
			e.timeline = func(now time.Duration) status {
				return status{Disposition: []proc.Disposition{proc.Discarded, proc.Blocked}[now/(100*time.Millisecond)%2]}
			}
		}, "grace 0 at 30s"},
		{"until a handler that comes minutes in", func(e *earlyStop) {
			e.request.Timeout, e.timeline = 600, becomes(5*time.Minute, status{Disposition: proc.Caught})
		}, "grace 300 at 5m0s"},
		{"until Close", func(e *earlyStop) {
			time.AfterFunc(late, func() { _ = e.fix.node.Close() })
		}, "grace 29 at 1.49s"},
		{"and killed on time", func(e *earlyStop) { handler(e); e.drain = time.Hour }, "grace 29 at 1.5s, grace 0 at 30s"},
		{"and signalled in its last second", func(e *earlyStop) {
			handler(e)
			e.request.Timeout, e.drain = 2, time.Hour
		}, "grace 1 at 1.5s, grace 0 at 2s"},
		{"and fails as the runtime does", func(e *earlyStop) {
			handler(e)
			e.next = func(context.Context, *runtimeapi.StopContainerRequest) error { return errors.New("busy") }
		}, "busy at 1.5s"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := newEarlyStop()
				tc.setUp(e)
				e.check(t.Context(), t, "held at 0s, "+tc.want)
			})
		})
	}
}

func TestHeldStopReachesTheRuntimeAfterItsCallerLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEarlyStop()
		e.drain = time.Hour
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(5*time.Second, cancel)
		e.check(ctx, t, "held at 0s, grace 25 at 5s, context deadline exceeded at 6s")
	})
}

func TestStopGoesOnAtOnceInAnyDoubt(t *testing.T) {
	type status = proc.Status
	is := func(s status) func(*earlyStop) { return func(e *earlyStop) { e.timeline = becomes(0, s) } }
	for name, setUp := range map[string]func(*earlyStop){
		"a handler":        is(status{Disposition: proc.Caught}),
		"sigwait":          is(status{Disposition: proc.Awaited}),
		"blocked":          is(status{Disposition: proc.Blocked}),
		"not PID 1":        is(status{Disposition: proc.Default}),
		"asleep unseen":    is(status{Disposition: proc.NoHandler}),
		"paused":           is(status{Disposition: proc.Discarded, Frozen: true}),
		"stopped":          is(status{Disposition: proc.Discarded, Stopped: true}),
		"unreadable":       is(status{}),
		"no process":       func(e *earlyStop) { e.findErr = errors.New("a VM") },
		"unknown state":    func(e *earlyStop) { e.resp.Status.State = runtimeapi.ContainerState_CONTAINER_UNKNOWN },
		"no status":        func(e *earlyStop) { e.resp = nil },
		"unknown signal":   func(e *earlyStop) { e.resp.Info["info"] = containerdInfo },
		"no grace":         func(e *earlyStop) { e.request.Timeout = 0 },
		"negative grace":   func(e *earlyStop) { e.request.Timeout = -1 },
		"an endless grace": func(e *earlyStop) { e.request.Timeout = math.MaxInt64 },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := newEarlyStop()
				setUp(e)
				e.check(t.Context(), t, "unchanged at 0s")
			})
		})
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 29*time.Second)
		defer cancel()
		newEarlyStop().check(ctx, t, "unchanged at 0s")
	})
	synctest.Test(t, func(t *testing.T) {
		e := newEarlyStop()
		e.statusHangs = true
		e.check(t.Context(), t, "unchanged at 5s")
	})
}

func TestStopSignalIsTheRuntimes(t *testing.T) {
	crio := func(name string) string {
		return fmt.Sprintf(crioInfo, `,"org.opencontainers.image.stopSignal":"`+name+`"`)
	}
	const quitImage, sigquitOfTheCRI = `{"imageSpec":{"config":{"StopSignal":"SIGQUIT"}}}`, 18
	for _, tc := range []struct {
		name, info, image string
		inStatus          runtimeapi.Signal
		want              string // empty for a doubt
	}{
		{"in the status", containerdInfo, "", sigquitOfTheCRI, "SIGQUIT"},
		{"containerd's default", containerdInfo, `{"imageSpec":{"config":{}}}`, 0, "SIGTERM"},
		{"containerd's image", containerdInfo, quitImage, 0, "SIGQUIT"},
		{"containerd's image is gone", containerdInfo, "", 0, ""},
		{"containerd's image is not described", containerdInfo, "{}", 0, ""},
		{"containerd was asked for another", `{"config":{"stop_signal":9}}`, quitImage, 0, ""},
		{"a pod on containerd imitates CRI-O", `{"config":{},` + crio("SIGINT")[1:], quitImage, 0, "SIGQUIT"},
		{"CRI-O's default", fmt.Sprintf(crioInfo, ""), quitImage, 0, "SIGTERM"},
		{"CRI-O's annotation", crio("SIGRTMIN+3"), "", 0, "SIGRTMIN+3"},
		{"a name that CRI-O does not parse", crio("SIGRTMINPLUS3"), "", 0, ""},
		{"a name that nobody parses", crio("SIGTREM"), "", 0, ""},
		{"another runtime", `{"pid":7}`, quitImage, 0, ""},
		{"no JSON", "pid 7", quitImage, 0, ""},
	} {
		e := newEarlyStop()
		e.resp.Info["info"], e.resp.Status.StopSignal = tc.info, tc.inStatus
		e.imageInfo = tc.image
		if sig, ok := e.fix.stopSignal(t.Context(), e.fix.node.NewCall(t.Context(), "StopContainer"), e.resp); ok != (tc.want != "") || ok && sig.String() != tc.want {
			t.Errorf("%s: got %v, %v; want %q", tc.name, sig, ok, tc.want)
		}
	}
}

func TestAgeAndHandlerAreWaitedForInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEarlyStop()
		e.fix.settings.MinAge = 3 * time.Second
		e.resp.Status.StartedAt = time.Now().Add(-time.Second).UnixNano()
		e.timeline = becomes(4*time.Second, proc.Status{Disposition: proc.Caught})
		e.check(t.Context(), t, "held at 0s, held at 2s, grace 26 at 4s")
	})
}
