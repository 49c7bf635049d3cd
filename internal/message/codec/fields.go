package codec

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode"
)

// A field is one of a struct's own, or of a struct that it embeds.
type field struct {
	// path is the field's name in Go, and name its name in JSON.
	path, name string
	index      []int
	plan       *plan
	// lost says why JSON leaves the field out, and is nil if it does not.
	lost                error
	isTagged, omitsZero bool
	// isQuoted is the tag's option "string".
	isQuoted bool
	// isAmbiguous means that the field and its namesake cancel each other out.
	isAmbiguous bool
	// These two are for a field of a protobuf message. canonicalName is its name in
	// protobuf's own JSON, if that differs.
	canonicalName string
	isOptional    bool
}

var errUnexported = errors.New("it is set but not exported, so it would be lost: start its name with a capital, or tag it `json:\"-\"` if it may be lost")

// fields lists a struct's data, by the rules with which encoding/json finds it.
func (begun planner) fields(t reflect.Type) []*field {
	fields := begun.flatten(t, &field{}, []reflect.Type{t})
	namesakes := map[string][]*field{}
	for _, f := range fields {
		if f.lost == nil {
			namesakes[f.name] = append(namesakes[f.name], f)
		}
	}
	for _, rivals := range namesakes {
		slices.SortStableFunc(rivals, func(a, b *field) int { return a.rank() - b.rank() })
		first := rivals[0]
		for _, f := range rivals[1:] {
			f.lost = nameTaken(first)
			if f.rank() == first.rank() {
				first.lost, first.isAmbiguous = nameTaken(f), true
			}
		}
	}
	return fields
}

// rank is lowest for the field that gets a contested name: the least deeply
// embedded, and among those the one with a tag.
func (f *field) rank() int {
	if f.isTagged {
		return 2*len(f.index) - 1
	}
	return 2 * len(f.index)
}

func nameTaken(by *field) error {
	return fmt.Errorf("it has the same JSON name as %s, so it would be lost: give one of them another name in a json tag", by.path[1:])
}

func (begun planner) flatten(t reflect.Type, parent *field, enclosing []reflect.Type) (fields []*field) {
	for declared := range t.Fields() {
		tag := declared.Tag.Get("json")
		if tag == "-" || declared.Name == "_" || isProtobufBookkeeping(t, declared) {
			continue
		}
		name, options, _ := strings.Cut(tag, ",")
		f := &field{
			path: parent.path + "." + declared.Name, name: declared.Name, index: slices.Concat(parent.index, declared.Index),
			omitsZero: slices.Contains(strings.Split(options, ","), "omitzero"), isQuoted: slices.Contains(strings.Split(options, ","), "string"),
		}
		if f.isTagged = name != "" && !strings.ContainsFunc(name, isNotInName); f.isTagged {
			f.name = name
		}
		f.readProtobufTag(declared.Tag.Get("protobuf"))
		inner := declared.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		isEmbeddedStruct := declared.Anonymous && inner.Kind() == reflect.Struct
		switch {
		case isEmbeddedStruct && inner != declared.Type && !declared.IsExported():
			f.lost = errors.New("it is an embedded pointer to an unexported type, which JSON cannot read: embed the struct itself, or export its type")
		case !isEmbeddedStruct && !declared.IsExported():
			f.lost = errUnexported
		case !isEmbeddedStruct || f.isTagged:
			f.plan = begun.plan(declared.Type)
		case slices.Contains(enclosing, inner):
			f.lost = errors.New("it embeds its own type, so it would be lost: give the field a name")
		default:
			fields = append(fields, begun.flatten(inner, f, append(slices.Clip(enclosing), inner))...)
			continue
		}
		if f.lost == nil || declared.Type.Size() > 0 {
			fields = append(fields, f)
		}
	}
	return fields
}

func isNotInName(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
}

func isProtobufBookkeeping(t reflect.Type, f reflect.StructField) bool {
	if f.Name != "state" && f.Name != "sizeCache" && f.Name != "unknownFields" {
		return false
	}
	return reflectsProtobuf(t) || reflect.PointerTo(t).Implements(reflect.TypeFor[interface{ ProtoMessage() }]())
}

// in returns the field's value, or false if it lies behind a nil embedded pointer.
func (f *field) in(v reflect.Value) (reflect.Value, bool) {
	value, err := v.FieldByIndexErr(f.index)
	return value, err == nil
}

// fieldNamed returns the field that JSON reads a member into, or nil.
func (p *plan) fieldNamed(name string) (found *field) {
	for _, f := range p.fields {
		if f.lost == nil && (f.name == name || found == nil && strings.EqualFold(f.name, name)) {
			found = f
		}
	}
	return found
}
