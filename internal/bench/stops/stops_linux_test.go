// Package stops_test measures the polling of stops that wait for a signal handler.
package stops_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/terminate"
)

const (
	pods  = 110 // This is the kubelet's default limit.
	grace = 5 * time.Second
)

// BenchmarkStopsWithoutHandler is the share of a core that the drain of a full node
// takes, if no container ever installs a handler for its stop signal.
func BenchmarkStopsWithoutHandler(b *testing.B) {
	b.Run("terminate-110/impl=crikit", func(b *testing.B) {
		terminator := terminate.New(terminate.Options{})
		defer terminator.Close()
		measure(b, func(pid int) error {
			process, err := terminate.FindProcess(pid, 0)
			if err != nil {
				return err
			}
			_, err = terminator.Stop(b.Context(), strconv.Itoa(pid), process, terminate.SIGTERM, grace)
			return err
		})
	})

	b.Run("held-110/impl=crikit", func(b *testing.B) {
		var toTheEnd atomic.Int64
		fixes, err := crikit.NewInterceptor(runtime{}, crikit.Options{HoldEarlyStops: true})
		if err != nil {
			b.Fatal(err)
		}
		defer fixes.Close()
		intercept := fixes.UnaryServerInterceptor()
		info := &grpc.UnaryServerInfo{FullMethod: runtimeapi.RuntimeService_StopContainer_FullMethodName}
		measure(b, func(pid int) error {
			req := &runtimeapi.StopContainerRequest{ContainerId: strconv.Itoa(pid), Timeout: int64(grace / time.Second)}
			_, err := intercept(b.Context(), req, info, func(_ context.Context, req any) (any, error) {
				if req.(*runtimeapi.StopContainerRequest).Timeout == 0 {
					toTheEnd.Add(1)
				}
				return &runtimeapi.StopContainerResponse{}, nil
			})
			return err
		})
		if got := toTheEnd.Load(); got != int64(pods*b.N) {
			b.Errorf("%d of %d stops were held for their whole grace", got, pods*b.N)
		}
	})
}

// runtime takes a container's ID for its PID.
type runtime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
}

func (runtime) ContainerStatus(_ context.Context, req *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	return &runtimeapi.ContainerStatusResponse{
		// A container's ID must be part of its cgroup's path, and any path has a slash.
		Status: &runtimeapi.ContainerStatus{Id: "/", State: runtimeapi.ContainerState_CONTAINER_RUNNING, StopSignal: runtimeapi.Signal_SIGTERM},
		Info:   map[string]string{"info": fmt.Sprintf(`{"pid": %s}`, req.ContainerId)},
	}, nil
}

// measure stops a node's processes all at once, and reports the CPU time that this
// takes as a share of the grace period.
func measure(b *testing.B, stop func(pid int) error) {
	var used time.Duration
	for range b.N {
		var pids []int
		for range pods {
			pids = append(pids, startShell(b))
		}
		var stops sync.WaitGroup
		before := cpuTime(b)
		for _, pid := range pids {
			stops.Add(1)
			go func() {
				defer stops.Done()
				if err := stop(pid); err != nil {
					b.Error(err)
				}
			}()
		}
		stops.Wait()
		used += cpuTime(b) - before
	}
	b.ReportMetric(0, "ns/op") // That would only be the grace period.
	b.ReportMetric(used.Seconds()/grace.Seconds()/float64(b.N), "cores")
}

// startShell returns the PID of a shell that ignores SIGTERM and sleeps.
func startShell(b *testing.B) int {
	cmd := exec.Command("sh", "-c", `trap "" TERM; echo ready; read never`)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		_ = in.Close()
		_ = cmd.Wait()
	})
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		b.Fatal(err)
	}
	awaitSleep(b, cmd.Process.Pid)
	return cmd.Process.Pid
}

// awaitSleep returns once /proc shows where a shell sleeps. On a busy machine that
// takes a moment, and a stop that comes sooner is in doubt and is not held.
func awaitSleep(b *testing.B, pid int) {
	process, err := terminate.FindProcess(pid, 0)
	if err != nil {
		b.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
	defer cancel()
	for {
		status, err := process.Inspect(ctx, terminate.SIGTERM)
		if err != nil {
			b.Fatal(err)
		}
		if status.Disposition == terminate.Ignored && !status.Running {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
