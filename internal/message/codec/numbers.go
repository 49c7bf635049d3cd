package codec

import (
	"bytes"
	"encoding/json"
	"iter"
	"math"
	"reflect"
	"strconv"
	"strings"
)

// exactDigits is the length up to which float64 holds every integer.
const exactDigits = 15

// longNumbers yields the numbers in JSON that are longer than exactDigits, without
// their signs, and with their offsets.
func longNumbers(body []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for offset, run := range outsideStrings(body) {
			for start, end := 0, 0; end <= len(run); end++ {
				if end < len(run) && (run[end] >= '0' && run[end] <= '9' || run[end] == '.') {
					continue
				}
				if end-start > exactDigits && !yield(offset+start, run[start:end]) {
					return
				}
				start = end + 1
			}
		}
	}
}

func hasLongNumber(body []byte) bool {
	for _, number := range longNumbers(body) {
		if !bytes.Contains(number, []byte(".")) {
			return true
		}
	}
	return false
}

// narrowNumbers turns each json.Number in an any into a float64, unless that would
// round an integer.
func narrowNumbers(p *plan, v reflect.Value) {
	if !p.holdsAny() {
		return
	}
	switch p.Kind() {
	case reflect.Interface:
		if !v.IsNil() {
			v.Set(reflect.ValueOf(narrow(v.Interface())))
		}
	case reflect.Pointer:
		if !v.IsNil() {
			narrowNumbers(p.elem, v.Elem())
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			narrowNumbers(p.elem, v.Index(i))
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			narrowed := addressOf(value).Elem()
			narrowNumbers(p.elem, narrowed)
			v.SetMapIndex(key, narrowed)
		}
	case reflect.Struct:
		for _, f := range p.fields {
			if value, exists := f.in(v); exists && f.lost == nil {
				narrowNumbers(f.plan, value)
			}
		}
	}
}

func narrow(value any) any {
	switch v := value.(type) {
	case json.Number:
		if f, err := v.Float64(); err == nil && (strings.ContainsAny(string(v), ".eE") || allDigits(f) == string(v)) {
			return f
		}
	case []any:
		for i := range v {
			v[i] = narrow(v[i])
		}
	case map[string]any:
		for name, member := range v {
			v[name] = narrow(member)
		}
	}
	return value
}

func allDigits(f float64) string { return strconv.FormatFloat(f, 'f', 0, 64) }

// largeFloats are the floats in a value's anys that JSON writes with zeros for their
// last digits, keyed by that text. A reader would take each for an integer that
// float64 rounds, and 2⁶⁰ would leave a saga's step as another number.
type largeFloats map[string]*largeFloat

type largeFloat struct {
	digits string
	count  int
}

func (l *largeFloats) note(f float64, bits int) {
	// From 1e21 on, JSON writes an exponent.
	if f = math.Abs(f); f < 1<<53 || f >= 1e21 {
		return
	}
	if *l == nil {
		*l = largeFloats{}
	}
	text := strconv.FormatFloat(f, 'f', -1, bits)
	if (*l)[text] == nil {
		(*l)[text] = &largeFloat{digits: allDigits(f)}
	}
	(*l)[text].count++
}

// spellOut writes the floats with all their digits. A text that occurs more often
// than its float is also some integer's, and is left alone.
func (l largeFloats) spellOut(body []byte) []byte {
	if len(l) == 0 {
		return body
	}
	for _, number := range longNumbers(body) {
		if f := l[string(number)]; f != nil {
			f.count--
		}
	}
	out, copied := make([]byte, 0, len(body)), 0
	for offset, number := range longNumbers(body) {
		if f := l[string(number)]; f != nil && f.count == 0 {
			out, copied = append(append(out, body[copied:offset]...), f.digits...), offset+len(number)
		}
	}
	return append(out, body[copied:]...)
}
