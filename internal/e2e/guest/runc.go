//go:build linux

package guest

import (
	"os"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	faultyRuncPath = "/usr/local/sbin/runc-faulty"
	faultDir       = "/run/fault/"
)

// faultyRunc is what both runtimes run in place of runc.
const faultyRunc = `#!/bin/sh
PATH=/usr/sbin:/usr/bin
faults=` + faultDir + `
for id; do :; done
case " $* " in
*" create "*)
	[ ! -p $faults/hold-create ] || cat $faults/hold-create >/dev/null
	[ ! -e $faults/slow-create ] || sleep "$(cat $faults/slow-create)" ;;
*" delete "*) [ ! -e $faults/fail-delete ] || { echo "injected delete failure" >&2; exit 1; } ;;
*" state "*)
	[ ! -e "$faults/fail-state-$id" ] || { echo "injected state failure" >&2; exit 1; }
	[ ! -e "$faults/unknown-$id" ] || { runc "$@" | sed 's/"status": "running"/"status": "creating"/'; exit; } ;;
esac
exec runc "$@"
`

// RuncFault makes runc misbehave until lift is called or the test ends:
//
//	slow-create     "runc create" takes the seconds in text longer
//	fail-delete     "runc delete" fails
//	fail-state-ID   "runc state" fails for that container
//	unknown-ID      "runc state" says that the running container is being created
//
// CRI-O runs "runc create" in CreateContainer, and containerd in StartContainer.
// Both run it in RunPodSandbox if the sandbox has a process.
func RuncFault(t testing.TB, name, text string) (lift func()) {
	t.Helper()
	Require(t)
	writeFile(t, faultDir+name, text)
	lift = func() { _ = os.Remove(faultDir + name) }
	t.Cleanup(lift)
	return lift
}

// Unlisted returns the IDs of the containers and sandboxes that runc has and the
// runtime does not list.
func (r *Runtime) Unlisted(t testing.TB) []string {
	t.Helper()
	containers, err := r.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{})
	if err != nil {
		t.Fatal(err)
	}
	sandboxes, err := r.ListPodSandbox(t.Context(), &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		t.Fatal(err)
	}
	listed := map[string]bool{}
	for _, c := range containers.Containers {
		listed[c.Id] = true
	}
	for _, s := range sandboxes.Items {
		listed[s.Id] = true
	}
	root := "/run/containerd/runc/k8s.io"
	if OnCRIO() {
		root = "/run/runc"
	}
	var unlisted []string
	entries, _ := os.ReadDir(root) // It does not exist until runc has run.
	for _, entry := range entries {
		if !listed[entry.Name()] {
			unlisted = append(unlisted, entry.Name())
		}
	}
	return unlisted
}
