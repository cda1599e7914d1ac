package doctor

import (
	"slices"

	"github.com/crikit/crikit/internal/doctor/evidence"
)

// podIndex finds values by their pod, though either side may lack the pod's
// namespace or UID. Its zero value is empty.
type podIndex[T any] struct {
	byName      map[string][]ofPod[T]
	byNamespace map[namespacedName][]ofPod[T]
}

type namespacedName struct{ namespace, name string }

type ofPod[T any] struct {
	pod   evidence.Pod
	value T
}

func (x *podIndex[T]) add(pod evidence.Pod, value T) {
	if x.byName == nil {
		x.byName, x.byNamespace = map[string][]ofPod[T]{}, map[namespacedName][]ofPod[T]{}
	}
	key := namespacedName{pod.Namespace, pod.Name}
	x.byName[pod.Name] = append(x.byName[pod.Name], ofPod[T]{pod, value})
	x.byNamespace[key] = append(x.byNamespace[key], ofPod[T]{pod, value})
}

// find returns the values of the pods that have this one's name and can be it. A
// pod with no name has none.
func (x *podIndex[T]) find(pod evidence.Pod) (values []T) {
	if pod.Name == "" {
		return nil
	}
	candidates := x.byName[pod.Name]
	if pod.Namespace != "" {
		candidates = slices.Concat(x.byNamespace[namespacedName{pod.Namespace, pod.Name}], x.byNamespace[namespacedName{"", pod.Name}])
	}
	for _, c := range candidates {
		if c.pod.Agrees(pod) {
			values = append(values, c.value)
		}
	}
	return values
}
