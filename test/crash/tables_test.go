//go:build linux

package crash

import (
	"context"
	cryptorand "crypto/rand"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/outbox"
	"github.com/sagabus/sagabus/test/internal/userdbs"
)

// tables keeps accounts as rows of the user's database. A worker takes money from one and
// sends a credit in the same transaction. One transactional handler books the credit and
// sends a confirmation, which another books.
type tables struct{}

const (
	tableAccounts = 8

	rolledBack kind = "transfers rolled back"

	arrivedTwice defect = "transfers arrived twice"
	wrongBalance defect = "accounts in the tables have a wrong balance"
)

// payOut makes a new transfer in each run of its handler.
type payOut struct{ N int }

type tableCredit struct {
	ID              string
	From, To, Cents int
	Secret          string
}

type confirmation struct{ ID string }

// isOrdered reports whether an account's transfers are a session.
func isOrdered(account int) bool { return account%2 == 0 }

// execAll runs statements that hold only numbers and our own ids, so every dialect reads them.
func execAll(ctx context.Context, tx *sql.Tx, statements ...string) error {
	for _, statement := range statements {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// serveTables returns the function that makes a transfer.
func (w *worker) serveTables() (func(context.Context) error, error) {
	place := userdbs.Place(w.Database)
	db, err := sql.Open(place.Driver, place.Name)
	if err != nil {
		return nil, err
	}
	db.SetMaxIdleConns(8)
	var o *outbox.Outbox[*sql.Tx]
	if err := w.keepTrying(func() (err error) {
		o, err = outbox.Open(w.ctx, w.backend, place.Database(db), outbox.WithLease(w.Lease), outbox.WithPollInterval(200*time.Millisecond))
		return err
	}); err != nil {
		return nil, err
	}
	w.opened = append(w.opened, db, o)
	outbox.RegisterFunc(w.accounts, o, func(ctx context.Context, tx *sql.Tx, b *bus.Bus, m tableCredit) error {
		w.work()
		// Two accounts in any order, so that transactions also deadlock.
		if err := execAll(ctx, tx,
			fmt.Sprintf("UPDATE accounts SET balance = balance + %d WHERE id = %d", m.Cents, m.To),
			fmt.Sprintf("UPDATE accounts SET arrived = arrived + 1 WHERE id = %d", m.From),
			fmt.Sprintf("INSERT INTO arrivals SELECT '%s', arrived FROM accounts WHERE id = %d", m.ID, m.From)); err != nil {
			return err
		}
		return b.Send(confirmation{m.ID}, transfers)
	})
	outbox.RegisterFunc(w.transfers, o, func(ctx context.Context, tx *sql.Tx, _ *bus.Bus, m confirmation) error {
		return execAll(ctx, tx, fmt.Sprintf("INSERT INTO confirmations VALUES ('%s')", m.ID))
	})
	return func(ctx context.Context) error { return w.transfer(ctx, db, o) }, nil
}

func (tables) serve(w *worker) error {
	transfer, err := w.serveTables()
	handlers.RegisterFunc(w.transfers, func(ctx context.Context, b *bus.Bus, m payOut) error {
		if transfer(ctx) != nil {
			return bus.Snooze(100 * time.Millisecond)
		}
		return b.Send(folio{"payouts", m.N}.line("made"), accounts)
	})
	return err
}

const payOutsPerOrder = 3

func (tables) order(t *teller, n int) {
	for i := range payOutsPerOrder {
		t.send(payOut{n}, transfers, fmt.Sprint("payout", n, "-", i))
	}
}

func (tables) audit(a *audit, ordered []int) {
	for _, n := range ordered {
		a.expect(folio{"payouts", n}, slices.Repeat([]string{"made"}, payOutsPerOrder)...)
	}
	auditTables(a.T, a.db, a.findings)
}

// tableAudit counts what must not exist.
var tableAudit = map[defect]string{
	arrivedTwice:                        "(SELECT id FROM arrivals GROUP BY id HAVING count(*) > 1) twice",
	"transfers confirmed twice":         "(SELECT id FROM confirmations GROUP BY id HAVING count(*) > 1) twice",
	"transfers that never arrived":      "transfers WHERE id NOT IN (SELECT id FROM arrivals)",
	"transfers never confirmed":         "transfers WHERE id NOT IN (SELECT id FROM confirmations)",
	"arrivals that were rolled back":    "arrivals WHERE id NOT IN (SELECT id FROM transfers)",
	"arrivals out of a session's order": "arrivals a JOIN transfers t ON t.id = a.id WHERE t.source % 2 = 0 AND a.place <> t.place",
	"rows left in the outbox":           "sagabus_outbox",
	wrongBalance: `accounts a WHERE balance <> (SELECT coalesce(sum(cents), 0) FROM transfers WHERE target = a.id)
		- (SELECT coalesce(sum(cents), 0) FROM transfers WHERE source = a.id)`,
}

func auditTables(t *testing.T, db *sql.DB, f findings) {
	for d, from := range tableAudit {
		if n := count(t, db, from); n > 0 {
			f.add(d, "%d rows", n)
		}
	}
}

func count(t *testing.T, db *sql.DB, from string) (n int) {
	must(t, db.QueryRowContext(t.Context(), "SELECT count(*) FROM "+from).Scan(&n))
	return n
}

func createAccounts(t *testing.T, db *sql.DB) {
	statements := []string{
		"CREATE TABLE accounts (id int PRIMARY KEY, balance int, sent int, arrived int)",
		"CREATE TABLE transfers (id varchar(32) PRIMARY KEY, source int, target int, cents int, place int)",
		// These two have no key, which would hide a second run.
		"CREATE TABLE arrivals (id varchar(32) NOT NULL, place int)",
		"CREATE TABLE confirmations (id varchar(32) NOT NULL)",
	}
	for id := range tableAccounts {
		statements = append(statements, fmt.Sprintf("INSERT INTO accounts VALUES (%d, 0, 0, 0)", id))
	}
	for _, statement := range statements {
		_, err := db.ExecContext(t.Context(), statement)
		must(t, err)
	}
}

// transfer commits one, or rolls it back, wholly or to a savepoint.
func (w *worker) transfer(ctx context.Context, db *sql.DB, o *outbox.Outbox[*sql.Tx]) error {
	m := tableCredit{ID: cryptorand.Text(), From: rand.N(tableAccounts), To: rand.N(tableAccounts), Cents: 1 + rand.N(1000), Secret: secret}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // after a commit it does nothing
	var opts []bus.Option
	if isOrdered(m.From) {
		opts = append(opts, bus.InSession(fmt.Sprint(m.From)))
	}
	err = execAll(ctx, tx, "SAVEPOINT transfer",
		fmt.Sprintf("UPDATE accounts SET balance = balance - %d, sent = sent + 1 WHERE id = %d", m.Cents, m.From),
		fmt.Sprintf("INSERT INTO transfers SELECT '%s', id, %d, %d, sent FROM accounts WHERE id = %d", m.ID, m.To, m.Cents, m.From))
	if err == nil {
		err = o.Send(ctx, tx, m, accounts, opts...)
	}
	if err != nil {
		return err
	}
	w.note(stepRan, "")
	time.Sleep(rand.N(10 * time.Millisecond)) // so that transactions commit out of order
	switch rand.N(8) {
	case 0:
		w.note(rolledBack, "")
		return tx.Rollback()
	case 1:
		w.note(rolledBack, "")
		if err := execAll(ctx, tx, "ROLLBACK TO SAVEPOINT transfer"); err != nil {
			return err
		}
	}
	return tx.Commit()
}
