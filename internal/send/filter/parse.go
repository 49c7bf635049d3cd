package filter

import (
	"slices"
	"strings"
)

type evaluator func(Message) value

// form is what the parser knows of an expression before it sees a message.
type form uint8

const (
	otherForm form = iota
	conditionForm
	propertyForm
	textForm       // a text constant
	differenceForm // properties joined by minus signs, as a hyphenated name reads
)

type expression struct {
	eval  evaluator
	form  form
	start int
}

type parser struct {
	scanner
	depth int
}

func parse[T any](sql string, rule func(*parser) T) (result T, err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *syntaxError:
			err = cause
		default:
			panic(cause)
		}
	}()
	p := &parser{scanner: scanner{sql: sql}}
	if len(sql) > MaxLength {
		p.fail(MaxLength, "the text is longer than %d bytes; split it into several rules", MaxLength)
	}
	p.take()
	return rule(p), nil
}

func (p *parser) filter() evaluator {
	e := p.or()
	for p.accept(";") {
	}
	if p.next.kind != endToken {
		p.failExpecting("an operator or the end")
	}
	return p.condition(e)
}

func (p *parser) action() []assignment {
	var assignments []assignment
	for len(assignments) == 0 || p.next.kind != endToken {
		verb := strings.ToUpper(p.next.text)
		if p.next.kind != wordToken || verb != "SET" && verb != "REMOVE" {
			p.failExpecting("SET or REMOVE")
		}
		p.take()
		start := p.next.start
		name, isSystem := p.propertyName(p.name())
		if isSystem {
			p.fail(start, "an action changes headers only, and sys.%s is none", name)
		}
		if name == "" {
			p.fail(start, "the name is empty")
		}
		if p.at("-") {
			p.fail(start, hyphenAdvice)
		}
		set := assignment{name, constant(value{})}
		if verb == "SET" {
			p.expect("=")
			set.value = p.or().eval
		}
		assignments = append(assignments, set)
		for p.accept(";") {
		}
	}
	return assignments
}

const hyphenAdvice = "a minus sign subtracts; put a name with hyphens in brackets, as in [X-Tenant-Id]"

func (p *parser) condition(e expression) evaluator {
	if e.form != conditionForm {
		p.fail(e.start, "expected a condition; compare this value with something")
	}
	return e.eval
}

func (p *parser) nested(rule func() expression) expression {
	if p.depth++; p.depth > MaxDepth {
		p.fail(p.next.start, "nested more than %d deep; simplify the rule", MaxDepth)
	}
	e := rule()
	p.depth--
	return e
}

func (p *parser) or() expression  { return p.connected("OR", p.and) }
func (p *parser) and() expression { return p.connected("AND", p.not) }

func (p *parser) connected(keyword string, operand func() expression) expression {
	first := operand()
	if !p.at(keyword) {
		return first
	}
	operands := []evaluator{p.condition(first)}
	for p.accept(keyword) {
		operands = append(operands, p.condition(operand()))
	}
	return expression{connect(keyword == "OR", operands), conditionForm, first.start}
}

func (p *parser) not() expression {
	start := p.next.start
	if !p.accept("NOT") {
		return p.predicate()
	}
	return expression{negate(p.condition(p.nested(p.not))), conditionForm, start}
}

func negate(condition evaluator) evaluator {
	return func(m Message) value { return not(condition(m)) }
}

func (p *parser) predicate() expression {
	left := p.sum()
	var test evaluator
	var negated bool
	switch {
	case p.at("=", "<>", "!=", "<", "<=", ">", ">="):
		op := p.take().text
		test = p.comparison(op, left, p.sum())
	case p.accept("IS"):
		p.refuseHyphens(left)
		negated = !p.accept("NOT")
		p.expect("NULL")
		test = isKnown(left.eval)
	case p.at("NOT", "IN", "LIKE"):
		negated = p.accept("NOT")
		switch {
		case p.accept("IN"):
			test = p.in(left)
		case p.accept("LIKE"):
			test = p.like(left)
		default:
			p.failExpecting("IN or LIKE")
		}
	default:
		return left
	}
	if negated {
		test = negate(test)
	}
	return expression{test, conditionForm, left.start}
}

func isKnown(operand evaluator) evaluator {
	return func(m Message) value { return truthValue(operand(m).kind != unknown) }
}

// refuseHyphens catches X-Tenant-Id = 'a', which would quietly never match.
func (p *parser) refuseHyphens(e expression) {
	if e.form == differenceForm {
		p.fail(e.start, hyphenAdvice)
	}
}

func (p *parser) comparison(op string, left, right expression) evaluator {
	if right.form == textForm {
		p.refuseHyphens(left)
	}
	if left.form == textForm {
		p.refuseHyphens(right)
	}
	return func(m Message) value { return compare(op, left.eval(m), right.eval(m)) }
}

func (p *parser) in(left expression) evaluator {
	p.expect("(")
	tests := []evaluator{p.comparison("=", left, p.sum())}
	for p.accept(",") {
		tests = append(tests, p.comparison("=", left, p.sum()))
	}
	p.expect(")")
	return connect(true, tests)
}

func (p *parser) like(left expression) evaluator {
	p.refuseHyphens(left)
	pattern := p.sum()
	escape := expression{eval: constant(value{}), form: textForm}
	hasEscape := p.accept("ESCAPE")
	if hasEscape {
		escape = p.sum()
	}
	compile := func(m Message) ([]rune, bool) {
		mark := escape.eval(m)
		compiled, ok := compilePattern(pattern.eval(m), mark)
		return compiled, ok && (!hasEscape || mark.kind == text)
	}
	if pattern.form == textForm && escape.form == textForm {
		compiled, ok := compile(Message{})
		if !ok {
			p.fail(escape.start, "the escape must be one character, and may not end the pattern")
		}
		compile = func(Message) ([]rune, bool) { return compiled, true }
	}
	return func(m Message) value {
		subject := left.eval(m)
		compiled, ok := compile(m)
		if !ok || subject.kind != text {
			return value{}
		}
		return truthValue(like(subject.text, compiled))
	}
}

func (p *parser) sum() expression     { return p.arithmetic(p.product, "+", "-") }
func (p *parser) product() expression { return p.arithmetic(p.signed, "*", "/", "%") }

func (p *parser) arithmetic(operand func() expression, operators ...string) expression {
	result := operand()
	for p.at(operators...) {
		op := p.take()
		left, right := result, operand()
		result.eval = func(m Message) value { return calculate(op.text, left.eval(m), right.eval(m)) }
		result.form = otherForm
		if op.text == "-" && op.end == right.start && right.form == propertyForm &&
			slices.Contains([]form{propertyForm, differenceForm}, left.form) {
			result.form = differenceForm
		}
	}
	return result
}

func (p *parser) signed() expression {
	if !p.at("+", "-") {
		return p.operand()
	}
	sign := p.take()
	zero, operand := numberValue("0"), p.nested(p.signed).eval
	return expression{func(m Message) value { return calculate(sign.text, zero, operand(m)) }, otherForm, sign.start}
}
