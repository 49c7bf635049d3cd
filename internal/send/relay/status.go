package relay

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/driver/userdb"
)

// Status counts the rows of a bus. It mirrors outbox.Status.
type Status struct {
	Unsent, Refused int
	Oldest          time.Time
}

// Status reads every row of the bus.
func (t *Table) Status(ctx context.Context) (s Status, err error) {
	var oldest sql.Null[int64]
	err = t.DB.Read(ctx, func(c userdb.Conn) error {
		if err := c.Query(ctx, "SELECT count(*), min(created_at) FROM {outbox} WHERE bus = ? AND due_at < ?", []any{t.Bus, never}, userdb.Into(&s.Unsent, &oldest)); err != nil {
			return err
		}
		return c.Query(ctx, "SELECT count(*) FROM {outbox} WHERE bus = ? AND due_at = ?", []any{t.Bus, never}, userdb.Into(&s.Refused))
	})
	if oldest.Valid {
		s.Oldest = time.UnixMicro(oldest.V)
	}
	return s, err
}

// Refusal is a row that the back end has refused. It mirrors outbox.Refusal.
type Refusal struct {
	Row                       int64
	Destination, Type, Reason string
	SentAt                    time.Time
}

// Refused returns up to limit refused rows whose ids are above after.
func (t *Table) Refused(ctx context.Context, after int64, limit int) (rows []Refusal, err error) {
	err = t.DB.Query(ctx, "SELECT id, destination, message_type, coalesce(reason, ''), created_at FROM {outbox} WHERE bus = ? AND due_at = ? AND id > ? ORDER BY id LIMIT ?",
		[]any{t.Bus, never, after, limit}, func(result userdb.Row) error {
			var r Refusal
			var createdAt int64
			err := result.Scan(&r.Row, &r.Destination, &r.Type, &r.Reason, &createdAt)
			r.SentAt = time.UnixMicro(createdAt)
			rows = append(rows, r)
			return err
		})
	return rows, err
}

// Retry has the relay try a refused row again.
func (t *Table) Retry(ctx context.Context, id int64) error {
	return t.changeRefused(ctx, id, func(c userdb.Conn, _ []string) error {
		_, err := c.Exec(ctx, "UPDATE {outbox} SET due_at = 0, reason = NULL WHERE id = ?", id)
		return err
	})
}

// Discard deletes a refused row.
func (t *Table) Discard(ctx context.Context, id int64) error {
	return t.changeRefused(ctx, id, func(c userdb.Conn, parts []string) error {
		if _, err := c.Exec(ctx, "DELETE FROM {outbox} WHERE id = ?", id); err != nil {
			return err
		}
		return t.DB.DropParts(ctx, c, parts...)
	})
}

func (t *Table) changeRefused(ctx context.Context, id int64, change func(c userdb.Conn, parts []string) error) error {
	return t.DB.Atomically(ctx, func(c userdb.Conn) error {
		var parts []string
		if err := c.Query(ctx, "SELECT coalesce(parts, '') FROM {outbox} WHERE id = ? AND bus = ? AND due_at = ?", []any{id, t.Bus, never}, userdb.Collect(&parts)); err != nil {
			return err
		}
		if len(parts) == 0 {
			return fmt.Errorf("the outbox has no refused row %d: pass the Row of one that Refused returns", id)
		}
		return change(c, parts)
	})
}

const (
	// watchEvery is how long the oldest row may stay before the relay counts as stalled.
	watchEvery = 30 * time.Second
	// abandonedAfter is the age at which a row of another bus seems to have no relay.
	abandonedAfter = 10 * time.Minute
)

// watch logs a stall, whichever process has the lease. A row's age is no sign of one,
// since its transaction may have been open for long.
func (r *Relay) watch(ctx context.Context) {
	var oldest time.Time
	for round := 0; ; round++ {
		step, cancel := context.WithTimeout(ctx, stepLimit)
		if round%int(abandonedAfter/watchEvery) == 0 {
			r.lookForOtherBuses(step)
		}
		if s, err := r.Status(step); err == nil { // the relay itself logs an outage
			if s.Unsent > 0 && s.Oldest.Equal(oldest) {
				r.Backend.Logger.Warn("the outbox's relay is stalled: its oldest message has not left; the column reason of the table sagabus_outbox may say why",
					"unsent", s.Unsent, "age", time.Since(s.Oldest).Round(time.Second))
			}
			oldest = s.Oldest
		}
		_ = r.forgetSessions(step) // the rest is left for the next round
		if cancel(); !backoff.Sleep(ctx, watchEvery) {
			return
		}
	}
}

// lookForOtherBuses tells of rows that nobody will send, as after a move to a new back end.
func (r *Relay) lookForOtherBuses(ctx context.Context) {
	var bus string
	err := r.DB.Query(ctx, "SELECT bus FROM {outbox} WHERE (bus < ? OR bus > ?) AND due_at < ? AND created_at < ? LIMIT 1",
		[]any{r.Bus, r.Bus, never, time.Now().Add(-abandonedAfter).UnixMicro()}, userdb.Into(&bus))
	if err == nil && bus != "" {
		r.Backend.Logger.Warn("the outbox holds old messages for another bus; if this back end has replaced that one, pass its name to outbox.WithBusName", "bus", bus)
	}
}

// forgetSessions deletes the rows that idle sessions were locked by. One that is needed
// again is made again.
func (r *Relay) forgetSessions(ctx context.Context) error {
	if r.DB.LockSession == "" {
		return nil
	}
	before := time.Now().Add(-abandonedAfter).UnixMicro()
	for {
		var idle []int64
		if err := r.DB.Query(ctx, "SELECT session FROM {sessions} WHERE used_at < ? LIMIT ?", []any{before, batchRows}, userdb.Collect(&idle)); err != nil {
			return err
		}
		// One at a time, or this could deadlock with a transaction that locks two of them.
		for _, session := range idle {
			if _, err := r.DB.Exec(ctx, "DELETE FROM {sessions} WHERE session = ? AND used_at < ?", session, before); err != nil {
				return err
			}
		}
		if len(idle) < batchRows {
			return nil
		}
	}
}
