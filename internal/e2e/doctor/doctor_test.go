//go:build linux

package doctor_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
)

type finding struct {
	Fault         int
	Kind, Pod     string
	IDs, Commands []string
}

// doctor runs the doctor with a script's output as its input.
func doctor(t *testing.T, script string, args ...string) (findings []finding, status int) {
	t.Helper()
	input := guest.Run(t, "sh", "-ec", script)
	cmd := exec.Command("doctor", append(args, "-json")...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	var exit *exec.ExitError
	var report struct{ Findings []finding }
	if err != nil && !errors.As(err, &exit) || json.Unmarshal(out, &report) != nil || stderr.Len() > 0 {
		t.Fatalf("doctor %q: %v\n%s%s\ninput:\n%s", args, err, out, &stderr, input)
	}
	return report.Findings, cmd.ProcessState.ExitCode()
}

func live(t *testing.T) ([]finding, int) {
	t.Helper()
	return doctor(t, "true", "-endpoint", "unix://"+guest.Socket, "-timeout", guest.Patience.String())
}

func TestDoctorOnContainerd(t *testing.T) {
	rt := guest.Containerd(t)
	stop := func(id string) {
		if _, err := rt.StopContainer(t.Context(), &runtimeapi.StopContainerRequest{ContainerId: id}); err != nil {
			t.Fatal(err)
		}
	}
	pod := rt.RunPod(t, "sick", "doctor-1")
	stop(pod.Start(t, "restarted", 0))
	pod.Start(t, "restarted", 1)
	if findings, status := live(t); status != 0 {
		t.Fatalf("an ordinary restart: status %d, %+v", status, findings)
	}

	older, newer := pod.Start(t, "twice", 0), pod.Start(t, "twice", 1)
	unknown := pod.Start(t, "lost", 0)
	rt.MakeUnknown(t, unknown)
	oldPod, newPod := rt.RunPod(t, "twin", "doctor-2"), rt.RunPod(t, "twin", "doctor-3")
	oldTwin, newTwin := oldPod.Start(t, "app", 0), newPod.Start(t, "app", 0)
	stale := pod.Start(t, "stepped", 1)
	stop(stale)
	guest.StepClock(t, -time.Hour)
	holder := pod.Start(t, "stepped", 2)

	describe := func(fault int, kind, pod string, ids ...string) string {
		for i := range ids {
			ids[i] = ids[i][:13]
		}
		slices.Sort(ids)
		return fmt.Sprint(fault, " ", kind, " ", pod, " ", ids)
	}
	want := []string{
		describe(1, "attempts-out-of-order", "sick", stale, holder),
		describe(2, "two-running", "sick", older, newer),
		describe(2, "unknown-state", "sick", unknown),
		describe(5, "pod-name-repeated", "twin", oldTwin, newTwin, oldPod.ID, newPod.ID),
	}
	check := func(source string, findings []finding, status int) {
		var got []string
		for _, f := range findings {
			got = append(got, describe(f.Fault, f.Kind, f.Pod, f.IDs...))
		}
		if status != 1 || !slices.Equal(got, want) {
			t.Errorf("%s: status %d\n got %q\nwant %q", source, status, got, want)
		}
	}
	for _, script := range []string{
		"crictl ps -a -o json; crictl pods -o json; crictl stats -o json; crictl statsp -o json",
		"crictl ps -a -o yaml; crictl pods -o yaml; crictl stats -o yaml; crictl statsp -o yaml",
		"crictl ps -a; crictl pods; crictl stats -a; crictl statsp",
		"crictl ps -a --no-trunc | grep --color=always ago; crictl pods | grep ago",
	} {
		findings, status := doctor(t, script, "-")
		check(script, findings, status)
	}
	findings, status := live(t)
	check("the endpoint", findings, status)
	// Stats alone do not give a sandbox's ID, so their way out goes by label.
	byLabel := func() []finding { findings, _ := doctor(t, "crictl stats -o json", "-"); return findings }

	for _, f := range findings {
		for _, command := range f.Commands {
			if !strings.HasPrefix(command, "crictl rmp") {
				guest.Run(t, "sh", "-ec", command)
			}
		}
	}
	rt.WaitFor(t, oldTwin, runtimeapi.ContainerState_CONTAINER_EXITED)
	left := byLabel()
	if len(left) != 1 || left[0].Fault != 5 || len(left[0].Commands) != 1 {
		t.Fatalf("a stopped twin's stats: %+v", left)
	}
	guest.Run(t, "sh", "-ec", left[0].Commands[0])

	if findings, status := live(t); status != 0 {
		t.Errorf("after the doctor's commands: status %d, %+v", status, findings)
	}
	for _, id := range []string{holder, newer, newTwin} {
		if state := rt.StatusOf(t, id).State; state != runtimeapi.ContainerState_CONTAINER_RUNNING {
			t.Errorf("the doctor's commands left the current container %s as %v", id, state)
		}
	}
}
