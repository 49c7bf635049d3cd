package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/driver/userdb"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/outbox"
	"github.com/sagabus/sagabus/internal/store/storage"
)

const (
	// longestMarkWait bounds the wait for another copy's transaction, which may be frozen.
	longestMarkWait = 30 * time.Second
	// lostReason names the wait after a connection broke under a handler. A handler may
	// be what breaks it, so after lostPatience such a loss spends an attempt.
	lostReason   = "connection"
	lostPatience = 5 * time.Minute
)

var (
	errUndone = errors.New("the database has rolled the transaction back")
	errEnded  = errors.New("the handler ended its transaction: call neither Commit nor Rollback, and return nil or an error")
)

// SkipMarks is for the crash campaign, which shows that its audit notices the lack of them.
var SkipMarks bool

// transaction is the one that a delivery has open. Its mutex is for a handler that is given
// up on, which goes on using the transaction on a goroutine of its own.
type transaction[Tx any] struct {
	*delivery[Tx]
	ctx context.Context

	mu     sync.Mutex
	users  Tx
	open   userdb.Transaction
	giveUp func()
	// isUsed means that the handler has had it, and isInUse that it still has.
	isUsed, isInUse, isOver bool
}

// begin starts a new transaction that holds the mark, or returns errMarked.
func (t *transaction[Tx]) begin() (err error) {
	_ = t.rollBack() // if it fails, the connection is gone and the server does it
	if t.giveUp, err = t.DB.AwaitTurn(t.ctx); err != nil {
		return err
	}
	if t.users, t.open, err = t.Pool.Begin(t.ctx, t.Isolation); err != nil {
		t.giveUp()
		return fmt.Errorf("beginning a transaction: %w", err)
	}
	if t.isUsed = false; SkipMarks {
		t.id = t.attempt.Backend.NewID()
	}
	ctx, cancel := context.WithTimeout(t.ctx, longestMarkWait)
	defer cancel()
	inserted, err := t.DB.On(t.open).Exec(ctx, t.DB.InsertNew("{inbox} (id, handled_at, bus, service) VALUES (?, ?, ?, ?)"),
		t.id, time.Now().UnixMicro(), t.Bus, t.attempt.Service)
	if err == nil && inserted == 1 {
		return nil
	}
	_ = t.rollBack()
	if err != nil {
		return fmt.Errorf("writing to the inbox: %w", err)
	}
	return errMarked
}

func (t *transaction[Tx]) rollBack() error {
	if t.open == nil {
		return nil
	}
	ctx, cancel := storage.CleanupContext(t.ctx)
	defer cancel()
	err := t.open.Rollback(ctx)
	t.open = nil
	t.giveUp()
	return err
}

// end rolls back whatever is not committed, and returns the error of that.
func (t *transaction[Tx]) end() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isOver = true; !t.isInUse {
		return t.rollBack()
	}
	t.open.Abort()
	t.giveUp()
	return nil
}

// lend runs the handler on a transaction that holds nothing but the mark. Middleware
// may run it more than once.
func (t *transaction[Tx]) lend(handle func(Tx) error) error {
	t.mu.Lock()
	var err error
	if t.isOver || t.isInUse {
		err = errors.New("middleware ran a transactional handler beside itself, or after it had returned: call next one at a time")
	} else if t.isUsed || t.open == nil {
		err = t.begin()
	}
	if err != nil {
		t.mu.Unlock()
		return err
	}
	t.isUsed, t.isInUse = true, true
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.isInUse = false; t.isOver {
			_ = t.rollBack() // it has been aborted
		}
	}()
	return handle(t.users)
}

// call runs the handler inside the middleware, and returns what is to be committed.
func call[Tx, M any](ctx context.Context, t *transaction[Tx], handle Handler[Tx, M]) (*outbox.Record, error) {
	a := t.attempt
	msg, err := worker.Decode[M](a.In.Envelope, a.In.Body)
	if err != nil {
		return nil, err
	}
	sends, succeeded, err := a.Call(ctx, a.Collector(), msg, func(ctx context.Context, b *bus.Bus) error {
		return t.lend(func(tx Tx) error { return handle(ctx, tx, b, msg) })
	})
	if err != nil {
		return nil, t.blame(err, t.end())
	}
	if err := a.SessionErr(); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.isInUse:
		err = &worker.Failure{Err: errors.New("middleware returned while its transactional handler was still running: wait for next")}
	case !succeeded && (t.isUsed || t.open == nil):
		err = t.begin() // middleware has excused the handler, whose writes must not stand
	}
	return &outbox.Record{Sends: sends}, err
}

// blame spares the handler an attempt if it failed because the database went away.
func (t *transaction[Tx]) blame(err, rollbackErr error) error {
	failure, isFailure := errors.AsType[*worker.Failure](err)
	if !isFailure || userdb.IsConflict(err) || storage.IsRefusal(err) {
		return err
	}
	isLost := rollbackErr != nil && !errors.Is(rollbackErr, sql.ErrTxDone) && !t.DB.HasOneWriter &&
		!errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled)
	if !isLost && !userdb.IsUnavailable(err) || t.attempt.Waiting.For(lostReason) >= lostPatience {
		return err
	}
	t.attempt.Collector().Logger().Warn("the database failed under a handler, whose message will come again", "error", failure.Err)
	return &worker.Wait{Reason: lostReason, Cause: failure.Err, Shortest: 500 * time.Millisecond, Longest: 30 * time.Second}
}

// commit stores the record in the mark, and commits.
func (t *transaction[Tx]) commit(record *outbox.Record) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.isOver = true
	err := t.store(record)
	if err == nil {
		err = t.open.Commit(t.ctx)
		t.open = nil
		if t.giveUp(); err != nil && !userdb.IsConflict(err) && !userdb.IsRejection(err) {
			t.mayHaveCommitted = true
			return fmt.Errorf("%w: %w", errInDoubt, err)
		}
	}
	_, isTooLarge := errors.AsType[*userdb.TooLargeError](err)
	switch {
	case err == nil || t.ctx.Err() != nil:
		return cmp.Or(context.Cause(t.ctx), err)
	case errors.Is(err, sql.ErrTxDone):
		return &worker.Failure{Err: bus.Permanent(errEnded)}
	case isTooLarge:
		return &worker.Failure{Err: bus.Permanent(err)}
	case userdb.IsRejection(err):
		return &worker.Failure{Err: fmt.Errorf("the handler returned nil, and its transaction could not be committed: %w", err)}
	}
	return err
}

func (t *transaction[Tx]) store(record *outbox.Record) error {
	a, tx := t.attempt, t.DB.On(t.open)
	record.NoteOwed(a.In.Envelope)
	sends := record.Sends
	if a.Unqueued {
		// No message will come again to replay the mark, so the relay sends them.
		record.Sends, record.Sent = nil, sends
	}
	stored, err := t.Encode(record, t.id)
	if err != nil {
		return err
	}
	t.size = len(stored)
	// MySQL answers a deadlock by rolling back, and commits each later statement by itself.
	// If the handler ignored that error, the mark is gone or another delivery's.
	changed, err := tx.Exec(t.ctx, "UPDATE {inbox} SET record = ? WHERE id = ? AND record IS NULL", stored[:min(len(stored), t.DB.LongestValue)], t.id)
	if err == nil && changed == 0 {
		err = errUndone
	}
	if err == nil {
		_, err = t.DB.Split(t.ctx, tx, t.id, stored)
	}
	if err == nil && !a.Unqueued {
		return t.AddOrdered(t.ctx, t.open, sends)
	}
	for _, s := range sends {
		if err == nil {
			err = t.Add(t.ctx, t.open, s)
		}
	}
	return err
}
