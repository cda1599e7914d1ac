//go:build go1.25

package proxy

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// shutdown gives the proxy ten seconds, and returns how long it took.
func (r *rig) shutdown() time.Duration {
	synctest.Wait()
	ctx, cancel := context.WithTimeout(r.t.Context(), 10*time.Second)
	defer cancel()
	start := time.Now()
	r.proxy.Shutdown(ctx)
	return time.Since(start)
}

func TestShutdownLetsCallsFinish(t *testing.T) {
	for name, tc := range map[string]struct {
		delay, took time.Duration
		code        codes.Code
	}{
		"in time":  {3 * time.Second, 3 * time.Second, codes.OK},
		"too slow": {time.Hour, 10 * time.Second, codes.Unavailable},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, fake := withFake(t, crikit.Options{})
				events, err := r.client.GetContainerEvents(t.Context(), &runtimeapi.GetEventsRequest{})
				r.ok(err)
				fake.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: tc.delay})
				creation := make(chan error)
				go func() { creation <- errOf(r.client.CreateContainer(t.Context(), web.CreateRequest("s1", "app", 1))) }()
				took := r.shutdown()
				if err := <-creation; status.Code(err) != tc.code || took != tc.took {
					t.Errorf("the creation ended with %v, and the shutdown after %v", err, took)
				}
				if _, err := events.Recv(); status.Code(err) != codes.Unavailable {
					t.Errorf("the event stream ended with %v", err)
				}
			})
		})
	}
}

// systemd starts the next proxy only when this one has exited.
func TestShutdownDoesNotWaitForStops(t *testing.T) {
	for name, opts := range map[string]crikit.Options{"at the runtime": {}, "held": {MinAgeAtStop: time.Minute}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, fake := withFake(t, opts)
				fake.Inject(lifecycletest.Fault{Method: "StopContainer", Delay: time.Minute})
				fake.Inject(lifecycletest.Fault{Method: "StopPodSandbox", Delay: time.Minute})
				stops := make(chan error, 2)
				go func() {
					stops <- errOf(r.client.StopContainer(t.Context(), &runtimeapi.StopContainerRequest{ContainerId: "c1", Timeout: 60}))
				}()
				go func() {
					stops <- errOf(r.client.StopPodSandbox(t.Context(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: "s1"}))
				}()
				if took := r.shutdown(); took >= time.Second {
					t.Errorf("the shutdown took %v", took)
				}
				for range 2 {
					if err := <-stops; status.Code(err) != codes.Unavailable {
						t.Errorf("a stop ended with %v", err)
					}
				}
			})
		})
	}
}

func TestShutdownEndsAtItsLimitWhateverAClientDoes(t *testing.T) {
	for name, misbehave := range map[string]func(*rig, *lifecycletest.Runtime){
		"says nothing": func(r *rig, _ *lifecycletest.Runtime) {
			conn, err := r.front.Dial()
			r.ok(err)
			r.t.Cleanup(func() { conn.Close() })
		},
		"sends no request": func(r *rig, _ *lifecycletest.Runtime) {
			r.ok(errOf(r.conn.NewStream(r.t.Context(), &grpc.StreamDesc{ClientStreams: true}, knownUnary)))
		},
		"leaves a creation behind": func(r *rig, fake *lifecycletest.Runtime) {
			fake.Inject(lifecycletest.Fault{Method: "CreateContainer", Delay: time.Hour})
			ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
			defer cancel()
			_, _ = r.client.CreateContainer(ctx, web.CreateRequest("s1", "app", 1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, fake := withFake(t, crikit.Options{})
				misbehave(r, fake)
				if took := r.shutdown(); took != 10*time.Second {
					t.Errorf("the shutdown took %v", took)
				}
			})
		})
	}
}
