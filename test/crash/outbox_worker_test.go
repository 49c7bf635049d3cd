//go:build linux

package crash

import (
	"bufio"
	"context"
	cryptorand "crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/inbox"
	"github.com/sagabus/sagabus/outbox"
	"github.com/sagabus/sagabus/test/internal/intercept"
	"github.com/sagabus/sagabus/test/internal/userdbs"
)

// In the outbox's campaign the accounts are rows of the user's database. A worker takes
// money from one and sends a credit in the same transaction. One handler books the credit
// and sends a confirmation, which another books.

const (
	credits, confirmations = "credits", "confirmations"
	tableAccounts          = 8

	inboxMark safeguard = "the inbox mark"

	rolledBack kind = "transfers rolled back"
	doubled    kind = "sends doubled"
)

// tableSettings turn a worker into one of this campaign.
type tableSettings struct {
	userdbs.Place
	// Rate is the transfers a second of each worker, or zero for none.
	Rate int
}

type tableCredit struct {
	ID              string
	From, To, Cents int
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

func runTableWorker(s settings, t *tap) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		defer cancel()
		for lines := bufio.NewScanner(os.Stdin); lines.Scan() && command(lines.Text()) != stop; {
			if t.mustDie.Store(command(lines.Text()) == dieAfterCommit); command(lines.Text()) == dieNow {
				t.die(killed)
			}
		}
	}()
	inbox.SkipMarks = s.Without == inboxMark
	b, err := backend.Open(ctx, s.URL, backend.WithLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))))
	if err != nil {
		return err
	}
	drivers := seam.Open(b)
	drivers.Transport = intercept.Transport(drivers.Transport, t.doubleSends)
	db, err := sql.Open(s.Tables.Driver, s.Tables.Name)
	if err != nil {
		return err
	}
	db.SetMaxIdleConns(8)
	var o *outbox.Outbox[*sql.Tx]
	if !(backoff.Policy{First: 100 * time.Millisecond, Longest: time.Second}).Retry(ctx, func() (done bool) {
		o, err = outbox.Open(ctx, b, s.Tables.Database(db), outbox.WithLease(s.Lease), outbox.WithPollInterval(200*time.Millisecond))
		return err == nil
	}) {
		return err
	}

	creditService, confirmationService := container(credits, b, s), container(confirmations, b, s)
	outbox.RegisterFunc(creditService, o, func(ctx context.Context, tx *sql.Tx, b *bus.Bus, m tableCredit) error {
		t.note(stepRan, "")
		time.Sleep(rand.N(4 * time.Millisecond))
		// Two accounts in any order, so that transactions also deadlock.
		if err := execAll(ctx, tx,
			fmt.Sprintf("UPDATE accounts SET balance = balance + %d WHERE id = %d", m.Cents, m.To),
			fmt.Sprintf("UPDATE accounts SET arrived = arrived + 1 WHERE id = %d", m.From),
			fmt.Sprintf("INSERT INTO arrivals SELECT '%s', arrived FROM accounts WHERE id = %d", m.ID, m.From)); err != nil {
			return err
		}
		return b.Send(confirmation{m.ID}, confirmations)
	})
	outbox.RegisterFunc(confirmationService, o, func(ctx context.Context, tx *sql.Tx, _ *bus.Bus, m confirmation) error {
		return execAll(ctx, tx, fmt.Sprintf("INSERT INTO confirmations VALUES ('%s')", m.ID))
	})
	if err := errors.Join(creditService.Start(ctx), confirmationService.Start(ctx)); err != nil {
		return err
	}
	t.note(started, "")
	var teller sync.WaitGroup
	teller.Go(func() {
		for s.Tables.Rate > 0 && backoff.Sleep(ctx, rand.N(2*time.Second/time.Duration(s.Tables.Rate))) {
			if err := t.transfer(context.WithoutCancel(ctx), db, o); err != nil {
				t.note(callFailed, "")
			}
		}
	})
	<-ctx.Done()
	teller.Wait()
	return errors.Join(creditService.Stop(context.Background()), confirmationService.Stop(context.Background()), o.Close(), db.Close(), b.Close())
}

// doubleSends repeats every third send, and dies before a handler's when told to.
func (t *tap) doubleSends(c intercept.Call, do func() error) error {
	if c.Name != "send" {
		return do()
	}
	if strings.HasSuffix(c.Messages[0].Queue, confirmations) && t.mustDie.Load() {
		t.die(diedAfterCommit)
	}
	if rand.N(3) == 0 && do() == nil {
		t.note(doubled, "")
	}
	return do()
}

// transfer commits one, or rolls it back, wholly or to a savepoint.
func (t *tap) transfer(ctx context.Context, db *sql.DB, o *outbox.Outbox[*sql.Tx]) error {
	m := tableCredit{ID: cryptorand.Text(), From: rand.N(tableAccounts), To: rand.N(tableAccounts), Cents: 1 + rand.N(1000)}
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
		err = o.Send(ctx, tx, m, credits, opts...)
	}
	if err != nil {
		return err
	}
	t.note(stepRan, "")
	time.Sleep(rand.N(10 * time.Millisecond)) // so that transactions commit out of order
	switch rand.N(8) {
	case 0:
		t.note(rolledBack, "")
		return tx.Rollback()
	case 1:
		t.note(rolledBack, "")
		if err := execAll(ctx, tx, "ROLLBACK TO SAVEPOINT transfer"); err != nil {
			return err
		}
	}
	return tx.Commit()
}
