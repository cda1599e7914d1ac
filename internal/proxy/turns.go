package proxy

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	// maxListings is how many listings of the whole node each method has under
	// way. Decoded, one of 5,000 containers takes over 10 MB.
	maxListings = 2
	// longestTurn keeps listings that hang from holding up the kubelet's relist.
	longestTurn = time.Second
)

// turns bounds the memory that a burst of large listings takes.
type turns chan struct{}

func newTurns() turns { return make(turns, maxListings) }

// take waits for a turn, which lasts until release is called or longestTurn has
// passed.
func (t turns) take(ctx context.Context) (release func(), err error) {
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	end := sync.OnceFunc(func() { <-t })
	timer := time.AfterFunc(longestTurn, end)
	return func() {
		timer.Stop()
		end()
	}, nil
}

// listsWholeNode reports whether a request is for a listing that no ID or label
// narrows. The kubelet's many listings of one pod are small, and never wait.
func listsWholeNode(request proto.Message) bool {
	switch r := request.(type) {
	case *runtimeapi.ListContainersRequest:
		return isWide(r.GetFilter()) && r.GetFilter().GetPodSandboxId() == ""
	case *runtimeapi.ListContainerStatsRequest:
		return isWide(r.GetFilter()) && r.GetFilter().GetPodSandboxId() == ""
	case *runtimeapi.ListPodSandboxRequest:
		return isWide(r.GetFilter())
	case *runtimeapi.ListPodSandboxStatsRequest:
		return isWide(r.GetFilter())
	case *runtimeapi.ListPodSandboxMetricsRequest:
		return true
	}
	return false
}

type filter interface {
	GetId() string
	GetLabelSelector() map[string]string
}

func isWide(f filter) bool { return f.GetId() == "" && len(f.GetLabelSelector()) == 0 }
