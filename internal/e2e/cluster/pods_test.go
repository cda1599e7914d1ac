//go:build linux

package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/e2e/guest"
	"github.com/crikit/crikit/internal/e2e/node"
)

const (
	podsPath = "/api/v1/namespaces/default/pods"
	// notes is a folder of the node that every container has at the same path.
	notes = "/var/tmp/notes"
)

var errNotFound = errors.New("not found")

// call sends a request to the API server. A body is YAML, or JSON for a patch.
func (c *cluster) call(t *testing.T, method, path, body string) (string, error) {
	req, err := http.NewRequestWithContext(t.Context(), method, apiServer+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	req.Header.Set("Authorization", "Bearer "+c.token)
	req.Header.Set("Content-Type", "application/yaml")
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	resp, err := c.client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	switch {
	case resp.StatusCode == http.StatusNotFound:
		return "", errNotFound
	case resp.StatusCode >= 300:
		return "", fmt.Errorf("%s: %s", resp.Status, answer)
	}
	return string(answer), err
}

func (c *cluster) mustCall(t *testing.T, method, path, body string) string {
	t.Helper()
	answer, err := c.call(t, method, path, body)
	if err != nil {
		t.Fatalf("%s %s: %v", method, path, err)
	}
	return answer
}

// container returns the YAML of a container that runs a script. The script can
// call "note TEXT", which adds a line to its pod's notes.
func container(name, script string, fields ...string) string {
	command, _ := json.Marshal([]string{"sh", "-c", `note() { echo "$*" >>` + notes + `/$POD; }; ` + script})
	fields = append(fields,
		"name: "+name, "image: "+guest.Image, "imagePullPolicy: Never", "command: "+string(command),
		"env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]",
		"volumeMounts: [{name: notes, mountPath: "+notes+"}]")
	return "{" + strings.Join(fields, ", ") + "}"
}

// create adds a pod with one container, and further fields of its spec.
func (c *cluster) create(t *testing.T, name, container string, fields ...string) {
	t.Helper()
	c.createWithSpec(t, name, append(fields, "containers: ["+container+"]", "volumes: [{name: notes, hostPath: {path: "+notes+"}}]")...)
}

func (c *cluster) createWithSpec(t *testing.T, name string, fields ...string) {
	t.Helper()
	fields = append(fields, "nodeName: guest", "hostNetwork: true", "dnsPolicy: Default", "enableServiceLinks: false")
	c.mustCall(t, http.MethodPost, podsPath, "apiVersion: v1\nkind: Pod\nmetadata: {name: "+name+"}\nspec: {"+strings.Join(fields, ", ")+"}\n")
}

func (c *cluster) delete(t *testing.T, name string) {
	t.Helper()
	c.mustCall(t, http.MethodDelete, podsPath+"/"+name, "")
}

// notesOf returns the lines that a pod's containers have noted.
func notesOf(pod string) []string {
	text, _ := os.ReadFile(filepath.Join(notes, pod)) // There is no file before the first note.
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

func waitForNotes(t *testing.T, pod string, count int) {
	t.Helper()
	guest.Eventually(t, fmt.Sprintf("%d notes of %s", count, pod), node.Patience, func() bool { return len(notesOf(pod)) >= count })
}

type podStatus struct {
	Phase                 string
	InitContainerStatuses []containerStatus
	ContainerStatuses     []containerStatus
}

type containerStatus struct {
	Name, ContainerID string
	Ready             bool
	RestartCount      int
	Resources         struct{ Limits struct{ Memory string } }
}

// app returns the status of the pod's one ordinary container.
func (s podStatus) app() containerStatus {
	if len(s.ContainerStatuses) == 0 {
		return containerStatus{}
	}
	return s.ContainerStatuses[0]
}

func (c *cluster) status(t *testing.T, name string) podStatus {
	t.Helper()
	var pod struct{ Status podStatus }
	if err := json.Unmarshal([]byte(c.mustCall(t, http.MethodGet, podsPath+"/"+name, "")), &pod); err != nil {
		t.Fatal(err)
	}
	return pod.Status
}

// waitFor returns a pod's first status that is wanted.
func (c *cluster) waitFor(t *testing.T, name, what string, wanted func(podStatus) bool) (status podStatus) {
	t.Helper()
	guest.Eventually(t, name+" to be "+what, node.Patience, func() bool {
		status = c.status(t, name)
		return wanted(status)
	})
	return status
}

func (c *cluster) waitUntilReady(t *testing.T, name string, attempt int) podStatus {
	t.Helper()
	return c.waitFor(t, name, fmt.Sprint("ready on attempt ", attempt), func(s podStatus) bool {
		return s.app().Ready && s.app().RestartCount == attempt
	})
}

func (c *cluster) isGone(t *testing.T, name string) bool {
	_, err := c.call(t, http.MethodGet, podsPath+"/"+name, "")
	return errors.Is(err, errNotFound)
}

func (c *cluster) waitUntilGone(t *testing.T, name string) {
	t.Helper()
	guest.Eventually(t, name+" to be gone", node.Patience, func() bool { return c.isGone(t, name) })
}

// runningContainer returns the ID of a pod's container that the runtime runs, if any.
func (c *cluster) runningContainer(t *testing.T, pod string) string {
	t.Helper()
	resp, err := c.runtime.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{
		State:         &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING},
		LabelSelector: map[string]string{"io.kubernetes.pod.name": pod},
	}})
	if err != nil {
		t.Fatal(err)
	}
	if len(resp.Containers) == 0 {
		return ""
	}
	return resp.Containers[0].Id
}

// crash kills the first attempt of a pod's container.
func (c *cluster) crash(t *testing.T, name string) {
	t.Helper()
	c.kill(t, strings.TrimPrefix(c.waitUntilReady(t, name, 0).app().ContainerID, "containerd://"))
}

func (c *cluster) kill(t *testing.T, id string) {
	t.Helper()
	if err := syscall.Kill(c.runtime.PID(t, id), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
}
