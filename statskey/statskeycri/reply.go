package statskeycri

import (
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// reply is a message that lists items in its first field, as every List and
// Stream reply does. It is read by reflection because the Stream replies' types
// do not exist in the oldest cri-api that this package builds with.
type reply struct {
	protoreflect.Message
	field protoreflect.FieldDescriptor
}

func asReply(v any) (reply, bool) {
	m, ok := v.(proto.Message)
	if !ok {
		return reply{}, false
	}
	message := m.ProtoReflect()
	field := message.Descriptor().Fields().ByNumber(1)
	return reply{message, field}, field != nil && field.IsList() && field.Message() != nil
}

func (r reply) len() int { return r.Get(r.field).List().Len() }

func (r reply) item(i int) proto.Message { return r.Get(r.field).List().Get(i).Message().Interface() }

// without returns a reply that lacks the marked items and shares everything else
// with r. It leaves r alone, since the runtime may have cached it.
func (r reply) without(marked []bool) reply {
	if !slices.Contains(marked, true) {
		return r
	}
	out := r.New()
	out.SetUnknown(r.GetUnknown())
	r.Range(func(field protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		if field.Number() != r.field.Number() {
			out.Set(field, v)
		}
		return true
	})
	from, to := r.Get(r.field).List(), out.Mutable(r.field).List()
	for i, drop := range marked {
		if !drop {
			to.Append(from.Get(i))
		}
	}
	return reply{out, r.field}
}
