package cri

import runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

// Scope says how much of the runtime's records an answer holds.
type Scope struct {
	// WholeHistories is set if each record comes with all its other attempts.
	WholeHistories bool
	// Node is set if the answer holds everything.
	Node bool
	// Pod is the UID of the pod that the answer holds all of, if it is just that.
	Pod string
}

// ScopeOf returns the scope of the answer to a request for a listing, or for a
// stream of one. For any other request it is zero.
func ScopeOf(req any) Scope {
	switch req := req.(type) {
	case interface {
		GetFilter() *runtimeapi.ContainerFilter
	}:
		if f := req.GetFilter(); f.GetId() == "" && f.GetState() == nil && f.GetPodSandboxId() == "" {
			return labelScope(f.GetLabelSelector())
		}
	case interface {
		GetFilter() *runtimeapi.PodSandboxFilter
	}:
		if f := req.GetFilter(); f.GetId() == "" && f.GetState() == nil {
			return labelScope(f.GetLabelSelector())
		}
	}
	return Scope{}
}

func labelScope(selector map[string]string) Scope {
	for label := range selector {
		switch label {
		case LabelPodUID, LabelPodName, LabelPodNamespace, LabelContainerName:
		default:
			return Scope{} // Any other label may differ between attempts.
		}
	}
	s := Scope{WholeHistories: true, Node: len(selector) == 0}
	if len(selector) == 1 {
		s.Pod = selector[LabelPodUID]
	}
	return s
}
