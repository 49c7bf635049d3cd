package bustest_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/bustest"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/outbox"
)

type (
	Deposit   struct{ Cents int }
	Deposited struct{ Cents int }
)

func deposit(ctx context.Context, tx *sql.Tx, b *bus.Bus, m Deposit) error {
	if _, err := tx.ExecContext(ctx, "INSERT INTO ledger VALUES (?)", m.Cents); err != nil {
		return err
	}
	return b.Send(Deposited(m), "bank")
}

func ExampleExplore_transactions() {
	bustest.Explore(t, func(w *bustest.World) {
		db := demo.Must(sql.Open("sqlite", ":memory:"))
		defer db.Close()
		db.SetMaxOpenConns(1)
		demo.Must(db.Exec("CREATE TABLE ledger (cents INTEGER)"))
		o := demo.Must(outbox.Open(w.Context(), w.Backend(), outbox.SQLite(db)))

		c := handlers.NewContainer("accounts")
		outbox.RegisterFunc(c, o, deposit)
		w.Start(c)
		w.Send(Deposit{Cents: 500}, "accounts")
		w.Settle()

		var cents int
		if err := db.QueryRow("SELECT sum(cents) FROM ledger").Scan(&cents); err != nil || cents != 500 {
			w.Errorf("%d cents were booked: %v", cents, err)
		}
	}, bustest.WithSchedules(30))
	fmt.Println("failed:", t.Failed())
	// Output: failed: false
}

// bank books each deposit, and each confirmation of one, in the same database.
type bank struct {
	*bustest.World
	db     *sql.DB
	outbox *outbox.Outbox[*sql.Tx]
	runs   int
}

func openBank(w *bustest.World) *bank {
	b := &bank{World: w, db: demo.Must(sql.Open("sqlite", ":memory:"))}
	b.db.SetMaxOpenConns(1)
	demo.Must(b.db.Exec("CREATE TABLE ledger (cents INTEGER); CREATE TABLE confirmed (cents INTEGER)"))
	b.outbox = demo.Must(outbox.Open(w.Context(), w.Backend(), outbox.SQLite(b.db)))
	accounts, confirmations := handlers.NewContainer("accounts"), handlers.NewContainer("bank")
	outbox.RegisterFunc(accounts, b.outbox, func(ctx context.Context, tx *sql.Tx, bus *bus.Bus, m Deposit) error {
		b.runs++
		time.Sleep(time.Second)
		return deposit(ctx, tx, bus, m)
	})
	outbox.RegisterFunc(confirmations, b.outbox, func(ctx context.Context, tx *sql.Tx, _ *bus.Bus, m Deposited) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO confirmed VALUES (?)", m.Cents)
		return err
	})
	w.Start(accounts, confirmations)
	return b
}

func (b *bank) order(cents int, end func(*sql.Tx) error, opts ...bus.Option) {
	tx := demo.Must(b.db.Begin())
	demo.Check(b.outbox.Send(b.Context(), tx, Deposit{cents}, "accounts", opts...))
	demo.Check(end(tx))
}

func (b *bank) expect(cents int) {
	var booked, confirmed int
	demo.Check(b.db.QueryRow("SELECT (SELECT total(cents) FROM ledger), (SELECT total(cents) FROM confirmed)").Scan(&booked, &confirmed))
	if booked != cents || confirmed != cents || len(b.Poisoned()) > 0 {
		b.Errorf("%d cents were booked and %d confirmed, want %d; poison: %v", booked, confirmed, cents, b.Poisoned())
	}
}

func TestTransactionsTakeEffectOnceWhateverGoesWrong(t *testing.T) {
	bustest.Explore(t, func(w *bustest.World) {
		b := openBank(w)
		defer b.db.Close()
		b.order(1, (*sql.Tx).Commit)
		b.order(10, (*sql.Tx).Rollback)
		b.order(100, (*sql.Tx).Commit, bus.InSession("s"))
		w.Settle()
		b.expect(101)
		w.Advance(30 * 24 * time.Hour)
		b.expect(101)
	}, bustest.WithSchedules(60))
}

func TestExploringFindsAnEffectOutsideTheTransaction(t *testing.T) {
	scenario := func(w *bustest.World) {
		b := openBank(w)
		defer b.db.Close()
		b.order(1, (*sql.Tx).Commit)
		if w.Settle(); b.runs != 1 {
			w.Errorf("%d runs", b.runs)
		}
	}
	failure := bustest.Find(t, scenario, bustest.WithSchedules(60))
	if failure == nil || !strings.Contains(failure.Trace, "the database rolls back") || !strings.Contains(failure.Trace, "from the outbox") {
		t.Fatalf("got %v", failure)
	}
	if again := bustest.Find(t, scenario, bustest.WithSeed(failure.Seed)); again == nil || again.Trace != failure.Trace {
		t.Errorf("the seed gave\n%v\nand then\n%v", failure, again)
	}
}

func TestMarksAreForgottenAsTimeAdvances(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		b := openBank(w)
		defer b.db.Close()
		for _, step := range []struct{ days, cents int }{{6, 1}, {2, 1}, {1, 2}} {
			b.order(1, (*sql.Tx).Commit, bus.WithID("the same"))
			w.Advance(time.Duration(step.days) * 24 * time.Hour)
			b.expect(step.cents)
		}
		if sent := bustest.Sent[Deposit](w); len(sent) != 1 { // it lists an id once
			w.Errorf("%d deposits were sent", len(sent))
		}
		demo.Check(b.outbox.Close())
	})
}
