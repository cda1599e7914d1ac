// Package statskey keeps one stats entry for each container, so that a
// metrics endpoint has one series for it.
//
// A pod that is recreated under the same name leaves two entries that differ
// only in the pod's UID, and a restarted container leaves two under one UID.
// Series are labelled by namespace, pod and container, so both give the same
// series twice, and a Prometheus registry answers the scrape with a 500.
//
// [Dedupe] and [DedupeMap] work on your own type. A view function tells them
// what you know of each value, as an [Entry]:
//
//	kept, dropped := statskey.Dedupe(samples, func(s sample) statskey.Entry {
//		key, uid := statskey.FromLabels(s.labels)
//		return statskey.Entry{Key: key, UID: uid, ID: s.id, State: s.state}
//	}, statskey.Options{})
//
// For each pod name they choose one UID first, so that a pod's figures never
// mix two incarnations, and then one entry for each of its containers. Live
// beats terminated, attempts are compared only within a UID, and the clock
// decides only when nothing else can. Values are never changed: survivors keep
// their real UID, and the rest come back whole, each with a [Reason]. What is
// not a Kubernetes container passes through.
//
// The default suits a collector. Whatever feeds the kubelet's eviction needs
// [Options.KeepLiveUIDs], because a pod without stats is evicted first.
//
// Package statskeycri has the views for CRI messages, and gRPC interceptors.
package statskey
