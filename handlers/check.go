package handlers

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/check"
)

// Check holds this build's types against all that waits for the service in its back
// end, and reports what the build could not handle. Call it before a deploy.
//
// It needs no Start, and is safe beside running processes: it writes and creates nothing,
// and receives no message. Of your code it runs the constructors, each saga's Define and
// migration, and the types' own decoding, but no handler or step. An error means that the
// container has a wiring mistake or that the check did not finish; the report then has
// what was found so far.
func (c *HandlersContainer) Check(ctx context.Context) (Report, error) {
	found, err := check.Run(ctx, seam.Open(c))
	r := Report{Service: found.Service, Checked: found.Checked, Unseen: found.Unseen, isPartial: err != nil}
	for _, f := range found.Findings {
		r.Findings = append(r.Findings, Finding{Place: f.Place, Problem: Problem(f.Problem), Name: f.Name, Count: f.Count, Example: f.Example, Detail: f.Detail})
	}
	return r, err
}

// Report is the result of [HandlersContainer.Check]. It may gain fields.
type Report struct {
	Service  string
	Findings []Finding
	// Checked counts what was looked at in each place, such as "running sagas".
	Checked map[string]int
	// Unseen says in words what the check could not look at.
	Unseen []string

	isPartial bool
}

// Finding is all that has one problem in one place, under one name. It may gain fields.
type Finding struct {
	// Place is where it waits, such as "running sagas" or "queued messages".
	Place   string
	Problem Problem
	// Name is that of the message type, the saga, the join or the missing key.
	Name  string
	Count int
	// Example is the key or the id of one of them, and Detail is that one's error.
	Example, Detail string
}

// Problem is why a build could not handle something.
type Problem string

const (
	// NoHandler is for a message or a subscribed type that nothing takes.
	NoHandler Problem = check.NoHandler
	// NoStep is for a saga's pending timeout or open join.
	NoStep Problem = check.NoStep
	// UnknownSaga is for a run of a saga that is no longer registered, and for a message to it.
	UnknownSaga Problem = check.UnknownSaga
	// DoesNotDecode is for a body or a saga's data that does not fit its type, or is damaged.
	DoesNotDecode Problem = check.DoesNotDecode
	// MigrationFails is for a saga's data that its migration returns an error for, or panics at.
	MigrationFails Problem = check.MigrationFails
	// TooNew is for data of a higher saga.Version, or in the format of a later Sagabus.
	TooNew Problem = check.TooNew
	// MissingKey is for data that is encrypted with a key that this process lacks.
	MissingKey Problem = check.MissingKey
)

// OK reports whether the check finished and found nothing. It ignores Unseen.
func (r Report) OK() bool { return len(r.Findings) == 0 && !r.isPartial }

// String returns the report as lines that are safe to print at a terminal.
func (r Report) String() string {
	verdict := "no findings"
	if n := len(r.Findings); n == 1 {
		verdict = "1 finding"
	} else if n > 1 {
		verdict = fmt.Sprintf("%d findings", n)
	}
	if r.isPartial {
		verdict += " before the check failed"
	}
	lines := []string{r.Service + ": " + verdict}
	for _, f := range r.Findings {
		detail, _, _ := strings.Cut(f.Detail, "\n") // a panic's stack follows
		lines = append(lines, fmt.Sprintf("  %s: %s: %s (%d, such as %.200q)", f.Place, f.Name, f.Problem, f.Count, f.Example), "    "+detail)
	}
	var checked []string
	for _, place := range slices.Sorted(maps.Keys(r.Checked)) {
		checked = append(checked, fmt.Sprintf("%s %d", place, r.Checked[place]))
	}
	if checked != nil {
		lines = append(lines, "  checked: "+strings.Join(checked, ", "))
	}
	for _, what := range r.Unseen {
		lines = append(lines, "  not seen: "+what)
	}
	for i, line := range lines {
		lines[i] = strings.Map(printable, line)
	}
	return strings.Join(lines, "\n")
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return unicode.ReplacementChar
}
