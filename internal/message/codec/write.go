package codec

import (
	"bytes"
	"encoding/json"
	"reflect"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

func marshal(value any) ([]byte, error) {
	if planOf(reflect.TypeOf(value)).holdsCanonical() {
		return jsonv2.Marshal(value, writeCanonical)
	}
	return Standard(value)
}

// Standard is json.Marshal without the HTML escapes, which would make some bodies six times their size.
func Standard(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	return out.Bytes()[:out.Len()-1], nil
}

// largeBody is the size from which the copies that encoding/json makes of a body matter.
const largeBody = 1 << 20

var asStandard = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsontext.EscapeForHTML(false))

// measure is what the walk of a value learns about its JSON.
type measure struct {
	// certain counts the bytes of strings, and guessed those of the rest.
	certain, guessed int
	// needsStandard is set by what only encoding/json writes as it should be: a
	// json.Number, or a tag to which the faster library gives a meaning.
	needsStandard bool
}

// marshal writes a large value straight into one buffer. encoding/json would hold up
// to four copies of it.
func (m *measure) marshal(value any) ([]byte, error) {
	size := m.certain + m.guessed
	if size < largeBody || m.needsStandard || planOf(reflect.TypeOf(value)).holdsCanonical() {
		return marshal(value)
	}
	// The encoder doubles a buffer that has less than a quarter of its content free.
	out := bytes.NewBuffer(make([]byte, 0, size+size/3))
	err := jsonv2.MarshalWrite(out, value, asStandard)
	return out.Bytes(), err
}

func (m *measure) addString(p *plan, text string) {
	m.certain += len(text)
	m.needsStandard = m.needsStandard || p.Type == reflect.TypeFor[json.Number]()
	if len(text) < 1<<10 {
		return
	}
	for i := range len(text) {
		if c := text[i]; c == '"' || c == '\\' || c == '\n' || c == '\r' || c == '\t' {
			m.guessed++
		} else if c < ' ' {
			m.guessed += len(`u0000`)
		}
	}
}

// usualValueBytes is a guess at a number, or at the punctuation around any other value.
const usualValueBytes = 4

func (m *measure) addList(p *plan, length int) {
	if p.elem.Kind() == reflect.Uint8 {
		m.guessed += length + length/3 // base64
	} else {
		m.guessed += length * usualValueBytes
	}
}
