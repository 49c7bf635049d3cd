package codec

import (
	"encoding"
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"sync"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
)

// A plan is what the codec has worked out about a type, once.
type plan struct {
	reflect.Type
	// elem is the plan of what a pointer, a list or a map holds.
	elem   *plan
	fields []*field
	// A type that writes or reads itself is trusted to do it right.
	writesItself, writesThroughPointer, readsItself bool
	// isUnsupported means that JSON has no form for the type.
	isUnsupported bool
	// needsNoCheck means that every value of the type is read back as it was.
	needsNoCheck bool
	// embeddedWriter is the index of an embedded field whose marshalling method the
	// struct may have inherited by accident.
	embeddedWriter []int
	// hasUnusualTag is set for a struct with a json tag that is more than a name and standard options.
	hasUnusualTag bool
	// isGenerated is set for a protobuf message, and isCanonical if the program links the
	// codec for it. unfit says why a struct that is or embeds one would be damaged.
	isGenerated, isCanonical bool
	unfit                    error
	holdsAny, holdsGenerated func() bool
	holdsUnusual             func() bool
}

var usualTag = regexp.MustCompile(`^[\w-]*(,(omitempty|omitzero|string))*$`)

var plans sync.Map // reflect.Type to *plan

func planOf(t reflect.Type) *plan {
	if p, known := plans.Load(t); known {
		return p.(*plan)
	}
	p := planner{}.plan(t)
	plans.Store(t, p)
	return p
}

// planner holds the plans under way, since a type may contain itself.
type planner map[reflect.Type]*plan

func (begun planner) plan(t reflect.Type) *plan {
	if p := begun[t]; p != nil {
		return p
	}
	p := &plan{Type: t}
	begun[t] = p
	p.holdsAny = sync.OnceValue(func() bool { return p.reaches((*plan).isAny, map[*plan]bool{}) })
	p.holdsGenerated = sync.OnceValue(func() bool { return p.reaches((*plan).isProtobuf, map[*plan]bool{}) })
	p.holdsUnusual = sync.OnceValue(func() bool { return p.reaches((*plan).isUnusual, map[*plan]bool{}) })
	if t.Kind() != reflect.Pointer && t.Kind() != reflect.Interface {
		pointer := reflect.PointerTo(t)
		p.writesItself = isWriter(pointer)
		p.writesThroughPointer = p.writesItself && !isWriter(t)
		p.readsItself = pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array:
		p.elem = begun.plan(t.Elem())
	case reflect.Map:
		p.elem, p.isUnsupported = begun.plan(t.Elem()), !isKey(t.Key())
	case reflect.Struct:
		if p.noteProtobuf(); p.isCanonical {
			return p
		}
		p.fields = begun.fields(t)
		p.hasUnusualTag = slices.ContainsFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool { return !usualTag.MatchString(f.Tag.Get("json")) })
		for f := range t.Fields() {
			if p.writesItself && f.Anonymous && t.NumField() > 1 && (isWriter(f.Type) || isWriter(reflect.PointerTo(f.Type))) {
				p.embeddedWriter = f.Index
			}
		}
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		p.isUnsupported = true
	case reflect.String, reflect.Float32, reflect.Float64, reflect.Interface:
	default:
		p.needsNoCheck = true
	}
	if p.writesItself {
		p.isUnsupported, p.needsNoCheck = false, !p.writesThroughPointer && p.embeddedWriter == nil
	}
	return p
}

func isWriter(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func isKey(t reflect.Type) bool {
	zero := reflect.Zero(t)
	return t.Kind() == reflect.String || zero.CanInt() || zero.CanUint() || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func (p *plan) isAny() bool { return p.Kind() == reflect.Interface && p.NumMethod() == 0 }

// isUnusual reports a type that the faster library might not read as encoding/json does.
func (p *plan) isUnusual() bool {
	if p.Type == reflect.TypeFor[time.Time]() {
		return false
	}
	return p.readsItself || p.hasUnusualTag || p.Kind() == reflect.Interface || p.Type == reflect.TypeFor[json.Number]() ||
		p.Kind() == reflect.Map && p.Key() != reflect.TypeFor[string]() ||
		reflect.PointerTo(p.Type).Implements(reflect.TypeFor[jsonv2.UnmarshalerFrom]()) ||
		slices.ContainsFunc(p.fields, func(f *field) bool { return f.lost != nil || f.isQuoted })
}

// isProtobuf leaves out the well-known types that read themselves without the codec.
func (p *plan) isProtobuf() bool { return p.isCanonical || p.isGenerated && !p.readsItself }

// reaches reports whether the type is or holds a wanted one, outside the types that read themselves.
func (p *plan) reaches(isWanted func(*plan) bool, seen map[*plan]bool) bool {
	if isWanted(p) {
		return true
	}
	if seen[p] || p.readsItself {
		return false
	}
	seen[p] = true
	for _, f := range p.fields {
		if f.lost == nil && f.plan.reaches(isWanted, seen) {
			return true
		}
	}
	return p.elem != nil && p.elem.reaches(isWanted, seen)
}
