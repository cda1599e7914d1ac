package lifecyclecri_test

import (
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
)

func TestContainerViews(t *testing.T) {
	metadata := &runtimeapi.ContainerMetadata{Attempt: 3}
	for state, is := range map[runtimeapi.ContainerState]lifecycle.State{
		runtimeapi.ContainerState_CONTAINER_CREATED: lifecycle.Created,
		runtimeapi.ContainerState_CONTAINER_RUNNING: lifecycle.Running,
		runtimeapi.ContainerState_CONTAINER_EXITED:  lifecycle.Exited,
		runtimeapi.ContainerState_CONTAINER_UNKNOWN: lifecycle.Unknown,
		99: lifecycle.Unknown,
	} {
		want := lifecycle.Instance{ID: "c1", Attempt: 3, State: is, CreatedAt: time.Unix(0, 5)}
		listed := lifecyclecri.Container(&runtimeapi.Container{Id: "c1", Metadata: metadata, State: state, CreatedAt: 5})
		status := lifecyclecri.ContainerStatus(&runtimeapi.ContainerStatus{Id: "c1", Metadata: metadata, State: state, CreatedAt: 5})
		if listed != want || status != want {
			t.Errorf("%v: listed %+v, status %+v; want %+v", state, listed, status, want)
		}
	}
}

func TestSandboxViews(t *testing.T) {
	metadata := &runtimeapi.PodSandboxMetadata{Attempt: 3}
	for state, is := range map[runtimeapi.PodSandboxState]lifecycle.State{
		runtimeapi.PodSandboxState_SANDBOX_READY:    lifecycle.Running,
		runtimeapi.PodSandboxState_SANDBOX_NOTREADY: lifecycle.Unknown,
	} {
		want := lifecycle.Instance{ID: "s1", Attempt: 3, State: is}
		listed := lifecyclecri.Sandbox(&runtimeapi.PodSandbox{Id: "s1", Metadata: metadata, State: state, CreatedAt: -1})
		status := lifecyclecri.SandboxStatus(&runtimeapi.PodSandboxStatus{Id: "s1", Metadata: metadata, State: state})
		if listed != want || status != want {
			t.Errorf("%v: listed %+v, status %+v; want %+v", state, listed, status, want)
		}
	}
}

func TestViewOfNilIsUnknown(t *testing.T) {
	for _, got := range []lifecycle.Instance{
		lifecyclecri.Container(nil), lifecyclecri.ContainerStatus(nil), lifecyclecri.Sandbox(nil), lifecyclecri.SandboxStatus(nil),
	} {
		if got != (lifecycle.Instance{}) {
			t.Errorf("got %+v, want the zero Instance", got)
		}
	}
}
