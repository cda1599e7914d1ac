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
// They first choose one UID for each pod name, so that a pod's figures never mix
// the old pod with the new, and then one entry for each of its containers. They
// prefer a running container to a terminated one, and then the higher attempt.
// Creation times decide last, because the clock can step back.
//
// No value is changed. Those that are kept have their real UID, and the others are
// returned too, each with a [Reason]. A value that is not a Kubernetes container is
// always kept.
//
// The default options suit a metrics collector. Set [Options.KeepLiveUIDs] for
// stats that the kubelet's eviction manager reads, because it evicts a pod without
// stats first.
//
// Package statskeycri has view functions for CRI messages, and a wrapper for the
// kubelet's runtime service.
package statskey
