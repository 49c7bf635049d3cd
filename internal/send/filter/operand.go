package filter

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
)

func constant(v value) evaluator { return func(Message) value { return v } }

func (p *parser) operand() expression {
	start := p.next.start
	switch {
	case p.next.kind == textToken:
		return expression{constant(textValue(p.take().text)), textForm, start}
	case p.next.kind == numberToken:
		n := numberValue(p.take().text)
		if n.kind == unknown {
			p.fail(start, "the number is longer than %d characters", maxNumberBytes)
		}
		return expression{constant(n), otherForm, start}
	case p.at("TRUE", "FALSE"):
		return expression{constant(truthValue(p.take().text == "TRUE")), conditionForm, start}
	case p.accept("NULL"):
		return expression{constant(value{}), otherForm, start}
	case p.accept("EXISTS"):
		property := p.parenthesized()
		p.refuseHyphens(property)
		if property.form != propertyForm {
			p.fail(property.start, "EXISTS takes the name of a property")
		}
		return expression{isKnown(property.eval), conditionForm, start}
	case p.at("("):
		e := p.parenthesized()
		e.start = start
		return e
	case p.next.kind != wordToken && p.next.kind != quotedNameToken:
		p.failExpecting("a value or a property")
	}
	first := p.take()
	if first.kind == wordToken && p.at("(") {
		return p.function(first)
	}
	return expression{property(p.propertyName(first)), propertyForm, start}
}

func (p *parser) parenthesized() expression {
	p.expect("(")
	e := p.nested(p.or)
	p.expect(")")
	return e
}

func (p *parser) name() token {
	if p.next.kind != wordToken && p.next.kind != quotedNameToken {
		p.failExpecting("a name (in [brackets] if it is a keyword)")
	}
	return p.take()
}

// propertyName reads the rest of a name, of which first may be the scope.
func (p *parser) propertyName(first token) (name string, isSystem bool) {
	if !p.accept(".") {
		return first.text, false
	}
	isSystem = strings.EqualFold(first.text, "sys")
	if !isSystem && !strings.EqualFold(first.text, "user") {
		p.fail(first.start, "the scope is sys or user; put a name with dots in [brackets]")
	}
	second := p.name()
	if isSystem {
		return p.systemName(second.text, first.start), true
	}
	return second.text, false
}

func (p *parser) systemName(name string, start int) string {
	key := strings.ToLower(name)
	if key == "subject" {
		return Subject
	}
	if !slices.Contains(systemNames, key) {
		p.fail(start, "there is no system property %.40q; use subject, %s", name, strings.Join(systemNames, ", "))
	}
	return key
}

func property(name string, isSystem bool) evaluator {
	if !isSystem {
		return func(m Message) value { return m.header(name) }
	}
	return func(m Message) value {
		if text, ok := m.System[name]; ok {
			return propertyValue(text)
		}
		return value{}
	}
}

func (p *parser) function(name token) expression {
	switch strings.ToLower(name.text) {
	case "newid":
		p.expect("(")
		p.expect(")")
		return expression{newID(p.sql, name.start), otherForm, name.start}
	case "property", "p":
		return expression{p.propertyNamedBy(p.parenthesized()), propertyForm, name.start}
	}
	p.fail(name.start, "there is no function %.40q; use newid, property or p", name.text)
	return expression{}
}

// newID derives the id from the message and the place of the call, so that a
// repeated publish makes the same copy.
func newID(sql string, offset int) evaluator {
	call := uuid.NewSHA1(uuid.Nil, fmt.Appendf(nil, "%d %s", offset, sql))
	return func(m Message) value {
		return textValue(uuid.NewSHA1(call, fmt.Appendf(nil, "%q %q", m.System[Source], m.System[MessageID])).String())
	}
}

// propertyNamedBy takes a scope only from a constant: a computed name is always
// that of a header.
func (p *parser) propertyNamedBy(name expression) evaluator {
	if name.form == textForm {
		whole := name.eval(Message{}).text
		scope, rest, scoped := strings.Cut(whole, ".")
		switch {
		case scoped && strings.EqualFold(scope, "sys"):
			return property(p.systemName(rest, name.start), true)
		case scoped && strings.EqualFold(scope, "user"):
			return property(rest, false)
		}
	}
	return func(m Message) value {
		if v := name.eval(m); v.kind == text {
			return m.header(v.text)
		}
		return value{}
	}
}
