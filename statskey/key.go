package statskey

// Key identifies a container's series. It leaves out the pod's UID, because the
// labels of those series do.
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

// FromLabels reads the key and the pod's UID from a container's labels. It returns
// the zero Key if they are not those of a Kubernetes container. It does not allocate.
//
// It reads the first of these spellings that is present:
//
//   - io.kubernetes.pod.namespace and the related labels, which the kubelet puts
//     on CRI objects and cAdvisor repeats in a container's spec;
//   - container_label_io_kubernetes_pod_namespace and the related labels, from
//     cAdvisor's exporter;
//   - namespace, pod, container and uid, from the kubelet's series, or the
//     older pod_name and container_name.
//
// Some runtimes give the sandbox the container name "POD". For that name the key's
// Container is empty.
func FromLabels(labels map[string]string) (key Key, uid string) {
	for i := range spellings {
		s := &spellings[i]
		pod := labels[s.pod]
		if pod == "" {
			continue
		}
		namespace := labels[s.namespace]
		container, named := labels[s.container]
		incomplete := s.plain && !named
		if namespace == "" || incomplete {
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
