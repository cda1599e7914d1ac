package lifecyclecri_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
	"github.com/crikit/crikit/lifecycle/terminate"
)

// The test's own process plays the container, and is never signalled.
func TestFindProcess(t *testing.T) {
	cgroups, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		t.Fatal(err)
	}
	ownID, ownInfo := strings.TrimSpace(string(cgroups)), fmt.Sprintf(`{"pid": %d, "other": {}}`, os.Getpid())
	status := func(id string, state runtimeapi.ContainerState, info string) *runtimeapi.ContainerStatusResponse {
		return &runtimeapi.ContainerStatusResponse{Status: &runtimeapi.ContainerStatus{Id: id, State: state}, Info: map[string]string{"info": info}}
	}
	const running = runtimeapi.ContainerState_CONTAINER_RUNNING

	want, err := terminate.FindProcess(os.Getpid(), 0)
	if err != nil {
		t.Fatal(err)
	}
	if p, err := lifecyclecri.FindProcess(status(ownID, running, ownInfo)); err != nil || p.StartTime() != want.StartTime() {
		t.Errorf("got %v, %v; want the test's own process", p, err)
	}

	for _, tc := range []struct {
		resp *runtimeapi.ContainerStatusResponse
		is   error
		text string
	}{
		{nil, lifecycle.ErrInvalid, "names no container"},
		{status(ownID, runtimeapi.ContainerState_CONTAINER_EXITED, ownInfo), os.ErrProcessDone, "already finished"},
		{status(ownID, running, ""), lifecycle.ErrInvalid, "not verbose"},
		{status(ownID, running, `{"pid": "7"}`), lifecycle.ErrInvalid, "verbose status"},
		{status(ownID, runtimeapi.ContainerState_CONTAINER_UNKNOWN, `{}`), lifecycle.ErrInvalid, "unknown, with PID 0"},
		{status(ownID, running, `{"pid": -1}`), lifecycle.ErrInvalid, "PID -1"},
		{status(ownID, running, `{"pid": 1}`), lifecycle.ErrInvalid, "PID 1"},
		{status(ownID, running, `{"pid": 4194304}`), os.ErrNotExist, "not in this PID namespace"},
		{status("another-container", running, ownInfo), nil, "not in the container's cgroup"},
	} {
		p, err := lifecyclecri.FindProcess(tc.resp)
		if p != nil || err == nil || !strings.Contains(err.Error(), tc.text) || tc.is != nil && !errors.Is(err, tc.is) {
			t.Errorf("%v: got %v, %v; want an error with %q", tc.resp, p, err, tc.text)
		}
		if errors.Is(err, os.ErrProcessDone) && !errors.Is(tc.is, os.ErrProcessDone) {
			t.Errorf("%v: a container that may be alive is reported as done", tc.resp)
		}
	}
}
