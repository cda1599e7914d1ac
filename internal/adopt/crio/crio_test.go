//go:build go1.25

package crio_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/reservation"
)

const (
	podName   = "k8s_web_default_web-uid_0"
	infraName = "k8s_POD_web_default_web-uid_0"
	appName   = "k8s_app_web_default_web-uid_0"
)

var web = lifecycletest.Pod{Name: "web"}

type fixture struct {
	*Server
	t *testing.T
}

func withServer(t *testing.T, test func(t *testing.T, s fixture)) {
	synctest.Test(t, func(t *testing.T) {
		s := fixture{&Server{storage: map[string]*record{}, stalls: map[string]int{}}, t}
		s.ok(s.initNames())
		test(t, s)
		s.ok(s.Shutdown())
	})
}

func (s fixture) ok(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s fixture) run() (string, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Minute)
	defer cancel()
	resp, err := s.RunPodSandbox(ctx, web.RunRequest(0))
	return resp.GetPodSandboxId(), err
}

func (s fixture) create() (string, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Minute)
	defer cancel()
	resp, err := s.CreateContainer(ctx, web.CreateRequest("id1", "app", 0))
	return resp.GetContainerId(), err
}

func (s fixture) wantID(want string, call func() (string, error)) {
	s.t.Helper()
	if got, err := call(); got != want || err != nil {
		s.t.Fatalf("got %q, %v; want %s", got, err, want)
	}
}

func (s fixture) wantConflict(text string) {
	s.t.Helper()
	if _, err := s.create(); status.Code(err) != codes.AlreadyExists || !strings.Contains(err.Error(), text) {
		s.t.Fatalf("got %v, want a conflict with %q", err, text)
	}
}

func (s fixture) listed(id string) (listed bool) {
	s.update(id, func(r *record) { listed = r.listed })
	return listed
}

// wantNames checks the registries, and that storage agrees with them.
func (s fixture) wantNames(want ...string) {
	s.t.Helper()
	var got, stored []string
	for _, h := range append(s.podNames.List(), s.ctrNames.List()...) {
		got = append(got, h.Name+" "+h.ID)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.storage {
		if stored = append(stored, r.name+" "+r.id); r.infraName != "" {
			stored = append(stored, r.infraName+" "+r.id)
		}
	}
	slices.Sort(got)
	slices.Sort(stored)
	slices.Sort(want)
	if !slices.Equal(got, want) || !slices.Equal(stored, want) {
		s.t.Fatalf("registered %q and stored %q, want %q", got, stored, want)
	}
}

func TestTakeoverAndRemoval(t *testing.T) {
	withServer(t, func(t *testing.T, s fixture) {
		s.wantID("id1", s.run)
		s.wantID("id2", s.create)
		s.setState("id2", reservation.Running)
		s.ok(s.handleStart("id2"))
		s.wantConflict("(running")
		s.ok(s.handleExit("id2")) // false: only a query failed
		s.wantConflict("running after all")
		s.setState("id2", reservation.Exited)
		s.wantID("id5", s.create)
		s.ok(s.removeContainer(t.Context(), "id2")) // late
		s.wantNames(podName+" id1", infraName+" id1", appName+" id5")

		s.wantID("id1", s.run)
		s.ok(s.stopPodSandbox(t.Context(), "id1"))
		s.wantID("id7", s.run)
		s.wantNames(podName+" id7", infraName+" id7")
		s.ok(s.removeSandbox(t.Context(), "id7"))
		s.wantNames()
	})
}

func TestRetryCollectsASlowCreation(t *testing.T) {
	withServer(t, func(t *testing.T, s fixture) {
		s.slow = 150 * time.Second
		go func() { _, _ = s.create() }()
		time.Sleep(130 * time.Second)
		s.wantID("id1", s.create)
		if !s.listed("id1") || s.stalls["container storage creation"] != 1 {
			t.Errorf("listed: %v; stalls: %v", s.listed("id1"), s.stalls)
		}
		s.wantNames(appName + " id1")
	})
}

func TestFailedAndUncollectedSandboxesAreUndone(t *testing.T) {
	withServer(t, func(t *testing.T, s fixture) {
		s.failWith = errors.New("no network")
		if _, err := s.run(); !errors.Is(err, s.failWith) {
			t.Fatalf("got %v", err)
		}
		s.wantNames()

		s.failWith, s.slow = nil, 150*time.Second
		if _, err := s.run(); !errors.Is(err, context.DeadlineExceeded) || s.listed("id2") {
			t.Fatalf("got %v, want a time-out and a hidden sandbox", err)
		}
		time.Sleep(time.Hour)
		s.wantNames()

		_, _ = s.run()
		s.ok(s.Shutdown())
		s.wantNames()
	})
}

func TestCheckpointKeepsItsID(t *testing.T) {
	withServer(t, func(t *testing.T, s fixture) {
		s.failWith = errors.New("bad archive")
		if err := s.restoreContainer(t.Context(), appName, "old"); !errors.Is(err, s.failWith) {
			t.Fatalf("got %v", err)
		}
		s.wantNames()

		s.failWith = nil
		s.ok(s.ctrNames.Restore(t.Context(), reservation.Holder{Name: appName, ID: "old", State: reservation.Exited}))
		s.ok(s.restoreContainer(t.Context(), appName, "old"))
		s.wantConflict(`"old" (running`)
	})
}

func TestRestartKeepsTheLiveRecord(t *testing.T) {
	for _, order := range [][]string{{"live", "dead"}, {"dead", "live"}} {
		withServer(t, func(t *testing.T, s fixture) {
			s.storage["sb"] = &record{id: "sb", name: podName, infraName: infraName}
			s.storage["live"] = &record{id: "live", name: appName, state: reservation.Running, createdAt: time.Unix(1, 0)}
			s.storage["dead"] = &record{id: "dead", name: appName, state: reservation.Exited, createdAt: time.Unix(2, 0)}
			s.loadSandbox(t.Context(), s.storage["sb"])
			for _, id := range order {
				s.loadContainer(t.Context(), s.storage[id])
			}
			if id, _ := s.ContainerIDForName(appName); id != "live" || len(s.log) != 1 || !strings.HasPrefix(s.log[0], "clash") {
				t.Errorf("holder %q, log %q", id, s.log)
			}
			s.wantNames(podName+" sb", infraName+" sb", appName+" live", appName+" dead")
		})
	}
}
