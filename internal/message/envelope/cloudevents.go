package envelope

import (
	"bytes"
	"encoding/json"
	"iter"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// This file reads what CloudEvents allows other programs to write, though Sagabus never does.

// memberTypes has the Go type of each member that we know.
var memberTypes = sync.OnceValue(func() map[string]reflect.Type {
	known := map[string]reflect.Type{}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[wire]()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			known[name] = field.Type
		}
	}
	return known
})

// fold changes a name as the JSON reader does when it looks for a field.
func fold(name string) string { return strings.ToLower(strings.ToUpper(name)) }

// members yields the members of a JSON object, up to its first error. A value is
// valid until the next one is yielded.
func members(object []byte) iter.Seq2[string, jsontext.Value] {
	return func(yield func(string, jsontext.Value) bool) {
		d := jsontext.NewDecoder(bytes.NewBuffer(object), onePass)
		if open, _ := d.ReadToken(); open.Kind() != '{' {
			return
		}
		for d.PeekKind() == '"' {
			token, _ := d.ReadToken()
			name := token.String()
			if value, err := d.ReadValue(); err != nil || !yield(name, value) {
				return
			}
		}
	}
}

// extensions yields the attributes that this build does not know.
func (e *Envelope) extensions() iter.Seq2[string, jsontext.Value] {
	return func(yield func(string, jsontext.Value) bool) {
		for name, value := range members(e.original) {
			isOurs := memberTypes()[fold(name)] != nil
			if name == "headers" && len(e.Headers) == 0 {
				isOurs = readNested(name, textOf(value), new(map[string]string)) == nil
			}
			if !isOurs && !yield(name, value) {
				return
			}
		}
	}
}

// Extensions returns the attributes that this build does not know, as text.
func (e *Envelope) Extensions() (found map[string]string) {
	for name, value := range e.extensions() {
		if value.Kind() == 'n' {
			continue // CloudEvents takes null for an attribute that is not set
		}
		if found == nil {
			found = map[string]string{}
		}
		found[name] = textOf(value)
	}
	return found
}

// textOf returns the content of a string, and the JSON of any other value.
func textOf(value jsontext.Value) (text string) {
	if value.Kind() != '"' || Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}

// readLeniently reads an event that failed the strict reading, and returns that
// failure if it cannot. A time may take any form of RFC 3339, and an extension that
// we know as text may be a number or a boolean.
func readLeniently(raw []byte, w *wire, failure error) error {
	if w.Format = FormatOf(raw, "sagabus"); !json.Valid(raw) {
		return failure
	}
	mended := []byte("{")
	for name, value := range members(raw) {
		switch memberTypes()[fold(name)] {
		case reflect.TypeFor[time.Time]():
			if t, err := ParseTime(textOf(value)); err == nil {
				value, _ = Marshal(t.Format(time.RFC3339Nano)) // a string cannot fail
			}
		case reflect.TypeFor[string]():
			isScalar := !strings.Contains(`{["n`, string(value[:1]))
			if name == "headers" || isScalar && (name == "correlationid" || name == "causationid" || name == "partitionkey") {
				value, _ = Marshal(textOf(value))
			}
		}
		mended, _ = jsontext.AppendQuote(mended, name)
		mended = append(append(append(mended, ':'), value...), ',')
	}
	if Unmarshal(append(bytes.TrimSuffix(mended, []byte(",")), '}'), w) != nil {
		return failure
	}
	return nil
}

// ParseTime reads all of RFC 3339. Unlike time.Parse it takes a lower-case "t" or
// "z", and a leap second, which counts as the first second of the next minute.
func ParseTime(text string) (time.Time, error) {
	const seconds = len("2006-01-02T15:04:")
	var leap time.Duration
	if len(text) > seconds && strings.HasPrefix(text[seconds:], "60") {
		text, leap = text[:seconds]+"59"+text[seconds+2:], time.Second
	}
	t, err := time.Parse(time.RFC3339, strings.ToUpper(text))
	return t.Add(leap), err
}

// HasJSONContent reports whether the content type, if there is one, says JSON.
func (e *Envelope) HasJSONContent() bool {
	mediaType := e.mediaType()
	return mediaType == "" || strings.HasSuffix(mediaType, "/json") || strings.HasSuffix(mediaType, "+json")
}

// HasProtobufContent reports whether the content type is one of binary protobuf's.
func (e *Envelope) HasProtobufContent() bool {
	switch e.mediaType() {
	case "application/protobuf", "application/x-protobuf", "application/vnd.google.protobuf", "application/x-google-protobuf":
		return true
	}
	return false
}

func (e *Envelope) mediaType() string {
	mediaType, _, _ := strings.Cut(strings.ToLower(e.ContentType), ";")
	return strings.TrimSpace(mediaType)
}

// holdsQuotedText reports whether Data, as the "data" member, stands for the text
// between its quotes. That is how CloudEvents carries XML and plain text.
func (e *Envelope) holdsQuotedText() bool {
	return len(e.Data) > 0 && e.Data[0] == '"' && !e.HasJSONContent()
}
