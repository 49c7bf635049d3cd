package filter

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	endToken    tokenKind = iota
	symbolToken           // an operator, or a keyword in upper case
	wordToken
	quotedNameToken
	textToken
	numberToken
)

type token struct {
	kind       tokenKind
	text       string
	start, end int
}

// SET and REMOVE are missing because a filter may use them as names.
var keywords = []string{"AND", "OR", "NOT", "IN", "IS", "LIKE", "ESCAPE", "EXISTS", "NULL", "TRUE", "FALSE"}

var (
	wordPrefix   = regexp.MustCompile(`^[\pL_][\pL\pM\p{Nd}_]*`)
	numberPrefix = regexp.MustCompile(`^` + unsignedNumber)
	symbolPrefix = regexp.MustCompile(`^(?:<>|!=|<=|>=|[-+*/%=<>(),.;])`)
)

// syntaxError unwinds the parser as a panic, which parse recovers.
type syntaxError struct {
	position int
	problem  string
}

func (e *syntaxError) Error() string { return fmt.Sprintf("at position %d: %s", e.position, e.problem) }

// scanner holds the next token of a rule.
type scanner struct {
	sql  string
	next token
}

func (s *scanner) fail(offset int, format string, args ...any) {
	panic(&syntaxError{utf8.RuneCountInString(s.sql[:offset]) + 1, fmt.Sprintf(format, args...)})
}

func (s *scanner) failExpecting(what string) {
	if s.next.kind == endToken {
		s.fail(s.next.start, "expected %s, but the text ends", what)
	}
	s.fail(s.next.start, "expected %s, found %.40q", what, s.sql[s.next.start:s.next.end])
}

// take returns the next token and moves past it.
func (s *scanner) take() token {
	taken := s.next
	rest := strings.TrimLeftFunc(s.sql[taken.end:], func(c rune) bool { return unicode.IsSpace(c) || c == '\uFEFF' })
	s.next = s.scan(len(s.sql) - len(rest))
	return taken
}

func (s *scanner) at(symbols ...string) bool {
	return s.next.kind == symbolToken && slices.Contains(symbols, s.next.text)
}

func (s *scanner) accept(symbol string) bool {
	found := s.at(symbol)
	if found {
		s.take()
	}
	return found
}

func (s *scanner) expect(symbol string) {
	if !s.accept(symbol) {
		s.failExpecting(symbol)
	}
}

func (s *scanner) scan(start int) token {
	rest := s.sql[start:]
	switch {
	case rest == "":
		return token{endToken, "", start, start}
	case rest[0] == '\'':
		return s.scanQuoted(textToken, start, "'")
	case rest[0] == '"':
		return s.scanQuoted(quotedNameToken, start, `"`)
	case rest[0] == '[':
		return s.scanQuoted(quotedNameToken, start, "]")
	}
	if word := wordPrefix.FindString(rest); word != "" {
		if upper := strings.ToUpper(word); slices.Contains(keywords, upper) {
			return token{symbolToken, upper, start, start + len(word)}
		}
		return token{wordToken, word, start, start + len(word)}
	}
	if digits := numberPrefix.FindString(rest); digits != "" {
		return token{numberToken, digits, start, start + len(digits)}
	}
	symbol := symbolPrefix.FindString(rest)
	if symbol == "" {
		c, _ := utf8.DecodeRuneInString(rest)
		s.fail(start, "unexpected %q; put text in straight 'quotes' and unusual names in [brackets]", c)
	}
	return token{symbolToken, symbol, start, start + len(symbol)}
}

// scanQuoted reads up to the closing mark, which stands for itself if doubled.
func (s *scanner) scanQuoted(kind tokenKind, start int, mark string) token {
	for end := start + 1; ; end++ {
		distance := strings.Index(s.sql[end:], mark)
		if distance < 0 {
			s.fail(start, "the closing %s is missing", mark)
		}
		end += distance + 1
		if !strings.HasPrefix(s.sql[end:], mark) {
			return token{kind, strings.ReplaceAll(s.sql[start+1:end-1], mark+mark, mark), start, end}
		}
	}
}
