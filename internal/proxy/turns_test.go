//go:build go1.25

package proxy

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func TestOnlyListingsOfTheWholeNodeTakeTurns(t *testing.T) {
	const callers, delay = 32, 100 * time.Millisecond
	for name, tc := range map[string]struct {
		filter *runtimeapi.ContainerFilter
		want   time.Duration
	}{
		"every container": {nil, callers / maxListings * delay},
		"those that run":  {&runtimeapi.ContainerFilter{State: &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING}}, callers / maxListings * delay},
		"those of a pod":  {&runtimeapi.ContainerFilter{LabelSelector: map[string]string{"io.kubernetes.pod.uid": "u"}}, delay},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, fake := withFake(t, crikit.Options{DisableTimeCorrection: true})
				fake.Inject(lifecycletest.Fault{Method: "ListContainers", Delay: delay})
				start := time.Now()
				var calls sync.WaitGroup
				for range callers {
					calls.Go(func() {
						if _, err := r.client.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{Filter: tc.filter}); err != nil {
							t.Error(err)
						}
					})
				}
				calls.Wait()
				if took := time.Since(start); took != tc.want {
					t.Errorf("the listings took %v, want %v", took, tc.want)
				}
			})
		})
	}
}

func TestListingsThatHangHoldUpOthersOnlyForATurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, fake := withFake(t, crikit.Options{})
		list := func(ctx context.Context) error {
			return errOf(r.client.ListContainers(ctx, &runtimeapi.ListContainersRequest{}))
		}
		fake.Inject(lifecycletest.Fault{Method: "ListContainers", Delay: time.Hour, Times: maxListings})
		for range maxListings {
			go func() { _ = list(t.Context()) }() // It ends with the test.
		}
		synctest.Wait()

		start := time.Now()
		r.ok(errOf(r.client.ListPodSandbox(t.Context(), &runtimeapi.ListPodSandboxRequest{})))
		if took := time.Since(start); took != 0 {
			t.Errorf("a listing of another kind waited for %v", took)
		}
		impatient, cancel := context.WithTimeout(t.Context(), longestTurn/2)
		defer cancel()
		if err := list(impatient); status.Code(err) != codes.DeadlineExceeded {
			t.Errorf("a caller that left got %v", err)
		}
		r.ok(list(t.Context()))
		if took := time.Since(start); took != longestTurn {
			t.Errorf("the next listing waited for %v", took)
		}
	})
}
