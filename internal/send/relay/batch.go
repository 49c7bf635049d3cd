package relay

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/driver/userdb"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/store/storage"
)

const (
	// batchRows stays under the length at which MariaDB turns a list into a join.
	batchRows  = 900
	batchBytes = 32 << 20
	// largestInBatch is the largest record that is read together with its row.
	largestInBatch = 32 << 10

	// stepLimit ends a call that hangs. A batch gets more for each byte.
	stepLimit      = 30 * time.Second
	slowestPerByte = time.Second / (256 << 10)

	soonestRetry, latestRetry = 200 * time.Millisecond, 10 * time.Second
)

type row struct {
	id, createdAt, writer int64
	session               sql.Null[int64]
	size                  int
	parts                 sql.Null[string]
	record                []byte

	send collect.Send
	// isGone means that another relay has dealt with the row.
	isGone bool
	err    error
	// heldUntil is set if the row must wait for an earlier one of its session.
	heldUntil int64
}

// batch is rows in the order of their ids.
type batch struct {
	*Table
	rows  []*row
	bytes int
	// isFull means that more rows may follow.
	isFull bool
}

var selectRows = fmt.Sprintf("SELECT id, created_at, writer, session, size, parts, CASE WHEN size <= %d THEN record END FROM {outbox} WHERE ", largestInBatch)

func (t *Table) read(ctx context.Context, c userdb.Conn, condition string, args ...any) (*batch, error) {
	b := &batch{Table: t}
	return b, c.Query(ctx, selectRows+condition+" ORDER BY id LIMIT ?", append(args, batchRows), func(result userdb.Row) error {
		if b.isFull {
			return nil
		}
		r := &row{}
		err := result.Scan(&r.id, &r.createdAt, &r.writer, &r.session, &r.size, &r.parts, &r.record)
		b.rows, b.bytes = append(b.rows, r), b.bytes+r.size
		b.isFull = len(b.rows) == batchRows || b.bytes >= batchBytes
		return err
	})
}

func (b *batch) lastID() int64 { return b.rows[len(b.rows)-1].id }

// holdBack finds the rows whose session has an earlier one that is not in the batch:
// it waits for a retry, or committed after the relay had passed its place. A session's
// ids rise in commit order, so a query after the batch's own sees all such rows.
func (b *batch) holdBack(ctx context.Context, c userdb.Conn) error {
	inBatch, sessions := map[int64]bool{}, map[int64]bool{}
	for _, r := range b.rows {
		if r.session.Valid {
			inBatch[r.id], sessions[r.session.V] = true, true
		}
	}
	if len(sessions) == 0 {
		return nil
	}
	oneOf, args := userdb.OneOf(b.DB.Dialect, slices.Collect(maps.Keys(sessions)))
	first, latestDue := map[int64]int64{}, map[int64]int64{}
	err := c.Query(ctx, "SELECT session, id, due_at FROM {outbox} WHERE session"+oneOf+" AND due_at = 0 AND id <= ? UNION ALL "+
		"SELECT session, min(id), max(due_at) FROM {outbox} WHERE session"+oneOf+" AND due_at > 0 AND due_at < ? GROUP BY session",
		slices.Concat(args, []any{b.lastID()}, args, []any{never}), func(result userdb.Row) error {
			var session, id, due int64
			if err := result.Scan(&session, &id, &due); err != nil || due == 0 && inBatch[id] {
				return err
			}
			first[session], latestDue[session] = min(cmp.Or(first[session], id), id), max(latestDue[session], due, 1)
			return nil
		})
	for _, r := range b.rows {
		if earliest, isHeld := first[r.session.V]; r.session.Valid && isHeld && earliest < r.id {
			r.heldUntil = latestDue[r.session.V]
		}
	}
	return err
}

// send gives each row that is not held back its outcome. An error is the database's,
// and means that nothing was sent.
func (b *batch) send(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepLimit+time.Duration(b.bytes)*slowestPerByte)
	defer cancel()
	var ready []*row
	var sends []collect.Send
	stopped := sessionErrors{}
	for _, r := range b.rows {
		if r.err = stopped.of(r); r.heldUntil > 0 || r.err != nil {
			continue
		}
		if err := b.decode(ctx, r); err != nil {
			return err
		}
		if stopped.note(r); !r.isGone && r.err == nil {
			ready, sends = append(ready, r), append(sends, r.send)
		}
	}
	clear(stopped)
	for i, err := range dispatch.Each(ctx, b.Backend, sends) {
		r := ready[i]
		// A refusal may be that of a neighbour in the same request or session.
		if storage.IsRefusal(err) && len(sends) > 1 {
			if err = stopped.of(r); err == nil {
				err = dispatch.Each(ctx, b.Backend, sends[i:i+1])[0]
			}
		}
		if !errors.Is(err, dispatch.ErrTooLate) {
			r.err = err
		}
		stopped.note(r)
	}
	return nil
}

// sessionErrors holds the outage that a session's row has met. No later row may pass it.
type sessionErrors map[sql.Null[int64]]error

func (s sessionErrors) of(r *row) error { return s[r.session] }

func (s sessionErrors) note(r *row) {
	if r.session.Valid && r.err != nil && !storage.IsRefusal(r.err) {
		s[r.session] = r.err
	}
}

func (b *batch) decode(ctx context.Context, r *row) error {
	if r.size > largestInBatch {
		// Outside a step, whose transaction may not be idle for as long as this can take.
		record, exists, err := b.DB.Join(ctx, b.DB.Direct(), "{outbox}", r.id, r.parts.V)
		if r.record, r.isGone = record, !exists; err != nil || r.isGone {
			return err
		}
	}
	record, err := b.Decode(r.record, b.Bus)
	if err == nil && (len(record.Sends) != 1 || !isWhole(record.Sends[0])) {
		err = storage.Refuse(errors.New("the row is damaged: it does not hold one message"))
	}
	if r.record, r.err = nil, err; err == nil {
		r.send = record.Sends[0]
	}
	return nil
}

func isWhole(s collect.Send) bool {
	return s.Envelope != nil || s.Kind == collect.Cancel || s.Kind == collect.Resume
}

// fate is what becomes of a row that stays.
type fate struct {
	dueAt  int64
	reason string
}

// settle deletes the rows that were sent, and sets the others aside. It may be repeated.
func (b *batch) settle(ctx context.Context) error {
	var sent []int64
	var owners []string
	var newest int64
	staying, now := map[fate][]int64{}, time.Now()
	// One time for all, so that a session's rows come back together.
	retryAt := now.Add(min(max(now.Sub(time.UnixMicro(b.rows[0].createdAt))/4, soonestRetry), latestRetry)).UnixMicro()
	for _, r := range b.rows {
		f := fate{dueAt: retryAt}
		switch newest = max(newest, r.createdAt); {
		case r.heldUntil > 0:
			f = fate{r.heldUntil, "it waits for an earlier message of its session"}
		case r.err == nil:
			if sent = append(sent, r.id); r.parts.Valid {
				owners = append(owners, r.parts.V)
			}
			continue
		case storage.IsRefusal(r.err):
			f = fate{never, envelope.ErrorText(r.err)}
		default:
			f.reason = envelope.ErrorText(r.err)
		}
		staying[f] = append(staying[f], r.id)
	}
	// A database that lost its last commits in a crash gives their ids to new rows.
	change := func(ctx context.Context, c userdb.Conn, statement string, ids []int64, args ...any) error {
		oneOf, list := userdb.OneOf(b.DB.Dialect, ids)
		_, err := c.Exec(ctx, statement+" WHERE created_at <= ? AND id"+oneOf, slices.Concat(args, []any{newest}, list)...)
		return err
	}
	write := b.DB.Write
	if len(owners) > 0 {
		write = b.DB.Atomically
	}
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	return write(ctx, func(c userdb.Conn) error {
		if len(sent) > 0 {
			if err := change(ctx, c, b.DB.Delete("{outbox}"), sent); err != nil {
				return err
			}
		}
		for f, ids := range staying {
			if err := change(ctx, c, b.DB.Update("{outbox}")+" SET due_at = ?, reason = ?", ids, f.dueAt, f.reason); err != nil {
				return err
			}
		}
		return b.DB.DropParts(ctx, c, owners...)
	})
}

// report logs the refusals, and returns the sends that left and the first outage.
func (b *batch) report() (sent []collect.Send, outage error) {
	for _, r := range b.rows {
		if r.writer == b.writer && b.awaited.Add(-1) < 0 {
			b.awaited.Add(1) // the row has been here before
		}
		switch {
		case r.isGone || r.heldUntil > 0:
		case r.err == nil:
			sent = append(sent, r.send)
		case storage.IsRefusal(r.err):
			b.Backend.Logger.Error("a message cannot be sent, and stays in the table sagabus_outbox with the reason", "row", r.id, "error", r.err)
		default:
			outage = cmp.Or(outage, r.err)
		}
	}
	return sent, outage
}

// Flush sends what the table holds for the sessions of some sends, so that the caller
// can go on to later messages. It needs no lease, since a session drops a second copy.
func (t *Table) Flush(ctx context.Context, sends []collect.Send) error {
	flushed := map[string]bool{}
	for _, s := range sends {
		if !IsOrdered(s) || flushed[s.Envelope.Session] {
			continue
		}
		flushed[s.Envelope.Session] = true
		for hasMore := true; hasMore; {
			b, err := t.read(ctx, t.DB.Direct(), "session = ? AND due_at < ? AND bus = ?", t.sessionNumber(s.Envelope.Session), never, t.Bus)
			if err == nil && len(b.rows) > 0 {
				if err = b.send(ctx); err == nil {
					err = b.settle(ctx)
					_, outage := b.report()
					err = cmp.Or(err, outage)
				}
			}
			if err != nil {
				return err
			}
			hasMore = b.isFull
		}
	}
	return nil
}
