package bustest

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/sagabus/sagabus/internal/message/envelope"
)

const (
	// A longer trace loses its middle.
	traceHead, traceTail = 50, 150
	briefRunes           = 100
)

// note is a line of the trace. It is put into words only if someone reads it.
type note struct {
	// at, step and rank order the lines of goroutines that a timer woke together.
	at         time.Duration
	step, rank int
	// Lines with no process are the scenario's, or with rank 0 the queues'.
	process *process
	format  string
	args    []any
}

// Arguments of a note that Trace puts into words.
type (
	label struct{ id, messageType string }
	// wire is an encoded envelope, shown as its label.
	wire []byte
	// brief is users' text, shown as the start of its first line.
	brief []byte
	span  time.Duration
)

func labelOf(e *envelope.Envelope) label { return label{e.ID, e.Type} }

func (r *run) note(format string, args ...any) { r.w.note(r.process, format, args...) }

func (w *World) note(p *process, format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.addNote(p, format, args...)
}

// addNote and addQueueNote are for callers that hold the mutex.
func (w *World) addNote(p *process, format string, args ...any) {
	n := note{at: time.Since(w.began), step: w.steps, rank: math.MaxInt, process: p, format: format, args: args}
	if p != nil {
		n.rank = p.rank
	}
	if !w.isOver && (p == nil || !p.isDead) {
		w.notes = append(w.notes, n)
	}
}

func (w *World) addQueueNote(format string, args ...any) {
	w.notes = append(w.notes, note{at: time.Since(w.began), step: w.steps, format: format, args: args})
}

// Trace returns the flow of messages so far, for people to read: the virtual time,
// the process, and what it did. Copies of a message share a number, and faults
// start with "!". Of more than 200 lines, the middle ones are left out.
func (w *World) Trace() string {
	w.mu.Lock()
	notes := slices.Clone(w.notes)
	w.mu.Unlock()
	slices.SortStableFunc(notes, func(a, b note) int {
		return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.step, b.step), cmp.Compare(a.rank, b.rank))
	})
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	numbers := map[string]int{}
	for i, n := range notes {
		switch omitted := len(notes) - traceHead - traceTail; {
		case i < traceHead || i >= traceHead+omitted:
			fmt.Fprintf(table, "%s\t%s\t%s\n", span(n.at), n.actor(), n.text(numbers))
		case i == traceHead:
			fmt.Fprintf(table, "\t\t(%d lines left out)\n", omitted)
		}
	}
	_ = table.Flush() // a Builder cannot fail
	return out.String()
}

func (n note) actor() string {
	switch {
	case n.process != nil:
		return fmt.Sprintf("%s/%d", n.process.host.name(), n.process.number)
	case n.rank == 0:
		return "queue"
	}
	return "test"
}

func (n note) text(numbers map[string]int) string {
	args := slices.Clone(n.args)
	for i, arg := range args {
		if raw, isWire := arg.(wire); isWire {
			arg = labelOf(parse(raw))
		}
		if l, isLabel := arg.(label); isLabel {
			numbers[l.id] = cmp.Or(numbers[l.id], len(numbers)+1)
			args[i] = fmt.Sprintf("%s #%d", l.messageType, numbers[l.id])
		}
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, fmt.Sprintf(n.format, args...))
}

func (b brief) String() string {
	line, _, _ := strings.Cut(string(b[:min(len(b), 4*briefRunes+1)]), "\n")
	if runes := []rune(line); len(runes) > briefRunes {
		return string(runes[:briefRunes]) + "…"
	}
	return line
}

func (s span) String() string { return time.Duration(s).Round(time.Millisecond).String() }

func parse(raw []byte) *envelope.Envelope {
	e, err := envelope.Parse(raw)
	if err != nil {
		e = &envelope.Envelope{}
		e.Type = envelope.TypeUnreadable
	}
	return e
}
