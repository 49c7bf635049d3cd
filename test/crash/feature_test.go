//go:build linux

package crash

import (
	"fmt"
	"slices"
	"strings"
)

// feature is one part of the workload. A file whose feature the last release has may use
// only that release's public API, because its worker is built from the same source.
type feature interface {
	// serve registers the handlers in a worker.
	serve(w *worker) error
	// order sends the work with the number n, and may wait for its outcome.
	order(t *teller, n int)
	// audit compares the traces with what was ordered.
	audit(a *audit, ordered []int)
}

// ofTheRelease run beside the bank from the first moment of a rolling upgrade.
var ofTheRelease = []feature{jobs{}, topics{}, sessions{}, requests{}, groups{}}

func nameOf(f feature) string { return fmt.Sprintf("%T", f) }

// defect is a way in which a guarantee can be broken.
type defect string

const (
	lostMessage defect = "an accepted message was lost"
	unfinished  defect = "work never ended"
	wrongLines  defect = "the books do not hold each line once and in its place"
	wrongAnswer defect = "a caller got the wrong answer"
)

// findings lists the cases of each defect.
type findings map[defect][]string

func (f findings) add(d defect, format string, args ...any) {
	f[d] = append(f[d], fmt.Sprintf(format, args...))
}

func (f findings) String() string {
	var text strings.Builder
	for d, cases := range f {
		fmt.Fprintf(&text, "%s (%d): %s\n", d, len(cases), strings.Join(cases[:min(len(cases), 5)], "; "))
	}
	return text.String()
}

// audit is one look at the traces.
type audit struct {
	*teller
	findings
	// books has the texts of each folio in the order of their booking.
	books map[folio][]string
}

// expect requires exactly these lines, in any order.
func (a *audit) expect(f folio, want ...string) {
	if got := a.books[f]; !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		a.add(wrongLines, "%v has %q, not %q", f, got, want)
	}
}
