package fakenode

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	// Patience is how long the kubelet waits for a call.
	Patience = 2 * time.Minute
	// Service begins the full name of each method.
	Service = "/runtime.v1.RuntimeService/"
)

// RunPodSandbox makes that call with the kubelet's patience.
func (n *Node) RunPodSandbox(req *runtimeapi.RunPodSandboxRequest) (id string, err error) {
	ctx, cancel := context.WithTimeout(n.Context(), Patience)
	defer cancel()
	resp, err := n.Client.RunPodSandbox(ctx, req)
	return resp.GetPodSandboxId(), err
}

// CreateContainer makes that call with the kubelet's patience.
func (n *Node) CreateContainer(req *runtimeapi.CreateContainerRequest) (id string, err error) {
	ctx, cancel := context.WithTimeout(n.Context(), Patience)
	defer cancel()
	resp, err := n.Client.CreateContainer(ctx, req)
	return resp.GetContainerId(), err
}

// RemoveContainer makes that call.
func (n *Node) RemoveContainer(id string) error {
	return ErrOf(n.Client.RemoveContainer(n.Context(), &runtimeapi.RemoveContainerRequest{ContainerId: id}))
}

// ListPodSandbox makes that call, which must succeed.
func (n *Node) ListPodSandbox(filter *runtimeapi.PodSandboxFilter) []*runtimeapi.PodSandbox {
	n.Helper()
	resp, err := n.Client.ListPodSandbox(n.Context(), &runtimeapi.ListPodSandboxRequest{Filter: filter})
	n.Must(err)
	return resp.Items
}

// ListContainers makes that call, which must succeed.
func (n *Node) ListContainers(filter *runtimeapi.ContainerFilter) []*runtimeapi.Container {
	n.Helper()
	resp, err := n.Client.ListContainers(n.Context(), &runtimeapi.ListContainersRequest{Filter: filter})
	n.Must(err)
	return resp.Containers
}

// PodSandboxStatus makes that call, which must succeed.
func (n *Node) PodSandboxStatus(id string) *runtimeapi.PodSandboxStatusResponse {
	n.Helper()
	resp, err := n.Client.PodSandboxStatus(n.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: id})
	n.Must(err)
	return resp
}

// ContainerStatus makes that call, which must succeed.
func (n *Node) ContainerStatus(id string) *runtimeapi.ContainerStatus {
	n.Helper()
	resp, err := n.Client.ContainerStatus(n.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: id})
	n.Must(err)
	return resp.Status
}

// GetContainerEvents makes that call, and returns once the runtime is watching.
func (n *Node) GetContainerEvents() runtimeapi.RuntimeService_GetContainerEventsClient {
	n.Helper()
	events, err := n.Client.GetContainerEvents(n.Context(), &runtimeapi.GetEventsRequest{})
	n.Must(err)
	n.Must(ErrOf(events.Header()))
	return events
}

// Fetch makes a List or a Stream call, which must succeed. It merges the replies
// into resp, and returns how many there were.
func (n *Node) Fetch(method string, req, resp proto.Message) (batches int) {
	n.Helper()
	stream, err := n.Conn.NewStream(n.Context(), &grpc.StreamDesc{ServerStreams: true}, Service+method)
	n.Must(err)
	n.Must(stream.SendMsg(req))
	for ; ; batches++ {
		batch := resp.ProtoReflect().New().Interface()
		err := stream.RecvMsg(batch)
		if errors.Is(err, io.EOF) {
			return batches
		}
		n.Must(err)
		if proto.Size(batch) == 0 && strings.HasPrefix(method, "Stream") {
			n.Errorf("%s sent an empty batch, which the CRI forbids", method)
		}
		proto.Merge(resp, batch)
	}
}

// Dated is a container or a sandbox, from a listing or a status.
type Dated interface {
	GetId() string
	GetCreatedAt() int64
}

// Times returns the creation times by ID.
func Times[M Dated](items []M) map[string]int64 {
	times := map[string]int64{}
	for _, item := range items {
		times[item.GetId()] = item.GetCreatedAt()
	}
	return times
}
