//go:build go1.25

package crikit_test

import (
	"context"
	"maps"
	"math"
	"slices"
	"strconv"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// callWith makes a call whose handler returns the given result. There is no gRPC
// in between, so the messages may be ones that it would not deliver.
func (n *node) callWith(ctx context.Context, fullMethod string, req, resp any, err error) (any, error) {
	handler := func(context.Context, any) (any, error) { return resp, err }
	return n.interceptor.UnaryServerInterceptor()(ctx, req, &grpc.UnaryServerInfo{FullMethod: fullMethod}, handler)
}

// passAnswer returns what the interceptor makes of a runtime's answer.
func passAnswer[M proto.Message](n *node, method string, req proto.Message, resp M) M {
	n.Helper()
	got, err := n.callWith(n.Context(), fakenode.Service+method, req, resp, nil)
	n.must(err)
	return got.(M)
}

// listingOf returns attempts of the container "app" with the given creation times.
func listingOf(uid string, times ...int64) *runtimeapi.ListContainersResponse {
	resp := &runtimeapi.ListContainersResponse{}
	for attempt, t := range times {
		resp.Containers = append(resp.Containers, &runtimeapi.Container{
			Id: "c" + strconv.Itoa(attempt), CreatedAt: t, Labels: map[string]string{podUIDLabel: uid},
			Metadata: &runtimeapi.ContainerMetadata{Name: "app", Attempt: uint32(attempt)},
		})
	}
	return resp
}

// selecting notes the label selectors of its listings, and lists nothing.
type selecting struct {
	*lifecycletest.Runtime
	selectors []map[string]string
}

func (s *selecting) ListContainers(_ context.Context, req *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	s.selectors = append(s.selectors, req.GetFilter().GetLabelSelector())
	return nil, nil
}

func TestSideListingOfAStatusIsNarrow(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		runtime, config := &selecting{Runtime: n.rt}, web.CreateRequest("s1", "app", 1).Config
		n.intercept(runtime, crikit.Options{})
		for _, resp := range []*runtimeapi.ContainerStatusResponse{
			{Status: &runtimeapi.ContainerStatus{Id: "c1", Metadata: config.Metadata, Labels: config.Labels}},
			nil,
		} {
			passAnswer(n, "ContainerStatus", &runtimeapi.ContainerStatusRequest{ContainerId: "c1"}, resp)
		}
		want := map[string]string{podUIDLabel: web.RunRequest(0).Config.Metadata.Uid}
		if len(runtime.selectors) != 1 || !maps.Equal(runtime.selectors[0], want) {
			n.Errorf("selectors = %v, want only %v", runtime.selectors, want)
		}
	})
}

func TestStrangeTimesStayPositive(t *testing.T) {
	const most = math.MaxInt64
	for _, tc := range []struct {
		uid         string
		times, want []int64
	}{
		{"u1", []int64{50, 50, 50}, []int64{48, 49, 50}},
		{"u1", []int64{10, 90, 50}, []int64{10, 49, 50}},
		{"u1", []int64{50, 0}, []int64{50, 51}},
		{"u1", []int64{0, 0, 0}, []int64{1, 2, 3}},
		{"u1", []int64{50, 40, 1}, []int64{1, 2, 3}},
		{"u1", []int64{math.MinInt64, 50}, []int64{1, 50}},
		{"u1", []int64{most, 0}, []int64{most - 1, most}},
		{"", []int64{90, 50}, []int64{90, 50}}, // not the kubelet's
	} {
		// A filtered answer is completed from the runtime, which is empty here, so
		// that every status fails.
		for _, filter := range []*runtimeapi.ContainerFilter{nil, {PodSandboxId: "s1"}} {
			onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
				var got []int64
				for _, c := range passAnswer(n, "ListContainers", &runtimeapi.ListContainersRequest{Filter: filter}, listingOf(tc.uid, tc.times...)).Containers {
					got = append(got, c.CreatedAt)
				}
				if !slices.Equal(got, tc.want) {
					n.Errorf("with the filter %v, %v became %v, want %v", filter, tc.times, got, tc.want)
				}
			})
		}
	}
}

func TestSandboxWithoutATimeFollowsTheOneBefore(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		sandboxes := &runtimeapi.ListPodSandboxResponse{}
		for attempt, t := range []int64{50, 0} {
			sandboxes.Items = append(sandboxes.Items, &runtimeapi.PodSandbox{
				Id: strconv.Itoa(attempt), CreatedAt: t, Labels: map[string]string{podUIDLabel: "u1"},
				Metadata: &runtimeapi.PodSandboxMetadata{Attempt: uint32(attempt)},
			})
		}
		req := &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{State: &runtimeapi.PodSandboxStateValue{}}}
		if got := passAnswer(n, "ListPodSandbox", req, sandboxes).Items[1].CreatedAt; got != 51 {
			n.Errorf("a sandbox with no time is dated %d, want 51", got)
		}
	})
}

func TestAnswersAreCopiedOnlyToBeChangedAndKeepUnknownFields(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		req, right := &runtimeapi.ListContainersRequest{}, listingOf("web-uid", 10, 20)
		if passAnswer(n, "ListContainers", req, right) != right {
			n.Error("a listing that was right was copied")
		}

		future := protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 7)
		wrong := listingOf("web-uid", 90, 50)
		wrong.ProtoReflect().SetUnknown(future)
		wrong.Containers[0].ProtoReflect().SetUnknown(future)
		original, want := proto.Clone(wrong), proto.Clone(wrong).(*runtimeapi.ListContainersResponse)
		want.Containers[0].CreatedAt = 49
		if got := passAnswer(n, "ListContainers", req, wrong); !proto.Equal(got, want) {
			n.Errorf("got %v, want %v", got, want)
		}
		if !proto.Equal(wrong, original) {
			n.Errorf("the runtime's message was changed to %v", wrong)
		}
	})
}

func TestStatusesOfTheRuntimeAreNotWrittenTo(t *testing.T) {
	onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
		n.Sandbox(web, 0)
		n.Misdate("s1")
		containerReq := &runtimeapi.ContainerStatusRequest{ContainerId: "c1", Verbose: true}
		container, err := n.rt.ContainerStatus(n.Context(), containerReq)
		n.must(err)
		sandboxReq := &runtimeapi.PodSandboxStatusRequest{PodSandboxId: "s1"}
		sandbox, err := n.rt.PodSandboxStatus(n.Context(), sandboxReq)
		n.must(err)
		for method, call := range map[string]struct{ req, resp proto.Message }{
			"ContainerStatus":  {containerReq, container},
			"PodSandboxStatus": {sandboxReq, sandbox},
		} {
			original := proto.Clone(call.resp)
			if got := passAnswer(n, method, call.req, call.resp); proto.Equal(got, original) || !proto.Equal(call.resp, original) {
				n.Errorf("got %v, and the runtime's own is now %v", got, call.resp)
			}
		}
	})
}

func TestRefreshDoesNotWriteToTheRuntimesListing(t *testing.T) {
	const created, exited = runtimeapi.ContainerState_CONTAINER_CREATED, runtimeapi.ContainerState_CONTAINER_EXITED
	onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
		n.Misdate(n.Sandbox(web, 0))
		_, _ = n.create(2)
		own := &runtimeapi.ListContainersResponse{Containers: []*runtimeapi.Container{{Id: "c1", State: exited}}}
		got := passAnswer(n, "ListContainers", &runtimeapi.ListContainersRequest{}, own).Containers[0].State
		if got != created || own.Containers[0].State != exited {
			n.Errorf("answered %v, and the runtime's own is now %v", got, own.Containers[0].State)
		}
	})
}
