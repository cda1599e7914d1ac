package cri

import (
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Message is a pointer to a protobuf message.
type Message interface {
	comparable
	proto.Message
}

// ShallowCopy copies a message, with the fields that our cri-api does not know.
func ShallowCopy[M proto.Message](m M) M {
	from := m.ProtoReflect()
	to := from.New()
	from.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		to.Set(field, value)
		return true
	})
	to.SetUnknown(from.GetUnknown())
	return to.Interface().(M)
}

// ItemsField returns the field in which a listing, or a batch of a streamed one,
// has its items, or nil if m is neither. It goes by reflection because the
// batches' types do not exist in the oldest cri-api that crikit builds with.
func ItemsField(m proto.Message) protoreflect.FieldDescriptor {
	field := m.ProtoReflect().Descriptor().Fields().ByNumber(1)
	if field == nil || !field.IsList() || field.Message() == nil {
		return nil
	}
	return field
}

// WithItems returns a listing that has the given items in place of its own.
func WithItems[L proto.Message, M Message](listing L, own, items []M) L {
	if slices.Equal(own, items) {
		return listing
	}
	listing = ShallowCopy(listing)
	fields, field := listing.ProtoReflect(), ItemsField(listing)
	fields.Clear(field)
	list := fields.Mutable(field).List()
	for _, item := range items {
		list.Append(protoreflect.ValueOfMessage(item.ProtoReflect()))
	}
	return listing
}

// itemsOf returns the items of a batch. Those of another type are left out.
func itemsOf[M Message](batch proto.Message) (items []M) {
	list := batch.ProtoReflect().Get(ItemsField(batch)).List()
	for n := range list.Len() {
		if item, ok := list.Get(n).Message().Interface().(M); ok {
			items = append(items, item)
		}
	}
	return items
}
