package codec

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// This file knows generated protobuf types by their shape, and so also in a program that
// does not link the codec. There they are plain structs, as far as that damages nothing.

const addTheImport = `add: import _ "github.com/sagabus/sagabus/codec/protobuf"`

var errNeedsImport = errors.New("it is a protobuf message, and plain JSON would damage it: " + addTheImport)

func reflectsProtobuf(t reflect.Type) bool {
	_, has := reflect.PointerTo(t).MethodByName("ProtoReflect")
	return has
}

// noteProtobuf plans for a struct that is a protobuf message, or embeds one.
func (p *plan) noteProtobuf() {
	if !reflectsProtobuf(p.Type) {
		return
	}
	for f := range p.Fields() {
		embedded := f.Type
		if embedded.Kind() == reflect.Pointer {
			embedded = embedded.Elem()
		}
		if !f.Anonymous || embedded.Kind() != reflect.Struct || !reflectsProtobuf(embedded) {
			continue
		}
		// Its fields would be written as the struct's own, past the codec.
		if !p.writesItself && (protobuf != nil || needsCodec(embedded)) {
			p.unfit = fmt.Errorf("it embeds the protobuf message %s, which would be damaged: give the embedded field a name", embedded)
		}
		return
	}
	p.isGenerated = true
	if protobuf != nil && protobuf.IsMessage(reflect.New(p.Type).Interface()) {
		p.isCanonical, p.writesItself, p.readsItself = true, true, true
	} else if !p.writesItself && needsCodec(p.Type) {
		p.unfit = errNeedsImport
	}
}

// needsCodec reports whether a generated type has a oneof, or the opaque API's fields.
func needsCodec(t reflect.Type) bool {
	for f := range t.Fields() {
		if f.Tag.Get("protobuf_oneof") != "" || strings.HasPrefix(f.Name, "xxx_hidden_") {
			return true
		}
	}
	return false
}

// checkGenerated is checkStruct for a protobuf message that is written as a plain struct.
func (c *checker) checkGenerated(p *plan, v reflect.Value, steps int) *refusal {
	refused := c.checkStruct(p, v, steps)
	if refused != nil && !c.inAny && !errors.Is(refused.cause, ErrTooDeep) {
		refused.cause = errNeedsImport
	}
	for _, f := range p.fields {
		// Optional bytes that are set and empty would be read as not set.
		if value, _ := f.in(v); refused == nil && f.isOptional && value.Kind() == reflect.Slice && !value.IsNil() && value.Len() == 0 {
			return (&refusal{cause: errNeedsImport}).at(f.path)
		}
	}
	return refused
}

// checkCanonical refuses a message whose reader would not be the codec.
func (c *checker) checkCanonical(p *plan) *refusal {
	switch {
	case c.inOwnReader:
		return refuse("it is a protobuf message in a type that reads itself, and so must write itself too: give that type a MarshalJSON method")
	case c.inAny:
		return changedByAny(p, "map")
	}
	return nil
}

// readProtobufTag reads a tag such as "bytes,1,opt,name=order_id,json=orderId,proto3".
func (f *field) readProtobufTag(tag string) {
	if _, rest, hasName := strings.Cut(tag, ",json="); hasName {
		f.canonicalName, _, _ = strings.Cut(rest, ",")
	}
	f.isOptional = strings.Contains(tag, ",opt,") && (strings.HasSuffix(tag, ",oneof") || !strings.Contains(tag, ",proto3"))
}

// hasCanonicalName reports whether JSON has a member that only the codec would read.
func (p *plan) hasCanonicalName(n *node) bool {
	for p != nil && p.Kind() == reflect.Pointer {
		p = p.elem
	}
	if p == nil || !p.holdsGenerated() {
		return false
	}
	if p.isGenerated && n.members["@type"] != nil {
		return true
	}
	for _, f := range p.fields {
		if f.canonicalName != "" && p.fieldNamed(f.canonicalName) == nil && n.members[f.canonicalName] != nil {
			return true
		}
	}
	for _, child := range n.children {
		if p.child(child.name).hasCanonicalName(child) {
			return true
		}
	}
	return false
}

// decodeGenerated reads protobuf messages as plain structs.
func decodeGenerated(p *plan, body []byte, into any) error {
	if err := decodeStandard(body, into); err != nil {
		return fmt.Errorf("%w; if it is protobuf's own JSON, %s", err, addTheImport)
	}
	if p.hasCanonicalName(parse(body)) {
		return errors.New("it is protobuf's own JSON, of which fields would be lost: " + addTheImport)
	}
	return nil
}
