package doctor

import (
	"fmt"
	"strings"
	"testing"
)

const (
	listedRunning = "\n$a i 2 hours ago Running app 0 $e web ns"
	listedExited  = "\n$b i 1 hour ago Running app 1 $e web ns\n$a i 2 hours ago Exited app 0 $e web ns"
)

func TestProcessThatIsGone(t *testing.T) {
	const execFailed = `"ExecSync cmd from runtime service failed" err="failed to exec in container: failed to start exec \"$F\": `
	for _, line := range []string{
		"container is not created or running: checking if PID of $A is running failed: container process not found",
		`level=warning msg="Failed to find process for container $A: no such process"`,
		execFailed + `OCI runtime exec failed: exec failed: cannot exec in a stopped container" containerID="$A"`,
		execFailed + `cannot exec a container that has stopped" containerID="$A"`,
		`{"error":"failed to exec in container: cannot exec in a deleted state","level":"error","msg":"ExecSync for \"$A\" failed"}`,
		"failed to exec in container: failed to load task: no running task found: task $A not found",
		`msg="Failed to handle backOff event &TaskExit{ContainerID:$A,ID:$A,Pid:7,} for $A" error="context deadline exceeded"`,
		`msg="failed to handle container TaskExit event container_id:\"$A\" id:\"$A\" pid:7"`,
		"the container `$A` is not running",
		execFailed + `OCI runtime exec failed: exec failed: container does not exist" containerID="$A"`,
		"failed to exec in container: failed to create exec $F: task $A not found",
		"ExecSync $A 'check' from runtime service failed: cannot exec in a stopped state",
		`unknown error after kill: runc did not terminate successfully: container "$A" does not exist`,
		"level=INFO msg=event kind=exit_missed method=StopContainer uid=$F id=$A",
		"$A    7120    STOPPED",
		"$A   0   stopped   /run/containerd/io.containerd.runtime.v2.task/k8s.io/$A",
	} {
		tryAll(t, map[string]expected{
			line + listedRunning: expect("2 running-but-gone ns/web aaaa", "!crictl stop"),
			line:                 expect("", "missed the exit of container $a"),
		})
		read(t, expand(line+listedExited)).want(t, "")
		read(t, expand(line+"\n$c i 2 hours ago Running db 0 $d db ns")).want(t, "")
	}

	const (
		probe    = "Name: web\nNamespace: ns\nWarning Unhealthy 9s (x310 over 2d3h) kubelet Readiness probe errored: "
		noID     = probe + `failed to start exec "$F": cannot exec in a stopped container`
		withID   = probe + "checking if PID of $A is running failed"
		withBoth = `"Probe errored" err="cannot exec in a stopped state" pod="ns/web" containerName="app"` + "\n" + execFailed + `cannot exec in a stopped state" containerID="$A"`
	)
	tryAll(t, map[string]expected{
		withID:               expect("2 running-but-gone ns/web aaaa", "3060 minutes", "systemctl restart crio"),
		noID + listedRunning: expect("2 running-but-gone ns/web aaaa", "systemctl restart containerd"),
		probe + "container is not created or running" + listedRunning: expect("2 running-but-gone ns/web aaaa", "systemctl restart crio"),
		// These may be about an earlier attempt, or an earlier pod of that name.
		noID + listedExited: expect("", "container app $b in pod ns/web", "-kernel"),
		strings.Replace(noID, " (x310 over 2d3h)", "", 1) + listedRunning:                             expect("", "container app $a in pod ns/web", "-kernel"),
		"ctr: process already finished: not found" + listedRunning:                                    expect("", "missed the exit of a container"),
		"FATA[0000] execing command in container: cannot exec in a stopped container" + listedRunning: expect("", "missed the exit of a container"),
	})
	read(t, expand(withBoth+listedExited)).want(t, "")
	read(t, expand(noID+"\n$a i 2 hours ago Exited app 0 $e web ns")).want(t, "")
}

func TestContainerThatCannotBeStopped(t *testing.T) {
	for _, line := range []string{
		`"StopContainer from runtime service failed" err="rpc error: code = DeadlineExceeded" containerID="$A"`,
		`an error occurs during waiting for container "$A" to be killed: context deadline exceeded`,
		`msg="Detected process (7) blocked in uninterruptible sleep for more than 10 seconds for container $A"`,
		`StopContainer "$A" from runtime service failed: rpc error: code = DeadlineExceeded`,
		`"Kill container failed" err="context canceled" pod="ns/web" containerID={"Type":"cri-o","ID":"$A"}`,
		`"Container termination failed with gracePeriod" err="EOF" containerID="containerd://$A"`,
		`msg="StopPodSandbox for \"$E\" failed" error="failed to stop container: ttrpc: closed"`,
		`failed to kill container "$A": ttrpc: closed`,
		`failed to get container 'stopped' status $A: context canceled`,
		`1m Warning FailedKillPod pod/web error killing pod: KillPodSandboxError: "rpc error: code = DeadlineExceeded"`,
		`1m Warning FailedKillPod pod/web error killing pod: failed to "KillContainer" for "app" with KillContainerError: "context deadline exceeded"`,
	} {
		tryAll(t, map[string]expected{line + listedRunning: expect("", "container app $a in pod ns/web", "-kernel")})
		read(t, expand(line+"\n$a i 2 hours ago Exited app 0 $e web ns")).want(t, "")
	}
}

func TestWordingsOfATimeOut(t *testing.T) {
	for _, timeout := range []string{
		"context deadline exceeded",
		"rpc error: code = DeadlineExceeded desc = stream terminated by RST_STREAM with error code: CANCEL",
		"stream terminated by RST_STREAM with error code: CANCEL",
		"failed to create containerd container: context deadline exceeded",
	} {
		for _, form := range []string{
			"Warning Failed 2m kubelet Error: %s",
			`"Error syncing pod" err="failed to StartContainer with CreateContainerError: %s" pod="ns/web"`,
			`{"error":"%s","level":"error","msg":"CreateContainer within sandbox for &ContainerMetadata{Name:app,Attempt:2,} failed"}`,
		} {
			tryAll(t, map[string]expected{fmt.Sprintf(form, timeout) + "\n" + reserved: expect("1 slow-creation ns/web aaaa", "crikit-proxy")})
		}
	}
}

func TestTimeOutWithNoConflict(t *testing.T) {
	const timedOut = "4m Warning Failed pod/web Error: context deadline exceeded"
	tryAll(t, map[string]expected{timedOut + "\n$c i 2 hours ago Running db 0 $d db ns": expect("", "creation for pod web has timed out")})
	read(t, expand(timedOut+listedRunning)).want(t, "")
}

func TestCreationThatHangs(t *testing.T) {
	const timedOut = "Warning Failed 70m kubelet Error: context deadline exceeded\n"
	logged := func(clock, holder string) string {
		return "E0304 " + clock + `.000000 7 log.go:32] "failed" err="` + strings.Replace(reserved, "$A", holder, 1) + "\"\n"
	}
	stalled := func(stage string) string {
		const form = `time="2026-03-04 %s.1Z" msg="Creation of container k8s_app_web_ns_u1_2 not yet finished. Currently at stage %s."` + "\n"
		return fmt.Sprintf(form, "09:00:00", stage) + fmt.Sprintf(form, "10:00:00", stage)
	}
	hang := expect("1 slow-creation ns/web aaaa", "60 minutes", "systemctl restart containerd", "!runtimeRequestTimeout")
	slow := expect("1 slow-creation ns/web aaaa", "runtimeRequestTimeout", "!systemctl restart")
	anHour := logged("09:00:00", "$A") + logged("09:30:00", "$A") + logged("10:00:00", "$A")
	tryAll(t, map[string]expected{
		timedOut + "Warning Failed 10m (x90 over 70m) kubelet Error: " + reserved:                                 hang,
		timedOut + "Warning Failed 65m (x20 over 70m) kubelet Error: " + reserved:                                 slow,
		timedOut + "Warning Failed 10m (x90 over 70m) kubelet (combined from similar events): Error: " + reserved: slow,

		timedOut + "Warning Failed <invalid> (x90 over 60m) kubelet Error: " + reserved:                              hang,
		"70m Warning Failed pod/web Error: context deadline exceeded\n10m Warning Failed pod/web Error: " + reserved: hang,
		"12m Warning Failed pod/web Error: context deadline exceeded\n10m Warning Failed pod/web Error: " + reserved: slow,
		stalled("container creating"): expect("1 slow-creation ns/web", "60 minutes", "systemctl restart crio"),
		stalled("unknown"):            expect("1 slow-creation ns/web", "!systemctl restart"),

		timedOut + anHour: hang,
		anHour + "$c i 2 hours ago Running db 0 $d db ns":              hang,
		timedOut + logged("09:00:00", "$B") + logged("10:00:00", "$A"): slow,
		anHour + "$a i 2 hours ago Created app 2 $e web ns":            slow,
		anHour: expect("1 name-conflict ns/web aaaa"), // as after a clock step
	})
}

func TestAdviceFitsTheNode(t *testing.T) {
	const gone = "\n$A 7120 STOPPED" + listedRunning
	tryAll(t, map[string]expected{
		"$ sudo k3s crictl ps -a" + gone:                                                                   expect("2 running-but-gone ns/web aaaa", "k3s or k3s-agent", "!systemctl"),
		"node-1 Ready v1.31.4+rke2r1\n/run/k3s/containerd" + gone:                                          expect("2 running-but-gone ns/web aaaa", "rke2-server", "!systemctl"),
		"Mar 03 08:14:25 edge k0s[912]: started" + gone:                                                    expect("2 running-but-gone ns/web aaaa", "k0sworker", "!systemctl"),
		"$ microk8s ctr tasks ls" + gone:                                                                   expect("2 running-but-gone ns/web aaaa", "daemon-containerd", "!systemctl"),
		"image rancher/klipper-helm, for k3s" + gone:                                                       expect("2 running-but-gone ns/web aaaa", "systemctl restart containerd"),
		"Mar 03 08:14:25 edge k3s[912]: " + reserved + strings.Replace(listedRunning, "app 0", "app 2", 1): expect("1 holder-listed ns/web aaaa", "k3s-agent", "!systemctl"),
	})
}

func TestFailuresOfAPodsCgroup(t *testing.T) {
	const (
		sync  = `"Error syncing pod, skipping" pod="ns/web" err="failed to create container for [kubepods burstable pod1] : `
		start = sync + `unable to start unit \"kubepods-burstable-pod1.slice\": `
	)
	for line, want := range map[string]string{
		sync + "Timeout waiting for systemd to create kubepods-burstable-pod1.slice":    "slice-timeout ns/web",
		start + "Message recipient disconnected from message bus without replying":      "dbus-unavailable ns/web",
		start + "The maximum number of pending replies per connection has been reached": "dbus-unavailable ns/web",
		start + "Unit kubepods-burstable.slice not found.":                              "slice-missing ns/web",
		start + "EOF": "cgroup-failed ns/web",
		sync + "mkdir /sys/fs/cgroup/memory/kubepods/burstable/pod1: cannot allocate memory":                  "cgroup-failed ns/web",
		sync + "\n  Timeout waiting for systemd to create kubepods-burstable-pod1.slice":                      "slice-timeout",
		"runc create failed: Timeout waiting for systemd to create cri-containerd-$A.scope":                   "slice-timeout",
		"runc create failed: error creating systemd unit `crio-$A.scope`: got `failed`":                       "cgroup-failed",
		`"Failed to update QoS cgroup configuration" err="EOF"`:                                               "cgroup-failed",
		"failed to initialize top level QOS containers: EOF":                                                  "cgroup-failed",
		`"Failed to start ContainerManager" err="Unit type slice does not support transient units."`:          "cgroup-failed",
		`"Failed to start ContainerManager" err="cgroup [\"kubepods\"] has some missing controllers: cpuset"`: "root-cgroup-missing",
		"RunPodSandbox failed: unable to apply cgroup configuration: Transaction is destructive":              "cgroup-failed",
		"RunPodSandbox failed: applying cgroup configuration for process caused: Connection timed out":        "cgroup-failed",
		"RunPodSandbox failed: expected cgroupsPath to be of format":                                          "cgroup-failed",
		"Error: container create failed: sd-bus call: Connection timed out":                                   "cgroup-failed",
		"cgroup manager.Set failed: Unit kubepods-pod1.slice is masked.":                                      "cgroup-failed",
		"Timed out while waiting for systemd to remove kubepods-pod1.slice":                                   "slice-timeout",
		`error validating root container [kubepods] : cgroup [\"kubepods\"] has some missing paths`:           "root-cgroup-missing",
	} {
		tryAll(t, map[string]expected{line + listedRunning: expect("4 " + want)})
	}
	read(t, expand("dockerd[7]: Timeout waiting for systemd to create docker-$A.scope"+listedRunning)).want(t, "")
	read(t, expand("dockerd[7]: runc create failed: unable to apply cgroup configuration: EOF"+listedRunning)).want(t, "")
}

func TestContainerdsLogAsJSON(t *testing.T) {
	tryAll(t, map[string]expected{
		`{"container":"$B","error":"broken","level":"error","msg":"Failed to load container"}` + listedRunning: expect("2 not-loaded bbbb"),
		`{"error":"broken","level":"error","msg":"Failed to load sandbox","sandbox":"$B"}` + listedRunning:     expect("2 not-loaded bbbb", "sandbox $b"),

		`{"level":"info","msg":"StartContainer for \"$A\" returns successfully","time":"2026-03-04T15:00:00.1Z"}
		{"level":"info","msg":"StopContainer for \"$A\" with timeout 30 (s)","time":"2026-03-04T15:00:00.4Z"}
		{"level":"info","msg":"StopContainer for \"$A\" returns successfully","time":"2026-03-04T15:00:30.5Z"}`: expect("3 signalled-at-start aaaa"),
	})
}

func TestRepeatedSeriesAndTheirUIDs(t *testing.T) {
	const one, two = "11111111-1111-1111-1111-111111111111", "22222222-2222-2222-2222-222222222222"
	const scraped, queried = "", `job="kubelet",`
	pair := func(labels, uidA, uidB string) string {
		const form = `container_memory_rss{container="app",id="/kubepods/pod%s/%s",%sname=%[2]q,namespace="ns",pod="web"} 5` + "\n"
		return fmt.Sprintf(form, uidA, "a", labels) + fmt.Sprintf(form, uidB, "b", labels)
	}
	tryAll(t, map[string]expected{
		pair(scraped, one, one): expect("5 series-repeated ns/web", "under one UID"),
		pair(queried, one, one): expect(""),
		pair(queried, one, two): expect("5 pod-name-repeated ns/web", "crictl pods -o json"),

		pair(scraped, one, two) + listedRunning:                                         expect("5 pod-name-repeated ns/web", "crictl pods -o json"),
		pair(scraped, one, two) + psJSON("c2 s2 u2 0 RUNNING 2"):                        expect("5 cgroup-left-over ns/web"),
		pair(scraped, one, two) + psJSON("c1 s1 u1 0 EXITED 1", "c2 s2 u2 0 RUNNING 2"): expect("5 pod-name-repeated ns/web", "crictl rmp s1", "!crictl pods"),
	})
}

func TestAttemptThatRanAcrossAClockStep(t *testing.T) {
	const form = "Name: job\nNamespace: ns\n  Container ID: containerd://$A\n  State: %s\n  Started: Sat, 26 Dec 2026 10:47:31 +0100\n  Finished: %s +0100\n"
	const earlier = "Sat, 26 Dec 2026 10:27:31"
	tryAll(t, map[string]expected{
		fmt.Sprintf(form, "Waiting", earlier): expect("1 clock-stepped ns/job aaaa", "20 minutes before", "crictl rm $A"),
		fmt.Sprintf(form, "Waiting", earlier) + "Warning Failed 1s kubelet Error: " + strings.ReplaceAll(reserved, "web", "job"): expect("1 clock-stepped ns/job aaaa"),
		fmt.Sprintf(form, "Terminated", earlier) + "Normal Started 3s (x2 over <invalid>) kubelet Started container app":         expect("", "stepped back since the last attempt of pod ns/job"),

		fmt.Sprintf(form, "Running", earlier):                     expect(""),
		fmt.Sprintf(form, "Terminated", earlier):                  expect(""),
		fmt.Sprintf(form, "Waiting", "Sat, 26 Dec 2026 10:47:31"): expect(""),
		fmt.Sprintf(form, "Waiting", "Thu, 01 Jan 1970 01:00:00"): expect(""),
	})
}

func TestAttemptThatRunsAgain(t *testing.T) {
	const exited = "$a i 2 hours ago Exited app 0 $e web ns\n"
	again := expect("", "the clock has stepped back", "pod ns/web")
	for _, metadata := range []string{"&ContainerMetadata{Name:app,Attempt:%d,}", `name:\"app\"  attempt:%d`} {
		created := func(attempt int, id string) string {
			return fmt.Sprintf(`msg="CreateContainer within sandbox \"$E\" for `+metadata+` returns container id \"%s\""`+"\n", attempt, id)
		}
		tryAll(t, map[string]expected{created(1, "$B") + created(1, "$C") + created(1, "$D") + exited: again})
		read(t, expand(created(1, "$B")+created(2, "$C")+created(3, "$D")+exited)).want(t, "")
		read(t, expand(strings.Repeat(created(1, "$B"), 3)+exited)).want(t, "")
	}

	const described = "Name: web\nNamespace: ns\n  Restart Count: %d\nNormal Started 8s (x9 over 2m) kubelet Started container app\n"
	tryAll(t, map[string]expected{
		fmt.Sprintf(described, 0) + exited:         again,
		"web 0/1 Completed 0 <invalid>\n" + exited: expect("", "the clock has stepped back", "pod web"),
	})
	read(t, expand(fmt.Sprintf(described, 7)+exited)).want(t, "")
}
