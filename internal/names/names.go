// Package names makes and parses the names that CRI-O and containerd give to
// containers and sandboxes. Package reservationcri exports it. It lives here so that
// a host that takes only the interceptor does not vendor the registry.
package names

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/conflict"
	"github.com/crikit/crikit/internal/enum"
)

// Style is a runtime's way of making names from CRI metadata.
//
// Both runtimes join the fields with underscores and escape nothing. So its
// methods refuse a field that is empty or has an underscore, which no pod from
// Kubernetes has, and a name over [conflict.MaxLength]. Their errors wrap
// [conflict.ErrInvalid].
type Style int

const (
	// Containerd names a sandbox pod_namespace_uid_attempt, and a container
	// container_pod_namespace_uid_attempt.
	Containerd Style = iota
	// CRIO puts "k8s_" before each. It names a sandbox's infra container as if
	// that were a container called POD.
	CRIO
)

const (
	separator  = "_"
	crioPrefix = "k8s" + separator
	crioInfra  = "POD"
)

// String returns the runtime's name.
func (s Style) String() string {
	return enum.Name(s, "containerd", "CRI-O")
}

// Sandbox returns the name of a sandbox.
func (s Style) Sandbox(pod *runtimeapi.PodSandboxMetadata) (string, error) {
	if err := cmp.Or(Check(s), checkPod(pod)); err != nil {
		return "", err
	}
	return limited(Join(s, "", pod, pod.GetAttempt()))
}

// Infra returns the name of a sandbox's infra (pause) container. containerd
// reserves none of its own, so there it is the name of the sandbox.
func (s Style) Infra(pod *runtimeapi.PodSandboxMetadata) (string, error) {
	name, err := s.Sandbox(pod)
	if err != nil || s == Containerd {
		return name, err
	}
	return limited(Join(s, crioInfra, pod, pod.GetAttempt()))
}

// Container returns the name of a container. It does not depend on the
// sandbox's attempt.
func (s Style) Container(pod *runtimeapi.PodSandboxMetadata, container *runtimeapi.ContainerMetadata) (string, error) {
	if container == nil {
		return "", invalid("nil container metadata")
	}
	if err := cmp.Or(Check(s), checkPod(pod), checkField("container name", container.GetName())); err != nil {
		return "", err
	}
	if s == CRIO && container.GetName() == crioInfra {
		return "", invalid("container name %q is used by the infra container", crioInfra)
	}
	return limited(Join(s, container.GetName(), pod, container.GetAttempt()))
}

// Parse returns the metadata from which a name was made. For a sandbox's name
// the container is nil. For CRI-O's infra name the container is called POD, and
// both have the attempt. For any other container the pod's attempt is zero.
func (s Style) Parse(name string) (*runtimeapi.PodSandboxMetadata, *runtimeapi.ContainerMetadata, error) {
	if _, err := limited(name); err != nil {
		return nil, nil, err
	}
	rest := name
	if s == CRIO {
		rest = strings.TrimPrefix(name, crioPrefix)
	}
	fields := strings.Split(rest, separator)
	if len(fields) != 4 && len(fields) != 5 {
		return nil, nil, invalid("%s name %q has %d fields, not 4 or 5", s, name, len(fields))
	}
	last := fields[len(fields)-4:]
	attempt, err := strconv.ParseUint(last[3], 10, 32)
	if err != nil {
		return nil, nil, invalid("invalid attempt %q in name %q", last[3], name)
	}
	pod := &runtimeapi.PodSandboxMetadata{Name: last[0], Namespace: last[1], Uid: last[2], Attempt: uint32(attempt)}
	var container *runtimeapi.ContainerMetadata
	if len(fields) == 5 {
		container = &runtimeapi.ContainerMetadata{Name: fields[0], Attempt: uint32(attempt)}
	}
	var again string
	switch {
	case container == nil:
		again, err = s.Sandbox(pod)
	case s == CRIO && container.GetName() == crioInfra:
		again, err = s.Infra(pod)
	default:
		pod.Attempt = 0
		again, err = s.Container(pod, container)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("parse %s name %q: %w", s, name, err)
	}
	if again != name {
		return nil, nil, invalid("%q is not a %s name: expected %q", name, s, again)
	}
	return pod, container, nil
}

// Join makes a name as the runtime does, with no checks. For a sandbox the container
// is empty. It is a function because a method of Style would be public API.
func Join(s Style, container string, pod *runtimeapi.PodSandboxMetadata, attempt uint32) string {
	prefix := ""
	if s == CRIO {
		prefix = crioPrefix
	}
	if container != "" {
		prefix += container + separator
	}
	return prefix + pod.GetName() + separator + pod.GetNamespace() + separator + pod.GetUid() +
		separator + strconv.FormatUint(uint64(attempt), 10)
}

// Check returns an error for a value that is no style.
func Check(s Style) error {
	if s != Containerd && s != CRIO {
		return invalid("no such style %d", int(s))
	}
	return nil
}

func checkPod(pod *runtimeapi.PodSandboxMetadata) error {
	if pod == nil {
		return invalid("nil pod metadata")
	}
	return cmp.Or(
		checkField("pod name", pod.GetName()),
		checkField("pod namespace", pod.GetNamespace()),
		checkField("pod UID", pod.GetUid()),
	)
}

func checkField(what, value string) error {
	if value == "" {
		return invalid("empty %s", what)
	}
	if strings.Contains(value, separator) {
		return invalid("%s %.80q has an underscore, so other metadata could give the same name", what, value)
	}
	return nil
}

func limited(name string) (string, error) {
	if len(name) > conflict.MaxLength {
		return "", invalid("name of %d bytes is over the limit of %d", len(name), conflict.MaxLength)
	}
	return name, nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", conflict.ErrInvalid, fmt.Sprintf(format, args...))
}
