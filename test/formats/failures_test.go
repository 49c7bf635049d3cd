package formats

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/ops/repair"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/test/internal/oncall"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// The fixture has a saga whose message was poisoned two services away, and a message
// that is being retried.
func TestStoredFailuresAreFoundAndRemoved(t *testing.T) {
	const name = "sqlite-failures.gz"
	if *record != "" {
		t.Run("record", func(t *testing.T) {
			r := open(t, "sqlite")
			shop, mail := oncall.StartWith(r), r.Container("mail")
			shop.Place(oddKey, "abroad")
			r.Eventually("the failure", func() bool { return r.Depth("shipping-poison") == 1 })
			shop.Stop()
			handlers.RegisterFunc(mail, func(context.Context, *bus.Bus, Entry) error {
				return bus.RetryAfter(time.Millisecond, errors.New("HTTP 503"))
			}, handlers.Named("send"))
			r.Send(Entry{}, "mail")
			r.Must(mail.Handle(r.Context(), r.Take("mail", 1)[0]))
			r.Stop(mail)
			save(r, filepath.Join("testdata", *record, name), media["sqlite"].capture(r))
		})
	}
	fixtures, err := filepath.Glob(filepath.Join("testdata", "*", name))
	if len(fixtures) == 0 {
		t.Fatal("no fixture was found", err)
	}
	for _, path := range fixtures {
		r := open(t, "sqlite")
		media["sqlite"].restore(r, load(r, path))
		in := inspect.New(r.Storage())
		page, err := in.Sagas(r.Context(), inspect.SagaQuery{Key: "BESTELLUNG/Ä", CorrelationID: oncall.Conversation(oddKey)})
		r.Must(err)
		r.Contains(page.Sagas[0].Stuck, "poisoned in shipping: customs is closed")
		retries, err := in.Retrying(r.Context(), inspect.Selector{}, 1)
		r.Must(err)
		rig.Equal(r, "the retry", []any{retries[0].Count, retries[0].LastError, retries[0].Messages[0].State}, []any{1, "HTTP 503", failures.Retrying})

		listing, err := in.Poison(r.Context(), inspect.Selector{SagaKey: oddKey}, nil)
		r.Must(err)
		_, err = repair.Delete(r.Context(), in, listing.Messages, repair.Options{})
		r.Must(err)
		mail := r.Container("mail")
		rig.Collect[Entry](mail)
		r.Start(mail)
		r.Eventually("no record", func() bool { return len(r.Rows("~failures")) == 0 })
	}
}
