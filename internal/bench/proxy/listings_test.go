package proxy

import (
	"errors"
	"os/exec"
	"sync"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// BenchmarkProxyListings is the peak resident memory of examples/proxy when it
// gets 32 listings of 5,000 containers at once. The peer gets as many in turn.
func BenchmarkProxyListings(b *testing.B) {
	const listings = 32
	program := b.TempDir() + "/proxy"
	if out, err := exec.Command("go", "build", "-C", "../../..", "-o", program, "./examples/proxy").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	measure := func(callers int) func(*testing.B) {
		return func(b *testing.B) {
			var peak float64
			for b.Loop() {
				front := socket(b)
				proxy := exec.CommandContext(b.Context(), program, "-listen", front, "-runtime", serve(b, newNode(shape{pods: 2500, containers: 2, attempts: 1})))
				check(b, proxy.Start())
				client, errs := dial(b, front), make([]error, listings)
				var calls sync.WaitGroup
				for caller := range callers {
					calls.Go(func() {
						for i := caller; i < listings; i += callers {
							_, errs[i] = client.ListContainers(b.Context(), &runtimeapi.ListContainersRequest{}, grpc.MaxCallRecvMsgSize(16<<20))
						}
					})
				}
				calls.Wait()
				check(b, errors.Join(errs...))
				peak = max(peak, peakResident(b, proxy.Process.Pid))
				check(b, proxy.Process.Signal(syscall.SIGTERM))
				check(b, proxy.Wait())
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(peak, "peak-B")
		}
	}
	b.Run("at-once-32/impl=crikit", measure(listings))
	b.Run("at-once-32/impl=peer", measure(1))
}
