//go:build go1.25

package proxy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func field(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

func opaqueOf(wire []byte) *opaque {
	m := new(opaque)
	m.ProtoReflect().SetUnknown(wire)
	return m
}

func bytesOf(m *opaque) []byte { return m.ProtoReflect().GetUnknown() }

func marshal(t *testing.T, m proto.Message) []byte {
	wire, err := proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return wire
}

func echo(s grpc.ServerStream) error {
	for {
		var m opaque
		if err := s.RecvMsg(&m); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := s.SendMsg(&m); err != nil {
			return err
		}
	}
}

// One method of each way through the proxy.
const (
	knownUnary  = service + "ListContainers"
	knownStream = service + "GetContainerEvents"
	unknownCall = "/runtime.v1.ImageService/PullSomethingNew"
)

var ways = []string{knownUnary, knownStream, unknownCall}

func TestEveryMethodIsForwardedWithItsUnknownFields(t *testing.T) {
	r := newRig(t, Options{})
	r.serveFunc(echo)
	methods := []string{service + "CheckpointPod", service + "StreamContainers", "/runtime.v1.ImageService/StreamImages", "/runtime.v2.Later/Call"}
	for _, desc := range []grpc.ServiceDesc{runtimeapi.RuntimeService_ServiceDesc, runtimeapi.ImageService_ServiceDesc} {
		for _, m := range desc.Methods {
			methods = append(methods, "/"+desc.ServiceName+"/"+m.MethodName)
		}
		for _, s := range desc.Streams {
			methods = append(methods, "/"+desc.ServiceName+"/"+s.StreamName)
		}
	}
	sent := field(999, []byte("from a later version"))
	for _, name := range methods {
		var got opaque
		if err := r.conn.Invoke(t.Context(), name, opaqueOf(sent), &got); err != nil || !bytes.Equal(bytesOf(&got), sent) {
			t.Errorf("%s: got %q, %v", name, bytesOf(&got), err)
		}
	}
}

// CRI-O's socket takes any other content type for something that is not gRPC.
func TestRuntimeGetsThePlainContentType(t *testing.T) {
	r := newRig(t, Options{})
	r.serveFunc(func(s grpc.ServerStream) error {
		if got := metadata.ValueFromIncomingContext(s.Context(), "content-type"); !slices.Equal(got, []string{"application/grpc"}) {
			t.Errorf("the content type is %q", got)
		}
		return echo(s)
	})
	for _, name := range ways {
		r.ok(r.conn.Invoke(t.Context(), name, &opaque{}, &opaque{}))
	}
}

func TestCorrectedReplyKeepsUnknownFields(t *testing.T) {
	extra := field(999, []byte("from a later version"))
	listing := &runtimeapi.ListContainersResponse{}
	listing.ProtoReflect().SetUnknown(extra)
	for attempt, createdAt := range []int64{200, 100} {
		config := web.CreateRequest("s1", "app", attempt).Config
		c := &runtimeapi.Container{Id: strconv.Itoa(attempt), Metadata: config.Metadata, Labels: config.Labels, CreatedAt: createdAt}
		c.ProtoReflect().SetUnknown(extra)
		listing.Containers = append(listing.Containers, c)
	}
	r := newRig(t, Options{})
	r.serveFunc(func(s grpc.ServerStream) error { return s.SendMsg(listing) })
	got, err := r.client.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{})
	want := proto.Clone(listing).(*runtimeapi.ListContainersResponse)
	want.Containers[0].CreatedAt = 99
	if err != nil || !proto.Equal(got, want) {
		t.Errorf("got %v, %v\nwant %v", got, err, want)
	}
}

func TestWhatCannotBeDecodedIsPassedOn(t *testing.T) {
	r := newRig(t, Options{})
	r.serveFunc(echo)
	for name, sent := range map[string][]byte{
		"RemoveContainer": field(1, []byte{0xff}),             // not UTF-8
		"CreateContainer": field(2, []byte{6<<3 | 2, 100, 1}), // cut short
	} {
		var got opaque
		if err := r.conn.Invoke(t.Context(), service+name, opaqueOf(sent), &got); err != nil || !bytes.Equal(bytesOf(&got), sent) {
			t.Errorf("%s: got %q, %v", name, bytesOf(&got), err)
		}
		r.wantLogged(1, `cannot be decoded" type=`+name+"Request")
	}
}

func TestStreamsRunBothWaysWithoutWaitingForTheirEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{})
		r.serveFunc(echo)
		stream, err := r.conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, unknownCall)
		r.ok(err)
		for i := range byte(3) {
			var got opaque
			r.ok(stream.SendMsg(opaqueOf(field(1, []byte{i}))))
			if r.ok(stream.RecvMsg(&got)); !bytes.Equal(bytesOf(&got), field(1, []byte{i})) {
				t.Errorf("message %d came back as %q", i, bytesOf(&got))
			}
		}
		r.ok(stream.CloseSend())
		if err := stream.RecvMsg(&opaque{}); !errors.Is(err, io.EOF) {
			t.Errorf("the stream ended with %v", err)
		}
	})
}

func TestStatusesAndMetadataAreKept(t *testing.T) {
	r := newRig(t, Options{})
	statusFor := func(code int) *status.Status {
		s, _ := status.New(codes.Code(code), "as the runtime put it").WithDetails(&runtimeapi.ImageSpec{Image: "detail"})
		return s
	}
	r.serveFunc(func(s grpc.ServerStream) error {
		asked := metadata.ValueFromIncomingContext(s.Context(), "code")[0]
		s.SetTrailer(metadata.Pairs("trailer", asked))
		code, _ := strconv.Atoi(asked)
		return cmp.Or(s.SendHeader(metadata.Pairs("header", asked)), statusFor(code).Err())
	})
	for _, name := range ways {
		for code := 1; code <= 16; code++ {
			var header, trailer metadata.MD
			asked := []string{strconv.Itoa(code)}
			err := r.conn.Invoke(metadata.AppendToOutgoingContext(t.Context(), "code", asked[0]), name, &opaque{}, &opaque{}, grpc.Header(&header), grpc.Trailer(&trailer))
			if !proto.Equal(status.Convert(err).Proto(), statusFor(code).Proto()) || !slices.Equal(header["header"], asked) || !slices.Equal(trailer["trailer"], asked) {
				t.Errorf("%s, code %d: got %v with %v and %v", name, code, err, header, trailer)
			}
		}
	}
}

func TestDeadlinesAndCancellationReachTheRuntime(t *testing.T) {
	for _, name := range ways {
		synctest.Test(t, func(t *testing.T) {
			r, start := newRig(t, Options{}), time.Now()
			seen := make(chan [2]time.Duration)
			r.serveFunc(func(s grpc.ServerStream) error {
				deadline, _ := s.Context().Deadline()
				<-s.Context().Done()
				seen <- [2]time.Duration{deadline.Sub(start), time.Since(start)}
				return nil
			})
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			time.AfterFunc(time.Minute, cancel)
			err := r.conn.Invoke(ctx, name, &opaque{}, &opaque{})
			if got := <-seen; status.Code(err) != codes.Canceled || got != [2]time.Duration{time.Hour, time.Minute} {
				t.Errorf("%s: %v; the runtime had a deadline of %v and was cancelled after %v", name, err, got[0], got[1])
			}
		})
	}
}

func TestMessagesOf16MiB(t *testing.T) {
	r := newRig(t, Options{})
	r.serveFunc(echo)
	const overhead = 6 // the tag and the length
	largest := field(999, make([]byte, 16<<20-overhead))
	for _, name := range []string{knownUnary, unknownCall} {
		var got opaque
		if err := r.conn.Invoke(t.Context(), name, opaqueOf(largest), &got); err != nil || len(bytesOf(&got)) != 16<<20 {
			t.Errorf("%s: %d bytes came back, and %v", name, len(bytesOf(&got)), err)
		}
	}
	tooLarge := opaqueOf(append(largest, field(999, nil)...))
	for _, name := range ways {
		if err := r.conn.Invoke(t.Context(), name, tooLarge, &opaque{}); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("%s: a larger message gave %v", name, err)
		}
	}
}

func TestRuntimeMayComeLateAndRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, fake := newRig(t, Options{}), lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{})
		for range 2 {
			for _, name := range ways {
				if err := r.conn.Invoke(t.Context(), name, &opaque{}, &opaque{}); status.Code(err) != codes.Unavailable {
					t.Errorf("%s without a runtime: %v", name, err)
				}
			}
			time.Sleep(5 * time.Minute)
			stop := r.serveFake(fake)
			time.Sleep(time.Second)
			r.ok(errOf(r.kubelet().Sync(t.Context(), web)))
			stop()
			synctest.Wait()
		}
	})
}

func TestLoopOfProxiesIsRefused(t *testing.T) {
	for _, size := range []int{1, 2} {
		synctest.Test(t, func(t *testing.T) {
			var loop []*rig
			for range size {
				loop = append(loop, newRig(t, Options{}))
			}
			for i, r := range loop {
				r.backend.Store(loop[(i+1)%size].front)
			}
			r := loop[0]
			// The last two make lookups of their own, which must not go round either.
			errs := []error{
				errOf(r.client.Version(t.Context(), &runtimeapi.VersionRequest{})),
				errOf(r.client.CreateContainer(t.Context(), web.CreateRequest("s1", "app", 1))),
				errOf(r.client.RemoveContainer(t.Context(), &runtimeapi.RemoveContainerRequest{ContainerId: "c1"})),
			}
			for _, name := range ways {
				errs = append(errs, r.conn.Invoke(t.Context(), name, &opaque{}, &opaque{}))
			}
			for i, err := range errs {
				if status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), "loop of CRI proxies") {
					t.Errorf("call %d into a loop of %d: %v", i, size, err)
				}
			}
		})
	}
}

func TestChainOfProxiesIsNoLoop(t *testing.T) {
	inner, _ := withFake(t, crikit.Options{})
	r := newRig(t, Options{})
	r.backend.Store(inner.front)
	r.ok(errOf(r.kubelet().Sync(t.Context(), web)))
}

func TestBadOptionsAreRefused(t *testing.T) {
	for _, opts := range []Options{{}, {Dial: new(rig).dialBackend, Interceptor: crikit.Options{Style: 99}}} {
		if _, err := New(opts); err == nil {
			t.Errorf("accepted %+v", opts)
		}
	}
}
