package crikit_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/crikit/crikit"
)

func TestEventIsOneLineWhateverItsText(t *testing.T) {
	e := crikit.Event{Kind: crikit.EventNameConflict, Pod: "a b=c", ID: "c1", Err: errors.New("two\nlines"), ReportOnly: true}
	if got, want := e.String(), `name_conflict pod="a b=c" attempt=0 id=c1 error="two\nlines" report_only=true`; got != want {
		t.Errorf("String() = %s, want %s", got, want)
	}
	var log strings.Builder
	slog.New(slog.NewJSONHandler(&log, nil)).Info("", "event", e)
	if want := `"event":{"kind":"name_conflict","pod":"a b=c","attempt":0,"id":"c1","error":"two\nlines","report_only":true}`; !strings.Contains(log.String(), want) {
		t.Errorf("logged %s, want %s", &log, want)
	}
}

// The values are the labels of users' metrics.
func TestKindsKeepTheirValues(t *testing.T) {
	for kind, want := range map[crikit.EventKind]string{
		crikit.EventLookupFailed:      "lookup_failed",
		crikit.EventTimeCorrected:     "time_corrected",
		crikit.EventStatusRefreshed:   "status_refreshed",
		crikit.EventUnknownStopped:    "unknown_stopped",
		crikit.EventUnknownStopFailed: "unknown_stop_failed",
		crikit.EventRetryJoined:       "retry_joined",
		crikit.EventCreationHidden:    "creation_hidden",
		crikit.EventCreationTimedOut:  "creation_timed_out",
		crikit.EventCreationPanicked:  "creation_panicked",
		crikit.EventNameConflict:      "name_conflict",
		crikit.EventExitedRemoved:     "exited_removed",
		crikit.EventRemovalFailed:     "removal_failed",
		crikit.EventDuplicateFound:    "duplicate_found",
		crikit.EventDuplicateRefused:  "duplicate_refused",
		crikit.EventStopHeld:          "stop_held",
		crikit.EventStatsDropped:      "stats_dropped",
		crikit.EventCreationDiscarded: "creation_discarded",
		crikit.EventCreationFailed:    "creation_failed",
		crikit.EventLogLinkLost:       "log_link_lost",
		crikit.EventExitMissed:        "exit_missed",
	} {
		if string(kind) != want {
			t.Errorf("the kind %s has become %s", want, kind)
		}
	}
}
