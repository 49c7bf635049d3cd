package protobuf

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// This file reads what other builds of a program have stored.

// readAsStruct reads what a build without this package wrote, in which a timestamp is
// {"seconds":…}. It takes no unknown member, or it would take broken canonical JSON for that.
func readAsStruct(body []byte, into proto.Message) bool {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into) == nil && proto.CheckInitialized(into) == nil
}

// keepLastCases leaves each oneof with the last of its cases. An older build keeps a
// case that it does not know, as it keeps any unknown field, and writes its own after it.
func keepLastCases(message protoreflect.MessageDescriptor, object []byte) []byte {
	type member struct {
		name  string
		value []byte
		oneof protoreflect.OneofDescriptor
	}
	decoder := jsontext.NewDecoder(bytes.NewReader(object))
	if open, _ := decoder.ReadToken(); open.Kind() != '{' || message.FullName().Parent() == "google.protobuf" {
		return object
	}
	var members []member
	for decoder.PeekKind() == '"' {
		name, _ := decoder.ReadToken()
		m := member{name: name.String()}
		value, err := decoder.ReadValue()
		if err != nil {
			return object
		}
		m.value = value.Clone()
		if field := message.Fields().ByJSONName(m.name); field != nil {
			m.value, m.oneof = keepLastCasesIn(field, m.value), field.ContainingOneof()
		}
		members = append(slices.DeleteFunc(members, func(earlier member) bool { return m.oneof != nil && earlier.oneof == m.oneof }), m)
	}
	texts := make([][]byte, len(members))
	for i, m := range members {
		name, _ := jsontext.AppendQuote(nil, m.name) // it was read as valid UTF-8
		texts[i] = slices.Concat(name, []byte(":"), m.value)
	}
	return slices.Concat([]byte("{"), bytes.Join(texts, []byte(",")), []byte("}"))
}

// keepLastCasesIn has no need to look into lists, whose changed elements keep no unknown fields.
func keepLastCasesIn(field protoreflect.FieldDescriptor, value []byte) []byte {
	if field.Message() == nil {
		return value
	}
	if !field.IsMap() {
		return keepLastCases(field.Message(), value)
	}
	var entries map[string]json.RawMessage
	if json.Unmarshal(value, &entries) != nil {
		return value
	}
	for key, entry := range entries {
		entries[key] = keepLastCasesIn(field.MapValue(), entry)
	}
	mended, _ := json.Marshal(entries) // they were read as JSON
	return mended
}
