// Package outbox tests package outbox on every database, with the bus in memory.
// test/acceptance runs it on every back end.
package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/driver/userdb"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/outbox"
	"github.com/sagabus/sagabus/outbox/pgxdb"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/test/internal/userdbs"
	"github.com/sagabus/sagabus/test/testserver/mariadb"
	"github.com/sagabus/sagabus/test/testserver/postgres"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type Note struct{ Text string }

func startPostgres(t *testing.T) *postgres.Server {
	return postgres.Start(t, "fsync=off", "max_connections=300", "deadlock_timeout=100ms")
}

func TestOnPostgres(t *testing.T) {
	t.Parallel()
	server := startPostgres(t)
	t.Run("sql", func(t *testing.T) {
		runAll(t, func(t *testing.T) outbox.Database[*sql.Tx] {
			return outbox.Postgres(userdbs.Place{Driver: "pgx", Name: server.NewDatabase(t)}.Open(t))
		})
	})
	t.Run("pgx", func(t *testing.T) {
		runAll(t, func(t *testing.T) outbox.Database[pgx.Tx] { return pgxdb.New(newPool(t, server.NewDatabase(t))) })
	})
	t.Run("only", func(t *testing.T) { onlyOnPostgres(t, server) })
}

func newPool(t *testing.T, url string) *pgxpool.Pool {
	pool, err := pgxpool.New(context.Background(), url+"&pool_max_conns=12")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pool
}

func TestOnMariaDB(t *testing.T) {
	t.Parallel()
	server := mariadb.Start(t, "--innodb-flush-log-at-trx-commit=2", "--max-allowed-packet=2M")
	runAll(t, func(t *testing.T) outbox.Database[*sql.Tx] {
		return outbox.MySQL(userdbs.Place{Driver: "mysql", Name: server.NewDatabase(t)}.Open(t))
	})
}

func TestOnSQLite(t *testing.T) {
	t.Parallel()
	runAll(t, func(t *testing.T) outbox.Database[*sql.Tx] { return outbox.SQLite(userdbs.NewSQLite(t).Open(t)) })
}

type scenario[Tx any] struct {
	name string
	run  func(*site[Tx])
}

func runAll[Tx any](t *testing.T, open func(*testing.T) outbox.Database[Tx]) {
	for _, s := range slices.Concat(relayScenarios[Tx](), handlerScenarios[Tx]()) {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			s.run(newSite(t, open(t)))
		})
	}
}

// site is a bus and a database that has the table entries.
type site[Tx any] struct {
	*rig.Rig
	userdb.Source[Tx]
	database outbox.Database[Tx]
}

func newSite[Tx any](t *testing.T, database outbox.Database[Tx]) *site[Tx] {
	s := &site[Tx]{Rig: rig.On(t, "memory"), Source: seam.Open(&database), database: database}
	s.exec("CREATE TABLE entries (amount int NOT NULL)")
	return s
}

func (s *site[Tx]) open(opts ...outbox.Option) *outbox.Outbox[Tx] {
	return s.openOn(s.Backend(), opts...)
}

func (s *site[Tx]) openOn(b *backend.Backend, opts ...outbox.Option) *outbox.Outbox[Tx] {
	s.Helper()
	o, err := outbox.Open(s.Context(), b, s.database, append([]outbox.Option{outbox.WithPollInterval(50 * time.Millisecond)}, opts...)...)
	s.Must(err)
	s.Cleanup(func() { _ = o.Close() }) // scenarios that care about its result call it themselves
	return o
}

// wrapped is the site with a pool that stands in the way of its own.
func (s *site[Tx]) wrapped(pool userdb.Pool[Tx]) *site[Tx] {
	return s.wrappedIn(*seam.Wrap[outbox.Database[Tx]](userdb.Source[Tx]{Pool: pool, Dialect: s.Dialect}))
}

func (s *site[Tx]) wrappedIn(database outbox.Database[Tx]) *site[Tx] {
	return &site[Tx]{Rig: s.Rig, Source: seam.Open(&database), database: database}
}

func (s *site[Tx]) exec(statement string) {
	s.Helper()
	_, err := s.Pool.Exec(s.Context(), statement)
	s.Must(err)
}

func (s *site[Tx]) number(query string) (n int) {
	s.Helper()
	s.Must(s.Pool.Query(s.Context(), query, nil, userdb.Into(&n)))
	return n
}

func (s *site[Tx]) awaitRows(table string, n int) {
	s.Helper()
	s.Eventually(fmt.Sprint(n, " rows in ", table), func() bool { return s.number("SELECT count(*) FROM "+table) == n })
}

func (s *site[Tx]) run(ctx context.Context, tx Tx, statement string) error {
	_, err := s.Pool.In(tx).Exec(ctx, statement)
	return err
}

func (s *site[Tx]) book(ctx context.Context, tx Tx, amount int) error {
	return s.run(ctx, tx, fmt.Sprintf("INSERT INTO entries VALUES (%d)", amount))
}

func (s *site[Tx]) booked() int { return s.number("SELECT coalesce(sum(amount), 0) FROM entries") }

// userTx is a transaction of the user's own.
type userTx[Tx any] struct {
	*site[Tx]
	tx     Tx
	handle userdb.Transaction
	once   sync.Once
}

func (s *site[Tx]) begin() *userTx[Tx] {
	s.Helper()
	tx, handle, err := s.Pool.Begin(s.Context(), sql.LevelDefault)
	s.Must(err)
	u := &userTx[Tx]{site: s, tx: tx, handle: handle}
	s.Cleanup(u.rollBack)
	return u
}

func (u *userTx[Tx]) send(o *outbox.Outbox[Tx], text, service string, opts ...bus.Option) *userTx[Tx] {
	u.Helper()
	u.Must(o.Send(u.Context(), u.tx, Note{text}, service, opts...))
	return u
}

func (u *userTx[Tx]) commit()   { u.once.Do(func() { u.Must(u.handle.Commit(u.Context())) }) }
func (u *userTx[Tx]) rollBack() { u.once.Do(func() { _ = u.handle.Rollback(context.Background()) }) }

// notes starts a service, and returns what waits for n notes and gives their texts.
func (s *site[Tx]) notes(service string) func(n int) []string {
	c := s.Container(service)
	got := rig.Collect[Note](c)
	s.Start(c)
	return func(n int) (texts []string) {
		s.Helper()
		for _, note := range got.Await(s.Rig, n) {
			texts = append(texts, note.Msg.Text)
		}
		return texts
	}
}

// wire returns the bytes of a note, as a queue delivers them.
func (s *site[Tx]) wire(opts ...bus.Option) []byte {
	s.Send(Note{"in"}, "scratch", opts...)
	return s.Take("scratch", 1)[0]
}

func (s *site[Tx]) parse(raw []byte) *envelope.Envelope {
	e, err := bodies.Parse(s.Storage(), raw)
	s.Must(err)
	return e
}

// failing returns a process whose driver calls fail while the switch is on, if they match.
func (s *site[Tx]) failing(matches func(rig.Call) bool) (*backend.Backend, *atomic.Bool) {
	isDown := new(atomic.Bool)
	return s.Intercepted(func(c rig.Call, do func() error) error {
		if isDown.Load() && matches(c) {
			return rig.ErrInjected
		}
		return do()
	}), isDown
}

// otherBus has the same prefix, on servers of its own.
func (s *site[Tx]) otherBus() *site[Tx] {
	other := *s
	other.Rig = rig.On(s.T, "memory")
	other.Prefix, other.Options = s.Prefix, []backend.Option{backend.WithLogger(slog.New(s.Log))}
	return &other
}
