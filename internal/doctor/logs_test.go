package doctor

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/reservation"
)

// expand writes out the IDs in a test's input: $A is 64 a's, and $a is 13.
func expand(s string) string {
	return os.Expand(s, func(name string) string {
		if name == strings.ToLower(name) {
			return strings.Repeat(name, 13)
		}
		return strings.Repeat(strings.ToLower(name), 64)
	})
}

func tryAll(t *testing.T, cases map[string]expected) {
	for input, want := range cases {
		t.Run("", func(t *testing.T) {
			r := read(t, expand(input))
			r.wantVerdict(t, want.verdict)
			for _, part := range want.text {
				r.wantText(t, expand(part))
			}
			if t.Failed() {
				t.Log(input)
			}
		})
	}
}

const (
	reserved        = `failed to reserve container name "app_web_ns_u1_2": name "app_web_ns_u1_2" is reserved for "$A"`
	sandboxReserved = `failed to reserve sandbox name "web_ns_u1_0": name "web_ns_u1_0" is reserved for "$A"`
	crioReserved    = `error reserving ctr name k8s_app_web_ns_u1_2 for id $F: name is reserved`
)

func TestWordingsOfTheNameConflict(t *testing.T) {
	quoted := func(s string, times int) string {
		for range times {
			data, _ := json.Marshal("err=" + s)
			s = string(data)
		}
		return s
	}
	held, taken := expect("1 name-conflict ns/web aaaa", "container app, attempt 2"), expect("1 name-conflict ns/web", "container app, attempt 2")
	own := &reservation.ConflictError{Holder: reservation.Holder{Name: "app_web_ns_u1_2", ID: "$A", State: reservation.Running}}
	tryAll(t, map[string]expected{
		reserved: held, quoted(reserved, 1): held, quoted(reserved, 3): held, own.Error(): held, crioReserved: taken,
		`{"ts":1772625600123.4,"caller":"x.go:1","msg":"Error syncing pod","err":` + quoted(reserved, 1) + `,"pod":{"name":"web","namespace":"ns"}}`: held,
		`{"MESSAGE":` + quoted(reserved, 2) + `,"status":"x"}`:                                                    held,
		strings.ReplaceAll(reserved, `"`, `""`):                                                                   held,
		strings.ReplaceAll(reserved, `"`, "&quot;"):                                                               held,
		strings.Replace(reserved, ": name", "; check if another CreateContainer request is in progress: name", 1): held,
		"status:\n  message: '" + strings.Replace(reserved, ": name", ":\n    name", 1) + "'":                     held,
		"&Container{Env:[{Name:A_B_C_1}],Args:[name X_Y_1]} start failed: " + reserved:                            held,
		`the container name "k8s_app_web_ns_u1_2" is already in use by $A. You have to remove that container`:     held,
		`pod sandbox with name "k8s_web_ns_u1_0" already exists`:                                                  expect("1 name-conflict ns/web", "sandbox, attempt 0"),
		"container $A is not in created state: running\n" + crioReserved:                                          held,
		reserved[:60] + ">": taken,
		reserved[:40] + ">": expect("1 name-conflict", "Check: crictl ps -a"),
		reserved[:40] + ">\n" + reserved[:60] + "\n" + reserved:                                 held,
		`failed to reserve sandbox name "xxx": name "xxx" is reserved for "$A"`:                 expect("1 name-conflict aaaa", "Check: crictl pods"),
		`Conflict. The container name "/k8s_POD_web_ns_u1_3" is already in use by container $A`: expect("1 name-conflict ns/web aaaa", "sandbox, attempt 3"),
		"Name: web\nNamespace: ns\n  Message: container $A is not in created state: running":    expect("1 name-conflict ns/web aaaa"),
		strings.Repeat(reserved+"\n"+crioReserved+"\n", 1000):                                   held,
		reserved + "\n" + strings.NewReplacer("_2", "_3", "$A", "$B").Replace(reserved):         expect("1 name-conflict ns/web bbbb", "attempt 3"),
		reserved + "\n" + strings.NewReplacer("app_", "db_", "$A", "$B").Replace(reserved):      expect("1 name-conflict ns/web aaaa; 1 name-conflict ns/web bbbb"),
		// It straddles the end of the first piece of a long line.
		strings.Repeat("x", 1<<20-40) + " " + reserved: held,
	})
}

func TestCausesOfTheNameConflict(t *testing.T) {
	const (
		holder   = "\n$a i 2 hours ago Running app 2 $e web ns"
		exited   = "\n$a i 2 hours ago Exited app 2 $e web ns"
		misdated = "\n$b i 9 seconds ago Exited app 1 $d web ns"
		sandbox  = "\n$a 2 hours ago NotReady web ns 0"
		failed   = `E0304 09:14:07.208930 912 log.go:32] "CreateContainer in sandbox from runtime service failed" err="rpc error: code = `
		timedOut = failed + `DeadlineExceeded desc = context deadline exceeded" podSandboxID=`
		refused  = "\n" + failed + `Unknown desc = ` + reserved + `" podSandboxID="$E"`
	)
	unknown, slow := expect("1 name-conflict ns/web aaaa"), expect("1 slow-creation ns/web aaaa", "!crictl rm")
	stepped := expect("1 attempts-out-of-order ns/web aaaa bbbb", "crictl rm $b", "!rm $a")
	tryAll(t, map[string]expected{
		reserved + misdated + holder:                                                         stepped,
		crioReserved + misdated + holder:                                                     stepped,
		"Error: context deadline exceeded\n" + reserved + misdated + holder:                  stepped,
		reserved + misdated + holder + "\nFATA[0000] removing container \"$b\" failed: busy": expect("1 attempts-out-of-order ns/web aaaa bbbb", "$b cannot be removed", "!crictl rm"),

		"container &Container{Name:app,Image:i,} start failed in pod web_ns(0a4fd6c2): CreateContainerError: context deadline exceeded\n" + strings.ReplaceAll(reserved, "u1", "0a4fd6c2"): slow,
		timedOut + `"$E"` + refused: slow,
		timedOut + `"$D"` + refused: unknown,
		`E0304 09:14:07.2 1 pod_workers.go:1] "Error syncing pod" err="failed to \"StartContainer\" for \"app\" with CreateContainerError: \"context deadline exceeded\"" pod="ns/web"` + refused: slow,
		"ns 2m Warning Failed pod/web Error: context deadline exceeded\nns 1m Warning Failed pod/web Error: " + reserved:                                                                          slow,
		"2m Warning Failed pod/db Error: context deadline exceeded\n1m Warning Failed pod/web Error: " + reserved:                                                                                 unknown,
		"Events:\n Warning Failed 2m kubelet Error: context deadline exceeded\nEvents:\n Warning Failed 1m kubelet Error: " + reserved:                                                            unknown,
		"ns   2m (x3 over 9m)   Warning   Failed   Pod/web   Error: context deadline exceeded\n" + reserved + "\n" + strings.NewReplacer("web", "db", "$A", "$B").Replace(reserved):               expect("1 name-conflict ns/db bbbb; 1 slow-creation ns/web aaaa"),
		"Failed to create pod sandbox: rpc error: code = DeadlineExceeded desc = context deadline exceeded\n" + reserved:                                                                          unknown,
		"Warning Unhealthy 2m kubelet Liveness probe failed: context deadline exceeded\n" + reserved:                                                                                              unknown,
		`msg="CreateContainer within sandbox \"$E\" for &ContainerMetadata{Name:app,Attempt:2,} failed" error="failed to create containerd container: context deadline exceeded"` + refused:       expect("1 slow-creation ns/web aaaa", `stage "create containerd container"`),

		"Creation of container k8s_app_web_ns_u1_2 not yet finished. Currently at stage container volume configuration. Waiting up to 5m":                                     expect("1 slow-creation ns/web", `stage "container volume configuration"`),
		"kubelet may be retrying requests that are timing out in CRI-O due to system load. Currently at stage container creating: context deadline exceeded: " + crioReserved: expect("1 slow-creation ns/web", `stage "container creating"`),

		reserved + "\n$c i 2 hours ago Running db 0 $d db ns": expect("1 holder-not-listed ns/web aaaa", "under way or was lost"),
		reserved + holder: expect("1 holder-listed ns/web aaaa", "restart kubelet", "!crictl rm", "!crictl stop"),
		reserved + exited: expect("1 holder-listed ns/web aaaa", "crictl rm $A"),
		reserved + "\n$b i 1 hour ago Running app 3 $e web ns" + exited: expect("1 holder-listed ns/web aaaa", "seems to be over", "!crictl rm"),
		reserved + "\n$a i 2 hours ago Unknown app 2 $e web ns":         expect("1 holder-listed ns/web aaaa; 2 unknown-state ns/web aaaa", "crictl stop", "!crictl rm"),
		sandboxReserved + sandbox:                                       expect("1 holder-listed ns/web aaaa", "crictl stopp $A && crictl rmp $A"),

		sandboxReserved + sandbox + "\n$c i 2 hours ago Running app 0 $a web ns":                         expect("1 holder-listed ns/web aaaa", "!crictl rmp", "!crictl stopp"),
		sandboxReserved + sandbox + "\nFailed to destroy network for pod sandbox k8s_web_ns_u1_0($A): x": expect("1 teardown-fails ns/web aaaa", "CNI plugin", "!crictl rmp"),
		reserved + exited + "\nmsg=\"RemoveContainer for \\\"$A\\\" failed\" error=\"device is busy\"":   expect("1 teardown-fails ns/web aaaa", "!crictl rm"),
		reserved + exited + "\nmsg=\"RemoveContainer for \\\"$A\\\" failed\" error=\"code = NotFound\"":  expect("1 holder-listed ns/web aaaa"),
	})
}

func TestSignsOfAnUnknownContainer(t *testing.T) {
	const status = `level=error msg="Failed to load container status for \"$A\"" error="timeout"`
	inspect := sample(t, "unknown-inspect-json.json")
	relay := expect("2 unknown-state edge/relay-7hx2p 3018")
	tryAll(t, map[string]expected{
		status: expect("2 unknown-state aaaa", "crictl stop --timeout 30 $A"),
		status + "\n\"StopContainer from runtime service failed\" err=\"x\" containerID=\"$A\"":                                      expect("2 unknown-state aaaa", "cannot be stopped", "!crictl stop"),
		`removing container "$a" failed: failed to set removing state for container "$A": container state is unknown, to stop first`: expect("2 unknown-state aaaa", "crictl stop"),
		status + "\n" + strings.ReplaceAll(status, "$A", "$a"):                                                                       expect("2 unknown-state aaaa"),
		"failed to exec in container: container is in CONTAINER_UNKNOWN state":                                                       expect("2 unknown-state", "Check: crictl ps -a"),
		`level=error msg="Failed to load container" container=$A error="not found"`:                                                  expect("2 not-loaded aaaa"),
		`level=error msg="Failed to load sandbox" error="not found" sandbox=$A`:                                                      expect("2 not-loaded aaaa", "sandbox $a"),

		status + "\n" + `level=error msg="Failed to load container \"$A\""`: expect("2 not-loaded aaaa", "!crictl stop"),

		toYAML(t, inspect):                        relay,
		"[\n" + inspect + ",\n" + inspect + "]":   relay,
		inspect[:strings.Index(inspect, `"pid"`)]: relay,
		replace(`"reason.*`, "...")(inspect):      expect("2 unknown-state"),
	})
	read(t, expand(status+"\n$a i 2 hours ago Exited app 0 $e web ns")).want(t, "")
}

func TestDeletedPods(t *testing.T) {
	at := func(seconds int, message string) string {
		return fmt.Sprintf("I0304 15:%02d:%02d.000000 912 kubelet.go:1] %s\n", seconds/60, seconds%60, message)
	}
	const (
		add     = `"SyncLoop ADD" source="api" pods=["ns/db","ns/web"]`
		deleted = `"SyncLoop DELETE" source="api" pods=["ns/web"]`
		started = `"SyncLoop (PLEG): event for pod" pod="ns/web" event={"ID":"u1","Type":"ContainerStarted","Data":"$A"}`
		kill    = `"Killing container with a grace period" pod="ns/web" podUID="u1" containerName="app" containerID="containerd://$A" gracePeriod=30`
		died    = `"SyncLoop (PLEG): event for pod" pod="ns/web" event=&{ID:u1 Type:ContainerDied Data:$A}`
	)
	describe := sample(t, "deleted-during-pull-describe.txt")
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(describe) }
	fault, none := expect("3 signalled-at-start ns/web aaaa"), expect("")
	tryAll(t, map[string]expected{
		at(0, deleted) + at(9, kill) + at(10, started) + at(40, died):                                                              fault,
		at(0, started) + at(1, deleted) + at(1, kill) + at(31, died):                                                               fault,
		at(0, deleted) + at(9, started) + at(9, kill):                                                                              expect(fault.verdict, "not seen to stop", "-min-age-at-stop", "!Way out"),
		at(0, deleted) + at(9, started) + at(9, kill) + at(10, died):                                                               none, // It stopped at once.
		at(0, started) + at(300, deleted) + at(300, kill) + at(330, died):                                                          none, // It ignores the signal.
		at(0, deleted) + at(9, `"Event occurred" object="ns/web" fieldPath="spec.containers{app}" reason="Started"`) + at(9, kill): fault,
		at(0, deleted) + at(5, add) + at(9, started):                                                                               none, // a StatefulSet's next pod
		at(0, started) + at(300, deleted) + at(300, kill):                                                                          none,
		at(0, `SyncLoop (DELETE, "api"): "web_ns(0a4fd6c2)"`) + at(9, started):                                                     fault,
		at(0, deleted) + at(9, kill) +
			`time="2026-03-04T15:00:08.9+01:00" level=info msg="StartContainer for \"$A\" returns successfully"` + "\n" +
			`time="2026-03-04T15:00:39.1+01:00" level=info msg="StopContainer for \"$A\" returns successfully"`: expect(fault.verdict, "waited out 30 s"),
		`{"ts":1772636400000.1,"msg":"SyncLoop DELETE","source":"api","pods":[{"name":"web","namespace":"ns"}]}` +
			`{"ts":1772636409000.1,"msg":"SyncLoop (PLEG): event for pod","pod":{"name":"web","namespace":"ns"},"event":{"Type":"ContainerStarted","Data":"$A"}}`: expect(fault.verdict, "9 s after its pod was deleted at 15:00:00"),

		"web   1/1   Terminating   0   5m\n3m2s Normal Started pod/web Started container app\n3m1s Normal Killing pod/web Stopping container app": expect("3 signalled-at-start web"),

		edit("13m", "11m"): expect("", "lost its stop signal or is draining"),
		edit("11m", "9h", "13m", "10h", "1800s", "86400s"): expect("", "lost its stop signal or is draining"),
		edit("11m", "9m", "13m", "9m"):                     expect("3 signalled-at-start jobs/voice-5b7c8", "as it started"),

		edit("Killing  11m", "Killing  40s"):                       none,
		edit("Terminating (lasts <invalid>)", "Running"):           none,
		edit("1800s", "30s"):                                       none, // Something else holds it.
		edit("Events:", "    State:  Terminated\nEvents:"):         none,
		edit("11m", "2s"):                                          none, // It has had no time to stop.
		edit("Events:", "Name:  other\nNamespace:  jobs\nEvents:"): none,
	})
}

func TestUnavailableBus(t *testing.T) {
	for _, message := range []string{
		"dial unix /run/dbus/system_bus_socket: connect: connection refused",
		"Failed to activate service 'org.freedesktop.systemd1': timed out (service_start_timeout=25000ms)",
		"The maximum number of active connections for UID 0 has been reached",
	} {
		failed := `"Error syncing pod" err="failed to create container for [kubepods pod1] : ` + message + `" pod=`
		tryAll(t, map[string]expected{
			failed + `"ns/web"` + "\n" + failed + `"ns/db"`:                       expect("4 dbus-unavailable ns/web", "-u dbus"),
			"Warning  FailedCreatePodSandBox  1m  kubelet  " + message:            expect("4 dbus-unavailable"),
			`kubelet[7]: "Failed to start node shutdown manager" err="` + message: expect(""),
			"dockerd[7]: applying cgroup configuration: " + message:               expect(""),
		})
	}
}

func TestSlicesAndSeries(t *testing.T) {
	const (
		closed = `"Error syncing pod" err="failed to create container for [kubepods pod1] : dbus: connection closed by user" pod=`
		cpu    = `container_cpu_usage_seconds_total{container="app",namespace="ns",pod="web"}`
		tail   = ` was collected before with the same name and label values`
	)
	cadvisor := func(container, id string) string {
		return fmt.Sprintf("container_memory_rss{container=%q, id=%q, name=%[2]q, namespace=\"ns\", pod=\"web\"}\t5\n", container, id)
	}
	repeated := expect("5 pod-name-repeated ns/web")
	tryAll(t, map[string]expected{
		closed + `"ns/web"` + "\n" + closed + `"ns/db"`:                                                 expect("4 dbus-closed ns/web"),
		"node crio[7]: failed to add conmon to systemd sandbox cgroup: dbus: connection closed by user": expect("4 dbus-closed", "systemctl restart crio"),
		`"Failed to start ContainerManager" err="Unit kubepods.slice already exists."`:                  expect("4 slice-exists", "drain the node", "TasksCurrent=0 ] && systemctl stop kubepods.slice"),
		"Unit kubepods-pod1.slice was already loaded or has a fragment file.":                           expect("4 slice-exists"),
		cpu + " 81 1772625600123\n" + cpu + " 0 1772625604000":                                          repeated,
		strings.ReplaceAll(cadvisor("app", "a")+cadvisor("app", "b"), "\t", "\n"):                       repeated,
		cadvisor("app", "a") + cadvisor("db", "c") + cadvisor("app", "b"):                               repeated,
		`collected metric container_cpu_usage_seconds_total label:<name:"container_name" value:"app" > label:<name:"namespace" value:"ns" > label:<name:"pod_name" value:"web" >` + tail: repeated,
		fmt.Sprintf("an error on the server (%q)", sample(t, "metrics-500-body.txt")):                                                                                                    expect("5 series-repeated shop/till-0"),

		cpu + " 81 1772625600123\n" + cpu + " 83 1772625630123": expect(""),
		cpu + " 81\n# HELP again\n" + cpu + " 83":               expect(""),
		cadvisor("", "pod") + cadvisor("", "sandbox"):           expect(""),
	})
}

func TestLookAlikesChangeNothing(t *testing.T) {
	healthy := capture(t, "healthy/ps.txt")
	for _, line := range []string{
		`Pods fail with "failed to reserve container name" or name is reserved`,
		`Error: this user name is reserved`,
		`docker: Conflict. The container name "/registry" is already in use by container "$A".`,
		`skipping image label "x": the label namespace is reserved for containerd`,
		`Warning FailedKillPod 1m kubelet failed to destroy network for sandbox "$A": plugin type="calico" failed (delete)`,
		`Warning Failed 1m kubelet Error: context deadline exceeded`,
		`    Reason: ContainerStatusUnknown`,
		`failed to exec in container: container is in CONTAINER_EXITED state`,
		`podman[7]: Unit machine-libpod_pod_1.slice already exists.`,
		`node_exporter[7]: collector failed: dbus: connection closed by user`,
		`* collected metric "kube_pod_info" { label:{name:"namespace" value:"ns"} label:{name:"pod" value:"web"}} was collected before with the same name and label values`,
		`time="2026-03-04T07:45:10Z" level=fatal msg="Failed to run CRI service" error="failed to listen"`,
	} {
		t.Run("", func(t *testing.T) { read(t, healthy+expand(line)).want(t, "") })
	}
}

func TestLogsAndListingsInSeparateFiles(t *testing.T) {
	dir := t.TempDir()
	files := map[string]string{}
	for line := range strings.Lines(sample(t, "deleted-pod-started-journal.txt")) {
		program, _, _ := strings.Cut(strings.Fields(line)[4], "[")
		files[filepath.Join(dir, program)] += line
	}
	files[filepath.Join(dir, "quiet")] = "-- No entries --\n"
	for path, text := range files {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	crio, kubelet := filepath.Join(dir, "crio"), filepath.Join(dir, "kubelet")
	diagnoseFiles(t, "", crio, kubelet).want(t, "3 f6ee")
	diagnoseFiles(t, "", kubelet, crio).want(t, "3 f6ee")
	diagnoseFiles(t, capture(t, "healthy/ps.txt"), filepath.Join(dir, "quiet"), "-").want(t, "")
}

func TestLongLogsKeepTheirFindings(t *testing.T) {
	var log strings.Builder
	log.WriteString(sample(t, "deleted-pod-started-journal.txt"))
	for i := range 11_000 {
		fmt.Fprintf(&log, "Stopped container %012x\n", i)
	}
	read(t, log.String()).want(t, "3 f6ee")

	for i := range evidence.MaxSigns + 1 {
		fmt.Fprintf(&log, "Failed to load container \"%012x\"\n", i)
	}
	if r := read(t, log.String()); len(r.Findings) != evidence.MaxSigns+1 || !strings.Contains(r.remarks(), "the rest were left out") {
		t.Errorf("%d findings, %q", len(r.Findings), r.remarks())
	}
}

// FuzzLog checks that no text panics, reaches the terminal raw, or hides a
// message that follows it.
func FuzzLog(f *testing.F) {
	for file := range pasteResults {
		f.Add(sample(f, file))
	}
	f.Add(content(f, "testdata/crio/kubelet.log"))
	f.Fuzz(func(t *testing.T, input string) {
		const message = "\nfailed to reserve container name \"z_last-line_z_z_0\": name \"z_last-line_z_z_0\" is reserved for \"0123456789abc\"\n"
		r := read(t, "\n"+input+message)
		if r.Status() == 0 || !strings.Contains(r.String(), "1") {
			t.Fatalf("status %d: %s", r.Status(), r.text)
		}
	})
}
