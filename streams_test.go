//go:build go1.25

package crikit_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/internal/testing/fakenode"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// streamSink is a stream that keeps what it is sent.
type streamSink struct {
	grpc.ServerStream
	ctx  context.Context
	sent []any
	err  error
}

func (s *streamSink) Context() context.Context { return cmp.Or(s.ctx, context.Background()) }

func (s *streamSink) SendMsg(m any) error {
	s.sent = append(s.sent, m)
	return s.err
}

func TestStreamedListingUnderAnAwkwardHandler(t *testing.T) {
	onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
		serve := func(method string, out *streamSink, result error) error {
			info := &grpc.StreamServerInfo{FullMethod: fakenode.Service + method}
			return n.interceptor.StreamServerInterceptor()(nil, out, info, func(_ any, ss grpc.ServerStream) error {
				batch := listingOf("web-uid", 0)
				for _, c := range listingOf("web-uid", 90, 50).Containers {
					proto.Merge(batch.Containers[0], c) // one message for all
					_ = ss.SendMsg(batch)
				}
				return result
			})
		}
		out := &streamSink{}
		n.must(serve("StreamContainers", out, nil))
		if len(out.sent) != 2 || !proto.Equal(out.sent[0].(proto.Message), listingOf("web-uid", 49)) {
			n.Errorf("sent %v", out.sent)
		}

		out = &streamSink{}
		if err := serve("StreamContainers", out, io.ErrUnexpectedEOF); !errors.Is(err, io.ErrUnexpectedEOF) || len(out.sent) != 2 {
			n.Errorf("failing handler: error %v, sent %v", err, out.sent)
		}
		if err := serve("StreamContainers", &streamSink{err: io.ErrClosedPipe}, nil); !errors.Is(err, io.ErrClosedPipe) {
			n.Errorf("failing stream: error %v", err)
		}
		out = &streamSink{}
		if err := serve("StreamPodSandboxes", out, nil); err != nil || len(out.sent) != 2 {
			n.Errorf("messages of another type: error %v, sent %v", err, out.sent)
		}
	})
}

func TestStreamedListingPastTheLimitGoesOutUncorrected(t *testing.T) {
	onNode(t, lifecycletest.Containerd16, crikit.Options{}, func(n *node) {
		out, mebibyte := &streamSink{}, strings.Repeat("x", 1<<20)
		info := &grpc.StreamServerInfo{FullMethod: fakenode.Service + "StreamContainers"}
		n.must(n.interceptor.StreamServerInterceptor()(nil, out, info, func(_ any, ss grpc.ServerStream) error {
			for sent, c := range listingOf("web-uid", slices.Repeat([]int64{50}, 70)...).Containers {
				if held := sent - len(out.sent); held > 64 || sent < 63 && held != sent {
					n.Errorf("%d MiB are held after %d", held, sent)
				}
				c.ImageRef = mebibyte
				n.must(ss.SendMsg(&runtimeapi.ListContainersResponse{Containers: []*runtimeapi.Container{c}}))
			}
			return nil
		}))
		if len(out.sent) != 70 {
			n.Fatalf("%d batches were sent, want 70", len(out.sent))
		}
		for attempt, batch := range out.sent {
			if c := batch.(*runtimeapi.ListContainersResponse).Containers[0]; c.CreatedAt != 50 || int(c.Metadata.Attempt) != attempt {
				n.Errorf("batch %d has %s, dated %d", attempt, c.Id, c.CreatedAt)
			}
		}
	})
}
