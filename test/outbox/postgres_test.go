package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sagabus/sagabus/backend/postgres"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/outbox"
	"github.com/sagabus/sagabus/outbox/pgxdb"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
	pgtest "github.com/sagabus/sagabus/test/testserver/postgres"
)

func onlyOnPostgres(t *testing.T, server *pgtest.Server) {
	for name, run := range map[string]func(t *testing.T, url string){
		"a role with no right to create works on printed tables": withoutDDL,
		"Send is one statement, whatever the search path":        oneStatement,
		"a serialisation failure spends no attempt":              serialisation,
		"transactions may send in sessions in any order":         crossedSessions,
		"the bus may share a pool of two connections":            sharedPool,
		"it works through PgBouncer": func(t *testing.T, url string) {
			newSite(t, pgxdb.New(newPool(t, server.Bouncer(t, url)+"&default_query_exec_mode=exec"))).onlyCommitted()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, server.NewDatabase(t))
		})
	}
}

func withoutDDL(t *testing.T, url string) {
	s := newSite(t, pgxdb.New(newPool(t, url)))
	pgtest.Do(t, url, "CREATE ROLE app LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	s.database = pgxdb.New(newPool(t, strings.Replace(url, "postgres@", "app@", 1)))
	_, err := outbox.Open(t.Context(), s.Backend(), s.database)
	s.Contains(fmt.Sprint(err), "sagabus outbox-sql postgres")
	pgtest.Do(t, url, outbox.Postgres(nil).Schema())
	pgtest.Do(t, url, outbox.Postgres(nil).Schema())
	_, err = outbox.Open(t.Context(), s.Backend(), s.database)
	s.Contains(fmt.Sprint(err), "needs SELECT, INSERT, UPDATE and DELETE")
	pgtest.Do(t, url, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app")
	s = s.wrappedIn(s.database)
	s.onlyCommitted()
	s.Must(s.booker(s.open(), nil).Invoke(t.Context(), Note{}))
}

type statementCounter struct{ atomic.Int64 }

func (c *statementCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.Add(1)
	return ctx
}

func (*statementCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func oneStatement(t *testing.T, url string) {
	s, statements := newSite(t, pgxdb.New(newPool(t, url))), &statementCounter{}
	o := s.open()
	config, err := pgxpool.ParseConfig(url + "&search_path=tenant")
	s.Must(err)
	config.ConnConfig.Tracer = statements
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	s.Must(err)
	defer pool.Close()
	s.Must(pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		return errors.Join(
			o.Send(t.Context(), tx, Note{}, "out"),
			o.Send(t.Context(), tx, Note{}, "out", bus.InSession("s")),
			o.Send(t.Context(), tx, Note{strings.Repeat("n", 2<<20)}, "out"))
	}))
	rig.Equal(s.Rig, "statements, with BEGIN and COMMIT", statements.Load(), 5)
	s.notes("out")(3)
}

func serialisation(t *testing.T, url string) {
	const n = 8
	s := newSite(t, pgxdb.New(newPool(t, url)))
	var bothHaveRead sync.WaitGroup
	bothHaveRead.Add(2)
	var runs atomic.Int64
	c := s.service(s.open(outbox.WithIsolation(sql.LevelSerializable)), func(ctx context.Context, tx pgx.Tx, _ *bus.Bus, _ Note) error {
		var count int
		if err := tx.QueryRow(ctx, "SELECT count(*) FROM entries").Scan(&count); err != nil {
			return err
		}
		if runs.Add(1) <= 2 {
			bothHaveRead.Done()
			bothHaveRead.Wait()
		}
		return s.book(ctx, tx, count+1)
	}, handlers.WithMaxAttempts(1))
	s.Start(c)
	for range n {
		s.Send(Note{}, "books")
	}
	s.Eventually("an end", func() bool { return c.Stats().Handled+c.Stats().Poisoned == n })
	rig.Equal(s.Rig, "booked and failures", []int{s.booked(), int(c.Stats().Failures)}, []int{n * (n + 1) / 2, 0})
}

func crossedSessions(t *testing.T, url string) {
	s := newSite(t, pgxdb.New(newPool(t, url)))
	o := s.open()
	for range 10 {
		one := s.begin().send(o, "", "out", bus.InSession("a"))
		other := s.begin().send(o, "", "out", bus.InSession("b")).send(o, "", "out", bus.InSession("a"))
		one.send(o, "", "out", bus.InSession("b"))
		var commits sync.WaitGroup
		commits.Go(one.commit)
		commits.Go(other.commit)
		commits.Wait()
	}
	s.notes("out")(40)
}

func sharedPool(t *testing.T, url string) {
	const n = 30
	pool, err := pgxpool.New(t.Context(), url+"&pool_max_conns=2")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	s := newSite(t, pgxdb.New(pool))
	b, err := postgres.Open(t.Context(), pool)
	s.Must(err)
	t.Cleanup(func() { s.Must(b.Close()) })
	c := s.bookerOn(b, s.openOn(b), func(b *bus.Bus) error { return b.Send(Note{}, "out", bus.InSession("s")) })
	s.Start(c)
	for range n {
		s.Must(sendonly.New(b).Send(t.Context(), Note{}, "books"))
	}
	s.Eventually("every message", func() bool { return c.Stats().Handled == n })
	rig.Equal(s.Rig, "booked", s.booked(), n)
}
