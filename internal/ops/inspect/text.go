package inspect

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// Span writes a length of time in its one largest unit.
func Span(d time.Duration) string {
	switch d = d.Abs(); {
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < 2*time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%d h", d/time.Hour)
	}
	return fmt.Sprintf("%d days", d/(24*time.Hour))
}

// Relative writes a time as its distance from now.
func Relative(t time.Time) string {
	switch d := time.Since(t); {
	case t.IsZero():
		return "unknown"
	case d.Abs() < time.Second:
		return "just now"
	case d < 0:
		return "in " + Span(d)
	default:
		return Span(d) + " ago"
	}
}

// Due writes when something is to happen, which may be past.
func Due(t time.Time) string {
	if late := time.Since(t); !t.IsZero() && late > -time.Second {
		if late < time.Minute {
			return "any moment now"
		}
		return "overdue by " + Span(late)
	}
	return Relative(t)
}

// ShortKey shortens a long key so that no two look the same.
func ShortKey(key string) string {
	const longest, head, tail = 100, 50, 30
	letters := []rune(key)
	if len(letters) <= longest {
		return key
	}
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%s…%s #%x", string(letters[:head]), string(letters[len(letters)-tail:]), sum[:3])
}

// Count writes a number with its noun.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Indent lays JSON out for reading, and returns anything else as it is.
func Indent(body []byte) string {
	var out bytes.Buffer
	// Deep nesting would make the result thousands of times the size.
	if depthOf(body) > 64 || json.Indent(&out, body, "", "  ") != nil {
		return string(body)
	}
	return out.String()
}

// depthOf may overstate, since it also counts brackets in strings.
func depthOf(body []byte) (deepest int) {
	depth := 0
	for _, c := range body {
		switch c {
		case '[', '{':
			depth++
			deepest = max(deepest, depth)
		case ']', '}':
			depth = max(depth-1, 0)
		}
	}
	return deepest
}

// CountWhere returns how many items meet a condition.
func CountWhere[T any](items []T, holds func(T) bool) (n int) {
	for _, item := range items {
		if holds(item) {
			n++
		}
	}
	return n
}

// Shorten cuts a text after so many characters, and shows that it did.
func Shorten(length int, text string) string {
	if short := fmt.Sprintf("%.*s", length, text); len(short) < len(text) {
		return short + "…"
	}
	return text
}

// Brief shortens an error, and leaves out a panic's stack.
func Brief(length int, failure string) string {
	failure, _, _ = strings.Cut(failure, "\ngoroutine ")
	return Shorten(length, failure)
}
