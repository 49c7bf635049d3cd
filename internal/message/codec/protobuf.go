package codec

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Protobuf is the protobuf library, which only a program that asks for it links. Its
// messages are pointers.
type Protobuf interface {
	IsMessage(value any) bool
	// Name is empty for the zero value of a type that can be any message.
	Name(msg any) string
	// New returns an empty message of a type that the program links.
	New(name string) (msg any, isKnown bool)
	// Write and Read use canonical JSON. isStored allows for what an [Edit] may have kept.
	Write(msg any) ([]byte, error)
	Read(body []byte, into any, isStored bool) error
	ReadBinary(body []byte, into any) error
}

var protobuf Protobuf

// UseProtobuf is for an init function.
func UseProtobuf(library Protobuf) {
	protobuf = library
	plans.Clear() // another package may have been initialised first
}

// ProtobufName returns the full name of a protobuf message, given a pointer to one.
func ProtobufName(msg any) (name string, isProtobuf bool) {
	if protobuf == nil || !protobuf.IsMessage(msg) {
		return "", false
	}
	if v := reflect.ValueOf(msg); v.Kind() != reflect.Pointer || v.IsNil() || !planOf(v.Type().Elem()).isCanonical {
		return "", false
	}
	return protobuf.Name(msg), true
}

// DecodeProtobuf reads binary protobuf into the message that into points to.
func DecodeProtobuf(body []byte, into any) error {
	switch p := planOf(reflect.TypeOf(into).Elem()); {
	case p.isCanonical:
		return protobuf.ReadBinary(body, into)
	case p.isGenerated:
		return fmt.Errorf("it is binary protobuf: %s", addTheImport)
	default:
		return fmt.Errorf("it is binary protobuf, and %s is no generated type: use one, or have its sender write JSON", p.Type)
	}
}

// ProtobufAsJSON translates a binary body. It returns nil unless the program links the
// type, and the body fits that.
func ProtobufAsJSON(name string, body []byte) []byte {
	if protobuf == nil {
		return nil
	}
	msg, isKnown := protobuf.New(name)
	if !isKnown || protobuf.ReadBinary(body, msg) != nil {
		return nil
	}
	text, _ := Encode(msg) // nil for an Any of a type that is not linked
	return text
}

// encoding/json cannot be told how to write another package's type. So a value that
// holds a protobuf message goes through the library that can, which hands back to
// encoding/json each part that it would treat otherwise.

func (p *plan) holdsCanonical() bool { return protobuf != nil && p.holdsGenerated() }

var (
	writeCanonical = jsonv2.JoinOptions(asStandard, jsonv2.WithMarshalers(jsonv2.MarshalToFunc(writePart)))
	readCanonical  = readOptions(false)
	readStored     = readOptions(true)
)

func writePart(out *jsontext.Encoder, part any) (err error) {
	var text []byte
	switch p := planOf(reflect.TypeOf(part).Elem()); {
	case p.isCanonical:
		text, err = protobuf.Write(part)
	case p.Type == reflect.TypeFor[json.Number]():
		text, err = Standard(part)
	default:
		return errors.ErrUnsupported
	}
	if err != nil {
		return err
	}
	return out.WriteValue(text) // this also drops the white space that protobuf adds at random
}

func readOptions(isStored bool) jsonv2.Options {
	return jsonv2.JoinOptions(asStandard, jsonv2.WithUnmarshalers(jsonv2.UnmarshalFromFunc(func(in *jsontext.Decoder, part any) error {
		p := planOf(reflect.TypeOf(part).Elem())
		if !p.isCanonical && !p.isAny() && p.Type != reflect.TypeFor[json.Number]() {
			return errors.ErrUnsupported
		}
		text, err := in.ReadValue()
		switch {
		case err != nil:
			return err
		case p.isCanonical:
			return protobuf.Read(text, part, isStored)
		}
		return decodeStandard(text, part)
	})))
}

// emptyProtobuf gives a nil pointer to a message its empty message.
func emptyProtobuf(into any) {
	if v := reflect.ValueOf(into).Elem(); v.Kind() == reflect.Pointer && v.IsNil() && planOf(v.Type().Elem()).isCanonical {
		v.Set(reflect.New(v.Type().Elem()))
	}
}
