//go:build go1.25

package crikit_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func TestContractHolds(t *testing.T) {
	for _, flavor := range []lifecycletest.Flavor{lifecycletest.Containerd, lifecycletest.Containerd16, lifecycletest.CRIO} {
		for _, promise := range lifecycletest.Promises() {
			synctest.Test(t, func(t *testing.T) {
				n := bareNode(t, flavor)
				interceptor, err := crikit.NewServerInterceptor(crikit.Options{RemoveExited: true})
				n.must(err)
				defer interceptor.Close()
				n.serve(n.rt, lifecycletest.ServerOptions{
					Unary:  []grpc.UnaryServerInterceptor{interceptor.UnaryServerInterceptor()},
					Stream: []grpc.StreamServerInterceptor{interceptor.StreamServerInterceptor()},
				})
				if err := promise.Check(t.Context(), lifecycletest.Subject{Client: n.Client, Hooks: n.rt.Hooks()}); err != nil {
					t.Errorf("%v: %v", flavor, err)
				}
			})
		}
	}
}

func TestEachFixHasItsOwnSwitch(t *testing.T) {
	// Each reports whether its fix acted, on a node where c1 is misdated.
	fixes := map[string]func(*node) bool{
		"times": func(n *node) bool { return n.createdAt("c1") < n.createdAt("c2") },
		"refresh": func(n *node) bool {
			_, _ = n.create(1)
			return n.list()["c1"].State == runtimeapi.ContainerState_CONTAINER_CREATED
		},
		"conflict": func(n *node) bool { return strings.Contains(errOf(n.create(1)).Error(), "is held by") },
		"unknown": func(n *node) bool {
			n.must(n.rt.MakeUnknown("c2", lifecycletest.UnknownOptions{}))
			n.must(errOf(n.create(2)))
			return len(n.rt.Live()) == 0
		},
		"unknown removed": func(n *node) bool {
			n.must(n.rt.MakeUnknown("c2", lifecycletest.UnknownOptions{Orphan: true}))
			n.must(errOf(n.Client.RemoveContainer(n.ctx(), &runtimeapi.RemoveContainerRequest{ContainerId: "c2"})))
			return len(n.rt.Live()) == 0
		},
		"join": func(n *node) bool { return errOf(n.Client.RunPodSandbox(n.ctx(), web.RunRequest(0))) == nil },
		"stats": func(n *node) bool {
			// The fake sends a batch for each container, and the fix joins them.
			return n.Fetch("StreamContainerStats", &runtimeapi.ListContainerStatsRequest{}, &runtimeapi.ListContainerStatsResponse{}) == 1
		},
	}
	for _, tc := range []struct {
		opts crikit.Options
		off  []string
	}{
		{crikit.Options{}, nil},
		{crikit.Options{DisableTimeCorrection: true}, []string{"times", "refresh"}},
		{crikit.Options{DisableStatusRefresh: true}, []string{"refresh"}},
		{crikit.Options{DisableConflictErrors: true}, []string{"conflict"}},
		{crikit.Options{DisableUnknownStop: true}, []string{"unknown", "unknown removed"}},
		{crikit.Options{DisableJoin: true}, []string{"join"}},
		{crikit.Options{DisableStatsDedupe: true}, []string{"stats"}},
		{crikit.Options{ReportOnly: true}, []string{"times", "refresh", "conflict", "unknown", "unknown removed", "join", "stats"}},
	} {
		for name, acted := range fixes {
			onNode(t, lifecycletest.Containerd, tc.opts, func(n *node) {
				n.misdate()
				if got := acted(n); got == slices.Contains(tc.off, name) {
					n.Errorf("with %+v, %s acted: %t", tc.opts, name, got)
				}
			})
		}
	}
}

func TestWhatIsRememberedGivesNoWrongTime(t *testing.T) {
	behindItsBack := func(n *node) { n.must(errOf(n.rt.CreateContainer(n.ctx(), web.CreateRequest("s1", "app", 1)))) }
	crash := func(n *node) {
		n.must(n.rt.Exit("c1", 1))
		n.list()
	}
	for change, arrange := range map[string]func(*node){
		"a creation": func(n *node) { crash(n); n.must(errOf(n.create(1))) },
		"a creation whose reply was lost": func(n *node) {
			crash(n)
			n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", LoseReply: true})
			_, _ = n.create(1)
		},
		"another client's restart": func(n *node) { n.must(n.rt.Exit("c1", 1)); behindItsBack(n) },
		"another client's start, later": func(n *node) {
			behindItsBack(n)
			n.must(errOf(n.rt.StartContainer(n.ctx(), &runtimeapi.StartContainerRequest{ContainerId: "c2"})))
			time.Sleep(2*time.Second + 1)
		},
	} {
		onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
			n.sync(web)
			n.list()
			n.rt.StepClock(-time.Hour)
			arrange(n)
			if n.createdAt("c1") != n.createdAt("c2")-1 {
				n.Errorf("after %s, c1 is not dated just before c2", change)
			}
			n.must(errOf(n.Client.RemoveContainer(n.ctx(), &runtimeapi.RemoveContainerRequest{ContainerId: "c2"})))
			if got := n.createdAt("c1"); got != n.list()["c1"].CreatedAt {
				n.Errorf("after %s and a removal, c1 keeps the time %d", change, got)
			}
		})
	}
}

// With the EventedPLEG gate the kubelet takes a sandbox's containers as they
// come, and drops a status whose timestamp is before the last.
func TestSandboxStatusSuitsTheEventedPLEG(t *testing.T) {
	onNode(t, lifecycletest.CRIO, crikit.Options{}, func(n *node) {
		n.rt.StepClock(24 * time.Hour) // so that this process sees the steps as back
		var last int64
		for attempt := range uint32(6) {
			n.must(n.rt.Exit(n.sync(web).Containers["app"].Id, 1))
			resp, err := n.Client.PodSandboxStatus(n.ctx(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: "s1"})
			n.must(err)
			if first := resp.ContainersStatuses[0].Metadata.Attempt; first != attempt || resp.Timestamp <= last {
				n.Errorf("attempt %d comes first, want %d; timestamp %d after %d", first, attempt, resp.Timestamp, last)
			}
			last = resp.Timestamp
			n.rt.StepClock(-time.Hour)
		}
	})
}

func TestStopThatCannotBeHeldGoesOnUnchanged(t *testing.T) {
	for _, fault := range []lifecycletest.Fault{{}, {Err: errors.New("down")}, {Delay: hang, IgnoreCancel: true}} {
		onNode(t, lifecycletest.Containerd, crikit.Options{HoldEarlyStops: true}, func(n *node) {
			n.sync(web)
			fault.Method = "ContainerStatus"
			n.rt.Inject(fault)
			stop := func() error {
				return errOf(n.Client.StopContainer(n.ctx(), &runtimeapi.StopContainerRequest{ContainerId: "c1", Timeout: 30}))
			}
			if calls := n.callsDuring(func() { n.wantWithin(lookupLimit, "the stop", stop) }); calls != 2 || n.rt.Calls("StopContainer")[0].Grace != 30*time.Second {
				n.Errorf("%+v: %d calls, and the stops %v", fault, calls, n.rt.Calls("StopContainer"))
			}
			if fault.Err != nil || fault.Delay > 0 {
				n.wantEvents("lookup_failed c1")
			}
		})
	}
}

func TestClientAdapters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := bareNode(t, lifecycletest.Containerd)
		n.sync(web)
		for _, runtime := range []crikit.Runtime{crikit.FromClient(n.Client), crikit.FromConn(n.Conn)} {
			resp, err := runtime.ListContainers(n.ctx(), &runtimeapi.ListContainersRequest{})
			if len(resp.GetContainers()) != 1 {
				t.Errorf("%T lists %v, %v", runtime, resp, err)
			}
		}
		images := crikit.FromConn(n.Conn).(interface {
			ImageStatus(context.Context, *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error)
		})
		if resp, err := images.ImageStatus(n.ctx(), &runtimeapi.ImageStatusRequest{Image: web.CreateRequest("", "app", 0).Config.Image}); resp.GetImage() == nil {
			t.Errorf("ImageStatus = %v, %v", resp, err)
		}
	})
}

func TestOtherServicesAndStrangeMessagesPassThrough(t *testing.T) {
	interceptor, err := crikit.NewServerInterceptor(crikit.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer interceptor.Close()
	const create = "/runtime.v1.RuntimeService/CreateContainer"
	rt, req := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{}), web.CreateRequest("s1", "app", 0)
	for _, tc := range []struct {
		info *grpc.UnaryServerInfo
		req  any
	}{
		{nil, req},
		{&grpc.UnaryServerInfo{FullMethod: "/other.Service/CreateContainer", Server: rt}, req},
		{&grpc.UnaryServerInfo{FullMethod: create, Server: "no runtime"}, req},
		{&grpc.UnaryServerInfo{FullMethod: create, Server: rt}, "undecoded"},
		{&grpc.UnaryServerInfo{FullMethod: create, Server: rt}, (*runtimeapi.CreateContainerRequest)(nil)},
	} {
		got, err := interceptor.UnaryServerInterceptor()(t.Context(), tc.req, tc.info, func(context.Context, any) (any, error) { return "answer", nil })
		if got != "answer" || err != nil || len(rt.Calls()) > 0 {
			t.Errorf("%+v: got %v, %v, with the calls %v", tc, got, err, rt.Calls())
		}
	}
}

func TestBadInputIsNamed(t *testing.T) {
	for cause, err := range map[string]error{
		"the runtime is nil": errOf(crikit.NewInterceptor(crikit.FromClient(nil), crikit.Options{})),
		"runtime is nil":     errOf(crikit.NewInterceptor(crikit.FromConn(nil), crikit.Options{})),
		"LookupTimeout":      errOf(crikit.NewServerInterceptor(crikit.Options{LookupTimeout: -1})),
		"CreateTimeout":      errOf(crikit.NewServerInterceptor(crikit.Options{CreateTimeout: -1})),
		"MinAgeAtStop":       errOf(crikit.NewServerInterceptor(crikit.Options{MinAgeAtStop: -1})),
		"Style":              errOf(crikit.NewServerInterceptor(crikit.Options{Style: 7})),
	} {
		if !errors.Is(err, crikit.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want ErrInvalid with %q", err, cause)
		}
	}
}
