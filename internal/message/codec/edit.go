package codec

import (
	"bytes"
	"reflect"

	"github.com/go-json-experiment/json/jsontext"
)

// An Edit is a stored value that has been read and will be written again. What the
// stored form holds beyond the fields of the Go type is kept, so that an older
// build does not erase what a newer one added.
type Edit struct {
	value any
	// known is the part of stored that the type holds. Both are nil if that is all of it.
	stored, known []byte
}

// Open reads stored into the value that into points to, unless it is empty.
func Open(stored []byte, into any) (Edit, error) {
	if len(stored) == 0 {
		emptyProtobuf(into)
		return Edit{value: into}, nil
	}
	if err := decode(stored, into, readStored); err != nil {
		return Edit{}, err
	}
	known, err := marshal(into)
	if err != nil || bytes.Equal(known, stored) {
		return Edit{value: into}, nil // Encode reports a value that cannot be written, unless the edit mends it
	}
	if spelledOut, err := Encode(into); err == nil {
		known = spelledOut
	}
	return Edit{value: into, stored: stored, known: known}, nil
}

// Encode writes the value as it is now, with the fields that its type does not know.
func (e Edit) Encode() ([]byte, error) {
	edited, err := Encode(e.value)
	if err != nil || e.stored == nil {
		return edited, err
	}
	return merge(nil, planOf(reflect.TypeOf(e.value)), parse(e.stored), parse(e.known), parse(edited)), nil
}

// A node is a JSON value, with its members or elements.
type node struct {
	text []byte
	// name is set for a member of an object.
	name     string
	children []*node
	members  map[string]*node
}

var absent = &node{}

func (n *node) is(kind byte) bool { return len(n.text) > 0 && n.text[0] == kind }

func (n *node) member(name string) *node {
	if member := n.members[name]; member != nil {
		return member
	}
	return absent
}

// parse takes JSON that has been read or written before, and so reports no errors.
func parse(text []byte) *node {
	return parseNext(jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)), text)
}

func parseNext(d *jsontext.Decoder, text []byte) *node {
	n, kind := &node{}, d.PeekKind()
	if kind != '{' && kind != '[' {
		value, _ := d.ReadValue()
		n.text = text[int(d.InputOffset())-len(value) : d.InputOffset()]
		return n
	}
	_, _ = d.ReadToken()
	start := d.InputOffset() - 1
	if kind == '{' {
		n.members = map[string]*node{}
	}
	for next := d.PeekKind(); next != '}' && next != ']' && next != 0; next = d.PeekKind() {
		if kind == '[' {
			n.children = append(n.children, parseNext(d, text))
			continue
		}
		token, _ := d.ReadToken()
		name := token.String()
		member := parseNext(d, text)
		member.name, n.members[name], n.children = name, member, append(n.children, member)
	}
	_, _ = d.ReadToken()
	n.text = text[start:d.InputOffset()]
	return n
}

// merge appends the edited value, with what stored has and known lacks. The plan is
// nil inside a type that marshals itself.
func merge(out []byte, p *plan, stored, known, edited *node) []byte {
	for p != nil && p.Kind() == reflect.Pointer && (edited.is('{') || edited.is('[')) {
		p = p.elem
	}
	switch {
	case bytes.Equal(stored.text, known.text) || p != nil && p.Kind() == reflect.Interface:
	case p != nil && (p.writesItself || p.readsItself):
		// Such a type may read members that it does not write, such as a former name of
		// a field. Keeping one of those could undo the edit.
		merged, read := merge(nil, nil, stored, known, edited), reflect.New(p.Type).Interface()
		if Decode(merged, read) == nil {
			if again, _ := Encode(read); bytes.Equal(again, edited.text) {
				return append(out, merged...)
			}
		}
	case stored.is('{') && edited.is('{'):
		return mergeObject(out, p, stored, known, edited)
	case stored.is('[') && edited.is('[') && len(stored.children) >= len(known.children):
		return mergeList(out, p, stored, known, edited)
	}
	return append(out, edited.text...)
}

func mergeObject(out []byte, p *plan, stored, known, edited *node) []byte {
	isStruct := p != nil && p.Kind() == reflect.Struct
	out = append(out, '{')
	begin := func(name string) {
		if out[len(out)-1] != '{' {
			out = append(out, ',')
		}
		out, _ = jsontext.AppendQuote(out, name) // names were read as valid UTF-8
		out = append(out, ':')
	}
	// JSON reads a member into a field whose name differs in case.
	byName := make(map[string]*node, len(stored.children))
	for _, member := range stored.children {
		name, isField := member.name, false
		if isStruct {
			if f := p.fieldNamed(name); f != nil {
				name, isField = f.name, true
			}
		}
		byName[name] = member
		// A field that is omitted as zero may be an object with only unknown members.
		isUnknown := p == nil || isStruct && (!isField || len(member.members) > 0)
		if isUnknown && known.member(name) == absent && edited.member(name) == absent {
			begin(member.name)
			out = append(out, member.text...)
		}
	}
	for _, member := range edited.children {
		begin(member.name)
		if before := byName[member.name]; before != nil {
			out = merge(out, p.child(member.name), before, known.member(member.name), member)
		} else {
			out = append(out, member.text...)
		}
	}
	return append(out, '}')
}

// child returns the plan of a member or an element.
func (p *plan) child(name string) *plan {
	if p == nil {
		return nil
	}
	if f := p.fieldNamed(name); f != nil {
		return f.plan
	}
	return p.elem
}

// mergeList knows an element by its content, wherever it has moved. A changed element
// cannot be told from a new one, which must not get another's fields.
func mergeList(out []byte, p *plan, stored, known, edited *node) []byte {
	before, after := known.children, edited.children
	// Matching both ends first tells equal elements apart by their neighbours.
	head, tail, shorter := 0, 0, min(len(before), len(after))
	for head < shorter && bytes.Equal(before[head].text, after[head].text) {
		head++
	}
	for head+tail < shorter && bytes.Equal(before[len(before)-1-tail].text, after[len(after)-1-tail].text) {
		tail++
	}
	places := map[string][]int{}
	for i := head; i < len(before)-tail; i++ {
		places[string(before[i].text)] = append(places[string(before[i].text)], i)
	}
	out = append(out, '[')
	for i, element := range after {
		if i > 0 {
			out = append(out, ',')
		}
		from := i
		if i >= len(after)-tail {
			from += len(before) - len(after)
		} else if i >= head {
			left := places[string(element.text)]
			if len(left) == 0 {
				out = append(out, element.text...)
				continue
			}
			from, places[string(element.text)] = left[0], left[1:]
		}
		out = merge(out, p.child(""), stored.children[from], before[from], element)
	}
	return append(out, ']')
}
