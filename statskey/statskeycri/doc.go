// Package statskeycri applies package statskey to CRI stats and metrics.
//
// A kubelet calls [WrapRuntime], so that two running instances of a container do
// not make its /metrics fail.
//
// CRI stats carry no state, and sandbox metrics only IDs, so they cannot rank
// themselves. An [Index] joins them with the runtime's listings. A collector
// fetches the stats, then the listings, and keeps one entry for each series:
//
//	index := statskeycri.NewIndex(sandboxes.Items, containers.Containers)
//	kept, dropped := index.ContainerStats(resp.Stats, statskey.Options{})
//
// An [Interceptor] does the join inside a runtime or a proxy. The kubelet's
// eviction reads through it, so it drops only dead duplicates, and leaves every
// entry that may be running: collapsing two live UIDs is for a collector alone.
// When a listing fails it passes the stats on as they came.
package statskeycri
