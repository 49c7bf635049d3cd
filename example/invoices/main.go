// Invoices is a whole service on PostgreSQL: it writes one row for each message, once.
// Set SAGABUS_URL for the bus and DATABASE_URL for the table. They may name one database.
package main

import (
	"context"
	"database/sql"
	"log"
	"os"
	"os/signal"
	"syscall"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx" for sql.Open

	"github.com/sagabus/sagabus/backend"
	_ "github.com/sagabus/sagabus/backend/postgres" // lets SAGABUS_URL be postgres://
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/outbox"
)

type Bill struct{ Customer string }

func bill(ctx context.Context, tx *sql.Tx, _ *bus.Bus, m Bill) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO invoices (customer) VALUES ($1)", m.Customer)
	return err
}

func run(ctx context.Context) error {
	b, err := backend.FromEnv(ctx)
	if err != nil {
		return err
	}
	defer b.Close()
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close()
	o, err := outbox.Open(ctx, b, outbox.Postgres(db))
	if err != nil {
		return err
	}
	defer o.Close()

	c := handlers.NewContainer("invoices", handlers.WithBackend(b))
	outbox.RegisterFunc(c, o, bill, handlers.Named("bill"))
	return c.Run(ctx)
}

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}
