// Package live gets listings from a runtime's socket, and compares them with
// what the kernel says.
package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
)

// maxReply is four times what the kubelet accepts.
const maxReply = 64 << 20

// behindKey is the metadata with which a client asks crikit's proxy for the
// socket behind it, and in which the proxy answers.
const behindKey = "crikit-proxy-runtime-bin"

// Runtime is a client that only lists.
type Runtime struct {
	conn   *grpc.ClientConn
	client runtimeapi.RuntimeServiceClient
	set    *evidence.Set

	// Behind is the runtime's own socket, if Sandboxes was answered by crikit's proxy.
	Behind string
}

// Dial returns a client that adds what it lists to a set.
func Dial(endpoint string, set *evidence.Set) (*Runtime, error) {
	path := strings.TrimPrefix(endpoint, "unix://")
	if path == "" || path == endpoint && !strings.HasPrefix(path, "/") {
		return nil, errors.New("the endpoint must be unix:///path/to/socket")
	}
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReply)))
	if err != nil {
		return nil, err
	}
	noteSocket(set, path)
	return &Runtime{conn: conn, client: runtimeapi.NewRuntimeServiceClient(conn), set: set}, nil
}

// noteSocket keeps what the path of a runtime's socket says of its node.
func noteSocket(set *evidence.Set, path string) {
	set.NoteDistribution(path)
	switch {
	case strings.HasSuffix(path, "run/crio/crio.sock"):
		set.Runtime = "crio"
	case strings.HasSuffix(path, "run/containerd/containerd.sock"):
		set.Runtime = "containerd"
	}
}

// Close closes the connection.
func (rt *Runtime) Close() error { return rt.conn.Close() }

// Sandboxes adds the listing of crictl pods.
func (rt *Runtime) Sandboxes(ctx context.Context) error {
	var header metadata.MD
	resp, err := rt.client.ListPodSandbox(metadata.AppendToOutgoingContext(ctx, behindKey, "?"), &runtimeapi.ListPodSandboxRequest{}, grpc.Header(&header))
	// In a chain of proxies, the last to answer is next to the runtime.
	for _, socket := range header.Get(behindKey) {
		rt.Behind = evidence.Detach(socket)
		noteSocket(rt.set, socket)
	}
	if err != nil {
		return fmt.Errorf("list sandboxes: %w", err)
	}
	_, err = add(rt.set, evidence.Sandboxes, resp.Items, func(s *runtimeapi.PodSandbox) *evidence.Record {
		m := s.GetMetadata()
		r := &evidence.Record{
			Instance: lifecyclecri.Sandbox(s), IsSandbox: true, Sandbox: s.Id,
			Pod: evidence.Pod{Namespace: m.GetNamespace(), Name: m.GetName(), UID: m.GetUid()},
		}
		r.State, _ = evidence.ParseState(evidence.Sandboxes, s.State.String())
		return r
	})
	return err
}

// Containers adds the listing of crictl ps -a, and returns its records.
func (rt *Runtime) Containers(ctx context.Context) ([]*evidence.Record, error) {
	resp, err := rt.client.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	return add(rt.set, evidence.Containers, resp.Containers, func(c *runtimeapi.Container) *evidence.Record {
		pod, name := evidence.FromLabels(c.Labels)
		return &evidence.Record{
			Instance: lifecyclecri.Container(c), Sandbox: c.PodSandboxId, Pod: pod, Name: cmp.Or(name, c.GetMetadata().GetName()),
			Grace: evidence.GraceOf(c.Annotations), Future: c.CreatedAt > time.Now().UnixNano(),
		}
	})
}

// Stats adds the listing of crictl stats.
func (rt *Runtime) Stats(ctx context.Context) error {
	resp, err := rt.client.ListContainerStats(ctx, &runtimeapi.ListContainerStatsRequest{})
	if err != nil {
		return fmt.Errorf("list container stats: %w", err)
	}
	_, err = add(rt.set, evidence.ContainerStats, resp.Stats, func(s *runtimeapi.ContainerStats) *evidence.Record {
		a := s.GetAttributes()
		pod, name := evidence.FromLabels(a.GetLabels())
		return &evidence.Record{
			Instance: lifecycle.Instance{ID: a.GetId(), Attempt: int(a.GetMetadata().GetAttempt())},
			Pod:      pod, Name: cmp.Or(name, a.GetMetadata().GetName()), InUse: s.GetMemory().GetWorkingSetBytes().GetValue() > 0,
		}
	})
	return err
}

func add[T any](set *evidence.Set, k evidence.Kind, items []T, view func(T) *evidence.Record) ([]*evidence.Record, error) {
	l := &evidence.Listing{Kind: k, Live: true}
	err := set.AddListing(l)
	for i := 0; i < len(items) && err == nil; i++ {
		err = set.Add(l, view(items[i]))
	}
	return l.Records, err
}
