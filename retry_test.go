//go:build go1.25

package crikit_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/prototext"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func TestRetryWaitsAMomentAndThenGetsTheConflict(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.abandon(lifecycletest.Fault{Delay: patience + retryWait + time.Second})
		if took := timed(func() { n.wantError(errOf(n.create(0)), codes.AlreadyExists, "creation in progress") }); took != retryWait {
			n.Errorf("the retry held the pod's worker for %v", took)
		}
		if id, err := n.create(0); id != "c1" {
			n.Errorf("the retry during which it finished got %q, %v", id, err)
		}
		n.wantCalls(1, "CreateContainer")
	})
}

func TestWaitingRetrySharesTheFailure(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.abandon(lifecycletest.Fault{Delay: patience + time.Second, Err: errors.New("no space left")})
		n.wantError(errOf(n.create(0)), codes.Unknown, "no space left")
		n.must(errOf(n.create(0)))
	})
}

func TestWaitingRetryStartsAfreshAtTheLimit(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{CreateTimeout: patience + time.Second}, func(n *node) {
		n.abandon(lifecycletest.Fault{Delay: hang})
		n.must(errOf(n.create(0)))
	})
}

// kubeletRequest is a request with the fields that a kubelet fills.
func kubeletRequest() *runtimeapi.CreateContainerRequest {
	req := web.CreateRequest("s1", "app", 0)
	req.SandboxConfig.Annotations = map[string]string{"kubernetes.io/config.seen": "monday"}
	req.SandboxConfig.DnsConfig = &runtimeapi.DNSConfig{Options: []string{"ndots:5", "rotate"}}
	c := req.Config
	c.Annotations = map[string]string{"io.kubernetes.container.terminationMessagePath": "/tmp/last-words"}
	c.Envs = []*runtimeapi.KeyValue{{Key: "A"}, {Key: "B"}}
	c.Mounts = []*runtimeapi.Mount{{ContainerPath: "/data", HostPath: "/volumes/data"}, {ContainerPath: "/tmp/last-words", HostPath: "/containers/app/1f"}}
	c.Devices = []*runtimeapi.Device{{ContainerPath: "/dev/a"}, {ContainerPath: "/dev/b"}}
	c.CDIDevices = []*runtimeapi.CDIDevice{{Name: "a"}, {Name: "b"}}
	c.Linux = &runtimeapi.LinuxContainerConfig{
		Resources:       &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 256 << 20},
		SecurityContext: &runtimeapi.LinuxContainerSecurityContext{SupplementalGroups: []int64{1, 2}},
	}
	return req
}

func TestRetryIsTheSameRequest(t *testing.T) {
	type request = runtimeapi.CreateContainerRequest
	// A variable's value is a string or bytes, depending on the version of cri-api.
	secret := func(r *request) {
		if err := prototext.Unmarshal([]byte(`key: "A" value: "new"`), r.Config.Envs[0]); err != nil {
			t.Fatal(err)
		}
	}
	for name, tc := range map[string]struct {
		change func(*request)
		retry  bool
	}{
		"nothing":                        {func(*request) {}, true},
		"the termination message's file": {func(r *request) { r.Config.Mounts[1].HostPath = "/containers/app/2e" }, true},
		"the kubelet, by a restart":      {func(r *request) { r.SandboxConfig.Annotations["kubernetes.io/config.seen"] = "tuesday" }, true},
		"the order of what was in maps": {func(r *request) {
			slices.Reverse(r.Config.Envs)
			slices.Reverse(r.Config.Mounts)
			slices.Reverse(r.Config.Devices)
			slices.Reverse(r.Config.CDIDevices)
			slices.Reverse(r.Config.Linux.SecurityContext.SupplementalGroups)
			slices.Reverse(r.SandboxConfig.DnsConfig.Options)
		}, true},
		"a limit":       {func(r *request) { r.Config.Linux.Resources.MemoryLimitInBytes = 1 << 30 }, false},
		"a Secret":      {secret, false},
		"a volume":      {func(r *request) { r.Config.Mounts[0].HostPath = "/volumes/other" }, false},
		"the image":     {func(r *request) { r.Config.Image.Image = "another" }, false},
		"the log path":  {func(r *request) { r.Config.LogPath = "other.log" }, false},
		"the attempt":   {func(r *request) { r.Config.Metadata.Attempt++ }, false},
		"the pod's DNS": {func(r *request) { r.SandboxConfig.DnsConfig.Servers = []string{"192.0.2.1"} }, false},
	} {
		for state, takes := range map[string]time.Duration{"under way": patience + retryPeriod + time.Second, "hidden": patience + time.Second} {
			onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
				n.Sandbox(web, 0)
				n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: takes})
				n.wantError(errOf(n.CreateContainer(kubeletRequest())), codes.DeadlineExceeded, "")
				time.Sleep(retryPeriod)
				req := kubeletRequest()
				tc.change(req)
				id, err := n.CreateContainer(req)
				time.Sleep(time.Hour)
				if exist := n.existing(); err != nil || (id == "c1") != tc.retry || !slices.Equal(exist, []string{id}) {
					n.Errorf("%s changed while it was %s: got %q, %v, and %v exist", name, state, id, err, exist)
				}
			})
		}
	}
}

func TestLostReplyIsGivenOnlyToTheSameRequest(t *testing.T) {
	for _, flavor := range []lifecycletest.Flavor{lifecycletest.Containerd, lifecycletest.CRIO} {
		onNode(t, flavor, crikit.Options{}, func(n *node) {
			n.Sandbox(web, 0)
			n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, LoseReply: true})
			n.wantError(errOf(n.CreateContainer(kubeletRequest())), codes.Unavailable, "")
			resized := kubeletRequest()
			resized.Config.Linux.Resources.MemoryLimitInBytes *= 2
			n.wantError(errOf(n.CreateContainer(resized)), codes.AlreadyExists, `is held by "c1"`)
			if id, err := n.CreateContainer(kubeletRequest()); id != "c1" {
				n.Errorf("%v: the retry got %q, %v", flavor, id, err)
			}
		})
	}
}

// After our restart nothing says what a created container was made from.
func TestContainerThatWeDidNotSeeMadeIsLeftToTheRuntime(t *testing.T) {
	for flavor, want := range map[lifecycletest.Flavor]string{lifecycletest.Containerd: "", lifecycletest.CRIO: "c1"} {
		onNode(t, flavor, crikit.Options{}, func(n *node) {
			n.Create(n.Sandbox(web, 0), "app", 0)
			if id, err := n.create(0); id != want {
				n.Errorf("%v: got %q, %v", flavor, id, err)
			}
		})
	}
}

func TestRetryAfterAResizeGetsTheNewLimit(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		limit := int64(128 << 20)
		pod := lifecycletest.Pod{Name: "web", EditContainer: func(c *runtimeapi.ContainerConfig) {
			c.Linux = &runtimeapi.LinuxContainerConfig{Resources: &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: limit}}
		}}
		n.rt.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, Delay: 3 * time.Minute})
		n.wantError(errOf(n.kubelet.Sync(n.Context(), pod)), codes.DeadlineExceeded, "")
		limit = 512 << 20
		if got := n.sync(pod).Containers["app"].GetResources().GetLinux().GetMemoryLimitInBytes(); got != limit {
			n.Errorf("the container has a limit of %d MiB", got>>20)
		}
	})
}

func TestAnotherRequestForASandboxCancelsTheOneUnderWay(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.rt.Inject(lifecycletest.Fault{Method: "RunPodSandbox", Times: 1, Delay: hang})
		n.wantError(errOf(n.RunPodSandbox(web.RunRequest(0))), codes.DeadlineExceeded, "")
		n.wantError(errOf(n.RunPodSandbox(web.RunRequest(0))), codes.AlreadyExists, "creation in progress")
		changed := web.RunRequest(0)
		changed.Config.Hostname = "other"
		n.must(errOf(n.RunPodSandbox(changed)))
		n.wantEvents("retry_joined", "creation_discarded")
	})
}

// The plugin writes to the pod while it sets up a sandbox, so the kubelet's next
// request has what the creation under way has caused.
func TestSlowSandboxIsReadyThoughItsCNIPluginAnnotatesThePod(t *testing.T) {
	for annotation, isResult := range map[string]bool{
		"cni.projectcalico.org/containerID":  true,
		"cni.projectcalico.org/podIP":        true,
		"cni.projectcalico.org/podIPs":       true,
		"k8s.v1.cni.cncf.io/network-status":  true,
		"k8s.v1.cni.cncf.io/networks-status": true,
		"cni.projectcalico.org/ipAddrs":      false,
		"k8s.v1.cni.cncf.io/networks":        false,
	} {
		onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
			n.rt.Inject(lifecycletest.Fault{Method: "RunPodSandbox", Delay: 2*patience + time.Minute})
			pod := lifecycletest.Pod{Name: "web", EditSandbox: func(c *runtimeapi.PodSandboxConfig) {
				c.Annotations = map[string]string{annotation: fmt.Sprint("try ", len(n.rt.Calls("RunPodSandbox")))}
			}}
			if ready := n.podReadyWithin(pod, 10*time.Minute); ready != isResult {
				n.Errorf("%s changed with each try: ready = %t", annotation, ready)
			}
		})
	}
}

func TestRetryUnderARuntimeClassIsJoined(t *testing.T) {
	for _, flavor := range []lifecycletest.Flavor{lifecycletest.Containerd, lifecycletest.CRIO} {
		onNode(t, flavor, crikit.Options{}, func(n *node) {
			req := web.RunRequest(0)
			req.RuntimeHandler = "kata"
			n.rt.Inject(lifecycletest.Fault{Method: "RunPodSandbox", Times: 1, LoseReply: true})
			n.wantError(errOf(n.RunPodSandbox(req)), codes.Unavailable, "")
			if id, err := n.RunPodSandbox(req); id != "s1" {
				n.Errorf("%v: the retry got %q, %v", flavor, id, err)
			}
			n.wantEvents("retry_joined s1")
		})
	}
}

// The second call must get a message of its own, since a handler may write to it.
func TestHolderThatTurnsUpAfterTheListingIsDealtWith(t *testing.T) {
	onNode(t, lifecycletest.Containerd, crikit.Options{}, func(n *node) {
		n.Sandbox(web, 0)
		var requests []any
		n.intercept(n.rt, crikit.Options{RemoveExited: true}, func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			if len(requests) == 0 {
				n.StartExited("s1", "app", 0)
			}
			requests = append(requests, req)
			return handler(ctx, req)
		})
		if id, err := n.create(0); err != nil || id == "c1" || len(requests) != 2 || requests[0] == requests[1] {
			n.Errorf("got %q, %v, after %d calls", id, err, len(requests))
		}
	})
}
