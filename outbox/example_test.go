package outbox_test

import (
	"context"
	"database/sql"
	"fmt"

	_ "modernc.org/sqlite"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/outbox"
)

type (
	InvoiceIssued struct {
		ID    string
		Cents int
	}
	InvoiceBooked struct{ ID string }
)

func issue(ctx context.Context, db *sql.DB, o *outbox.Outbox[*sql.Tx], id string, cents int) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, "INSERT INTO invoices VALUES (?, ?)", id, cents); err != nil {
		return err
	}
	if err := o.Send(ctx, tx, InvoiceIssued{ID: id, Cents: cents}, "accounting"); err != nil {
		return err
	}
	return tx.Commit()
}

func book(ctx context.Context, tx *sql.Tx, b *bus.Bus, m InvoiceIssued) error {
	if _, err := tx.ExecContext(ctx, "INSERT INTO ledger VALUES (?, ?)", m.ID, m.Cents); err != nil {
		return err
	}
	return b.Send(InvoiceBooked{ID: m.ID}, "mailer")
}

func Example() {
	ctx := context.Background()
	b, closeBackend := demo.Backend()
	defer closeBackend()
	defer demo.InFolderWith("README", "")()

	db := demo.Must(sql.Open("sqlite", "shop.db?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_txlock=immediate"))
	defer db.Close()
	o := demo.Must(outbox.Open(ctx, b, outbox.SQLite(db)))
	defer o.Close()

	demo.Must(db.Exec("CREATE TABLE invoices (id TEXT PRIMARY KEY, cents INTEGER); CREATE TABLE ledger (invoice TEXT, cents INTEGER)"))

	accounting := handlers.NewContainer("accounting", handlers.WithBackend(b))
	outbox.RegisterFunc(accounting, o, book, handlers.Named("book"))

	mailer, booked := handlers.NewContainer("mailer", handlers.WithBackend(b)), make(chan string, 1)
	handlers.RegisterFunc(mailer, func(_ context.Context, _ *bus.Bus, m InvoiceBooked) error {
		booked <- m.ID
		return nil
	})
	defer demo.Start(accounting, mailer)()

	demo.Check(issue(ctx, db, o, "2041", 2400))
	fmt.Println("booked", <-booked)
	// Output: booked 2041
}

func ExampleOutbox_Refused() {
	ctx := context.Background()
	b, closeBackend := demo.Backend()
	defer closeBackend()
	db := demo.Must(sql.Open("sqlite", ":memory:"))
	defer db.Close()
	db.SetMaxOpenConns(1)
	o := demo.Must(outbox.Open(ctx, b, outbox.SQLite(db)))
	tx := demo.Must(db.Begin())
	demo.Check(o.Send(ctx, tx, InvoiceBooked{}, "temporary-gone"))
	demo.Check(tx.Commit())
	fmt.Println(o.Close())

	for refusal, err := range o.Refused(ctx) {
		demo.Check(err)
		fmt.Println(refusal.Row, refusal.Type, "for", refusal.Destination)
		demo.Check(o.Retry(ctx, refusal.Row))
	}
	// Output:
	// the back end refused a message, which stays in the table sagabus_outbox with the reason
	// 1 outbox_test.InvoiceBooked for temporary-gone
}
