//go:build go1.25

package crikit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// onStatsNode is onNode for a runtime that lists the stats of all that it has.
func onStatsNode(t *testing.T, opts crikit.Options, test func(*node)) {
	t.Helper()
	onNode(t, lifecycletest.Containerd, opts, func(n *node) {
		n.intercept(n.WithAllStats(), opts)
		test(n)
	})
}

// fetchAll makes a List or a Stream call with no filter, and returns resp with
// all the replies. Every such request is empty on the wire.
func fetchAll[M proto.Message](n *node, method string, resp M) M {
	n.Helper()
	n.Fetch(method, &runtimeapi.ListPodSandboxMetricsRequest{}, resp)
	return resp
}

func TestOnlyDeadDuplicatesAreDropped(t *testing.T) {
	oldPod, newPod := lifecycletest.Pod{Name: "web", UID: "u1"}, lifecycletest.Pod{Name: "web", UID: "u2"}
	tests := []struct {
		name                  string
		script                func(*node)
		sandboxes, containers string
	}{
		{"replaced pod", (*node).ReplacePod, "s2", "c2"},
		{"two live UIDs", func(n *node) {
			n.Start(n.Sandbox(oldPod, 0), "app", 0)
			n.Start(n.Sandbox(newPod, 0), "app", 0)
		}, "s1 s2", "c1 c2"},
		{"a ready pod between restarts", func(n *node) {
			n.must(n.rt.Exit(n.Start(n.Sandbox(oldPod, 0), "app", 0), 1))
			n.Start(n.Sandbox(newPod, 0), "app", 0)
		}, "s1 s2", "c1 c2"},
		{"two running under one UID", func(n *node) {
			n.Start(n.Sandbox(oldPod, 0), "app", 0)
			n.must(n.rt.MakeNotReady("s1"))
			n.Start(n.Sandbox(oldPod, 1), "app", 1)
		}, "s1 s2", "c1 c2"},
		{"an unknown container", func(n *node) {
			n.must(n.rt.MakeUnknown(n.Start(n.Sandbox(oldPod, 0), "app", 0), lifecycletest.UnknownOptions{}))
			n.must(n.rt.MakeNotReady("s1"))
			n.Start(n.Sandbox(newPod, 0), "app", 0)
		}, "s1 s2", "c1 c2"},
		{"restarts, and dead entries without a rival", func(n *node) {
			n.must(n.rt.Exit(n.Start(n.Sandbox(oldPod, 0), "init", 0), 0))
			n.must(n.rt.Exit(n.Start("s1", "app", 0), 1))
			n.Start("s1", "app", 1)
			n.Start(n.Sandbox(lifecycletest.Pod{Name: "job", UID: "u2"}, 0), "app", 0)
			n.StopSandbox("s2")
		}, "s1 s2", "c1 c3 c4"},
	}
	for _, tt := range tests {
		for _, verb := range []string{"List", "Stream"} {
			t.Run(tt.name+"/"+verb, func(t *testing.T) {
				onStatsNode(t, crikit.Options{}, func(n *node) {
					tt.script(n)
					fakenode.WantIDs(n.T, "container stats", fetchAll(n, verb+"ContainerStats", &runtimeapi.ListContainerStatsResponse{}).Stats, tt.containers)

					sandboxes := fetchAll(n, verb+"PodSandboxStats", &runtimeapi.ListPodSandboxStatsResponse{}).Stats
					fakenode.WantIDs(n.T, "sandbox stats", sandboxes, tt.sandboxes)
					var stats []*runtimeapi.ContainerStats
					for _, sandbox := range sandboxes {
						stats = append(stats, sandbox.Linux.Containers...)
					}
					fakenode.WantIDs(n.T, "inside sandbox stats", stats, tt.containers)

					metrics := fetchAll(n, verb+"PodSandboxMetrics", &runtimeapi.ListPodSandboxMetricsResponse{}).PodMetrics
					fakenode.WantIDs(n.T, "sandbox metrics", metrics, tt.sandboxes)
					var inner []*runtimeapi.ContainerMetrics
					for _, m := range metrics {
						inner = append(inner, m.ContainerMetrics...)
					}
					fakenode.WantIDs(n.T, "inside sandbox metrics", inner, tt.containers)
				})
			})
		}
	}
}

func TestEachCallReportsItsDeadDuplicates(t *testing.T) {
	for _, method := range []string{"ListContainerStats", "StreamContainerStats"} {
		for reportOnly, kept := range map[bool]string{false: "c2", true: "c1 c2"} {
			onStatsNode(t, crikit.Options{ReportOnly: reportOnly}, func(n *node) {
				n.ReplacePod()
				want := crikit.Event{
					Kind: crikit.EventStatsDropped, Method: method, ReportOnly: reportOnly,
					Namespace: "default", Pod: "web", UID: "u1", Container: "app", ID: "c1",
				}
				for range 2 {
					fakenode.WantIDs(n.T, method, fetchAll(n, method, &runtimeapi.ListContainerStatsResponse{}).Stats, kept)
					if got := n.wantEvents("stats_dropped c1")[0]; got != want {
						n.Errorf("event = %v, want %v", got, want)
					}
				}
			})
		}
	}
}

func TestFailedListingFailsNoStatsCall(t *testing.T) {
	for listing, want := range map[string]string{"ListPodSandbox": "list sandboxes: busy", "ListContainers": "list containers: busy"} {
		for _, method := range []string{"ListContainerStats", "StreamContainerStats"} {
			onStatsNode(t, crikit.Options{}, func(n *node) {
				n.ReplacePod()
				n.rt.Inject(lifecycletest.Fault{Method: listing, Err: errors.New("busy")})
				fakenode.WantIDs(n.T, method, fetchAll(n, method, &runtimeapi.ListContainerStatsResponse{}).Stats, "c1 c2")
				if e := n.wantEvents("lookup_failed")[0]; e.Method != method || e.Err.Error() != want {
					n.Errorf("event = %v, want %q in %s", e, want, method)
				}
			})
		}
	}
}

func TestHungListingLeavesAStatsCallTime(t *testing.T) {
	for _, tt := range []struct{ deadline, option, want time.Duration }{
		{patience, 0, lookupLimit},
		{patience, time.Second, time.Second},
		{4 * time.Second, 0, 2 * time.Second},
	} {
		onStatsNode(t, crikit.Options{LookupTimeout: tt.option}, func(n *node) {
			n.ReplacePod()
			n.rt.Inject(lifecycletest.Fault{Method: "ListContainers", Delay: hang})
			ctx, cancel := context.WithTimeout(n.Context(), tt.deadline)
			defer cancel()
			stats, began := &runtimeapi.ListContainerStatsResponse{Stats: n.ContainerStats()}, time.Now()
			resp, err := n.callWith(ctx, fakenode.Service+"ListContainerStats", &runtimeapi.ListContainerStatsRequest{}, stats, nil)
			if took := time.Since(began); resp != stats || err != nil || took != tt.want {
				n.Errorf("%+v: got %v, %v after %v", tt, resp, err, took)
			}
		})
	}
}

func TestStatsWithoutRivalsNeedNoListing(t *testing.T) {
	onStatsNode(t, crikit.Options{}, func(n *node) {
		n.Start(n.Sandbox(lifecycletest.Pod{Name: "web", UID: "u1"}, 0), "app", 0)
		n.Start(n.Sandbox(lifecycletest.Pod{Name: "db", UID: "u2"}, 0), "app", 0)
		fetchAll(n, "ListContainerStats", &runtimeapi.ListContainerStatsResponse{})
		fetchAll(n, "StreamPodSandboxStats", &runtimeapi.ListPodSandboxStatsResponse{})
		if calls := n.rt.Calls("ListPodSandbox", "ListContainers"); len(calls) > 0 {
			n.Errorf("side calls: %v", calls)
		}
	})
}

func TestFilteredStatsStillAnswerForADeadContainer(t *testing.T) {
	onStatsNode(t, crikit.Options{}, func(n *node) {
		n.ReplacePod()
		resp, err := n.Client.ListContainerStats(n.Context(),
			&runtimeapi.ListContainerStatsRequest{Filter: &runtimeapi.ContainerStatsFilter{PodSandboxId: "s1"}})
		n.must(err)
		fakenode.WantIDs(n.T, "stats", resp.Stats, "c1")
	})
}

func TestStatsOfTheRuntimeAreNotWrittenTo(t *testing.T) {
	onStatsNode(t, crikit.Options{}, func(n *node) {
		n.ReplacePod()
		n.must(n.rt.Exit("c2", 1))
		n.Start("s2", "app", 1)
		cached := &runtimeapi.ListPodSandboxStatsResponse{Stats: append(n.SandboxStats(), nil, &runtimeapi.PodSandboxStats{})}
		unknown := []byte{15 << 3, 1}
		cached.ProtoReflect().SetUnknown(unknown)
		for _, s := range cached.Stats[:2] {
			s.ProtoReflect().SetUnknown(unknown)
			s.Windows = &runtimeapi.WindowsPodSandboxStats{}
			for _, c := range s.Linux.Containers {
				s.Windows.Containers = append(s.Windows.Containers, &runtimeapi.WindowsContainerStats{Attributes: c.Attributes})
			}
			s.Linux = nil
		}
		before := proto.Clone(cached)
		got := passAnswer(n, "ListPodSandboxStats", &runtimeapi.ListPodSandboxStatsRequest{}, cached)
		if !proto.Equal(cached, before) {
			n.Error("the runtime's reply was changed")
		}
		fakenode.WantIDs(n.T, "sandboxes", got.Stats, "  s2")
		fakenode.WantIDs(n.T, "Windows containers", got.Stats[0].Windows.Containers, "c3")
		if !slices.Equal(got.ProtoReflect().GetUnknown(), unknown) || !slices.Equal(got.Stats[0].ProtoReflect().GetUnknown(), unknown) {
			n.Error("unknown fields were lost")
		}
	})
}

func TestStrangeStatsRepliesPassThrough(t *testing.T) {
	onStatsNode(t, crikit.Options{}, func(n *node) {
		n.ReplacePod()
		stats := &runtimeapi.ListContainerStatsResponse{Stats: n.ContainerStats()}
		for _, tt := range []struct {
			method string
			resp   any
			err    error
		}{
			{"/other.Service/ListContainerStats", stats, nil},
			{fakenode.Service + "ContainerStats", stats, nil},
			{fakenode.Service + "ListContainerStats", stats, io.ErrClosedPipe},
			{fakenode.Service + "ListContainerStats", nil, nil},
			{fakenode.Service + "ListContainerStats", (*runtimeapi.ListContainerStatsResponse)(nil), nil},
			{fakenode.Service + "ListContainerStats", &[]byte{1}, nil},
			{fakenode.Service + "ListContainerStats", &runtimeapi.VersionResponse{}, nil},
			{fakenode.Service + "ListContainerStats", &runtimeapi.ListContainersResponse{Containers: n.ListContainers(nil)}, nil},
		} {
			resp, err := n.callWith(n.Context(), tt.method, &runtimeapi.ListContainerStatsRequest{}, tt.resp, tt.err)
			if resp != tt.resp || !errors.Is(err, tt.err) {
				n.Errorf("%s with a %T: got %v, %v", tt.method, tt.resp, resp, err)
			}
		}
	})
}

func TestStatsEventHasTheCallersContext(t *testing.T) {
	type key struct{}
	onStatsNode(t, crikit.Options{}, func(n *node) {
		n.ReplacePod()
		interceptor, err := crikit.NewInterceptor(n.rt, crikit.Options{OnEvent: func(ctx context.Context, e crikit.Event) {
			n.Record(fmt.Sprint(e.ID, " ", ctx.Value(key{}), " ", ctx.Err()))
		}})
		n.must(err)
		defer interceptor.Close()
		n.interceptor = interceptor
		ctx, stats := context.WithValue(n.Context(), key{}, "value"), &runtimeapi.ListContainerStatsResponse{Stats: n.ContainerStats()}
		n.must(errOf(n.callWith(ctx, fakenode.Service+"ListContainerStats", &runtimeapi.ListContainerStatsRequest{}, stats, nil)))
		n.WantEvents("c1 value <nil>")
	})
}

// streamTo runs a stream's handler behind the interceptor.
func (n *node) streamTo(out *streamSink, method string, handler func(grpc.ServerStream) error) error {
	info := &grpc.StreamServerInfo{FullMethod: fakenode.Service + method}
	return n.interceptor.StreamServerInterceptor()(nil, out, info, func(_ any, s grpc.ServerStream) error { return handler(s) })
}

// sendStats sends each container's stats in the same message, as a handler may.
func (n *node) sendStats(s grpc.ServerStream) {
	var reused runtimeapi.ListContainerStatsResponse
	for _, stats := range n.ContainerStats() {
		reused.Stats = []*runtimeapi.ContainerStats{stats}
		n.must(s.SendMsg(&reused))
	}
}

func (s *streamSink) stats() (stats []*runtimeapi.ContainerStats) {
	for _, m := range s.sent {
		if resp, ok := m.(*runtimeapi.ListContainerStatsResponse); ok {
			stats = append(stats, resp.Stats...)
		}
	}
	return stats
}

func TestStatsStreamEdges(t *testing.T) {
	const method = "StreamContainerStats"
	run := func(name string, test func(*node)) {
		t.Run(name, func(t *testing.T) {
			onStatsNode(t, crikit.Options{}, func(n *node) {
				n.ReplacePod()
				test(n)
			})
		})
	}
	run("the handler reuses its message", func(n *node) {
		out := &streamSink{}
		n.must(n.streamTo(out, method, func(s grpc.ServerStream) error { n.sendStats(s); return nil }))
		fakenode.WantIDs(n.T, "sent", out.stats(), "c2")
	})
	run("other streams are not held", func(n *node) {
		out := &streamSink{}
		n.must(n.streamTo(out, "GetContainerEvents", func(s grpc.ServerStream) error {
			n.sendStats(s)
			if len(out.sent) != 2 {
				n.Errorf("%d of 2 sent", len(out.sent))
			}
			return nil
		}))
	})
	run("the handler fails", func(n *node) {
		out := &streamSink{}
		if err := n.streamTo(out, method, func(s grpc.ServerStream) error { n.sendStats(s); return io.ErrClosedPipe }); !errors.Is(err, io.ErrClosedPipe) {
			n.Errorf("got %v", err)
		}
		fakenode.WantIDs(n.T, "sent", out.stats(), "c1 c2")
	})
	run("a send fails", func(n *node) {
		for _, last := range []any{&runtimeapi.ListContainerStatsResponse{}, "raw"} {
			out := &streamSink{err: io.ErrClosedPipe}
			if err := n.streamTo(out, method, func(s grpc.ServerStream) error { n.sendStats(s); return s.SendMsg(last) }); !errors.Is(err, io.ErrClosedPipe) {
				n.Errorf("got %v", err)
			}
		}
	})
	run("the caller has gone", func(n *node) {
		ctx, cancel := context.WithCancel(n.Context())
		cancel()
		err := n.streamTo(&streamSink{ctx: ctx}, method, func(s grpc.ServerStream) error { return s.SendMsg(&runtimeapi.ListContainerStatsResponse{}) })
		if status.Code(err) != codes.Canceled {
			n.Errorf("got %v", err)
		}
	})
	run("an unknown message ends the holding", func(n *node) {
		out := &streamSink{}
		n.must(n.streamTo(out, method, func(s grpc.ServerStream) error {
			n.sendStats(s)
			n.must(s.SendMsg("raw"))
			return s.SendMsg("raw")
		}))
		fakenode.WantIDs(n.T, "sent", out.stats(), "c1 c2")
		if len(out.sent) != 4 {
			n.Errorf("%d of 4 sent", len(out.sent))
		}
	})
	run("too long to hold", func(n *node) {
		out := &streamSink{}
		large := &runtimeapi.ListContainerStatsResponse{Stats: []*runtimeapi.ContainerStats{
			{Attributes: &runtimeapi.ContainerAttributes{Id: strings.Repeat("x", 1<<20)}},
		}}
		n.must(n.streamTo(out, method, func(s grpc.ServerStream) error {
			for range 70 {
				n.must(s.SendMsg(large))
			}
			if len(out.sent) != 70 {
				n.Errorf("%d of 70 sent before the handler returned", len(out.sent))
			}
			return nil
		}))
		e := n.wantEvents("lookup_failed")[0]
		if len(out.sent) != 70 || e.Method != method || e.Err.Error() != "the stream exceeds 64 MiB" {
			n.Errorf("%d of 70 sent, with the event %v", len(out.sent), e)
		}
	})
}
