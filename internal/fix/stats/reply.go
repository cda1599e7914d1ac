package stats

import (
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
)

// reply is a message and the field in which it lists items.
type reply struct {
	protoreflect.Message
	field protoreflect.FieldDescriptor
}

// asReply takes a reply to a call for stats or metrics, or a batch of a stream of them.
func asReply(m proto.Message) reply { return reply{m.ProtoReflect(), cri.ItemsField(m)} }

func (r reply) len() int { return r.Get(r.field).List().Len() }

func (r reply) item(i int) proto.Message { return r.Get(r.field).List().Get(i).Message().Interface() }

// appendItems appends r's items, each followed by the containers inside it.
func (r reply) appendItems(items []proto.Message) []proto.Message {
	for i := range r.len() {
		items = append(items, r.item(i))
		for _, inner := range inside(r.item(i)) {
			items = inner.appendItems(items)
		}
	}
	return items
}

// inside returns the lists of containers in a sandbox's stats or metrics.
func inside(item proto.Message) []reply {
	list := func(m proto.Message, name protoreflect.Name) reply {
		return reply{m.ProtoReflect(), m.ProtoReflect().Descriptor().Fields().ByName(name)}
	}
	switch item := item.(type) {
	case *runtimeapi.PodSandboxStats:
		return []reply{list(item.GetLinux(), "containers"), list(item.GetWindows(), "containers")}
	case *runtimeapi.PodSandboxMetrics:
		return []reply{list(item, "container_metrics")}
	}
	return nil
}

// without returns r less the marked items, and the marks that are left over.
// Marks are in the order of appendItems. It changes a copy, since the runtime
// may have cached r.
func (r reply) without(marks []bool) (reply, []bool) {
	if n := len(r.appendItems(nil)); !slices.Contains(marks[:n], true) {
		return r, marks[n:]
	}
	r = r.clone()
	return r, r.remove(marks)
}

func (r reply) clone() reply { return reply{proto.Clone(r.Interface()).ProtoReflect(), r.field} }

// remove is without, in place.
func (r reply) remove(marks []bool) []bool {
	if r.len() == 0 {
		return marks
	}
	list, kept := r.Mutable(r.field).List(), 0
	for i := range list.Len() {
		drop := marks[0]
		marks = marks[1:]
		for _, inner := range inside(r.item(i)) {
			marks = inner.remove(marks)
		}
		if !drop {
			list.Set(kept, list.Get(i))
			kept++
		}
	}
	list.Truncate(kept)
	return marks
}
