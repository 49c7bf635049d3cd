package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/userdb"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/outbox"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

func handlerScenarios[Tx any]() []scenario[Tx] {
	return []scenario[Tx]{
		{"copies at once write once and send the same", (*site[Tx]).copiesAtOnce},
		{"a waiting copy runs if the first rolls back", (*site[Tx]).loserTakesOver},
		{"an error or a panic rolls back", (*site[Tx]).rollsBack},
		{"a duplicate sends what its mark holds", (*site[Tx]).replaysMark},
		{"a commit in doubt is settled by the mark", (*site[Tx]).commitInDoubt},
		{"a deadlock spends no attempt", (*site[Tx]).deadlock},
		{"a lost connection spends no attempt", (*site[Tx]).lostConnection},
		{"a commit that the database rejects spends an attempt", (*site[Tx]).rejectedCommit},
		{"a handler that ends its transaction is told so", (*site[Tx]).endsItself},
		{"middleware may repeat or excuse a handler", (*site[Tx]).middleware},
		{"a handler that is given up on commits nothing", (*site[Tx]).stuck},
		{"handlers' sends to a session leave in commit order", (*site[Tx]).sessionSends},
		{"a handler is a part of a join, also as a duplicate", (*site[Tx]).forkedPart},
		{"marks are purged, and not ahead of a backlog", (*site[Tx]).purge},
	}
}

// booker is a service that books 1 for each note, and then calls after.
func (s *site[Tx]) booker(o *outbox.Outbox[Tx], after func(*bus.Bus) error, opts ...handlers.Option) *handlers.HandlersContainer {
	return s.bookerOn(s.Backend(), o, after, opts...)
}

func (s *site[Tx]) bookerOn(b *backend.Backend, o *outbox.Outbox[Tx], after func(*bus.Bus) error, opts ...handlers.Option) *handlers.HandlersContainer {
	return s.service(o, func(ctx context.Context, tx Tx, b *bus.Bus, _ Note) error {
		if err := s.book(ctx, tx, 1); err != nil || after == nil {
			return err
		}
		return after(b)
	}, append(opts, handlers.WithBackend(b))...)
}

func (s *site[Tx]) service(o *outbox.Outbox[Tx], handle func(context.Context, Tx, *bus.Bus, Note) error, opts ...handlers.Option) *handlers.HandlersContainer {
	c := s.Container("books", opts...)
	outbox.RegisterFunc(c, o, handle)
	s.Cleanup(func() { s.Stop(c) })
	return c
}

func (s *site[Tx]) copiesAtOnce() {
	in := s.wire()
	var runs atomic.Int64
	var copies errgroup.Group
	for range 6 {
		c := s.booker(s.open(), func(b *bus.Bus) error { return b.Send(Note{fmt.Sprint("run ", runs.Add(1))}, "out") })
		copies.Go(func() error { return c.Handle(s.Context(), in) })
	}
	s.Must(copies.Wait())
	rig.Equal(s.Rig, "runs and booked", []int{int(runs.Load()), s.booked()}, []int{1, 1})
	sent := s.Take("out", 6)
	for _, raw := range sent {
		rig.Equal(s.Rig, "each send", s.parse(raw).Attributes, s.parse(sent[0]).Attributes)
	}
}

func (s *site[Tx]) loserTakesOver() {
	in, o := s.wire(), s.open()
	second := s.booker(o, nil)
	var waiting errgroup.Group
	first := s.booker(o, func(*bus.Bus) error {
		waiting.Go(func() error { return second.Handle(s.Context(), in) })
		time.Sleep(50 * time.Millisecond) // either order must work, and this makes the harder one likely
		return errors.New("no")
	})
	s.Must(errors.Join(first.Handle(s.Context(), in), waiting.Wait()))
	rig.Equal(s.Rig, "booked", s.booked(), 1)
}

func (s *site[Tx]) rollsBack() {
	o := s.open()
	s.Start(s.service(o, func(ctx context.Context, tx Tx, b *bus.Bus, _ Note) error {
		attempt := b.Message().Attempt
		note := Note{fmt.Sprint("attempt ", attempt)}
		if err := errors.Join(s.book(ctx, tx, attempt), b.Send(note, "out"), o.Send(ctx, tx, note, "out")); err != nil || attempt == 3 {
			return err
		}
		if attempt == 1 {
			return s.run(ctx, tx, "SELECT * FROM no_such_table")
		}
		panic("no")
	}))
	s.Send(Note{}, "books")
	rig.Equal(s.Rig, "the notes", s.notes("out")(2), []string{"attempt 3", "attempt 3"})
	rig.Equal(s.Rig, "booked", s.booked(), 3)
}

// dieAfterCommit handles a message in a process that reaches the bus no more once its handler has run.
func (s *site[Tx]) dieAfterCommit(in []byte, send func(*bus.Bus) error) {
	ctx, die := context.WithCancel(s.Context())
	defer die()
	var hasRun atomic.Bool
	dying := s.Intercepted(func(_ rig.Call, do func() error) error {
		if !hasRun.Load() {
			return do()
		}
		die()
		return transport.ErrLeaseLost
	})
	c := s.bookerOn(dying, s.openOn(dying, outbox.WithoutRelay()), func(b *bus.Bus) error {
		hasRun.Store(true)
		return send(b)
	})
	rig.Equal(s.Rig, "it died", c.Handle(ctx, in) != nil, true)
	_ = c.Stop(ctx) // it cannot say that it has gone
}

func (s *site[Tx]) replaysMark() {
	o, text, in := s.open(), largeText(), s.wire(bus.WithTTL(time.Hour))
	s.dieAfterCommit(in, func(b *bus.Bus) error { return b.Send(Note{text}, "out") })
	rig.Equal(s.Rig, "booked and sent", []int{s.booked(), s.Depth("out")}, []int{1, 0})

	// By now the message has expired, which must not cost the sends.
	expired := s.parse(in)
	expired.ExpiresAt = time.Now().Add(-time.Second)
	in, err := expired.MarshalJSON()
	s.Must(err)
	c := s.booker(o, nil)
	s.Must(c.Handle(s.Context(), in))
	rig.Equal(s.Rig, "the body is whole", s.notes("out")(1)[0] == text, true)
	rig.Equal(s.Rig, "booked and duplicates", []int{s.booked(), int(c.Stats().Duplicates)}, []int{1, 1})
	rig.Equal(s.Rig, "the mark has dropped the body", s.number("SELECT length(record) FROM sagabus_inbox") < 200, true)
	s.expectNoParts()
}

// tampered lets a scenario stand in for the commits of handlers.
type tampered[Tx any] struct {
	userdb.Pool[Tx]
	commit func(context.Context, userdb.Transaction) error
}

func (p tampered[Tx]) Begin(ctx context.Context, level sql.IsolationLevel) (Tx, userdb.Transaction, error) {
	tx, t, err := p.Pool.Begin(ctx, level)
	return tx, tamperedTx{t, p.commit}, err
}

type tamperedTx struct {
	userdb.Transaction
	commit func(context.Context, userdb.Transaction) error
}

func (t tamperedTx) Commit(ctx context.Context) error { return t.commit(ctx, t.Transaction) }

func (s *site[Tx]) commitInDoubt() {
	s.open() // makes the tables
	var commits, runs atomic.Int64
	o := s.wrapped(tampered[Tx]{s.Pool, func(ctx context.Context, t userdb.Transaction) error {
		switch commits.Add(1) {
		case 1:
			return errors.Join(t.Rollback(ctx), errors.New("connection reset before the commit"))
		case 2:
			return errors.Join(t.Commit(ctx), errors.New("connection reset after the commit"))
		}
		return t.Commit(ctx)
	}}).open(outbox.WithoutRelay())
	c := s.booker(o, func(b *bus.Bus) error { return b.Send(Note{fmt.Sprint("run ", runs.Add(1))}, "out") }, handlers.WithMaxAttempts(1))
	s.Must(c.Handle(s.Context(), s.wire()))
	rig.Equal(s.Rig, "booked, sent, failures and duplicates", []int{s.booked(), s.Depth("out"), int(c.Stats().Failures), int(c.Stats().Duplicates)}, []int{1, 1, 0, 0})
	rig.Equal(s.Rig, "the note", s.notes("out")(1), []string{"run 2"})
}

func (s *site[Tx]) deadlock() {
	s.needsManyWriters()
	s.exec("CREATE TABLE accounts (name varchar(8) PRIMARY KEY, balance int)")
	s.exec("INSERT INTO accounts VALUES ('a', 0), ('b', 0)")
	var bothHoldOne sync.WaitGroup
	bothHoldOne.Add(2)
	var runs atomic.Int64
	c := s.service(s.open(), func(ctx context.Context, tx Tx, _ *bus.Bus, m Note) error {
		isFirstRun := runs.Add(1) <= 2
		for i, name := range m.Text {
			if err := s.run(ctx, tx, fmt.Sprintf("UPDATE accounts SET balance = balance + 1 WHERE name = '%c'", name)); err != nil {
				return errors.New("an error that keeps only the text: " + err.Error())
			}
			if i == 0 && isFirstRun {
				bothHoldOne.Done()
				bothHoldOne.Wait()
			}
		}
		return nil
	}, handlers.WithMaxAttempts(1))
	s.Start(c)
	s.Send(Note{"ab"}, "books")
	s.Send(Note{"ba"}, "books")
	s.Eventually("both to be handled", func() bool { return c.Stats().Handled == 2 })
	rig.Equal(s.Rig, "the sum and the failures", []int{s.number("SELECT sum(balance) FROM accounts"), int(c.Stats().Failures)}, []int{4, 0})
	rig.Equal(s.Rig, "one ran again", runs.Load() > 2, true)
}

func (s *site[Tx]) lostConnection() {
	s.needsManyWriters()
	kill := map[*userdb.Dialect]string{userdb.Postgres: "SELECT pg_terminate_backend(pg_backend_pid())", userdb.MySQL: "KILL CONNECTION_ID()"}[s.Dialect]
	var runs atomic.Int64
	c := s.service(s.open(), func(ctx context.Context, tx Tx, _ *bus.Bus, _ Note) error {
		if runs.Add(1) == 1 {
			_ = s.run(ctx, tx, kill)
		}
		return s.book(ctx, tx, 1)
	}, handlers.WithMaxAttempts(1))
	s.Start(c)
	s.Send(Note{}, "books")
	s.Eventually("an end", func() bool { return c.Stats().Handled+c.Stats().Poisoned > 0 })
	rig.Equal(s.Rig, "runs, booked and failures", []int{int(runs.Load()), s.booked(), int(c.Stats().Failures)}, []int{2, 1, 0})
}

func (s *site[Tx]) rejectedCommit() {
	if s.Dialect == userdb.MySQL {
		s.Skip("it has no deferred constraints")
	}
	s.exec("CREATE TABLE tree (id int PRIMARY KEY, parent int REFERENCES tree (id) DEFERRABLE INITIALLY DEFERRED)")
	s.Start(s.service(s.open(), func(ctx context.Context, tx Tx, b *bus.Bus, _ Note) error {
		return errors.Join(s.run(ctx, tx, "INSERT INTO tree VALUES (1, 2)"), b.Send(Note{}, "out"))
	}, handlers.WithMaxAttempts(2)))
	s.Send(Note{}, "books")
	failure := s.Poison("books", 1)[0].Failure
	s.Contains(strings.ToLower(failure.Error), "could not be committed", "foreign key")
	rig.Equal(s.Rig, "attempts, sends and marks", []int{failure.Attempts, s.Depth("out"), s.number("SELECT count(*) FROM sagabus_inbox")}, []int{2, 0, 0})
}

func (s *site[Tx]) endsItself() {
	s.Start(s.service(s.open(), func(ctx context.Context, tx Tx, _ *bus.Bus, _ Note) error {
		if err := s.book(ctx, tx, 1); err != nil {
			return err
		}
		if native, isNative := any(tx).(interface{ Commit(context.Context) error }); isNative {
			return native.Commit(ctx)
		}
		return any(tx).(*sql.Tx).Commit()
	}))
	s.Send(Note{}, "books")
	poison := s.Poison("books", 1)[0]
	s.Contains(poison.Failure.Error, "call neither Commit nor Rollback")
	s.Retry(poison)
	s.Contains(s.Poison("books", 1)[0].Failure.Error, "its writes stand")
	rig.Equal(s.Rig, "booked", s.booked(), 1)
}

func (s *site[Tx]) middleware() {
	var runs atomic.Int64
	c := s.service(s.open(), func(ctx context.Context, tx Tx, b *bus.Bus, m Note) error {
		run := int(runs.Add(1))
		if err := errors.Join(s.book(ctx, tx, run), b.Send(Note{fmt.Sprint("run ", run)}, "out")); err != nil || run == 2 {
			return err
		}
		return errors.New("no")
	}, handlers.WithMiddleware(func(ctx context.Context, _ *bus.Bus, _ any, next func(context.Context) error) error {
		if next(ctx) != nil {
			_ = next(ctx)
		}
		return nil
	}))
	excused := s.wire()
	s.Must(errors.Join(c.Handle(s.Context(), s.wire()), c.Handle(s.Context(), excused), c.Handle(s.Context(), excused)))
	rig.Equal(s.Rig, "runs, booked and sent", []int{int(runs.Load()), s.booked(), s.Depth("out")}, []int{4, 2, 1})
}

func (s *site[Tx]) stuck() {
	o, release, late := s.open(), make(chan struct{}), make(chan error, 1)
	s.Start(s.service(o, func(_ context.Context, tx Tx, _ *bus.Bus, _ Note) error {
		_ = s.book(context.Background(), tx, 100)
		<-release
		late <- s.book(context.Background(), tx, 100)
		return nil
	}, handlers.WithTimeLimit(20*time.Millisecond), handlers.WithLease(time.Second), handlers.WithMaxAttempts(1)))
	s.Send(Note{}, "books")
	poison, err := s.Poison("books", 1)[0].MarshalJSON()
	s.Must(err)
	// Its lock on the mark is gone, although it has not returned.
	s.Must(s.booker(o, nil).Handle(s.Context(), poison))
	close(release)
	rig.Equal(s.Rig, "its late write fails", <-late != nil, true)
	rig.Equal(s.Rig, "booked", s.booked(), 1)
}

func (s *site[Tx]) sessionSends() {
	send := func(text string) func(*bus.Bus) error {
		return func(b *bus.Bus) error { return b.Send(Note{text}, "out", bus.InSession("s")) }
	}
	o, first := s.open(outbox.WithoutRelay()), s.wire()
	s.dieAfterCommit(first, send("first"))
	s.Must(s.booker(o, send("second")).Handle(s.Context(), s.wire()))
	s.Must(s.booker(o, nil).Handle(s.Context(), first))
	s.Send(Note{"third"}, "out", bus.InSession("s"))
	rig.Equal(s.Rig, "the notes", s.notes("out")(3), []string{"first", "second", "third"})
	rig.Equal(s.Rig, "booked", s.booked(), 2)
}

func (s *site[Tx]) purge() {
	s.Options = []backend.Option{backend.WithRetention(time.Second)}
	o := s.open(outbox.WithoutRelay())
	c, other := s.booker(o, nil), s.Container("other")
	outbox.RegisterFunc(other, o, func(context.Context, Tx, *bus.Bus, Note) error { return nil })
	defer s.Stop(other)
	s.Must(errors.Join(c.Invoke(s.Context(), Note{}), other.Invoke(s.Context(), Note{})))
	keepHouse := func(caughtUp time.Time) int {
		keeper := seam.Open(c).Current().Housekeeper
		keeper.RunOnce(s.Context(), caughtUp)
		keeper.RunOnce(s.Context(), caughtUp)
		return s.number("SELECT count(*) FROM sagabus_inbox")
	}
	rig.Equal(s.Rig, "marks while the queue has a backlog", keepHouse(time.Now().Add(-time.Hour)), 2)
	s.begin().send(o, "unsent", "books").commit()
	s.exec("UPDATE sagabus_outbox SET created_at = 1")
	rig.Equal(s.Rig, "marks while the outbox has one", keepHouse(time.Now().Add(time.Hour)), 2)
	s.exec("DELETE FROM sagabus_outbox")
	s.Start(c)
	s.awaitRows("sagabus_inbox", 1)
	rig.Equal(s.Rig, "the other service's marks", s.number("SELECT count(*) FROM sagabus_inbox WHERE service = 'other'"), 1)
}
