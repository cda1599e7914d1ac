package statskey

// Key names a series. It leaves out the pod's UID, as the series' labels do.
type Key struct {
	Namespace string
	Pod       string
	// Container is empty for the pod itself, or its sandbox.
	Container string
}

// String returns "namespace/pod/container", or "namespace/pod" for a sandbox.
func (k Key) String() string {
	if k.Container == "" {
		return k.Namespace + "/" + k.Pod
	}
	return k.Namespace + "/" + k.Pod + "/" + k.Container
}

// FromLabels returns the key and the pod UID that labels hold, or the zero Key
// if they are not a Kubernetes container's. It does not allocate.
//
// It reads the first of these spellings that is present:
//
//   - io.kubernetes.pod.namespace and its kin, which the kubelet puts on CRI
//     objects and cAdvisor repeats in a container's spec;
//   - container_label_io_kubernetes_pod_namespace and its kin, from cAdvisor's
//     exporter;
//   - namespace, pod, container and uid, from the kubelet's series, or the
//     older pod_name and container_name.
//
// The container name "POD", by which some runtimes mean the sandbox, becomes
// the empty one.
func FromLabels(labels map[string]string) (key Key, uid string) {
	for i := range spellings {
		s := &spellings[i]
		pod := labels[s.pod]
		if pod == "" {
			continue
		}
		namespace := labels[s.namespace]
		container, named := labels[s.container]
		if namespace == "" || s.plain && !named {
			continue
		}
		if container == "POD" {
			container = ""
		}
		return Key{Namespace: namespace, Pod: pod, Container: container}, labels[s.uid]
	}
	return Key{}, ""
}

var spellings = [...]struct {
	namespace, pod, container, uid string
	// Anyone may use plain words as labels, so all three must be present.
	plain bool
}{
	{"io.kubernetes.pod.namespace", "io.kubernetes.pod.name", "io.kubernetes.container.name", "io.kubernetes.pod.uid", false},
	{
		"container_label_io_kubernetes_pod_namespace", "container_label_io_kubernetes_pod_name",
		"container_label_io_kubernetes_container_name", "container_label_io_kubernetes_pod_uid", false,
	},
	{"namespace", "pod", "container", "uid", true},
	{"namespace", "pod_name", "container_name", "uid", true},
}
