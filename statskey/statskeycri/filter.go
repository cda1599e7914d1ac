package statskeycri

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/statskey"
)

// filter drops the dead duplicates of one call.
type filter struct {
	*Interceptor
	method string
}

// apply returns, for each of a call's replies, the one to send in its place.
func (f filter) apply(ctx context.Context, replies []reply) []reply {
	var items []proto.Message
	for _, r := range replies {
		items = r.appendItems(items)
	}
	if !mayRepeat(items) {
		return replies
	}
	index, err := f.list(ctx)
	if err != nil {
		f.emit(ctx, Event{Kind: EventSkipped, Err: err})
		return replies
	}
	dead, entries := index.deadDuplicates(items)
	if len(entries) == 0 {
		return replies
	}
	f.emit(ctx, Event{Kind: EventDropped, Entries: entries, ReportOnly: f.opts.ReportOnly})
	if f.opts.ReportOnly {
		return replies
	}
	filtered := make([]reply, len(replies))
	for i, r := range replies {
		filtered[i], dead = r.without(dead)
	}
	return filtered
}

func (f filter) emit(ctx context.Context, e Event) {
	if f.opts.OnEvent != nil {
		e.Method = f.method
		f.opts.OnEvent(ctx, e)
	}
}

func (f filter) list(ctx context.Context) (*Index, error) {
	timeout := f.opts.ListTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	sandboxes, err := f.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("list sandboxes: %w", err)
	}
	containers, err := f.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	return NewIndex(sandboxes.GetItems(), containers.GetContainers()), nil
}

// mayRepeat is false if the items' own names show that none has a rival.
func mayRepeat(items []proto.Message) bool {
	if len(items) < 2 {
		return false
	}
	var none Index
	unnamed := false
	_, dropped := statskey.Dedupe(items, func(item proto.Message) statskey.Entry {
		e := none.entry(item, statskey.Options{})
		unnamed = unnamed || e.Key == statskey.Key{}
		return e
	}, statskey.Options{})
	return unnamed || len(dropped) > 0
}

// deadDuplicates marks the items to drop, and returns their entries.
func (x *Index) deadDuplicates(items []proto.Message) (dead []bool, entries []statskey.Entry) {
	opts := statskey.Options{KeepLiveUIDs: true}
	places := make([]int, len(items))
	for i := range places {
		places[i] = i
	}
	view := func(i int) statskey.Entry { return x.entry(items[i], opts) }
	_, dropped := statskey.Dedupe(places, view, opts)
	dead = make([]bool, len(items))
	for _, d := range dropped {
		if d.Reason == statskey.Terminated {
			dead[d.Value] = true
			entries = append(entries, view(d.Value))
		}
	}
	slices.SortFunc(entries, func(a, b statskey.Entry) int { return strings.Compare(a.ID, b.ID) })
	return dead, entries
}
