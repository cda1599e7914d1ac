// Package stats drops dead duplicates from a runtime's stats and metrics, which
// would otherwise give the kubelet two series with the same labels.
//
// The kubelet's eviction reads through it. So it drops only an entry that the
// listings show to have terminated, and that loses to another of the same reply.
package stats

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/statskey"
)

// Settings configure the fix.
type Settings struct {
	// Disable passes every reply and stream on as it came.
	Disable bool
	// Report is given the dead duplicates of a call, in order of ID, if it has any.
	Report func(context.Context, *cri.Call, []statskey.Entry)
	// ReportRestarts includes the exited attempts of ordinary restarts, which nearly
	// every node has. Otherwise only the entries of a replaced pod are reported.
	ReportRestarts bool
}

// Fix filters the stats of one runtime.
type Fix struct {
	node     *cri.Node
	settings Settings
}

// New returns the fix for a node's runtime.
func New(node *cri.Node, settings Settings) *Fix { return &Fix{node, settings} }

// Unary returns the interceptor's part for a call that lists stats or metrics. The
// three replies have one shape, so it reads them by reflection.
func (f *Fix) Unary(method string) cri.Method {
	return func(ctx context.Context, req any, handler grpc.UnaryHandler) (any, error) {
		resp, err := handler(ctx, req)
		m, ok := resp.(proto.Message)
		if err != nil || f.settings.Disable || !ok || cri.ItemsField(m) == nil {
			return resp, err
		}
		return f.filter(ctx, f.node.NewCall(ctx, method), []reply{asReply(m)})[0].Interface(), nil
	}
}

// Stream serves a call that streams stats or metrics. Duplicates may be in different
// batches, so it holds them all, and then sends those that are not left empty.
func (f *Fix) Stream(method string, ss grpc.ServerStream, serve cri.Serve) error {
	if f.settings.Disable {
		return serve(ss)
	}
	call := f.node.NewCall(ss.Context(), method)
	return call.Hold(ss, serve, func(_ any, batches []proto.Message) (kept []proto.Message) {
		replies := make([]reply, len(batches))
		for n, batch := range batches {
			replies[n] = asReply(batch)
		}
		for n, r := range f.filter(ss.Context(), call, replies) {
			if r.len() > 0 || replies[n].len() == 0 {
				kept = append(kept, r.Interface())
			}
		}
		return kept
	})
}

// filter returns, for each of a call's replies, the one to send in its place.
func (f *Fix) filter(ctx context.Context, call *cri.Call, replies []reply) []reply {
	var items []proto.Message
	for _, r := range replies {
		items = r.appendItems(items)
	}
	if !mayRepeat(items) {
		return replies
	}
	if f.node.ReportOnly {
		// The check may outlast the reply, which the runtime may then change.
		for n, item := range items {
			items[n] = proto.Clone(item)
		}
	}
	dead := cri.Check(ctx, call, func(ctx context.Context) []bool { return f.findDead(ctx, call, items) })
	if dead == nil {
		return replies
	}
	filtered := make([]reply, len(replies))
	for n, r := range replies {
		filtered[n], dead = r.without(dead)
	}
	return filtered
}
