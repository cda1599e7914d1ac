//go:build go1.25

package crikit_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// The same seeded calls go to a node with the interceptor and to one without,
// each while a method of the runtime hangs, fails or is slow. A history is
// compared for as long as the two runtimes hold the same.

// target is what a step's call is about. Its IDs differ between the nodes, since
// a runtime uses one up on a creation that the interceptor would refuse.
type target struct {
	pod                     lifecycletest.Pod
	sandbox, container      string
	sandboxAttempt, attempt int // for a creation: mostly the next, at times the latest
}

var operations = []struct {
	method string
	call   func(context.Context, *node, target) error
}{
	{"RunPodSandbox", func(ctx context.Context, n *node, t target) error {
		return errOf(n.Client.RunPodSandbox(ctx, t.pod.RunRequest(t.sandboxAttempt)))
	}},
	{"CreateContainer", func(ctx context.Context, n *node, t target) error {
		return errOf(n.Client.CreateContainer(ctx, t.pod.CreateRequest(t.sandbox, "app", t.attempt)))
	}},
	{"StartContainer", func(ctx context.Context, n *node, t target) error {
		return errOf(n.Client.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: t.container}))
	}},
	{"StopContainer", func(ctx context.Context, n *node, t target) error {
		return errOf(n.Client.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: t.container, Timeout: 30}))
	}},
	{"RemoveContainer", func(ctx context.Context, n *node, t target) error {
		return errOf(n.Client.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: t.container}))
	}},
	{"StopPodSandbox", func(ctx context.Context, n *node, t target) error {
		return errOf(n.Client.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: t.sandbox}))
	}},
	{"RemovePodSandbox", func(ctx context.Context, n *node, t target) error {
		return errOf(n.Client.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: t.sandbox}))
	}},
	{"ContainerStatus", func(ctx context.Context, n *node, t target) error {
		return errOf(n.Client.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: t.container}))
	}},
	{"PodSandboxStatus", func(ctx context.Context, n *node, t target) error {
		return errOf(n.Client.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: t.sandbox}))
	}},
	{"ListContainers", func(ctx context.Context, n *node, _ target) error {
		return errOf(n.Client.ListContainers(ctx, &runtimeapi.ListContainersRequest{}))
	}},
	{"ListContainers", func(ctx context.Context, n *node, t target) error {
		return errOf(n.Client.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{PodSandboxId: t.sandbox}}))
	}},
	{"ListPodSandbox", func(ctx context.Context, n *node, _ target) error {
		return errOf(n.Client.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{}))
	}},
	{"ListPodSandbox", func(ctx context.Context, n *node, _ target) error {
		return errOf(n.Client.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{State: &runtimeapi.PodSandboxStateValue{}}}))
	}},
	{"ListContainerStats", func(ctx context.Context, n *node, _ target) error {
		return errOf(n.Client.ListContainerStats(ctx, &runtimeapi.ListContainerStatsRequest{}))
	}},
	{"ListPodSandboxMetrics", func(ctx context.Context, n *node, _ target) error {
		return errOf(n.Client.ListPodSandboxMetrics(ctx, &runtimeapi.ListPodSandboxMetricsRequest{}))
	}},
	{"GetContainerEvents", func(ctx context.Context, n *node, t target) error {
		events, err := n.Client.GetContainerEvents(ctx, &runtimeapi.GetEventsRequest{})
		if err != nil {
			return err
		}
		synctest.Wait()
		_ = n.rt.Exit(t.container, 1)
		return errOf(events.Recv())
	}},
}

var faults = []lifecycletest.Fault{
	{Delay: hang}, {Delay: hang, IgnoreCancel: true}, {Err: errors.New("down")}, {Delay: 3 * time.Second}, {Delay: time.Minute},
}

// step is what became of one call.
type step struct {
	what   string
	before []string // all that the runtime held
	err    error
	took   time.Duration
	events []crikit.Event
}

// survey describes what the runtime holds, without IDs or times, and finds a
// pod's latest sandbox and container.
func (n *node) survey(pod lifecycletest.Pod) (held []string, t target) {
	t = target{pod: pod, sandbox: "none", container: "none"}
	sandboxes, err1 := n.rt.ListPodSandbox(n.Context(), &runtimeapi.ListPodSandboxRequest{})
	containers, err2 := n.rt.ListContainers(n.Context(), &runtimeapi.ListContainersRequest{})
	n.must(errors.Join(err1, err2))
	for _, s := range sandboxes.Items {
		held = append(held, fmt.Sprint(s.Metadata.Name, s.Metadata.Attempt, s.State))
		if s.Metadata.Name == pod.Name && int(s.Metadata.Attempt) >= t.sandboxAttempt {
			t.sandbox, t.sandboxAttempt = s.Id, int(s.Metadata.Attempt)+1
		}
	}
	for _, c := range containers.Containers {
		name := c.Labels["io.kubernetes.pod.name"]
		held = append(held, fmt.Sprint(name, c.Metadata.Attempt, c.State))
		if name == pod.Name && int(c.Metadata.Attempt) >= t.attempt {
			t.container, t.attempt = c.Id, int(c.Metadata.Attempt)+1
		}
	}
	slices.Sort(held)
	return held, t
}

// play runs one history. With nil options there is no interceptor.
func play(t *testing.T, seed uint64, opts *crikit.Options) (steps []step) {
	synctest.Test(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(seed, 0))
		flavors := []lifecycletest.Flavor{lifecycletest.Containerd, lifecycletest.Containerd16, lifecycletest.CRIO}
		n := bareNode(t, flavors[rng.IntN(len(flavors))])
		n.sync(podNumber(0))
		n.sync(podNumber(1))
		if opts != nil {
			n.intercept(n.rt, *opts)
		}
		if opts != nil && opts.ReportOnly {
			n.serve(n.rt, lifecycletest.ServerOptions{
				Unary:  []grpc.UnaryServerInterceptor{unchanged(t, n.interceptor.UnaryServerInterceptor())},
				Stream: []grpc.StreamServerInterceptor{n.interceptor.StreamServerInterceptor()},
			})
		}
		for range 25 {
			steps = append(steps, n.playStep(rng))
		}
	})
	return steps
}

func (n *node) playStep(rng *rand.Rand) (s step) {
	pod := podNumber(rng.IntN(2))
	switch _, t := n.survey(pod); rng.IntN(10) {
	case 0, 1:
		_ = n.rt.Exit(t.container, 1)
	case 2:
		_ = n.rt.MakeUnknown(t.container, lifecycletest.UnknownOptions{})
	case 3:
		n.rt.StepClock(-24 * time.Hour)
	case 4:
		time.Sleep(time.Minute)
	}
	var t target
	s.before, t = n.survey(pod)
	if rng.IntN(5) == 0 {
		t.attempt, t.sandboxAttempt = max(t.attempt-1, 0), max(t.sandboxAttempt-1, 0)
	}
	op, fault := operations[rng.IntN(len(operations))], faults[rng.IntN(len(faults))]
	if fault.Method = operations[rng.IntN(len(operations))].method; rng.IntN(3) == 0 {
		op = operations[1] // creations build the history that the rest read
	}
	s.what = fmt.Sprintf("%s for %s under %+v", op.method, pod.Name, fault)

	lift := n.rt.Inject(fault)
	ctx, cancel := context.WithTimeout(n.Context(), patience)
	s.took = timed(func() { s.err = op.call(ctx, n, t) })
	cancel()
	synctest.Wait()
	lift()
	if s.took == patience {
		time.Sleep(time.Minute) // a stop of ours outlasts its caller
	}
	s.events = n.takeEvents()
	return s
}

// unchanged fails the test unless an interceptor hands on the very request and
// the very answer.
func unchanged(t *testing.T, interceptor grpc.UnaryServerInterceptor) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		var passed, answer any
		var failure error
		got, err := interceptor(ctx, req, info, func(ctx context.Context, req any) (any, error) {
			passed = req
			answer, failure = handler(ctx, req)
			return answer, failure
		})
		if passed != req || got != answer || !errors.Is(err, failure) {
			t.Errorf("%s: the runtime answered %v, %v, and the caller got %v, %v", info.FullMethod, answer, failure, got, err)
		}
		return got, err
	}
}

// deliberate reports whether the manual lists what a step's events show as a
// refusal or a wait.
func (s step) deliberate() bool {
	return slices.ContainsFunc(s.events, func(e crikit.Event) bool {
		switch e.Kind {
		case crikit.EventNameConflict, crikit.EventUnknownStopFailed:
			return s.err != nil
		case crikit.EventUnknownStopped:
			return s.err == nil
		case crikit.EventRetryJoined:
			return e.ID == "" // it waited for a creation under way
		}
		return false
	})
}

// compare returns the harm done in some histories, and counts what it compared.
func compare(t *testing.T, histories uint64, opts crikit.Options) (harm []string, compared, failedLookups int) {
	limit := lookupLimit
	if opts.ReportOnly {
		limit = 0
	}
	for seed := range histories {
		direct, through := play(t, seed, nil), play(t, seed, &opts)
		for i, want := range direct {
			got := through[i]
			if !slices.Equal(got.before, want.before) {
				if opts.ReportOnly {
					harm = append(harm, fmt.Sprintf("seed %d: before step %d the runtime holds %v, want %v", seed, i, got.before, want.before))
				}
				break
			}
			compared++
			if slices.ContainsFunc(got.events, func(e crikit.Event) bool { return e.Kind == crikit.EventLookupFailed }) {
				failedLookups++
			}
			worse := want.err == nil && (got.err != nil || got.took > want.took+limit)
			if worse && (opts.ReportOnly || !got.deliberate()) {
				harm = append(harm, fmt.Sprintf("seed %d, step %d, %s: %v after %v, but directly a success after %v; events %v",
					seed, i, got.what, got.err, got.took, want.took, got.events))
			}
		}
	}
	return harm, compared, failedLookups
}

func TestNoCallIsWorseOffThanWithoutTheInterceptor(t *testing.T) {
	histories := uint64(40)
	if os.Getenv("CRIKIT_FULL") == "1" {
		histories = 2000
	}
	for name, opts := range map[string]crikit.Options{
		"default":     {},
		"report only": {ReportOnly: true, RemoveExited: true, RefuseDuplicates: true, HoldEarlyStops: true},
	} {
		t.Run(name, func(t *testing.T) {
			harm, compared, failedLookups := compare(t, histories, opts)
			for _, line := range harm {
				t.Error(line)
			}
			t.Logf("%d calls compared, %d of them with a failed lookup", compared, failedLookups)
			if compared < 10*int(histories) || failedLookups == 0 {
				t.Error("that is too few to show anything")
			}
		})
	}
}

func TestComparisonFailsWithoutTheLookupLimit(t *testing.T) {
	if harm, _, _ := compare(t, 10, crikit.Options{LookupTimeout: 1000 * time.Hour}); len(harm) == 0 {
		t.Error("no harm was found")
	}
}
