package times

import (
	"context"
	"slices"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
)

// A record's corrected time depends on its later attempts, which most answers
// lack. This file finds them, at no cost to the runtime where it can.

// maxPodLookups is the most pods that one answer is completed for by lookups.
// An answer that needs more keeps the runtime's times for those pods: a lookup
// for each, or a whole listing, would burden a large node on every such call.
const maxPodLookups = 8

// complete returns all the records of the pods in an answer. It leaves out a
// pod whose records cannot be had.
func (f *Fix) complete(ctx context.Context, call *cri.Call, answer cri.Pods) cri.Pods {
	pods := make(cri.Pods, len(answer))
	var missing []string
	for uid, given := range answer {
		if uid == "" {
			continue
		}
		if records, ok := f.node.MemoryOf(given[0]).Covering(uid, given); ok {
			pods[uid] = merge(records, given)
		} else {
			missing = append(missing, uid)
		}
	}
	if len(missing) > maxPodLookups {
		return pods
	}
	for _, uid := range missing {
		if records, ok := f.listPod(ctx, call, answer[uid][0]); ok {
			pods[uid] = merge(records, answer[uid])
		}
	}
	return pods
}

// listPod looks up the records of r's kind in r's pod, and remembers them.
func (f *Fix) listPod(ctx context.Context, call *cri.Call, r cri.Record) ([]cri.Record, bool) {
	var listing cri.Pods
	var ok bool
	if r.IsSandbox {
		var items []*runtimeapi.PodSandbox
		items, ok = call.ListSandboxes(ctx, r, &runtimeapi.PodSandboxFilter{LabelSelector: cri.PodSelector(r.UID)})
		listing = cri.Group(items, cri.Sandbox)
	} else {
		var items []*runtimeapi.Container
		items, ok = call.ListContainers(ctx, r, &runtimeapi.ContainerFilter{LabelSelector: cri.PodSelector(r.UID)})
		listing = cri.Group(items, cri.Container)
	}
	if ok {
		f.node.MemoryOf(r).Learn(call.Began, cri.Scope{Pod: r.UID}, listing)
	}
	return listing[r.UID], ok
}

// merge adds to a pod's records what an answer knows better: the time of one
// that is listed without, and one that has been removed since.
func merge(records, given []cri.Record) []cri.Record {
	for _, r := range given {
		listed, ok := cri.Find(records, r.ID)
		addsTime := listed.CreatedAt <= 0 && r.CreatedAt > 0
		if !ok || addsTime {
			records = slices.DeleteFunc(slices.Clone(records), func(old cri.Record) bool { return old.ID == r.ID })
			records = append(records, r)
		}
	}
	return records
}

// completeSandbox is complete for all the containers of one sandbox, given the
// sandboxes of its pod. Their later attempts can only be among them or in a
// later sandbox, whose status the kubelet reads first.
func (f *Fix) completeSandbox(ctx context.Context, call *cri.Call, sandbox cri.Record, sandboxes, given []cri.Record) cri.Pods {
	answer := cri.Group(given, func(r cri.Record) cri.Record { return r })
	_, listed := f.node.Containers.Covering(sandbox.UID, given)
	if listed || len(sandboxes) == 0 || len(answer[sandbox.UID]) == 0 {
		return f.complete(ctx, call, answer)
	}
	for _, other := range sandboxes {
		if other.ID == sandbox.ID || other.Attempt < sandbox.Attempt {
			continue
		}
		later, ok := f.node.InSandbox.Pod(other.ID)
		if !ok {
			return f.complete(ctx, call, answer)
		}
		given = slices.Concat(given, later)
	}
	return cri.Pods{sandbox.UID: given}
}
