package dashboard

import (
	"fmt"
	"html/template"
	"net/url"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/run/worker"
)

// maxShown bounds a body or a saga's data on a page.
const maxShown = 256 << 10

var templateFuncs = template.FuncMap{
	"link": link, "tone": tone, "cut": inspect.Shorten, "brief": inspect.Brief, "pretty": pretty, "rate": rate, "chart": chart,
	"span": inspect.Span, "relative": inspect.Relative, "count": inspect.Count, "told": inspect.Told,
	"exact":    func(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) },
	"clock":    func(t time.Time) string { return t.UTC().Format("15:04:05.000") },
	"shortKey": inspect.ShortKey, "shortID": shortID, "due": inspect.Due, "rows": rows,
	"historyOff": func() string { return inspect.HistoryOff },
}

// link takes a view, and then names and values in turn. It leaves out empty ones.
func link(view string, pairs ...string) string {
	address := "?view=" + view
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			address += "&" + pairs[i] + "=" + url.QueryEscape(pairs[i+1])
		}
	}
	return address
}

// tone returns the colour class of an outcome, a saga's status or a log level.
func tone(state any) string {
	switch fmt.Sprint(state) {
	case string(worker.Handled), "completed":
		return "good"
	case string(worker.Poisoned), "aborted", "terminated", "ERROR":
		return "bad"
	case string(worker.Failed), string(worker.Expired), "compensating", "WARN":
		return "warn"
	case "running":
		return "busy"
	}
	return "quiet"
}

// failureRows is a table of failures on a page, whose links keep that page's filter.
type failureRows struct {
	Filter filter
	Rows   []inspect.Failure
}

func rows(f filter, failed []inspect.Failure) failureRows { return failureRows{f, failed} }

func pretty(body []byte) string {
	if len(body) > maxShown {
		return fmt.Sprintf("%s\n… %d bytes in all; the sagabus command prints the rest", strings.ToValidUTF8(string(body[:maxShown]), "\ufffd"), len(body))
	}
	return strings.ToValidUTF8(inspect.Indent(body), "\ufffd")
}

func rate(perMinute float64) string {
	if perMinute > 0 && perMinute < 10 {
		return fmt.Sprintf("%.1f", perMinute)
	}
	return fmt.Sprintf("%.0f", perMinute)
}

// bar is a slice of a rate chart, with failures stacked on successes.
type bar struct{ X, Handled, HandledY, Failed, FailedY int }

func chart(r inspect.Rates) []bar {
	const height, pitch = 28, 8
	tallest := 1
	for i := range r.Handled {
		tallest = max(tallest, r.Handled[i]+r.Failed[i])
	}
	scale := func(n int) int { return (n*(height-2) + tallest - 1) / tallest }
	bars := make([]bar, len(r.Handled))
	for i := range bars {
		handled, failed := scale(r.Handled[i]), scale(r.Failed[i])
		bars[i] = bar{X: i * pitch, Handled: handled, HandledY: height - handled, Failed: failed, FailedY: height - handled - failed}
	}
	return bars
}
