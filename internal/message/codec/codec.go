// Package codec turns users' values into bytes and back: messages, saga data, and
// the inputs and results of jobs. A value is read as it was written, or is refused
// when it is written. The encoding is that of encoding/json, and for a protobuf
// message its canonical JSON.
package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"reflect"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// MaxDepth is how deep a body may nest. JSON readers stop at 10,000 levels, and the
// envelope and the records that hold a body add levels of their own.
const MaxDepth = 9_900

// ErrTooDeep reports a body that nests deeper than [MaxDepth].
var ErrTooDeep = fmt.Errorf("it contains itself, or is nested more than %d levels deep: use a flat list, or ids in place of pointers", MaxDepth)

// Encode writes a value. Its error names the field that would not be read back,
// and no retry can mend it.
func Encode(value any) ([]byte, error) { return EncodeWithin(value, math.MaxInt) }

// TooLargeError reports a value whose body would have at least Size bytes.
type TooLargeError struct{ Size int }

func (e *TooLargeError) Error() string { return fmt.Sprintf("the body has %d bytes or more", e.Size) }

// EncodeWithin is [Encode] with a limit, past which it returns a *[TooLargeError].
func EncodeWithin(value any, limit int) ([]byte, error) {
	v := reflect.ValueOf(value)
	if !v.IsValid() {
		return []byte("null"), nil
	}
	if v.Kind() != reflect.Pointer {
		// JSON calls a marshalling method with a pointer receiver only through a pointer.
		v = addressOf(v)
	}
	var c checker
	if refused := c.check(planOf(v.Type()), v, 0); refused != nil {
		return nil, refused.of(v.Type())
	}
	if c.certain > limit {
		return nil, &TooLargeError{Size: c.certain}
	}
	body, err := c.marshal(v.Interface())
	if err != nil {
		return nil, (&refusal{cause: err}).of(v.Type())
	}
	if IsTooDeep(body) {
		return nil, (&refusal{cause: ErrTooDeep}).of(v.Type())
	}
	if body = c.largeFloats.spellOut(body); len(body) > limit {
		return nil, &TooLargeError{Size: len(body)}
	}
	return body, nil
}

// Decode reads a body into the value that into points to. In an any, an integer
// that float64 would round becomes a json.Number.
func Decode(body []byte, into any) error { return decode(body, into, readCanonical) }

func decode(body []byte, into any, canonical jsonv2.Options) error {
	switch p := planOf(reflect.TypeOf(into)); {
	case p.holdsCanonical():
		return jsonv2.Unmarshal(body, into, canonical)
	case p.holdsGenerated():
		return decodeGenerated(p, body, into)
	case !p.holdsUnusual() && jsonv2.Unmarshal(body, into, readInOnePass) == nil:
		return nil
	}
	return decodeStandard(body, into) // it also words the errors, as users know them
}

// readInOnePass is encoding/json's reading, in a third of the time.
var readInOnePass = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false))

func decodeStandard(body []byte, into any) error {
	v := reflect.ValueOf(into)
	p := planOf(v.Type())
	if !p.holdsAny() || !hasLongNumber(body) || !json.Valid(body) {
		return json.Unmarshal(body, into)
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	narrowNumbers(p, v)
	return nil
}

// IsJSON reports whether bytes can stand inside a JSON document and be cut out of
// it unchanged.
func IsJSON(body []byte) bool {
	return len(bytes.TrimSpace(body)) == len(body) && json.Valid(body) && utf8.Valid(body) && !IsTooDeep(body)
}

// IsTooDeep reports whether JSON nests deeper than [MaxDepth].
func IsTooDeep(body []byte) bool {
	if len(body) <= 2*MaxDepth {
		return false
	}
	depth := 0
	for _, run := range outsideStrings(body) {
		for _, c := range run {
			switch c {
			case '[', '{':
				if depth++; depth > MaxDepth {
					return true
				}
			case ']', '}':
				depth--
			}
		}
	}
	return false
}

// IsCompact reports whether JSON has no white space that a JSON writer would drop.
func IsCompact(body []byte) bool {
	for _, run := range outsideStrings(body) {
		for _, c := range run {
			if c <= ' ' {
				return false
			}
		}
	}
	return true
}

// outsideStrings yields the stretches of JSON between its strings, with their offsets.
func outsideStrings(body []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for at := 0; at < len(body); at++ {
			run, _, _ := bytes.Cut(body[at:], []byte{'"'})
			if !yield(at, run) {
				return
			}
			for at += len(run) + 1; at < len(body) && body[at] != '"'; at++ {
				if body[at] == '\\' {
					at++
				}
			}
		}
	}
}
