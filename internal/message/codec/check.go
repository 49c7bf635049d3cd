package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"
)

// A refusal says which part of a value would not be read back, and why.
type refusal struct {
	// path leads from the part up to the whole value.
	path  []string
	cause error
}

func refuse(format string, args ...any) *refusal { return &refusal{cause: fmt.Errorf(format, args...)} }

func (r *refusal) at(step string) *refusal {
	r.path = append(r.path, step)
	return r
}

func (r *refusal) of(t reflect.Type) error {
	for t.Kind() == reflect.Pointer && t.Name() == "" {
		t = t.Elem()
	}
	slices.Reverse(r.path)
	return fmt.Errorf("%s%.200s cannot be written as JSON: %w", t, strings.Join(r.path, ""), r.cause)
}

func unsupported(p *plan) *refusal {
	return refuse("JSON has no form for a %s: use another type, or tag the field `json:\"-\"`", p.Type)
}

// Check finds the mistakes that a type shows without a value, so that a service
// can report them when it starts.
func Check(t reflect.Type) error {
	p := planOf(t)
	if t.Kind() == reflect.Interface && !p.isAny() {
		return refuse("JSON cannot tell which type to read into an interface: use a concrete type").of(t)
	}
	if refused := checkType(p, map[*plan]bool{}); refused != nil {
		return refused.of(t)
	}
	return nil
}

func checkType(p *plan, seen map[*plan]bool) *refusal {
	if p.isCanonical && protobuf.Name(reflect.New(p.Type).Interface()) == "" {
		return refuse("a %s has no fixed type to be read into: use a generated type, or bus.Raw", p.Type)
	}
	if seen[p] || p.writesItself || p.readsItself {
		return nil
	}
	seen[p] = true
	switch {
	case p.isUnsupported:
		return unsupported(p)
	case p.unfit != nil:
		return &refusal{cause: p.unfit}
	case p.elem != nil:
		return checkType(p.elem, seen)
	}
	isAllLost := len(p.fields) > 0
	for _, f := range p.fields {
		if f.isAmbiguous {
			return (&refusal{cause: f.lost}).at(f.path)
		}
		isAllLost = isAllLost && f.lost != nil
		if f.lost != nil || f.omitsZero && f.plan.isUnsupported {
			continue
		}
		if refused := checkType(f.plan, seen); refused != nil {
			return refused.at(f.path)
		}
	}
	if isAllLost {
		return refuse("%s has no exported field, so nothing of it would be kept: start the names with capitals, "+
			"give it MarshalJSON and UnmarshalJSON methods, or tag what may be lost `json:\"-\"`", p.Type)
	}
	return nil
}

// A checker walks one value before it is written.
type checker struct {
	// inAny is set below an any, whose reader knows no Go types. inOwnReader is set
	// below a type that reads itself, and so can restore what JSON alone could not.
	inAny, inOwnReader bool
	largeFloats        largeFloats
	measure
}

// maxSteps ends the walk of a value that contains itself. One level of JSON may take
// a few steps, through interfaces and pointers.
const maxSteps = 4 * MaxDepth

func (c *checker) check(p *plan, v reflect.Value, steps int) *refusal {
	switch {
	case p.needsNoCheck:
		if p.Kind() == reflect.Slice {
			c.guessed += v.Len() // such as a json.RawMessage
		}
		return nil
	case steps > maxSteps:
		return &refusal{cause: ErrTooDeep}
	case p.isCanonical:
		return c.checkCanonical(p)
	case p.unfit != nil:
		return &refusal{cause: p.unfit}
	case p.writesItself:
		return checkWriter(p, v)
	case p.isUnsupported:
		return unsupported(p)
	case p.readsItself && !c.inOwnReader && !c.inAny:
		c.inOwnReader = true
		defer func() { c.inOwnReader = false }()
	}
	switch p.Kind() {
	case reflect.String:
		if c.addString(p, v.String()); !utf8.ValidString(v.String()) {
			return refuse("it is not valid UTF-8, so it would be changed: convert the text to UTF-8, or use []byte")
		}
	case reflect.Float32, reflect.Float64:
		if f := v.Float(); math.IsNaN(f) || math.IsInf(f, 0) {
			return refuse("JSON has no form for %v: use a finite number, or a nil pointer for none", f)
		} else if c.inAny {
			c.largeFloats.note(f, p.Bits())
		}
	case reflect.Pointer:
		if !v.IsNil() {
			return c.check(p.elem, v.Elem(), steps+1)
		}
	case reflect.Interface:
		return c.checkInterface(p, v, steps+1)
	case reflect.Slice, reflect.Array:
		return c.checkList(p, v, steps+1)
	case reflect.Map:
		return c.checkMap(p, v, steps+1)
	case reflect.Struct:
		if p.isGenerated {
			return c.checkGenerated(p, v, steps+1)
		}
		return c.checkStruct(p, v, steps+1)
	}
	return nil
}

func (c *checker) checkInterface(p *plan, v reflect.Value, steps int) *refusal {
	if v.IsNil() {
		return nil
	}
	if !p.isAny() && !c.inOwnReader {
		return refuse("it is a %s in an interface, and JSON cannot tell which type to read it into: "+
			"use a concrete type, such as a string for an error, or tag the field `json:\"-\"`", v.Elem().Type())
	}
	wasInAny := c.inAny
	c.inAny = !c.inOwnReader
	refused := c.check(planOf(v.Elem().Type()), v.Elem(), steps)
	c.inAny = wasInAny
	return refused
}

func changedByAny(p *plan, into string) *refusal {
	return refuse("a %s in an any would be read back as a %s: declare its type in place of any, or use json.RawMessage", p.Type, into)
}

func (c *checker) checkList(p *plan, v reflect.Value, steps int) *refusal {
	if c.inAny && p.Kind() == reflect.Slice && p.elem.Kind() == reflect.Uint8 && !p.elem.writesItself {
		return changedByAny(p, "string in base64")
	}
	if c.addList(p, v.Len()); p.elem.needsNoCheck {
		return nil
	}
	for i := range v.Len() {
		if refused := c.check(p.elem, v.Index(i), steps); refused != nil {
			return refused.at(fmt.Sprintf("[%d]", i))
		}
	}
	return nil
}

// checkMap names no key in its refusal, since keys are users' data and errors are logged.
func (c *checker) checkMap(p *plan, v reflect.Value, steps int) *refusal {
	key := reflect.New(p.Key()).Elem()
	for entry := v.MapRange(); entry.Next(); {
		if key.SetIterKey(entry); key.Kind() == reflect.String && !utf8.ValidString(key.String()) {
			return refuse("one of its keys is not valid UTF-8, so it would be changed: convert the key to UTF-8, or write it in hex")
		}
		if c.guessed += 4 * usualValueBytes; p.elem.needsNoCheck {
			continue
		}
		if refused := c.check(p.elem, entry.Value(), steps); refused != nil {
			return refused.at("[…]")
		}
	}
	return nil
}

func (c *checker) checkStruct(p *plan, v reflect.Value, steps int) *refusal {
	if c.inAny && p.Size() > 0 {
		return changedByAny(p, "map")
	}
	c.needsStandard = c.needsStandard || p.hasUnusualTag
	for _, f := range p.fields {
		value, exists := f.in(v)
		switch {
		case !exists || f.omitsZero && value.IsZero():
		case f.lost == nil:
			c.guessed += len(f.name) + 2*usualValueBytes
			if refused := c.check(f.plan, value, steps); refused != nil {
				return refused.at(f.path)
			}
		case !c.inOwnReader && !isEmpty(value):
			return (&refusal{cause: f.lost}).at(f.path)
		}
	}
	return nil
}

func isEmpty(v reflect.Value) bool {
	return v.IsZero() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
}

// checkWriter trusts a type's own marshalling, but for two accidents: a method that
// JSON cannot call, and one that the type only inherited.
func checkWriter(p *plan, v reflect.Value) *refusal {
	isBypassed := p.writesThroughPointer && !v.CanAddr()
	if !isBypassed && p.embeddedWriter == nil || !v.CanInterface() {
		return nil
	}
	own, err := marshal(addressOf(v).Interface())
	if err != nil {
		return &refusal{cause: err}
	}
	if isBypassed {
		read := reflect.New(p.Type)
		written, writeErr := marshal(v.Interface())
		readErr := json.Unmarshal(written, read.Interface())
		if again, err := marshal(read.Interface()); errors.Join(writeErr, readErr, err) != nil || !bytes.Equal(again, own) {
			return refuse("JSON cannot call the marshalling method of a %s in a map or an any: use a pointer to it", p.Type)
		}
		return nil
	}
	embedded := v.FieldByIndex(p.embeddedWriter)
	if embedded.CanInterface() {
		if inner, err := marshal(addressOf(embedded).Interface()); err != nil || !bytes.Equal(inner, own) {
			return nil
		}
	}
	// A field is lost if the struct is written the same without it.
	for f := range p.Fields() {
		if f.Index[0] == p.embeddedWriter[0] || !f.IsExported() || f.Tag.Get("json") == "-" || isEmpty(v.Field(f.Index[0])) {
			continue
		}
		without := addressOf(v)
		without.Elem().Field(f.Index[0]).SetZero()
		if rest, err := marshal(without.Interface()); err == nil && bytes.Equal(rest, own) {
			return refuse("it would be lost, since the embedded %s writes the whole struct: give the embedded field a name", embedded.Type()).at("." + f.Name)
		}
	}
	return nil
}

// addressOf returns a pointer to a copy of a value.
func addressOf(v reflect.Value) reflect.Value {
	pointer := reflect.New(v.Type())
	pointer.Elem().Set(v)
	return pointer
}
