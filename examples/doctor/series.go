package main

import "regexp"

var (
	sample = regexp.MustCompile(`^([a-zA-Z_:][\w:]*\{.*\}) \S+( -?\d+)?$`)
	label  = regexp.MustCompile(`(\w+)="((?:[^"\\]|\\.)*)"`)
)

// scrape is a run of samples from the kubelet's metrics, which reports of
// duplicate series quote beside crictl's output.
type scrape struct {
	*listing
	seen map[string]bool
}

// readSeries reads a line if it is a sample of a pod, and records the pod if the
// series was seen before.
func (p *parser) readSeries(line string) bool {
	m := sample.FindStringSubmatch(line)
	if m == nil {
		return false
	}
	labels := map[string]string{"container": ""}
	for _, pair := range label.FindAllStringSubmatch(m[1], -1) {
		labels[pair[1]] = pair[2]
	}
	pod := fromLabels(labels)
	if pod.pod == "" {
		return true
	}
	if p.scrape == nil {
		l := &listing{kind: series}
		p.add(l)
		p.scrape = &scrape{l, map[string]bool{}}
	}
	if p.scrape.seen[m[1]] {
		p.scrape.records = append(p.scrape.records, &record{podRef: pod})
	}
	p.scrape.seen[m[1]] = true
	return true
}
