package filter

import "unicode/utf8"

// A compiled pattern holds characters and these wildcards.
const (
	anyRun rune = -1 - iota
	anyOne
	noEscape
)

// compilePattern fails if the escape is not one character or ends the pattern.
func compilePattern(pattern, escape value) (compiled []rune, ok bool) {
	if pattern.kind != text || len(pattern.text) > MaxLength {
		return nil, false
	}
	escapeChar := noEscape
	if escape.kind != unknown {
		if utf8.RuneCountInString(escape.text) != 1 {
			return nil, false
		}
		escapeChar, _ = utf8.DecodeRuneInString(escape.text)
	}
	escaped := false
	for _, c := range pattern.text {
		switch {
		case escaped:
			escaped = false
		case c == escapeChar:
			escaped = true
			continue
		case c == '%':
			c = anyRun
		case c == '_':
			c = anyOne
		}
		compiled = append(compiled, c)
	}
	return compiled, !escaped
}

// like goes back only to the latest %, so it takes at most
// len(s) * len(pattern) steps.
func like(s string, pattern []rune) bool {
	at, next := 0, 0
	retryAt, retryNext := 0, -1
	for at < len(s) {
		c, size := utf8.DecodeRuneInString(s[at:])
		switch {
		case next < len(pattern) && pattern[next] == anyRun:
			next++
			retryAt, retryNext = at, next
		case next < len(pattern) && (pattern[next] == anyOne || pattern[next] == c):
			at, next = at+size, next+1
		case retryNext >= 0:
			_, size = utf8.DecodeRuneInString(s[retryAt:])
			retryAt += size
			at, next = retryAt, retryNext
		default:
			return false
		}
	}
	for next < len(pattern) && pattern[next] == anyRun {
		next++
	}
	return next == len(pattern)
}
