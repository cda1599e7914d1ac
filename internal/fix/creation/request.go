package creation

import (
	"cmp"
	"context"
	"crypto/sha256"
	"slices"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
)

// The annotations that the kubelet gives a container or a pod.
const (
	annotationRestartCount    = "io.kubernetes.container.restartCount"
	annotationTerminationPath = "io.kubernetes.container.terminationMessagePath"
	annotationFirstSeen       = "kubernetes.io/config.seen"
)

// request is a creation of either kind. It is read from the message before the
// runtime has that, since a handler may write to its message.
type request struct {
	*cri.Creation
	key         containerKey
	name        string // the runtime's, which has the attempt
	fingerprint fingerprint

	image          string // of a container
	runtimeHandler string // of a sandbox
	cgroupParent   string

	send func(context.Context) (result, error)
}

// containerKey is shared by the attempts of a container, or by a pod's sandboxes.
type containerKey struct {
	namespace, pod, podUID string
	container              string // empty for a sandbox
}

// fingerprint is the same for a request and its retry. The kubelet takes the ID
// that it gets to have what it last asked for, and never checks. So a retry must
// repeat the whole configuration, or a resize or a Secret's new value is lost.
type fingerprint struct {
	// digest covers all but what follows from a container's attempt. Unlike the
	// request itself, it keeps no Secret in our memory.
	digest  [sha256.Size]byte
	attempt uint32
	logPath string
}

func newRequest(c *cri.Creation, pod *runtimeapi.PodSandboxConfig) *request {
	meta := pod.GetMetadata()
	return &request{
		Creation:     c,
		key:          containerKey{meta.GetNamespace(), meta.GetName(), meta.GetUid(), c.Wanted.Name},
		fingerprint:  fingerprint{attempt: c.Wanted.Attempt},
		cgroupParent: pod.GetLinux().GetCgroupParent(),
	}
}

func (f *Fix) sandboxRequest(c *cri.Creation, req *runtimeapi.RunPodSandboxRequest) (r *request, err error) {
	r = newRequest(c, req.GetConfig())
	r.name, err = f.settings.Namer.Sandbox(req.GetConfig().GetMetadata())
	if err != nil {
		return nil, err
	}
	r.runtimeHandler = req.GetRuntimeHandler()

	req = proto.Clone(req).(*runtimeapi.RunPodSandboxRequest)
	normalizePod(req.Config)
	r.fingerprint.digest, err = digest(req)
	return r, err
}

func (f *Fix) containerRequest(c *cri.Creation, req *runtimeapi.CreateContainerRequest) (r *request, err error) {
	r = newRequest(c, req.GetSandboxConfig())
	r.name, err = f.settings.Namer.Container(req.GetSandboxConfig().GetMetadata(), req.GetConfig().GetMetadata())
	if err != nil {
		return nil, err
	}
	r.image = req.GetConfig().GetImage().GetImage()
	r.fingerprint.logPath = req.GetConfig().GetLogPath()

	req = proto.Clone(req).(*runtimeapi.CreateContainerRequest)
	normalizePod(req.SandboxConfig)
	normalizeContainer(req.Config)
	r.fingerprint.digest, err = digest(req)
	return r, err
}

func digest(m proto.Message) ([sha256.Size]byte, error) {
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	return sha256.Sum256(wire), err
}

// normalizePod takes out what is made afresh for each try at the same pod.
func normalizePod(pod *runtimeapi.PodSandboxConfig) {
	delete(pod.Annotations, annotationFirstSeen) // It changes when the kubelet restarts.

	// Calico and Multus write these to the pod while they set up its sandbox. If they
	// counted, each try would make the next a different request, which cancels it.
	delete(pod.Annotations, "cni.projectcalico.org/containerID")
	delete(pod.Annotations, "cni.projectcalico.org/podIP")
	delete(pod.Annotations, "cni.projectcalico.org/podIPs")
	delete(pod.Annotations, "k8s.v1.cni.cncf.io/network-status")
	delete(pod.Annotations, "k8s.v1.cni.cncf.io/networks-status")

	// The kubelet collects these in maps, so their order differs from try to try.
	slices.Sort(pod.GetDnsConfig().GetOptions())
	slices.Sort(pod.GetLinux().GetSecurityContext().GetSupplementalGroups())
}

// normalizeContainer takes out what the kubelet makes afresh for every try.
func normalizeContainer(c *runtimeapi.ContainerConfig) {
	c.Metadata.Attempt, c.LogPath = 0, ""
	delete(c.Annotations, annotationRestartCount)

	// Each try has a new, empty file for the termination message. The kubelet finds
	// the file again through the container's status.
	terminationPath := cmp.Or(c.Annotations[annotationTerminationPath], "/dev/termination-log")
	for _, mount := range c.Mounts {
		if mount.GetContainerPath() == terminationPath {
			mount.HostPath = ""
		}
	}

	// The kubelet collects variables, groups and what device plugins add in maps.
	slices.Sort(c.GetLinux().GetSecurityContext().GetSupplementalGroups())
	sortBy(c.Envs, (*runtimeapi.KeyValue).GetKey)
	sortBy(c.Mounts, (*runtimeapi.Mount).GetContainerPath)
	sortBy(c.Devices, (*runtimeapi.Device).GetContainerPath)
	sortBy(c.CDIDevices, (*runtimeapi.CDIDevice).GetName)
}

// sortBy keeps the order of items with the same key, since the last of them wins.
func sortBy[T any](items []T, key func(T) string) {
	slices.SortStableFunc(items, func(a, b T) int { return cmp.Compare(key(a), key(b)) })
}

// emit reports an event about the request's name. The record is the wanted one,
// or the name's holder.
func (r *request) emit(ctx context.Context, e cri.Event) {
	e.Name = r.name
	r.Emit(ctx, e)
}
