package kubelet_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crikit/crikit/lifecycle"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
)

func (s *Status) Instance() lifecycle.Instance {
	in := lifecycle.Instance{ID: s.ID.ID, Attempt: s.RestartCount, CreatedAt: s.CreatedAt}
	switch s.State {
	case ContainerStateCreated:
		in.State = lifecycle.Created
	case ContainerStateRunning:
		in.State = lifecycle.Running
	case ContainerStateExited:
		in.State = lifecycle.Exited
	}
	return in
}

func SortNewestFirst(statuses []*Status) {
	slices.SortFunc(statuses, lifecycle.NewestFirst((*Status).Instance))
}

func sortByTime(statuses []*Status) {
	slices.SortFunc(statuses, func(a, b *Status) int { return b.CreatedAt.Compare(a.CreatedAt) })
}

// sync restarts the container if the status that sorts first has exited.
func (n *node) sync(sort func([]*Status)) error {
	statuses := n.getPodContainerStatuses()
	if sort(statuses); statuses[0].State != ContainerStateExited {
		return nil
	}
	return n.run(statuses[0].RestartCount + 1)
}

// newStuckNode has attempt 1 exited and attempt 2, which is c2, running.
func newStuckNode(t *testing.T) *node {
	n := newNode(t)
	n.must(n.run(1))
	n.must(n.runtime.Exit("c1", 1))
	n.runtime.StepClock(-time.Hour)
	n.must(n.run(2))
	if err := n.sync(sortByTime); err == nil || !strings.Contains(err.Error(), "is reserved") {
		t.Fatalf("without the patch: %v, want a name conflict", err)
	}
	return n
}

func (n *node) wantRecovery(sort func([]*Status)) {
	n.must(n.sync(sort))
	n.must(n.runtime.Exit("c2", 1))
	n.must(n.sync(sort))
	statuses := n.getPodContainerStatuses()
	if sort(statuses); statuses[0].RestartCount != 3 || !slices.Equal(n.runtime.Live(), []string{statuses[0].ID.ID}) {
		n.Errorf("the latest is %+v and %v are live, want attempt 3 alone", statuses[0], n.runtime.Live())
	}
}

func TestSortPatchCuresAClockStep(t *testing.T) {
	newStuckNode(t).wantRecovery(SortNewestFirst)
}

func TestWrapperCuresAClockStep(t *testing.T) {
	n := newStuckNode(t)
	var events []string
	logEvent := func(_ context.Context, e lifecyclecri.Event) { events = append(events, e.ID) }
	remoteRuntimeService := n.runtimeService

	runtimeService, closer, err := lifecyclecri.WrapRuntime(remoteRuntimeService, lifecyclecri.Options{OnEvent: logEvent})
	n.must(err)
	defer closer.Close()

	n.runtimeService = runtimeService
	n.wantRecovery(sortByTime)
	if !slices.Equal(events, []string{"c1"}) {
		t.Errorf("events for %v, want one for c1", events)
	}
}
