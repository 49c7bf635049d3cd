package acceptance

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/outbox"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/test/internal/userdbs"
)

// books is the user's own database, on SQLite. test/outbox has the other databases.
type books struct {
	*outbox.Outbox[*sql.Tx]
	r  *rig.Rig
	db *sql.DB
}

func openBooks(r *rig.Rig) books {
	db := userdbs.NewSQLite(r.T).Open(r.T)
	db.SetMaxOpenConns(1)
	_, err := db.ExecContext(r.Context(), "PRAGMA synchronous = OFF; CREATE TABLE entries (note TEXT)")
	r.Must(err)
	o, err := outbox.Open(r.Context(), r.Backend(), outbox.SQLite(db))
	r.Must(err)
	r.Cleanup(func() { r.Must(o.Close()) })
	return books{o, r, db}
}

func (b books) commit(sends func(tx *sql.Tx) error) {
	b.r.Helper()
	tx, err := b.db.BeginTx(b.r.Context(), nil)
	b.r.Must(err)
	b.r.Must(errors.Join(sends(tx), tx.Commit()))
}

func (b books) entries() (notes string) {
	b.r.Must(b.db.QueryRowContext(b.r.Context(), "SELECT coalesce(group_concat(note, ' ' ORDER BY rowid), '') FROM entries").Scan(&notes))
	return notes
}

// keep registers a handler that books the note of a message, and then calls more.
func (b books) keep(c *handlers.HandlersContainer, more func(*bus.Bus, sagaOut) error, opts ...handlers.HandlerOption) *handlers.HandlersContainer {
	outbox.RegisterFunc(c, b.Outbox, func(ctx context.Context, tx *sql.Tx, bus *bus.Bus, m sagaOut) error {
		if _, err := tx.ExecContext(ctx, "INSERT INTO entries VALUES (?)", m.Note); err != nil || more == nil {
			return err
		}
		return more(bus, m)
	}, opts...)
	return c
}

var _ = scenarios(
	rig.Scenario{Name: "the outbox sends with every option, as of the call", Run: func(r *rig.Rig) {
		b, c := openBooks(r), r.Container("out")
		c.Subscribe("news")
		got := rig.Collect[Note](c)
		r.Start(c)
		span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{7}, SpanID: trace.SpanID{8}, TraceFlags: trace.FlagsSampled})
		ctx, large := trace.ContextWithSpanContext(r.Context(), span), strings.Repeat("n", 300_000)
		var before, after time.Time
		b.commit(func(tx *sql.Tx) error {
			before = time.Now()
			err := errors.Join(
				b.Send(ctx, tx, Note{"later"}, "raw", bus.After(time.Second), bus.WithTTL(time.Hour), bus.WithID("7"), bus.WithHeader("Tenant", "a"), bus.WithReplyTo("back")),
				b.Send(ctx, tx, "plain text", "plain", bus.Plain()),
				b.Publish(ctx, tx, Note{"first"}, "news", bus.InSession("s")),
				b.Send(ctx, tx, Note{large}, "out", bus.InSession("s")))
			after = time.Now()
			time.Sleep(20 * time.Millisecond)
			return err
		})
		notes := got.Await(r, 2)
		rig.Equal(r, "the session", []Note{notes[0].Msg, notes[1].Msg}, []Note{{"first"}, {large}})
		rig.Equal(r, "the plain message", string(r.Take("plain", 1)[0]), "plain text")
		e, err := bodies.Parse(r.Storage(), r.Take("raw", 1)[0])
		r.Must(err)
		rig.Equal(r, "its attributes", []string{e.ID, e.Source, e.ReplyTo, e.Headers["Tenant"], e.ExpiresAt.Sub(e.DueAt).String()}, []string{"7", "outbox", "back", "a", "1h0m0s"})
		r.Contains(e.TraceParent, span.TraceID().String(), span.SpanID().String())
		if called := e.DueAt.Add(-time.Second); called.Before(before) || called.After(after) {
			r.Errorf("it is due at %v, and was sent between %v and %v", e.DueAt, before, after)
		}
	}},

	rig.Scenario{Name: "a transactional handler takes events, sessions and requests once", Run: func(r *rig.Rig) {
		b := openBooks(r)
		c := b.keep(r.Container("books"), func(b *bus.Bus, m sagaOut) error {
			switch {
			case m.Note == "asked":
				return b.Reply(Note{"booked"})
			case m.Note == "1" && b.Message().Attempt == 1:
				return errSagaStep
			}
			return nil
		})
		c.Subscribe("news")
		r.Start(c)
		b.commit(func(tx *sql.Tx) (err error) {
			for i := range 4 {
				err = errors.Join(err, b.Publish(r.Context(), tx, sagaOut{strconv.Itoa(i)}, "news", bus.InSession("s")))
			}
			return err
		})
		r.Eventually("the session", func() bool { return len(b.entries()) >= len("0 1 2 3") })
		client := r.Client()
		for range 2 {
			reply, err := sendonly.Request[Note](r.Context(), client, sagaOut{"asked"}, "books", bus.WithID("once"))
			r.Must(err)
			rig.Equal(r, "the reply", reply, Note{"booked"})
		}
		rig.Equal(r, "the entries", b.entries(), "0 1 2 3 asked")
	}},

	rig.Scenario{Name: "a transactional handler under a host confirms an undo", Run: func(r *rig.Rig) {
		b := openBooks(r)
		c, undo := b.keep(r.Container("out"), nil), takeUndo(r)
		defer r.Stop(c)
		r.Must(errors.Join(c.Handle(r.Context(), undo), c.Handle(r.Context(), undo)))
		r.Start(sagaService(r, sagaUndoable))
		sagaAwaitAborted(r)
		rig.Equal(r, "the entries", b.entries(), "1")
	}},

	rig.Scenario{Name: "a duplicate of an undo that a transactional handler forwarded sends no receipt", Run: func(r *rig.Rig) {
		handleUndoTwice(r, openBooks(r).keep(r.Container("out"), func(b *bus.Bus, _ sagaOut) error {
			return errors.Join(b.Send(Note{strings.Repeat("n", 60<<10)}, "archive"), b.Forward("bank"))
		}))
	}},

	rig.Scenario{Name: "a join waits for the replies of transactional parts", Run: func(r *rig.Rig) {
		b := openBooks(r)
		r.Start(b.keep(r.Container("parts"), func(b *bus.Bus, m sagaOut) error {
			if m.Note == "bad" {
				return bus.Permanent(errSagaStep)
			}
			return b.Reply(sagaAnswer{"answer"}, bus.After(time.Second))
		}))
		startParent(r, forking(sagaOut{"good"}, sagaOut{"bad"}))
		sagaLogIs(r, "k", "go", "answer", "a:1+1")
		rig.Equal(r, "the entries", b.entries(), "good")
	}},

	rig.Scenario{Name: "a transactional handler keeps to its limit, and a snooze rolls it back", Run: func(r *rig.Rig) {
		var starts rig.List[time.Time]
		b, limit := openBooks(r), handlers.Limited(handlers.Limit{Name: "bank", Rate: 2, Per: time.Second, Concurrent: 1})
		r.Start(b.keep(r.Container("books"), func(*bus.Bus, sagaOut) error {
			if starts.Add(time.Now()) == 1 {
				return bus.Snooze(time.Millisecond)
			}
			return nil
		}, limit, handlers.MaxAttempts(1)))
		r.Send(sagaOut{"x"}, "books")
		r.Send(sagaOut{"x"}, "books")
		times := starts.Await(r, 3)
		rig.Equal(r, "the entries", b.entries(), "x x")
		rig.Equal(r, "the third start waited", times[2].Sub(times[0]) >= time.Second || r.Kind != "memory", true)
	}},

	rig.Scenario{Name: "the relay sends for a transactional handler that was invoked", Run: func(r *rig.Rig) {
		b := openBooks(r)
		c := b.keep(r.Container("books"), func(b *bus.Bus, m sagaOut) error { return b.Send(m, "out") })
		defer r.Stop(c)
		for range 2 {
			r.Must(c.Invoke(r.Context(), sagaOut{"1"}, bus.WithID("once")))
		}
		sagaSentAre(r, "1")
		rig.Equal(r, "the entries", b.entries(), "1")
	}},
)
