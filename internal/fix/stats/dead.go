package stats

import (
	"context"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/statskey"
)

// findDead marks the items to drop, or returns nil if there are none.
func (f *Fix) findDead(ctx context.Context, call *cri.Call, items []proto.Message) []bool {
	index := f.remembered(items)
	if index == nil {
		index = lookUp(ctx, call, items)
	}
	if index == nil {
		return nil
	}
	dead, entries := index.deadDuplicates(items, f.settings.ReportRestarts)
	if !slices.Contains(dead, true) {
		return nil
	}
	if len(entries) > 0 {
		f.settings.Report(ctx, call, entries)
	}
	return dead
}

// remembered returns an index of the latest whole listings, if they are fresh
// and have every item. What they show as dead cannot have come back to life.
func (f *Fix) remembered(items []proto.Message) *Index {
	sandboxes, sandboxesFresh := f.node.Sandboxes.All()
	containers, containersFresh := f.node.Containers.All()
	if !sandboxesFresh || !containersFresh {
		return nil
	}
	x := indexOfRecords(sandboxes, containers)
	for _, item := range items {
		id := x.entry(item, statskey.Options{}).ID
		if x.sandboxes[id].ID == "" && x.containers[id].ID == "" {
			return nil
		}
	}
	return x
}

// lookUp lists the one pod name that the items have, or else everything. It
// returns nil if that fails.
func lookUp(ctx context.Context, call *cri.Call, items []proto.Message) *Index {
	selector := podNameOf(items[0])
	if slices.ContainsFunc(items, func(item proto.Message) bool { return !maps.Equal(podNameOf(item), selector) }) {
		selector = nil
	}
	sandboxes, ok := call.ListSandboxes(ctx, cri.Record{}, &runtimeapi.PodSandboxFilter{LabelSelector: selector})
	if !ok {
		return nil
	}
	containers, ok := call.ListContainers(ctx, cri.Record{}, &runtimeapi.ContainerFilter{LabelSelector: selector})
	if !ok {
		return nil
	}
	return NewIndex(sandboxes, containers)
}

// podNameOf returns the labels that select an item's pod under every UID, or nil.
func podNameOf(item proto.Message) map[string]string {
	var labels map[string]string
	switch item := item.(type) {
	case *runtimeapi.PodSandboxStats:
		labels = item.GetAttributes().GetLabels()
	case interface {
		GetAttributes() *runtimeapi.ContainerAttributes
	}:
		labels = item.GetAttributes().GetLabels()
	}
	if labels[cri.LabelPodName] == "" || labels[cri.LabelPodNamespace] == "" {
		return nil
	}
	return map[string]string{cri.LabelPodName: labels[cri.LabelPodName], cri.LabelPodNamespace: labels[cri.LabelPodNamespace]}
}

// mayRepeat is false if the items' own names show that none is a duplicate.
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

// deadDuplicates marks the items to drop, and returns the entries to report.
func (x *Index) deadDuplicates(items []proto.Message, reportRestarts bool) (dead []bool, entries []statskey.Entry) {
	opts := statskey.Options{KeepLiveUIDs: true}
	positions := make([]int, len(items))
	for i := range positions {
		positions[i] = i
	}
	view := func(i int) statskey.Entry { return x.entry(items[i], opts) }
	kept, dropped := statskey.Dedupe(positions, view, opts)
	current := map[podID]bool{}
	for _, i := range kept {
		current[podOf(view(i))] = true
	}
	dead = make([]bool, len(items))
	for _, d := range dropped {
		dead[d.Value] = d.Reason == statskey.Terminated
		e := view(d.Value)
		podWasReplaced := !current[podOf(e)]
		if dead[d.Value] && (podWasReplaced || reportRestarts) {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, func(a, b statskey.Entry) int { return strings.Compare(a.ID, b.ID) })
	return dead, entries
}
