//go:build go1.25

package statskeycri_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
	"github.com/crikit/crikit/statskey/statskeycri"
)

func TestHungListingLeavesTheCallerTime(t *testing.T) {
	for _, tt := range []struct{ deadline, option, want time.Duration }{
		{2 * time.Minute, 0, 5 * time.Second},
		{2 * time.Minute, time.Second, time.Second},
		{4 * time.Second, 0, 2 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := newNode()
			n.replaced()
			n.Inject(lifecycletest.Fault{Method: "ListContainers", Delay: time.Hour})
			ctx, cancel := context.WithTimeout(t.Context(), tt.deadline)
			defer cancel()
			stats := &runtimeapi.ListContainerStatsResponse{Stats: n.containerStats()}
			start := time.Now()
			resp, err := unary(ctx, n, statskeycri.Options{ListTimeout: tt.option}, service+"ListContainerStats", stats, nil)
			if took := time.Since(start); resp != stats || err != nil || took != tt.want {
				t.Errorf("%+v: got %v, %v after %v", tt, resp, err, took)
			}
		})
	}
}
