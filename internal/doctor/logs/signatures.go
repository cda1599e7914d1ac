package logs

import "github.com/crikit/crikit/internal/doctor/evidence"

// A pattern is matched against one entry of a log, once the backslashes that
// loggers put before quotation marks are removed. It has words that the entry
// must contain, and an expression: after wants that right after the words, and
// match anywhere. In the expression, ID in a group stands for a container's or a
// sandbox's ID, Q for any quotation marks, and a named group sets the field of
// that name in [facts].

// signatures is what the doctor knows of other programs' messages. Each comment
// says where the message is printed. The first to match of each kind is used.
var signatures = []signature{
	// Fault 1, the name conflict. Every whole message is known to
	// reservationcri.IsConflict; the rest are for lines that were cut or edited.
	{kind: evidence.NameConflict, pattern: match("reserv", ``), when: isNamedConflict},
	{kind: evidence.NameConflict, pattern: match("already in use", ``), when: isNamedConflict},
	// containerd: internal/cri/server/{container_create,sandbox_run}.go, internal/registrar
	{kind: evidence.NameConflict, program: "containerd", pattern: match("reserve", `failed to reserve (container|(?P<noun>sandbox)) name "|is reserved for "+(?P<holder>ID)`)},
	{kind: evidence.NameConflict, program: "containerd", pattern: match("reserve", `(desc =|Error:) failed to reserve (container|(?P<noun>sandbox)) name`)},
	// CRI-O: internal/lib/container_server.go, server/utils.go
	{kind: evidence.NameConflict, program: "crio", pattern: after("error reserving ", `(ctr|(?P<noun>pod)) name k8s_`)},
	{kind: evidence.NameConflict, program: "crio", pattern: crioWaits},
	{kind: evidence.NameConflict, program: "crio", pattern: crioRetried},
	// CRI-O, when its storage has the name: server/sandbox_run_linux.go
	{kind: evidence.NameConflict, program: "crio", pattern: after("pod sandbox with name ", `Qk8s_\S+ already exists`)},
	// Docker: daemon/errors.go
	{kind: evidence.NameConflict, pattern: after("Conflict. The ", `(container )?name Q/?k8s_`)},
	// CRI-O: server/container_start.go
	{kind: evidence.HolderReturned, program: "crio", pattern: match("not in created state", `container (?P<holder>ID) is not in created state: (?P<detail>\w+)`)},
	// containerd: internal/cri/server/service.go, restart.go
	{kind: evidence.DuplicateRecords, program: "containerd", pattern: after("failed to recover state: failed to reserve ", `(container|(?P<noun>sandbox))`)},

	// Its causes. CRI-O: server/utils.go
	{kind: evidence.TimedOut, pattern: crioWaits},
	{kind: evidence.TimedOut, pattern: crioRetried},
	// The kubelet's event, then its log: kuberuntime_container.go, kuberuntime_manager.go
	// and cri-client's remote_runtime.go. containerd: internal/cri/instrument.
	{kind: evidence.TimedOut, pattern: match(deadline, failedEvent+deadline)},
	{kind: evidence.TimedOut, pattern: match(streamReset, failedEvent+streamReset)},
	{kind: evidence.TimedOut, pattern: match(deadline, creation), when: withStage},
	{kind: evidence.TimedOut, pattern: match(streamReset, creation), when: withStage},
	{kind: evidence.TimedOut, pattern: match("context canceled", creation), when: withStage},
	{kind: evidence.TimedOut, pattern: match("code = DeadlineExceeded", creation), when: withStage},
	// kubectl get pods and describe pod, in which a time in the future is invalid
	{kind: evidence.FutureBackOff, pattern: match("<invalid>", `(?P<pod>[a-z0-9.-]+)\s+\d+/\d+\s+(Init:)?(CrashLoopBackOff|Completed|Error)|Warning\s+BackOff\s.*Back-off restarting`)},
	{kind: evidence.RunAgain, pattern: match(" over <invalid>)", `Normal\s+Started\s`)},
	// containerd: internal/cri/server/sandbox_stop.go. CRI-O: server/sandbox_network.go.
	{kind: evidence.TeardownFailed, pattern: after("to destroy network for ", `(sandbox Q|pod sandbox [\w.-]*\()(?P<id>ID)(.*?plugin type=Q(?P<detail>[\w.-]+))?`), unless: "and ignoring"},
	// crictl; containerd: internal/cri/instrument; cri-client: remote_runtime.go
	{kind: evidence.StopFailed, pattern: after("stopping the ", `(container|pod sandbox) Q(?P<id>ID)`), unless: "NotFound"},
	{kind: evidence.StopFailed, pattern: match(" failed", `Stop(Container|PodSandbox) `+callFailed), unless: "NotFound"},
	// containerd: internal/cri/server/container_stop.go. CRI-O: internal/oci/runtime_oci.go
	{kind: evidence.StopFailed, pattern: after("waiting for container ", `Q(?P<id>ID)Q to be killed`)},
	{kind: evidence.StopFailed, pattern: after("Killing container ", `(?P<id>ID) failed`)},
	{kind: evidence.StopFailed, pattern: match("uninterruptible sleep", `for container (?P<id>ID)`)},
	{kind: evidence.StopFailed, pattern: after("failed to kill container ", `Q(?P<id>ID)`)},
	{kind: evidence.StopFailed, pattern: after("'stopped' status ", `(?P<id>ID)`)},
	// The kubelet: kuberuntime_container.go, and for its event FailedKillPod container/sync_result.go
	{kind: evidence.StopFailed, pattern: match("Container termination failed", ``), unless: "NotFound"},
	{kind: evidence.StopFailed, pattern: match("Kill container failed", ``), unless: "NotFound"},
	{kind: evidence.StopFailed, pattern: match("KillContainerError", `failed to QKillContainerQ for Q`+containerName), unless: "NotFound"},
	{kind: evidence.StopFailed, pattern: after("KillPodSandboxError: ", `Qrpc error: code = DeadlineExceeded`), unless: "destroy network"},
	{kind: evidence.RemoveFailed, pattern: after("removing ", `(the )?(container|pod sandbox) Q(?P<id>ID)Q( failed|:)`), unless: "NotFound"},
	{kind: evidence.RemoveFailed, pattern: match(" failed", `Remove(Container|PodSandbox) `+callFailed), unless: "NotFound"},

	// Fault 2, the unknown container. containerd: internal/cri/server/restart.go,
	// container_exec.go, container_remove.go
	{kind: evidence.UnknownState, pattern: after("Failed to load container status for ", `Q(?P<id>ID)`)},
	{kind: evidence.UnknownState, pattern: match("CONTAINER_UNKNOWN", `container is in ?CONTAINER_UNKNOWN state|[sS]tateQ: +QCONTAINER_UNKNOWN`)},
	{kind: evidence.UnknownState, pattern: match("container state is unknown, to stop first", ``)},
	// The kubelet: kuberuntime_gc.go
	{kind: evidence.UnknownState, pattern: match("Container is in unknown state, try killing it", ``)},
	// containerd: internal/cri/server/restart.go
	{kind: evidence.NotLoaded, program: "containerd", pattern: after("Failed to load ", `(container|(?P<noun>sandbox))( Q(?P<id>ID)|")`), when: withID},

	// A container with no process. An exec can also meet an ordinary exit, so these
	// are a fault only if the container is still listed as running.
	// CRI-O: internal/oci/container.go, runtime_oci.go
	{kind: evidence.ProcessGone, program: "crio", pattern: after("checking if PID of ", `(?P<id>ID) is running failed`)},
	{kind: evidence.ProcessGone, program: "crio", pattern: after("Failed to find process for container ", `(?P<id>ID)`)},
	{kind: evidence.ProcessGone, program: "crio", pattern: match("container process not found", ``)},
	{kind: evidence.ProcessGone, program: "crio", pattern: match("container is not created or running", ``)},
	// crun: src/libcrun/container.c
	{kind: evidence.ProcessGone, pattern: match(" is not running", `the container .(?P<id>ID). is not running`)},
	// containerd: cmd/containerd-shim-runc-v2/process, client/container.go,
	// internal/cri/server/events.go, in part around runc's words
	{kind: evidence.ProcessGone, program: "containerd", pattern: after("OCI runtime ", `(exec|pause) failed: (exec failed: )?`+noSuchProcess)},
	{kind: evidence.ProcessGone, program: "containerd", pattern: after("error after kill: ", `.*`+noSuchProcess)},
	{kind: evidence.ProcessGone, program: "containerd", pattern: match("cannot exec ", `failed to (exec in container|start exec|create exec).*`+cannotExec)},
	{kind: evidence.ProcessGone, program: "containerd", pattern: match("ctr: process already finished", ``)},
	{kind: evidence.ProcessGone, program: "containerd", pattern: after("failed to exec in container: ", `.*task (?P<id>ID) not found`)},
	{kind: evidence.ProcessGone, pattern: match("cannot exec ", cannotExec)},
	{kind: evidence.ProcessGone, program: "containerd", pattern: after("failed to load task: no running task found", `(: task (?P<id>ID))?`)},
	{kind: evidence.ProcessGone, program: "containerd", pattern: match("ailed to handle ", `TaskExit.*?(ContainerID|container_id):Q(?P<id>ID)`)},
	// crikit's own event
	{kind: evidence.ProcessGone, pattern: after("exit_missed ", `.*\bid=(?P<id>ID)`)},
	// ctr tasks ls, and runc list
	{kind: evidence.ProcessGone, program: "containerd", pattern: match("STOPPED", `(?P<id>ID)\s+\d+\s+STOPPED`)},
	{kind: evidence.ProcessGone, pattern: match(" stopped ", `(?P<id>ID)\s+0\s+stopped\s+/`)},

	// Fault 4. systemd: src/core/dbus-manager.c, in its older and newer words
	{kind: evidence.SliceExists, pattern: match(".slice ", `Unit (?P<detail>[\w.-]*kube[\w.-]*\.slice) (already exists|was already loaded or has a fragment file)`)},
	// systemd: src/core/dbus-unit.c, as runc and crun pass it on
	{kind: evidence.SliceMissing, pattern: match(".slice not found", `Unit (?P<detail>[\w.-]*kube[\w.-]*\.slice) not found`)},
	// opencontainers/cgroups: systemd/common.go
	{kind: evidence.SliceTimedOut, pattern: after("waiting for systemd to ", `(create|remove) `+podUnit)},
	// The kubelet: cm/qos_container_manager_linux.go, cgroup_v{1,2}_manager_linux.go
	{kind: evidence.RootCgroupMissing, pattern: after("root container ", `\S*kubepods\S* doesn't exist`)},
	{kind: evidence.RootCgroupMissing, pattern: match(" has some missing ", `cgroup \[QkubepodsQ\] has some missing`)},
	// godbus: conn.go. Many programs use it, so the entry must show whose it is.
	{kind: evidence.BusClosed, program: "crio", pattern: match(busClosed, `crio\[\d+\]|crio-conmon|conmon to systemd`)},
	{kind: evidence.BusClosed, program: "kubelet", pattern: match(busClosed, `kubepods|kubelet|hyperkube|pod_workers|ContainerManager`)},
	// Go's net package; dbus-daemon: bus/activation.c, bus/connection.c
	{kind: evidence.BusUnavailable, pattern: match("system_bus_socket: connect: ", podCgroup)},
	{kind: evidence.BusUnavailable, pattern: match("Failed to activate service 'org.freedesktop.systemd1': timed out", podCgroup)},
	{kind: evidence.BusUnavailable, pattern: match("The maximum number of active connections for UID", podCgroup)},
	{kind: evidence.BusUnavailable, pattern: match("The maximum number of pending replies", podCgroup)},
	{kind: evidence.BusUnavailable, pattern: match("disconnected from message bus without replying", podCgroup)},
	{kind: evidence.BusUnavailable, pattern: match("Did not receive a reply", podCgroup)},
	// The kubelet's and opencontainers/cgroups' words around every other cause:
	// cm/{pod,qos}_container_manager_linux.go, cgroup_manager_linux.go; systemd/v2.go, common.go
	{kind: evidence.CgroupFailed, pattern: after("failed to create container for [", ``)},
	{kind: evidence.CgroupFailed, pattern: after("unable to ensure pod container exists", ``)},
	{kind: evidence.CgroupFailed, pattern: after("top level QOS containers", `:`)},
	{kind: evidence.CgroupFailed, pattern: after("cgroup manager.Set failed", ``)},
	{kind: evidence.CgroupFailed, pattern: after("unable to start unit ", `Q`+podUnit)},
	{kind: evidence.CgroupFailed, pattern: after("error creating systemd unit ", `.`+podUnit)},
	{kind: evidence.CgroupFailed, pattern: after("Failed to update QoS cgroup", ``)},
	{kind: evidence.CgroupFailed, pattern: after("Failed to start ContainerManager", `.*([Cc]group|slice|systemd)`)},
	// crun: src/libcrun/cgroup-systemd.c. runc: libcontainer/process_linux.go, specconv
	{kind: evidence.CgroupFailed, pattern: match("sd-bus call: ", podsContainer)},
	{kind: evidence.CgroupFailed, pattern: match("unable to apply cgroup configuration", podsContainer)},
	{kind: evidence.CgroupFailed, pattern: match("applying cgroup configuration", podsContainer)},
	{kind: evidence.CgroupFailed, pattern: match("expected cgroupsPath to be of format", podsContainer)},

	// Fault 5. client_golang: prometheus/registry.go
	{kind: evidence.SeriesRepeated, pattern: match("was collected before", `collected metric Q(?P<metric>\w+)`), when: isNodeMetric},
}

const (
	// gRPC words a time-out in either way, by which end saw it first.
	deadline    = "context deadline exceeded"
	streamReset = "stream terminated by RST_STREAM with error code: CANCEL"
	failedEvent = `\bError: (rpc error: code = \w+ desc = )?(operation timeout: |failed to (?P<detail>create containerd container): )?`
	creation    = `CreateContainer|(?P<noun>(Create|Run)PodSandbox|[Cc]reate pod sandbox)`
	callFailed  = `(for Q(?P<id>ID)Q failed|from runtime service failed.*(container|podSandbox)IDQ[=:]Q(?P<id>ID)|Q(?P<id>ID)Q from runtime service failed)`

	cannotExec    = `cannot exec (in a (stopped|deleted) (container|state)|a container that has (run and )?stopped)`
	noSuchProcess = `container (Q(?P<id>ID)Q )?(does not exist|not running)`

	// podUnit is the slice of a pod or a QoS class, or the scope of a container.
	podUnit   = `(?P<detail>([\w.-]*kube|cri-containerd-|crio-)[\w.-]*\.(slice|scope))`
	busClosed = "dbus: connection closed by user"
	// podCgroup shows that a pod's cgroup is at stake. A kubelet on a node with no
	// D-Bus also complains of it, harmlessly, for its shutdown manager.
	podCgroup = `kubepods|ContainerManager|crio-conmon|conmon to systemd|FailedCreatePod|CreatePodSandbox|CreateContainerError`
	// podsContainer shows that runc or crun was at work for a pod, and not for Docker or Podman.
	podsContainer = podCgroup + `|kubelet|cri-containerd|crio|RunPodSandbox|(Create|Start|Run)Container|Container creation error|container create failed`
)

var (
	stage = match("failed to ", `(desc = |errorQ[=:]Q)failed to (?P<detail>[a-z][a-z ]*[a-z])`)
	// ownID is a field of containerd's log, which in JSON comes before the message.
	ownID = match("", `\b(container|sandbox)Q[=:]Q(?P<id>ID)`)

	crioWaits   = match("not yet finished", `Creation of (container|(?P<noun>sandbox)) k8s_\S+ not yet finished(\. Currently at stage (?P<detail>[a-z ]+))?`)
	crioRetried = match("may be retrying requests that are timing out in CRI-O", `system load(\. Currently at stage (?P<detail>[a-z ]+))?`)
)

// steps are the messages of a healthy node from which fault 3, the pod that
// waits out its grace period, is put together, and a finished pod that runs again.
// See timeline.go and events.go.
var steps = []step{
	// The kubelet at -v=2 or 3: kubelet.go, kuberuntime_container.go and client-go's
	// event.go. The second forms are before 1.21.
	{match("DELETE", `SyncLoop \(?DELETE`), (*Reader).deleted},
	{after("SyncLoop ", `\(?(ADD|REMOVE)`), (*Reader).replaced},
	{after("ContainerStarted", `\W+Data\W+(?P<id>ID)`), (*Reader).started},
	{after("ContainerDied", `\W+Data\W+(?P<id>ID)`), (*Reader).stopped},
	{after("Killing container ", `(with a grace period"|Q[\w-]+://(?P<id>ID)Q with (a )?(?P<grace>\d+) second)`), (*Reader).signalled},
	{match("Event occurred", `reasonQ[=:]"Started"`), (*Reader).startRecorded},
	{match("Container exited normally", ``), (*Reader).stopped},
	// CRI-O: server/container_start.go, container_stop.go
	{after("Started container", `(" .*description=| (?P<id>ID): )`+namespacedName+`/`+containerName), (*Reader).started},
	{after("Stopping container: ", `(?P<id>ID) \(timeout: (?P<grace>\d+)s\)`), (*Reader).signalled},
	{after("Stopped container ", `(?P<id>ID)`), (*Reader).stopped},
	// containerd: internal/cri/instrument
	{match(" returns container id ", `within sandbox Q(?P<sandbox>ID)Q for .*?[Nn]ame:Q`+containerName+`Q[, ]+[Aa]ttempt:(?P<detail>\d+).* id Q(?P<id>ID)`), (*Reader).created},
	{after("StartContainer for ", `Q(?P<id>ID)Q returns successfully`), (*Reader).started},
	{match(" with timeout ", `StopContainer for Q(?P<id>ID)Q with timeout (?P<grace>\d+)`), (*Reader).signalled},
	{after("StopContainer for ", `Q(?P<id>ID)Q returns successfully`), (*Reader).stopped},

	// kubectl describe pod, get pods and get events
	{match("Name:", `(^|\s)Name:\s+(?P<detail>[a-z0-9.-]+)(\s|$)`), (*Reader).named},
	{match("Namespace:", `(^|\s)Namespace:\s+(?P<detail>[a-z0-9-]+)(\s|$)`), (*Reader).described},
	{match("Terminating", `Status:\s+Terminating|(?P<pod>[a-z0-9.-]+)\s+\d+/\d+\s+Terminating`), (*Reader).terminating},
	{after("Termination Grace Period:", `\s+(?P<grace>\d+)s`), (*Reader).gracePeriod},
	{match("State:", `(^|\s\s|\t)State:\s+(?P<detail>Running|Waiting|Terminated)`), (*Reader).containerState},
	{after("Container ID:", `\s+[\w-]+://(?P<id>ID)`), (*Reader).containerID},
	{after("Started:", describedTime), (*Reader).startTime},
	{after("Finished:", describedTime), (*Reader).finishTime},
	{after("Restart Count:", `\s+(?P<detail>\d+)`), (*Reader).restartCount},
	{match("Events:", `(^|\s)Events:`), (*Reader).eventsBegin},
	{after("Successfully assigned ", namespacedName+` to`), (*Reader).assigned},
	// The kubelet's events: kuberuntime_container.go
	{match("Pulling", `Normal\s+Pulling\s`), (*Reader).pullEvent},
	{match("Started", `Normal\s+Started\s.*(Started container:?( `+containerName+`)?|Container started)`), (*Reader).startEvent},
	{match("Killing", `Normal\s+Killing\s.*(Stopping container|Need to kill Pod)`), (*Reader).killEvent},
}

// subjects say what an entry is about, where its signature does not. The first
// value for each field is used.
var subjects = []pattern{
	after(` pod="`, namespacedName+`"`),
	after(`"pod":"`, namespacedName+`"`),
	after(` object="`, namespacedName+`"`),
	after(`"pod":{"name":"`, `(?P<pod>[\w.-]+)","namespace":"(?P<namespace>[\w-]+)"`),
	match("pod/", eventObject),
	match("Pod/", eventObject),
	after("podUID", `Q[=:]Q(?P<uid>[\w-]+)`),
	after(`failed to "StartContainer" for "`, containerName),
	after("containerName", `Q[=:]"`+containerName),
	after("ontainers{", containerName),
	after("ContainerMetadata{Name:", containerName),
	after(`" for name:"`, containerName),
	match(" start failed in pod", `container `+containerName+` start failed in pod`),
	after("containerID", `Q[=:]Q([\w-]+://|\{QTypeQ:Q[\w-]+Q[, ]QIDQ:Q)?(?P<id>ID)`),
	after(`container "`, `(?P<id>ID)`),
	after("ExecSync ", `(for )?Q(?P<id>ID)`),
	after("gracePeriod", `Q[=:](?P<grace>\d+)`),
	after("podSandboxID", `Q[=:]Q(?P<sandbox>ID)`),
	after(`in sandbox "`, `(?P<sandbox>ID)`),
	after("reserved for ", `Q(?P<holder>ID)`),
	after("in use by ", `(container |sandbox )?Q(?P<holder>ID)`),
	after("held by ", `Q(?P<holder>ID)`),
}

// olderSubject is how the kubelet names a pod before 1.21, and still in some errors.
var olderSubject = match("(", `[" ](?P<pod>[a-z0-9.-]+)_(?P<namespace>[a-z0-9-]+)\((?P<uid>[0-9a-f-]{8,})\)`)

const (
	namespacedName = `(?P<namespace>[\w-]+)/(?P<pod>[\w.-]+)`
	containerName  = `(?P<container>[\w-]+)`
	eventObject    = `(^\s*(?P<namespace>[a-z][\w-]*)\s+\d\w*( \(x[^)]*\))?\s+(Normal|Warning)\s+\w+)?\s+[Pp]od/(?P<pod>[\w.-]+)`
	describedTime  = `\s+(?P<detail>\w{3}, \d\d \w{3} \d{4} [\d:]{8} [+-]\d{4})`
)
