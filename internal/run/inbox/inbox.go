// Package inbox runs a handler in a transaction of the user's own database. The
// handler's writes commit together with a mark, which says that the message was handled
// and holds the handler's sends.
package inbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/driver/userdb"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/outbox"
	"github.com/sagabus/sagabus/internal/send/relay"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// triesInPlace is how often a transaction runs before its message goes back to the queue.
const triesInPlace = 5

// Inbox is the marks of one bus in one database.
type Inbox[Tx any] struct {
	*relay.Table
	Pool      userdb.Pool[Tx]
	Isolation sql.IsolationLevel
	// IsNamed means that the user has said which bus this is.
	IsNamed bool
}

// Extend adds the purge of the marks to a service's housekeeping. It refuses a service on
// another bus, to which the relay would not send.
func (in *Inbox[Tx]) Extend(ctx context.Context, r *service.Ready) error {
	if r.Housekeeper.Purges = append(r.Housekeeper.Purges, in.Purge); in.IsNamed {
		return nil
	}
	name, err := relay.BusOf(ctx, r.Worker.Backend)
	if err == nil && name != in.Bus {
		err = errors.New("a transactional handler's outbox is on another bus: pass the same back end to outbox.Open and handlers.WithBackend")
	}
	return err
}

// Handler is the user's code.
type Handler[Tx, M any] func(ctx context.Context, tx Tx, b *bus.Bus, msg M) error

// Route returns the Run of a route for a transactional handler.
func Route[Tx, M any](in *Inbox[Tx], handle Handler[Tx, M]) func(context.Context, *worker.Attempt) error {
	return func(ctx context.Context, a *worker.Attempt) error {
		a.KeepPermits() // a transaction runs until it has committed
		d := &delivery[Tx]{Inbox: in, attempt: a, id: envelope.Derive(in.Bus, a.Service, a.Route.Name, a.In.Envelope.Identity())}
		record, err := d.commitOnce(ctx, func(ctx context.Context, t *transaction[Tx]) (*outbox.Record, error) { return call(ctx, t, handle) })
		if err != nil {
			return err
		}
		if err = d.replay(ctx, record); a.Report.IsDuplicate && worker.WillReplay(err) {
			_ = in.keepMark(ctx, d.id, a.Backend.Retention) // the next delivery tries again
		}
		return err
	}
}

// delivery is one attempt's work.
type delivery[Tx any] struct {
	*Inbox[Tx]
	attempt *worker.Attempt
	// id is that of the mark.
	id string
	// mayHaveCommitted means that a mark which is found may be this delivery's own.
	mayHaveCommitted bool
	// size is that of the stored record.
	size int
}

// work runs in a transaction that has inserted the mark, and returns the record for it.
type work[Tx any] func(context.Context, *transaction[Tx]) (*outbox.Record, error)

var (
	errMarked  = errors.New("the message has been handled")
	errInDoubt = errors.New("the answer to a commit was lost")
)

// commitOnce returns the committed record: its own, or that of another delivery. A commit in
// doubt is settled by beginning again, since inserting the mark waits for that commit.
func (d *delivery[Tx]) commitOnce(ctx context.Context, do work[Tx]) (record *outbox.Record, err error) {
	a := d.attempt
	tries := 0
	a.Backend.Backoff(5*time.Millisecond, 100*time.Millisecond).Retry(ctx, func() (done bool) {
		if simulator := a.Backend.Simulator; simulator != nil {
			err = simulator.Transact(ctx, func(mayCommit func() error) (err error) {
				record, err = d.try(ctx, do, mayCommit)
				return err
			})
		} else {
			record, err = d.try(ctx, do, nil)
		}
		tries++
		return tries == triesInPlace || !errors.Is(err, errInDoubt) && !isConflict(err)
	})
	if isConflict(err) {
		// The cause keeps only the text, so that it is no failure of the handler.
		cause := fmt.Errorf("%w: %s", ledger.ErrBusy, envelope.ErrorText(err))
		a.Collector().Logger().Warn("a handler's transaction keeps losing to others, and its message will come again", "error", envelope.ErrorText(err))
		return nil, &worker.Wait{Reason: "conflict", Cause: cause, Shortest: 100 * time.Millisecond, Longest: 4 * time.Second}
	}
	return record, err
}

func isConflict(err error) bool {
	_, isWait := errors.AsType[*worker.Wait](err)
	return !isWait && (errors.Is(err, errUndone) || userdb.IsConflict(err))
}

// try is one transaction. The mark goes in first, so that a copy of the message in
// another process waits here for this one's outcome.
func (d *delivery[Tx]) try(ctx context.Context, do work[Tx], mayCommit func() error) (*outbox.Record, error) {
	a := d.attempt
	if a.Mode == worker.Recover {
		return d.load(ctx)
	}
	endNote, err := a.NoteTransaction(ctx)
	defer endNote()
	if err != nil {
		return nil, err
	}
	t := &transaction[Tx]{delivery: d, ctx: ctx}
	defer func() { _ = t.end() }() // if it fails, the connection is gone and the server does it
	record := &outbox.Record{Discarded: true}
	err = t.begin()
	if err == nil && a.Mode == worker.Run {
		record, err = do(ctx, t)
	}
	if errors.Is(err, errMarked) {
		return d.load(ctx)
	}
	if err == nil && mayCommit != nil {
		err = mayCommit()
	}
	if err != nil {
		return nil, err
	}
	return record, t.commit(record)
}

// load reads the mark of a transaction that has committed.
func (d *delivery[Tx]) load(ctx context.Context) (*outbox.Record, error) {
	a := d.attempt
	stored, exists, err := d.DB.Join(ctx, d.DB.Direct(), "{inbox}", d.id, d.id)
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading the inbox: %w", err)
	case !exists && a.Mode == worker.Recover:
		return nil, worker.ErrNotRun
	case !exists:
		return nil, errUndone
	case stored == nil:
		return nil, storage.Refuse(fmt.Errorf("the handler committed its transaction itself, so its writes stand and its sends are lost; "+
			"to run it again, delete the row %s of the table sagabus_inbox", d.id))
	}
	if d.size = len(stored); !d.mayHaveCommitted {
		a.NoteDuplicate()
	}
	return d.Decode(stored, d.id)
}

func (d *delivery[Tx]) replay(ctx context.Context, record *outbox.Record) error {
	a := d.attempt
	a.StepAside()
	// A session's sends are in the outbox too, behind those of earlier commits.
	if err := d.Flush(ctx, record.Sends); err != nil {
		return err
	}
	if d.size > outbox.MaxInline {
		record.AfterReplay = func(ctx context.Context) {
			// The sends have left, and returning this error would repeat them.
			if err := d.dropSends(ctx, *record); err != nil {
				a.Backend.Logger.Warn("sent messages stay in the inbox until the retention ends", "error", err)
			}
		}
	}
	return a.Replay(ctx, record)
}

func (d *delivery[Tx]) dropSends(ctx context.Context, record outbox.Record) error {
	record.Sends = nil
	stored, err := d.Encode(&record, d.id)
	if err != nil {
		return err
	}
	return d.DB.Atomically(ctx, func(c userdb.Conn) error {
		_, err := d.DB.Replace(ctx, c, "{inbox}", d.id, d.id, stored)
		return err
	})
}
