// Package series reads the samples of a node's metrics, and finds the series
// that one scrape has twice.
package series

import (
	"hash/maphash"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/crikit/crikit/internal/doctor/evidence"
)

var (
	// The kubelet's and cAdvisor's metrics about pods. Other exporters, such as
	// kube-state-metrics, use the same labels, but their repeats are not the node's.
	nodeMetric = regexp.MustCompile(`^(kubelet_container|pod_(cpu|memory|swap)|container_(blkio|cpu|file|fs|last|memory|network|oom|` +
		`pressure|processes|sockets|spec|start|swap|tasks|threads|ulimits))(_\w+)?$`)
	// Copied from Prometheus's pages, the value can be on a line of its own.
	sample = regexp.MustCompile(`^(\w+)\{(.*)\}(?:\s+\S+(?:\s+(\d+))?)?$`)
	value  = regexp.MustCompile(`^\W*\d[\d.e+]*\W*$`)
	podUID = regexp.MustCompile(`pod([0-9a-f]{8}[0-9a-f_-]{24,28})`) // in a cgroup's path
	label  = regexp.MustCompile(`(\w+)="((?:[^"\\]|\\.)*)"`)
)

// Subject returns the pod and the container of a series, if it is a node's.
func Subject(metric string, labels map[string]string) (pod evidence.Pod, container string, ok bool) {
	if _, named := labels["container"]; !named {
		labels["container"] = "" // as for a pod's own series
	}
	pod, container = evidence.FromLabels(labels)
	return pod, container, pod.Name != "" && nodeMetric.MatchString(metric)
}

const (
	// scrapeGap is the least time between two scrapes. In one scrape the samples
	// of two cgroups can be some seconds apart, since each has its own time.
	scrapeGap = 10 * time.Second
	// maxSeries bounds what is remembered of one metric. A node has some thousands.
	maxSeries = 50_000
)

// Reader reads the samples of one file into a set.
type Reader struct {
	Set *evidence.Set

	metric string
	seed   maphash.Seed
	seen   map[uint64]seen // by the hash of the labels
}

type seen struct {
	cgroup uint64 // the hash of the labels that tell cgroups apart
	name   uint64 // the hash of the container's ID
	uid    string // of the pod, if the cgroup's path is given
	millis int64
}

// End says that the next sample is of another scrape.
func (r *Reader) End() { r.metric, r.seen = "", nil }

// Read reports whether a line is a sample.
func (r *Reader) Read(line string) bool {
	m := sample.FindStringSubmatch(line)
	if m == nil {
		return r.metric != "" && value.MatchString(line)
	}
	// A scrape has each metric's samples together.
	if m[1] != r.metric || len(r.seen) == maxSeries {
		r.metric, r.seed, r.seen = m[1], maphash.MakeSeed(), map[uint64]seen{}
	}
	if !nodeMetric.MatchString(r.metric) {
		return true
	}
	labels := map[string]string{}
	var key, cgroupKey uint64 // sums, so that the order of labels plays no part
	for _, pair := range label.FindAllStringSubmatch(m[2], 100) {
		labels[pair[1]] = pair[2]
		if hash := maphash.String(r.seed, pair[0]); pair[1] == "id" || pair[1] == "name" || pair[1] == "image" {
			cgroupKey += hash
		} else {
			key += hash
		}
	}
	pod, container, ok := Subject(r.metric, labels)
	if !ok {
		return true
	}
	r.Set.Scraped = true
	// cAdvisor's series differ by cgroup, which a sum by container ignores. Those
	// with no container are the pod's and its sandbox's, and are no repeat.
	if container == "" {
		key += cgroupKey
	}
	now := seen{cgroup: cgroupKey, name: maphash.String(r.seed, labels["name"])}
	if m := podUID.FindStringSubmatch(labels["id"]); m != nil {
		now.uid = strings.Clone(strings.ReplaceAll(m[1], "_", "-"))
	}
	now.millis, _ = strconv.ParseInt(m[3], 10, 64) // A sample may have no time.
	before, repeated := r.seen[key]
	r.seen[key] = now
	kind := evidence.SeriesRepeated
	switch {
	case !repeated:
		return true
	case now.cgroup == before.cgroup && now.millis-before.millis >= scrapeGap.Milliseconds():
		return true
	case now.cgroup != before.cgroup && now.name == before.name:
		kind = evidence.CgroupsNested
	case now.uid != before.uid:
		// These are two pods of one name.
	case labels["job"] != "" || labels["instance"] != "":
		// Prometheus adds these labels, so this is the result of a query. After a
		// container's restart that has the old attempt too, for some minutes.
		return true
	default:
		pod.UID = now.uid
	}
	r.Set.AddSign(evidence.Sign{Kind: kind, Pod: pod, Container: container, Attempt: evidence.NoAttempt})
	return true
}
