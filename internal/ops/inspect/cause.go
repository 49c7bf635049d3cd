package inspect

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/store/failures"
)

// Cause is a group of poison messages that failed in the same way.
type Cause struct {
	ID      string `json:"cause"`
	Service string `json:"service"`
	Queue   string `json:"queue"`
	Type    string `json:"type"`
	Handler string `json:"handler,omitempty"`
	// Pattern is the error's first line without its ids, amounts and times, and Example
	// the latest error in full.
	Pattern string    `json:"pattern"`
	Example string    `json:"example"`
	Count   int       `json:"count"`
	First   time.Time `json:"first,omitzero"`
	Last    time.Time `json:"last,omitzero"`

	Messages []Message `json:"-"`
}

// Causes groups the messages, the largest group first.
func (l Listing) Causes() []Cause {
	causes, positions := []Cause{}, map[[2]string]int{}
	for _, m := range l.Messages {
		key, f := [2]string{m.Queue, m.Cause}, m.Failure
		if _, isKnown := positions[key]; !isKnown {
			positions[key], causes = len(causes), append(causes, Cause{
				ID: m.Cause, Service: m.Service, Queue: m.Queue, Type: m.Type, Handler: f.Handler,
				Pattern: failures.Pattern(f.Error), Example: f.Error, Last: f.Time,
			})
		}
		group := &causes[positions[key]]
		group.Count, group.First, group.Messages = group.Count+1, f.Time, append(group.Messages, m)
	}
	slices.SortStableFunc(causes, func(a, b Cause) int { return cmp.Compare(b.Count, a.Count) })
	return causes
}

// Errors is what a confirmation shows of the messages that it is about.
type Errors struct {
	Shown []ErrorCount
	// Others counts the messages with an error that is not shown.
	Others int
}

// ErrorCount is the first line of an error, and how many messages have it.
type ErrorCount struct {
	Text  string
	Count int
}

// ErrorsOf lists the distinct errors, the commonest first. If they are many, those that
// differ only in their ids, amounts and times count as one.
func ErrorsOf(messages []Message) (e Errors) {
	const mostExact, most = 10, 50
	tally := func(textOf func(string) string) (all []ErrorCount) {
		counts := map[string]int{}
		for _, m := range messages {
			counts[textOf(m.Failure.Error)]++
		}
		for text, count := range counts {
			all = append(all, ErrorCount{text, count})
		}
		slices.SortFunc(all, func(a, b ErrorCount) int {
			return cmp.Or(cmp.Compare(b.Count, a.Count), strings.Compare(a.Text, b.Text))
		})
		return all
	}
	if e.Shown = tally(func(text string) string { line, _, _ := strings.Cut(text, "\n"); return line }); len(e.Shown) > mostExact {
		e.Shown = tally(failures.Pattern)
	}
	shown := min(len(e.Shown), most)
	for _, other := range e.Shown[shown:] {
		e.Others += other.Count
	}
	e.Shown = e.Shown[:shown]
	return e
}
