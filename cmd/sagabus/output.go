package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/mattn/go-isatty"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/ops/inspect"
)

// inert writes the characters that would steer a terminal, or reorder a line, as
// escapes. Those are JSON's, so JSON stays the same JSON.
func inert(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

var lineBreaks = strings.NewReplacer("\n", `\n`, "\t", `\t`)

// oneLine also keeps a text from passing for more rows or columns.
func oneLine(text string) string { return lineBreaks.Replace(inert(text)) }

func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339) + " (" + inspect.Relative(t) + ")"
}

func isTerminal(f *os.File) bool { return isatty.IsTerminal(f.Fd()) || isatty.IsCygwinTerminal(f.Fd()) }

// page is a result for people. Every text that enters it is made inert.
type page struct{ *tabwriter.Writer }

func (p page) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = oneLine(fmt.Sprint(cell))
	}
	fmt.Fprintln(p, strings.Join(texts, "\t"))
}

// field leaves out an empty value, and keeps the lines of a long one.
func (p page) field(label, value string) {
	for line := range strings.Lines(value) {
		p.row(label, strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "    "))
		label = ""
	}
}

// output puts results on standard output, and all else on standard error.
type output struct {
	isJSON bool

	mu           sync.Mutex
	nextProgress time.Time
	isMidLine    bool
}

// print writes the result as JSON, or else has layOut write it for people.
func (o *output) print(result any, layOut func(page)) error {
	o.endProgress()
	if !o.isJSON {
		p := page{tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
		layOut(p)
		return p.Flush()
	}
	encoded, err := envelope.Encode(result)
	if err == nil {
		_, err = fmt.Println(inert(inspect.Indent(encoded)))
	}
	return err
}

func (o *output) note(format string, args ...any) {
	o.endProgress()
	fmt.Fprintln(os.Stderr, oneLine(fmt.Sprintf(format, args...)))
}

// progress stays silent for quick work. It rewrites one line in a terminal, and
// adds a line now and then to a log.
func (o *output) progress(verb string) inspect.Progress {
	o.nextProgress = time.Now().Add(time.Second)
	return func(queue string, done, total int) {
		o.mu.Lock()
		defer o.mu.Unlock()
		if time.Now().Before(o.nextProgress) {
			return
		}
		line, pause := fmt.Sprintf("%s %s: %d of %d", verb, oneLine(queue), done, total), 5*time.Second
		if o.isMidLine = isTerminal(os.Stderr); o.isMidLine {
			line, pause = fmt.Sprintf("\r%-70s", line), 100*time.Millisecond
		} else {
			line += "\n"
		}
		fmt.Fprint(os.Stderr, line)
		o.nextProgress = time.Now().Add(pause)
	}
}

func (o *output) endProgress() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.isMidLine {
		fmt.Fprintf(os.Stderr, "\r%70s\r", "")
		o.isMidLine = false
	}
}

func (o *output) warn(warnings []string) {
	for _, warning := range warnings {
		o.note("Warning: %s", warning)
	}
}

func (o *output) confirm(ctx context.Context, question, verb string) error {
	o.endProgress()
	fmt.Fprint(os.Stderr, question, " [y/N] ")
	answer, err := interruptible(ctx, func() (string, error) { return bufio.NewReader(os.Stdin).ReadString('\n') })
	if err != nil || !isTerminal(os.Stdin) {
		fmt.Fprintln(os.Stderr)
	}
	switch answer = names.Fold(answer); {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case answer == "y" || answer == "yes":
		return nil
	}
	return fmt.Errorf("nothing was %s; answer y, or pass --yes", verb)
}
