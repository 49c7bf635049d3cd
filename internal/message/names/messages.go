package names

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/message/codec"
)

// MaxText bounds ids, sources, wire names and session keys, which must leave
// room for a body in the smallest transport's envelope.
const MaxText = 1024

var wireNames sync.Map // reflect.Type to string

// Message returns the wire name of a message type or of a pointer to one.
func Message(t reflect.Type) (string, error) {
	if t == nil {
		return "", errors.New("the message is nil: pass a value of a named type")
	}
	if name, known := wireNames.Load(t); known {
		return name.(string), nil
	}
	name, err := wireName(Base(t))
	if err == nil {
		wireNames.Store(t, name)
	}
	return name, err
}

// MessageOf is [Message] for a value. A dynamic protobuf message has a name, though its type has none.
func MessageOf(msg any) (string, error) {
	name, err := Message(reflect.TypeOf(msg))
	if err != nil {
		if dynamic, _ := codec.ProtobufName(msg); dynamic != "" {
			return dynamic, nil
		}
	}
	return name, err
}

// Base returns the type that t points to, or t itself.
func Base(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

func wireName(t reflect.Type) (name string, err error) {
	if named, ok := reflect.New(t).Interface().(interface{ MessageName() string }); ok {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("%s.MessageName panics on a zero value: return a constant from it: %v", t, cause)
			}
		}()
		name = named.MessageName()
		return name, Text("the MessageName of "+t.String(), name)
	}
	switch name, isProtobuf := codec.ProtobufName(reflect.New(t).Interface()); {
	case isProtobuf && name == "":
		return "", fmt.Errorf("a %s has no fixed type: use a generated type, or bus.Raw", t)
	case isProtobuf:
		return name, nil
	case t.PkgPath() == "" || t.Kind() == reflect.Interface:
		return "", fmt.Errorf("%s cannot be a message: declare a named type for it", t)
	case strings.Contains(t.Name(), "["):
		return "", fmt.Errorf("%s is generic and has no stable name: give it a MessageName() string method", t)
	}
	return t.String(), nil
}

// Text checks a value that travels as an attribute of the envelope.
func Text(what, value string) error {
	if value == "" || len(value) > MaxText || !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) {
		return fmt.Errorf("%s is %.80q: use 1 to %d bytes of UTF-8 text without control characters", what, value, MaxText)
	}
	return nil
}
