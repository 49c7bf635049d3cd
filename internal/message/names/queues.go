// Package names holds the naming rules for services, topics and messages.
package names

import (
	"fmt"
	"regexp"
	"strings"
)

const (
	// PoisonSuffix turns a service's name into that of its poison queue.
	PoisonSuffix = "-poison"
	// TemporaryPrefix starts the name of a queue that lives only while in use.
	TemporaryPrefix = "temporary-"

	minQueue = 3
	maxQueue = 63
)

var (
	topicPattern  = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,99}$`)
	prefixPattern = regexp.MustCompile(`^[a-z][a-z0-9]{0,15}$`)
)

// Fold removes the differences in a name that people do not mean.
func Fold(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// Queue returns the transport's name for a queue of an environment.
func Queue(prefix, name string) string {
	if prefix == "" {
		return name
	}
	return prefix + "-" + name
}

// Service folds a service's name and checks it against Azure's queue rules,
// leaving room for the prefix and the poison suffix.
func Service(prefix, name string) (string, error) {
	folded := Fold(name)
	longest := maxQueue - len(Queue(prefix, ""))
	if !IsPoison(folded) {
		longest -= len(PoisonSuffix)
	}
	if len(folded) < minQueue || len(folded) > longest || !isHyphenated(folded) {
		return "", fmt.Errorf("%.80q is not a service name: use %d to %d letters, digits and single inner hyphens", name, minQueue, longest)
	}
	return folded, nil
}

func isHyphenated(name string) bool {
	for word := range strings.SplitSeq(name, "-") {
		if word == "" || strings.ContainsFunc(word, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }) {
			return false
		}
	}
	return true
}

// IsPoison reports whether a name is that of a poison queue.
func IsPoison(name string) bool { return strings.HasSuffix(name, PoisonSuffix) }

// IsTemporary reports whether a queue lives only while its owner uses it.
func IsTemporary(name string) bool {
	return strings.HasPrefix(name, TemporaryPrefix) && !IsPoison(name)
}

// Topic folds and checks a topic's name.
func Topic(name string) (string, error) { return dotted("topic", name) }

// Saga folds and checks a saga's name.
func Saga(name string) (string, error) { return dotted("saga", name) }

// Schedule folds and checks the name of a recurring message.
func Schedule(name string) (string, error) { return dotted("schedule", name) }

func dotted(kind, name string) (string, error) {
	folded := Fold(name)
	if !topicPattern.MatchString(folded) {
		return "", fmt.Errorf("%.80q is not a %s name: use up to 100 letters, digits, dots, hyphens and underscores, starting with a letter or digit", name, kind)
	}
	return folded, nil
}

// Prefix folds and checks an environment's prefix, which may be empty.
func Prefix(prefix string) (string, error) {
	folded := strings.TrimSuffix(Fold(prefix), "-")
	if folded != "" && !prefixPattern.MatchString(folded) {
		return "", fmt.Errorf("%.80q is not a name prefix: use up to 16 letters and digits, starting with a letter", prefix)
	}
	return folded, nil
}
