//go:build linux

package crash

import (
	"context"
	"fmt"
	"strings"

	"github.com/sagabus/sagabus/saga"
)

// The books are sagas that never end, so they outlive those that housekeeping deletes.
// The features write their traces there, by sending lines.

const books = "books"

// secret is in the bodies and the sagas' data, and must never be stored in the clear. Its
// three parts begin at each offset that base64 can have.
const secret = "s3cret!s3cret!s3cret!"

// large puts a message, its stored send and the data that holds it in blobs.
var large = strings.Repeat(secret, 200<<10/len(secret))

// folio is where the lines of one order go.
type folio struct {
	Book string
	N    int
}

type line struct {
	Folio        folio
	Text, Secret string
}

func (f folio) line(text string) line { return line{f, text, secret} }

func (l line) String() string { return fmt.Sprint(l.Folio, l.Text) }

// page keeps an instance from growing without end.
func (l line) page() string { return fmt.Sprint(l.Folio.Book, "-", l.Folio.N/50) }

type bookSaga struct{ *worker }

func (b bookSaga) Define(d *saga.Definition[[]line]) {
	saga.StartedBy(d, line.page, b.write)
}

func (b bookSaga) write(_ context.Context, s *saga.Instance[[]line], l line) error {
	b.note(lineArrived, l.String())
	s.Data = append(s.Data, l)
	return nil
}

// awaitLines returns once the steps that send these lines have been stored.
func (t *teller) awaitLines(f folio, texts ...string) {
	for _, text := range texts {
		t.require(fmt.Sprintf("the line %q of %v", text, f), func() bool { return t.journal.has(lineArrived, f.line(text).String()) })
	}
}

func (t *teller) readBooks() map[folio][]string {
	texts := map[folio][]string{}
	reader := saga.NewReader[[]line](t.direct, accounts, books)
	for query := (saga.Query{Status: saga.Running}); ; {
		pages, err := reader.List(t.Context(), query)
		must(t.T, err)
		for _, page := range pages.Instances {
			for _, l := range page.Data {
				texts[l.Folio] = append(texts[l.Folio], l.Text)
			}
		}
		if query.Cursor = pages.Next; query.Cursor == "" {
			return texts
		}
	}
}
