//go:build go1.25

package lifecycletest_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/testing/toy"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// signalsFirst gives each process a grace period before a call that has to kill it.
func signalsFirst[Req any](grace func(deadline time.Time) time.Duration, filter func(*Req) *runtimeapi.ContainerFilter) flaw {
	return first(func(c incoming[Req]) {
		deadline, _ := c.ctx.Deadline()
		listed, _ := c.ListContainers(c.ctx, &runtimeapi.ListContainersRequest{Filter: filter(c.req)})
		var stops sync.WaitGroup
		for _, container := range listed.GetContainers() {
			req := &runtimeapi.StopContainerRequest{ContainerId: container.Id, Timeout: int64(grace(deadline) / time.Second)}
			stops.Go(func() { _, _ = c.StopContainer(c.ctx, req) })
		}
		stops.Wait()
	})
}

func gentle(grace func(deadline time.Time) time.Duration) flaw {
	return both(
		signalsFirst(grace, func(r *runtimeapi.StopPodSandboxRequest) *runtimeapi.ContainerFilter {
			return &runtimeapi.ContainerFilter{PodSandboxId: r.PodSandboxId}
		}),
		signalsFirst(grace, func(r *runtimeapi.RemoveContainerRequest) *runtimeapi.ContainerFilter {
			return &runtimeapi.ContainerFilter{Id: r.ContainerId}
		}))
}

// Each of these does something in another way that the CRI and the kubelet allow.
func TestRuntimesThatMerelyDifferAreNotBlamed(t *testing.T) {
	type container = runtimeapi.ContainerStatus
	seconds := func(t *int64) { *t -= *t % 1e9 }
	ways := map[string]flaw{
		"gives no reason":        inStatus(func(s *container) { s.Reason = "" }),
		"has reasons of its own": inStatus(func(s *container) { s.Reason, s.Message = "Exited", time.Now().String() }),
		"adds labels":            both(inStatus(func(s *container) { s.Labels["mine"] = "1" }), inListing(func(c *runtimeapi.Container) { c.Labels["mine"] = "1" })),
		"lists the newest first": reply(func(r *runtimeapi.ListContainersResponse) { slices.Reverse(r.Containers) }),
		"lists whole seconds":    inListing(func(c *runtimeapi.Container) { seconds(&c.CreatedAt) }),
		"records whole seconds": inStatus(func(s *container) {
			seconds(&s.CreatedAt)
			seconds(&s.StartedAt)
			seconds(&s.FinishedAt)
		}),
		"reports no resources":                    inStatus(func(s *container) { s.Resources = nil }),
		"keeps the IP of a stopped sandbox":       inSandboxStatus(func(s *runtimeapi.PodSandboxStatus) { s.Network.Ip = "192.0.2.1" }),
		"has no containers in a sandbox's status": reply(func(r *runtimeapi.PodSandboxStatusResponse) { r.ContainersStatuses, r.Timestamp = nil, 0 }),
		"has no events":                           lacking("GetContainerEvents"),
		"has no exec":                             lacking("ExecSync"),
		"has no sandbox stats":                    lacking("ListPodSandboxStats"),
		"fails an exec in an exited container by its exit code": instead(func(c incoming[runtimeapi.ExecSyncRequest]) (any, error) {
			if c.stateOf(c.req.ContainerId) != running {
				return &runtimeapi.ExecSyncResponse{ExitCode: 255}, nil
			}
			return c.pass()
		}),
		"refuses with AlreadyExists": answering("CreateContainer", codes.FailedPrecondition, status.Error(codes.AlreadyExists, "taken")),
		"has every image": reply(func(r *runtimeapi.ImageStatusResponse) {
			if r.Image == nil {
				r.Image = &runtimeapi.Image{Id: "lazy", Size: 1}
			}
		}),
		"takes most of a second to kill": first(func(c stopCall) { wait(c.ctx, 900*time.Millisecond) }),
		"has processes that die of their stop signal": func(r *lifecycletest.Runtime, h *lifecycletest.Hooks) grpc.UnaryServerInterceptor {
			var deaf sync.Map
			h.IgnoreSignals = func(id string) error { deaf.Store(id, true); return r.IgnoreSignals(id) }
			return first(func(c stopCall) {
				if _, ignores := deaf.Load(c.req.ContainerId); !ignores && c.req.Timeout > 0 {
					_ = c.Exit(c.req.ContainerId, 143)
				}
			})(r, h)
		},
		"gives ten seconds of grace before it forces":   gentle(func(time.Time) time.Duration { return 10 * time.Second }),
		"gives grace until the deadline, as CRI-O does": gentle(func(deadline time.Time) time.Duration { return time.Until(deadline) - time.Second }),
	}
	// To save time, each runtime differs in every fourth way.
	const runtimes = 4
	names := slices.Sorted(maps.Keys(ways))
	for i := range runtimes {
		its, differs := names[i], ways[names[i]]
		for j := i + runtimes; j < len(names); j += runtimes {
			its, differs = its+", "+names[j], both(differs, ways[names[j]])
		}
		synctest.Test(t, func(t *testing.T) {
			s, _ := subject(t, lifecycletest.Strict, differs)
			s.Pod, s.Timeout = lifecycletest.Pod{}, 0
			for _, p := range lifecycletest.NodePromises() {
				if err := p.Check(t.Context(), s); err != nil {
					t.Errorf("a runtime that %s: %v", its, err)
				}
			}
		})
	}
}

// The toy shares no code with the fake, has no hooks, and reports no log path.
func TestToyIsBlamedOnlyForWhatItLacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := lifecycletest.Start(t, toy.New(), lifecycletest.ServerOptions{})
		for _, p := range lifecycletest.NodePromises() {
			err := p.Check(t.Context(), lifecycletest.Subject{Client: server.Client, Images: server.Images})
			broken := err != nil && !errors.Is(err, errors.ErrUnsupported)
			if broken != (p.Name == "LogPathIsReported") {
				t.Errorf("%s: %v", p.Name, err)
			}
		}
	})
}

// delaying makes each call take as long as delay says, in a way that the caller's
// leaving does or does not interrupt.
func delaying(delay func(method string) time.Duration, ignoreCancel bool) flaw {
	return func(r *lifecycletest.Runtime, _ *lifecycletest.Hooks) grpc.UnaryServerInterceptor {
		for _, method := range []string{"RunPodSandbox", "CreateContainer"} {
			r.Inject(lifecycletest.Fault{Method: method, Delay: delay(method), IgnoreCancel: ignoreCancel})
		}
		return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			if method := path.Base(info.FullMethod); method != "RunPodSandbox" && method != "CreateContainer" {
				wait(ctx, delay(method))
			}
			return next(ctx, req)
		}
	}
}

func TestSlowRuntimesKeepTheNodePromises(t *testing.T) {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	delays := map[string]func(string) time.Duration{
		"slow creations": func(method string) time.Duration {
			return map[string]time.Duration{"RunPodSandbox": 8 * time.Second, "CreateContainer": 6 * time.Second}[method]
		},
		"a busy machine": func(string) time.Duration {
			mu.Lock()
			defer mu.Unlock()
			return time.Duration(random.Int64N(int64(1500 * time.Millisecond)))
		},
	}
	for name, delay := range delays {
		for flavor, ignoreCancel := range map[lifecycletest.Flavor]bool{lifecycletest.Strict: true, lifecycletest.Containerd: false, lifecycletest.CRIO: true} {
			for _, p := range lifecycletest.NodePromises() {
				synctest.Test(t, func(t *testing.T) {
					s, r := subject(t, flavor, delaying(delay, ignoreCancel))
					s.Pod, s.Timeout = lifecycletest.Pod{}, 0
					if err := p.Check(t.Context(), s); err != nil {
						t.Errorf("%s with %s: %v", flavor, name, err)
					}
					wantIDs(t, node{Runtime: r, t: t}.sandboxes(nil))
				})
			}
		}
	}
}

// withShell runs the command of a container, as a real runtime would.
func withShell(r *lifecycletest.Runtime, h *lifecycletest.Hooks) grpc.UnaryServerInterceptor {
	h.Exit = nil
	var command string
	return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		switch req := req.(type) {
		case *runtimeapi.CreateContainerRequest:
			command = strings.Join(req.Config.Command, " ")
		case *runtimeapi.StartContainerRequest:
			var code int
			_, number, _ := strings.Cut(command, "exit ")
			if _, err := fmt.Sscan(number, &code); err == nil {
				time.AfterFunc(time.Second, func() { _ = r.Exit(req.ContainerId, code) })
			}
		}
		return next(ctx, req)
	}
}

func TestExitNeedsNoHookIfThereIsAShell(t *testing.T) {
	missesExits := both(inListing(func(c *runtimeapi.Container) { c.State = running }), inStatus(func(s *runtimeapi.ContainerStatus) { s.State = running }))
	losesCodes := inStatus(func(s *runtimeapi.ContainerStatus) { s.ExitCode = 0 })
	noShell := inStatus(func(s *runtimeapi.ContainerStatus) { s.ExitCode = 127 })
	for _, name := range []string{"ExitIsNoticed", "RestartKeepsWatching"} {
		synctest.Test(t, func(t *testing.T) {
			check := func(f flaw) error {
				s, _ := subject(t, lifecycletest.Strict, f)
				s.Timeout = 0
				return promise(name).Check(t.Context(), s)
			}
			if err := check(withShell); err != nil {
				t.Error(err)
			}
			if err := check(both(withShell, noShell)); !errors.Is(err, errors.ErrUnsupported) {
				t.Errorf("%s with an image that has no shell: got %v, want a skip", name, err)
			}
			for says, f := range map[string]flaw{"is not listed as exited": missesExits, "has the exit code 0": losesCodes} {
				if err := check(both(withShell, f)); err == nil || !strings.Contains(err.Error(), says) {
					t.Errorf("%s: got %v, want %q", name, err, says)
				}
			}
		})
	}
}
