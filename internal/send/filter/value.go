package filter

import (
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Past these bounds a value is unknown, so no message makes a rule expensive.
const (
	maxNumberBytes = 128
	maxNumberBits  = 4096
	maxTextBytes   = 64 << 10
)

// repeatingDigits is where a fraction such as 1/3.0 is rounded when written.
const repeatingDigits = 16

type kind uint8

const (
	unknown kind = iota
	truth
	text
	number
)

// value is the result of an expression. The zero value is NULL.
type value struct {
	kind       kind
	truth      bool
	isProperty bool
	isInteger  bool // integers divide without a fraction
	text       string
	number     *big.Rat
}

func truthValue(b bool) value      { return value{kind: truth, truth: b} }
func textValue(s string) value     { return value{kind: text, text: s} }
func propertyValue(s string) value { return value{kind: text, text: s, isProperty: true} }

const unsignedNumber = `(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?`

var numberSyntax = regexp.MustCompile(`^[+-]?` + unsignedNumber + `$`)

func numberValue(s string) value {
	if len(s) > maxNumberBytes || !numberSyntax.MatchString(s) {
		return value{}
	}
	n, _ := new(big.Rat).SetString(s)
	return value{kind: number, number: n, isInteger: !strings.ContainsAny(s, ".eE")}
}

func (v value) is(b bool) bool { return v.kind == truth && v.truth == b }

// as converts text to another kind. Whatever does not fit is unknown.
func (v value) as(k kind) value {
	if v.kind == k {
		return v
	}
	if v.kind != text {
		return value{}
	}
	s := strings.TrimSpace(v.text)
	switch {
	case k == number:
		return numberValue(s)
	case k == truth && strings.EqualFold(s, "true"):
		return truthValue(true)
	case k == truth && strings.EqualFold(s, "false"):
		return truthValue(false)
	}
	return value{}
}

// String gives the text of a header that is set to v.
func (v value) String() string {
	switch v.kind {
	case truth:
		return strconv.FormatBool(v.truth)
	case number:
		digits, exact := v.number.FloatPrec()
		if !exact {
			digits += repeatingDigits
		}
		return v.number.FloatString(digits)
	}
	return v.text
}

// numericProperties turns two properties into numbers if both read as numbers.
func numericProperties(a, b value) (value, value) {
	if a.isProperty && b.isProperty {
		if x, y := a.as(number), b.as(number); x.kind == number && y.kind == number {
			return x, y
		}
	}
	return a, b
}

func compare(op string, a, b value) value {
	ordering := op != "=" && op != "<>" && op != "!="
	if ordering {
		a, b = numericProperties(a, b)
	}
	common := a.kind
	if common == text {
		common = b.kind
	}
	a, b = a.as(common), b.as(common)
	var order int
	switch {
	case a.kind == unknown || b.kind == unknown || common == truth && ordering:
		return value{}
	case common == number:
		order = a.number.Cmp(b.number)
	case common == text:
		order = strings.Compare(a.text, b.text)
	case a.truth != b.truth:
		order = 1
	}
	switch op {
	case "=":
		return truthValue(order == 0)
	case "<":
		return truthValue(order < 0)
	case "<=":
		return truthValue(order <= 0)
	case ">":
		return truthValue(order > 0)
	case ">=":
		return truthValue(order >= 0)
	}
	return truthValue(order != 0)
}

func calculate(op string, a, b value) value {
	a, b = numericProperties(a, b)
	if op == "+" && a.kind == text && b.kind == text {
		if len(a.text)+len(b.text) > maxTextBytes {
			return value{}
		}
		return textValue(a.text + b.text)
	}
	a, b = a.as(number), b.as(number)
	if a.kind == unknown || b.kind == unknown || (op == "/" || op == "%") && b.number.Sign() == 0 {
		return value{}
	}
	isInteger := a.isInteger && b.isInteger
	n := new(big.Rat)
	switch op {
	case "+":
		n.Add(a.number, b.number)
	case "-":
		n.Sub(a.number, b.number)
	case "*":
		n.Mul(a.number, b.number)
	case "/":
		if n.Quo(a.number, b.number); isInteger {
			n = truncate(n)
		}
	case "%":
		n.Sub(a.number, n.Mul(truncate(n.Quo(a.number, b.number)), b.number))
	}
	if n.Num().BitLen()+n.Denom().BitLen() > maxNumberBits {
		return value{}
	}
	return value{kind: number, number: n, isInteger: isInteger}
}

func truncate(n *big.Rat) *big.Rat {
	return new(big.Rat).SetInt(new(big.Int).Quo(n.Num(), n.Denom()))
}

func not(v value) value {
	if v.kind != truth {
		return value{}
	}
	return truthValue(!v.truth)
}

// connect is OR when true decides the result, and AND when false does.
func connect(decides bool, operands []evaluator) evaluator {
	return func(m Message) value {
		result := truthValue(!decides)
		for _, operand := range operands {
			v := operand(m)
			if v.is(decides) {
				return v
			}
			if v.kind != truth {
				result = value{}
			}
		}
		return result
	}
}
