package lifecycletest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// record is what the kubelet reads of a container or a sandbox at one time.
type record struct {
	id     string
	fields map[string]string // printed, by name
	reread func(id string) record
}

func (tr *trial) record(id string) record {
	status, item := tr.status(id), tr.listed(id, nil)
	// A runtime may answer these from indexes of their own.
	tr.listed(id, &runtimeapi.ContainerFilter{LabelSelector: tr.podLabels()})
	tr.listed(id, &runtimeapi.ContainerFilter{PodSandboxId: item.GetPodSandboxId()})
	return record{id: id, reread: tr.record, fields: map[string]string{
		"State":               status.GetState().String(),
		"Metadata":            status.GetMetadata().String(),
		"CreatedAt":           fmt.Sprint(status.GetCreatedAt()),
		"StartedAt":           fmt.Sprint(status.GetStartedAt()),
		"FinishedAt":          fmt.Sprint(status.GetFinishedAt()),
		"ExitCode":            fmt.Sprint(status.GetExitCode()),
		"Reason":              status.GetReason(),
		"Image":               status.GetImage().GetImage(),
		"ImageRef":            status.GetImageRef(),
		"LogPath":             status.GetLogPath(),
		"Labels":              fmt.Sprint(status.GetLabels()),
		"Annotations":         fmt.Sprint(status.GetAnnotations()),
		"listed State":        item.GetState().String(),
		"listed Metadata":     item.GetMetadata().String(),
		"listed CreatedAt":    distance(item.GetCreatedAt(), status.GetCreatedAt()),
		"listed PodSandboxId": item.GetPodSandboxId(),
		"listed Labels":       fmt.Sprint(item.GetLabels()),
		"listed ImageRef":     item.GetImageRef(),
		"listed Annotations":  fmt.Sprint(item.GetAnnotations()),
	}}
}

func (tr *trial) sandboxRecord(id string) record {
	status, item := tr.sandboxStatus(id), find(tr, id, tr.listSandboxes(nil))
	find(tr, id, tr.listSandboxes(&runtimeapi.PodSandboxFilter{LabelSelector: map[string]string{labelPodUID: item.GetMetadata().GetUid()}}))
	r := record{id: id, reread: tr.sandboxRecord, fields: map[string]string{
		"State":              status.GetState().String(),
		"Metadata":           status.GetMetadata().String(),
		"CreatedAt":          fmt.Sprint(status.GetCreatedAt()),
		"Labels":             fmt.Sprint(status.GetLabels()),
		"Annotations":        fmt.Sprint(status.GetAnnotations()),
		"listed State":       item.GetState().String(),
		"listed Metadata":    item.GetMetadata().String(),
		"listed CreatedAt":   distance(item.GetCreatedAt(), status.GetCreatedAt()),
		"listed Labels":      fmt.Sprint(item.GetLabels()),
		"listed Annotations": fmt.Sprint(item.GetAnnotations()),
	}}
	// The kubelet replaces a ready sandbox if either of these is lost.
	if status.GetState() == sandboxReady {
		r.fields["IP"] = status.GetNetwork().GetIp()
		r.fields["network namespace"] = status.GetLinux().GetNamespaces().GetOptions().GetNetwork().String()
	}
	return r
}

// distance leaves out fractions of a second, by which CRI-O's listed times move
// when it restarts.
func distance(listed, status int64) string {
	return time.Duration(listed-status).Truncate(time.Second).String() + " from its status"
}

// requireUnchanged reads each record again, and names every field that differs.
func (tr *trial) requireUnchanged(when string, records ...record) {
	if tr.err != nil {
		return
	}
	var changes []error
	for _, before := range records {
		after := before.reread(before.id)
		if tr.err != nil {
			tr.err = fmt.Errorf("%s: %w", when, tr.err)
			return
		}
		for _, name := range slices.Sorted(maps.Keys(before.fields)) {
			if was, is := before.fields[name], after.fields[name]; was != is {
				changes = append(changes, fmt.Errorf("%s, the %s of %s changed from %q to %q", when, name, before.id, was, is))
			}
		}
	}
	tr.err = errors.Join(changes...)
}
