package collect

import (
	"fmt"
	"reflect"
	"slices"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/message/codec"
	"github.com/sagabus/sagabus/internal/message/envelope"
)

// Decode returns the caller's own copy of a message. A pointer is never nil.
func Decode[M any](e *envelope.Envelope, body []byte) (msg M, err error) {
	err = DecodeInto(e, body, reflect.ValueOf(&msg).Elem())
	return msg, err
}

// DecodeInto is [Decode] for a variable of any type.
func DecodeInto(e *envelope.Envelope, body []byte, v reflect.Value) (err error) {
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch {
	case v.Type() == reflect.TypeFor[Raw]():
		v.Set(reflect.ValueOf(Raw{Type: e.Type, Body: slices.Clone(body)}))
	case e.HasProtobufContent():
		err = codec.DecodeProtobuf(body, v.Addr().Interface())
	case !e.HasJSONContent() && v.Kind() == reflect.String && utf8.Valid(body):
		// Another program's text or XML is read as a JSON string would be.
		body, _ = codec.Encode(string(body)) // valid UTF-8 cannot fail
		fallthrough
	case len(body) > 0 && string(body) != "null":
		err = codec.Decode(body, v.Addr().Interface())
	}
	if err != nil {
		return fmt.Errorf("the body does not fit the type %s: %w", e.Type, err)
	}
	return nil
}
