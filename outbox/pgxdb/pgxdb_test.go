package pgxdb_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/outbox"
	"github.com/sagabus/sagabus/outbox/pgxdb"
	"github.com/sagabus/sagabus/test/testserver/postgres"
)

// Queries has the shape of what sqlc generates for pgx.
type Queries struct{ db DBTX }

type DBTX interface {
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
}

func (q *Queries) WithTx(tx pgx.Tx) *Queries { return &Queries{db: tx} }

func (q *Queries) CreateInvoice(ctx context.Context, id string) error {
	_, err := q.db.Exec(ctx, "INSERT INTO invoices VALUES ($1)", id)
	return err
}

func (q *Queries) BookInvoice(ctx context.Context, id string) error {
	_, err := q.db.Exec(ctx, "INSERT INTO ledger VALUES ($1)", id)
	return err
}

type InvoiceIssued struct{ ID string }

// This is the guide's example. It is a test because it needs a server.
func TestWithQueriesInTheStyleOfSqlc(t *testing.T) {
	ctx, url := t.Context(), postgres.Start(t, "fsync=off").URL
	postgres.Do(t, url, "CREATE TABLE invoices (id text PRIMARY KEY); CREATE TABLE ledger (invoice text)")
	b, closeBackend := demo.Backend()
	defer closeBackend()
	pool := demo.Must(pgxpool.New(ctx, url))
	defer pool.Close()
	queries := &Queries{db: pool}

	o := demo.Must(outbox.Open(ctx, b, pgxdb.New(pool)))
	defer o.Close()

	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if err := queries.WithTx(tx).CreateInvoice(ctx, "2041"); err != nil {
			return err
		}
		return o.Send(ctx, tx, InvoiceIssued{ID: "2041"}, "accounting")
	})

	demo.Check(err)
	accounting := handlers.NewContainer("accounting", handlers.WithBackend(b))

	outbox.RegisterFunc(accounting, o, func(ctx context.Context, tx pgx.Tx, _ *bus.Bus, m InvoiceIssued) error {
		return queries.WithTx(tx).BookInvoice(ctx, m.ID)
	}, handlers.Named("book"))

	defer demo.Start(accounting)()
	for accounting.Stats().Handled == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	if booked := postgres.Do(t, url, "SELECT string_agg(invoice, ' ') FROM ledger JOIN invoices ON id = invoice"); booked != "2041" {
		t.Errorf("the ledger has %q", booked)
	}
}
