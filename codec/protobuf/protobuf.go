// Package protobuf lets generated protobuf types be messages, saga data, and the
// inputs and results of jobs, alone or inside ordinary structs. Import it for its effect:
//
//	import _ "github.com/sagabus/sagabus/codec/protobuf"
//
// A message is named by its protobuf full name, such as "shop.v1.Charge", and is written
// as protobuf's canonical JSON. A binary body is read if its content type is
// application/protobuf. Fields that the type does not know are no error.
package protobuf

import (
	"bytes"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/sagabus/sagabus/internal/message/codec"
)

func init() { codec.UseProtobuf(library{}) }

// library is what package codec cannot do without linking protobuf.
type library struct{}

func (library) IsMessage(value any) bool {
	_, isMessage := value.(proto.Message)
	return isMessage
}

func (library) Name(msg any) string {
	// A dynamic message has no descriptor until it is given one.
	if descriptor := msg.(proto.Message).ProtoReflect().Descriptor(); descriptor != nil {
		return string(descriptor.FullName())
	}
	return ""
}

func (library) New(name string) (msg any, isKnown bool) {
	messageType, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(name))
	if err != nil {
		return nil, false
	}
	return messageType.New().Interface(), true
}

func (library) Write(msg any) ([]byte, error) {
	m := msg.(proto.Message)
	if isDeeperThan(m.ProtoReflect(), codec.MaxDepth) {
		return nil, codec.ErrTooDeep // protojson would follow a cycle until the stack is gone
	}
	return protojson.Marshal(m)
}

func (library) Read(body []byte, into any, isStored bool) error {
	m, tolerant := into.(proto.Message), protojson.UnmarshalOptions{DiscardUnknown: true}
	// An Any that was written as a struct would pass for one with only unknown fields.
	if bytes.Contains(body, []byte(`"type_url":`)) && readAsStruct(body, m) {
		return nil
	}
	err := tolerant.Unmarshal(body, m)
	if err == nil || isStored && tolerant.Unmarshal(keepLastCases(m.ProtoReflect().Descriptor(), body), m) == nil {
		return nil
	}
	if proto.Reset(m); readAsStruct(body, m) {
		return nil
	}
	return err
}

func (library) ReadBinary(body []byte, into any) error {
	err := proto.Unmarshal(body, into.(proto.Message))
	if errors.Is(err, proto.Error) {
		return fmt.Errorf("it is not binary protobuf of this type, as its content type says: %w", err)
	}
	return err
}

func isDeeperThan(m protoreflect.Message, levels int) (isDeeper bool) {
	if levels == 0 {
		return true
	}
	goesOn := func(v protoreflect.Value) bool {
		isDeeper = isDeeperThan(v.Message(), levels-1)
		return !isDeeper
	}
	m.Range(func(field protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case field.IsMap() && field.MapValue().Message() != nil:
			v.Map().Range(func(_ protoreflect.MapKey, entry protoreflect.Value) bool { return goesOn(entry) })
		case field.IsMap() || field.Message() == nil:
		case field.IsList():
			for i := 0; i < v.List().Len() && !isDeeper; i++ {
				goesOn(v.List().Get(i))
			}
		default:
			goesOn(v)
		}
		return !isDeeper
	})
	return isDeeper
}
