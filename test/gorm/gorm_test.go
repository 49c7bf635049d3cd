// Package gorm holds the guide's example for GORM, in a module of its own so that
// Sagabus does not depend on it.
package gorm

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/outbox"
	pgtest "github.com/sagabus/sagabus/test/testserver/postgres"
)

type (
	Invoice       struct{ ID string }
	Entry         struct{ InvoiceID string }
	InvoiceIssued struct{ ID string }
)

// sqlTx returns the transaction under one of GORM's.
func sqlTx(tx *gorm.DB) *sql.Tx {
	if prepared, ok := tx.Statement.ConnPool.(*gorm.PreparedStmtTX); ok {
		return prepared.Tx.(*sql.Tx)
	}
	return tx.Statement.ConnPool.(*sql.Tx)
}

// gormIn returns GORM working in a handler's transaction.
func gormIn(ctx context.Context, db *gorm.DB, tx *sql.Tx) *gorm.DB {
	session := db.Session(&gorm.Session{Context: ctx, NewDB: true, SkipDefaultTransaction: true})
	session.Statement.ConnPool = tx
	return session
}

func TestWithGORM(t *testing.T) {
	server := pgtest.Start(t, "fsync=off")
	for name, config := range map[string]*gorm.Config{"plain": {}, "prepared": {PrepareStmt: true}} {
		t.Run(name, func(t *testing.T) { issueAndBook(t, server.NewDatabase(t), config) })
	}
}

func issueAndBook(t *testing.T, url string, config *gorm.Config) {
	ctx := t.Context()
	b, closeBackend := demo.Backend()
	defer closeBackend()
	db := demo.Must(gorm.Open(postgres.Open(url), config))
	defer demo.Must(db.DB()).Close()
	demo.Check(db.AutoMigrate(&Invoice{}, &Entry{}))

	o := demo.Must(outbox.Open(ctx, b, outbox.Postgres(demo.Must(db.DB()))))
	defer o.Close()

	issue := func(tx *gorm.DB) error {
		if err := tx.Create(&Invoice{ID: "2041"}).Error; err != nil {
			return err
		}
		return o.Send(ctx, sqlTx(tx), InvoiceIssued{ID: "2041"}, "accounting")
	}

	errChangedMind := errors.New("changed my mind")
	if err := db.Transaction(func(tx *gorm.DB) error { return errors.Join(issue(tx), errChangedMind) }); !errors.Is(err, errChangedMind) {
		t.Fatal(err)
	}

	demo.Check(db.Transaction(issue))

	// The first attempt fails after the handler, which shows that GORM wrote in its transaction.
	accounting := handlers.NewContainer("accounting", handlers.WithBackend(b), handlers.WithBackoff(func(int) time.Duration { return 0 }),
		handlers.WithMiddleware(func(ctx context.Context, b *bus.Bus, _ any, next func(context.Context) error) error {
			if err := next(ctx); err != nil || b.Message().Attempt > 1 {
				return err
			}
			return errChangedMind
		}))

	outbox.RegisterFunc(accounting, o, func(ctx context.Context, tx *sql.Tx, _ *bus.Bus, m InvoiceIssued) error {
		return gormIn(ctx, db, tx).Create(&Entry{InvoiceID: m.ID}).Error
	}, handlers.Named("book"))

	defer demo.Start(accounting)()
	for accounting.Stats().Handled == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	if counts := pgtest.Do(t, url, "SELECT (SELECT count(*) FROM entries) || ' ' || last_value FROM sagabus_outbox_id_seq"); counts != "1 2" {
		t.Errorf("want one entry from two sends, got %s", counts)
	}
}
