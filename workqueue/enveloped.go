package workqueue

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// valueType is the message type of a T with no name of its own.
const valueType = "workqueue.Value"

// bytesOf returns the content of a T that is text or bytes.
func bytesOf[T any](value T) (content []byte, ok bool) {
	switch v := any(&value).(type) {
	case *string:
		return []byte(*v), true
	case *[]byte:
		return *v, true
	}
	return nil, false
}

// fromBytes is the reverse of bytesOf, and reads any other T as JSON.
func fromBytes[T any](contentType string, content []byte) (value T, err error) {
	switch v := any(&value).(type) {
	case *string:
		*v = string(content)
	case *[]byte:
		*v = slices.Clone(content) // a Nack writes the original back
	default:
		return decode[T](contentType, content)
	}
	return value, nil
}

func isText[T any]() bool { return reflect.TypeFor[T]() == reflect.TypeFor[string]() }

func publishEnvelope[T any](ctx context.Context, b *storage.Backend, queue string, value T) (err error) {
	raw := collect.Raw{Type: valueType}
	if name, err := names.Message(reflect.TypeFor[T]()); err == nil {
		raw.Type = name
	}
	content, isBinary := bytesOf(value)
	if isText[T]() && utf8.Valid(content) {
		isBinary = false // a JSON string stays readable
	}
	if raw.Body = content; !isBinary {
		if raw.Body, err = encode("the message", value); err != nil {
			return err
		}
	}
	s, err := b.Sender("workqueue").Build(ctx, collect.ToService, queue, raw, collect.Options{})
	if err != nil {
		return err
	}
	s.Envelope.Binary = isBinary
	return dispatch.To(ctx, b, queue, s.Envelope)
}

func readEnvelope[T any](e *envelope.Envelope, content []byte) (value T, err error) {
	if err := checkType[T](e, valueType); err != nil {
		return value, err
	}
	var text *string
	if isText[T]() && !e.Binary && utf8.Valid(content) && json.Unmarshal(content, &text) == nil && text != nil {
		content = []byte(*text)
	}
	return fromBytes[T](e.ContentType, content)
}
