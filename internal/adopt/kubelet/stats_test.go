package kubelet_test

import (
	"slices"
	"testing"
	"time"

	"github.com/crikit/crikit/statskey"
)

// Stand-ins for the types of the kubelet's stats summary.
type (
	Time         struct{ time.Time }
	PodReference struct{ Name, Namespace, UID string }
	PodStats     struct {
		PodRef    PodReference
		StartTime Time
	}
)

func uniquePods(pods []PodStats, terminated func(UID) bool) []PodStats {
	kept, _ := statskey.Dedupe(pods, func(p PodStats) statskey.Entry {
		e := statskey.Entry{
			Key: statskey.Key{Namespace: p.PodRef.Namespace, Pod: p.PodRef.Name},
			UID: p.PodRef.UID, CreatedAt: p.StartTime.Time,
		}
		if terminated(UID(p.PodRef.UID)) {
			e.PodState = statskey.Exited
		}
		return e
	}, statskey.Options{})
	return kept
}

func TestDedupePatchKeepsOnePodOfAName(t *testing.T) {
	pod := func(name, uid string, started int64) PodStats {
		return PodStats{PodReference{name, "default", uid}, Time{time.Unix(started, 0)}}
	}
	// The old web-0 is dated after its successor, and db-0 is there twice.
	pods := []PodStats{pod("web-0", "old", 200), pod("web-0", "new", 100), pod("db-0", "u3", 100), pod("db-0", "u3", 100)}
	if got := uniquePods(pods, func(uid UID) bool { return uid == "old" }); !slices.Equal(got, pods[1:3]) {
		t.Errorf("kept %v, want %v", got, pods[1:3])
	}
}
